"""Checking a stack against its description, in seconds."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..acquisition import Acquisition
from ..optics.instruments import Instrument, LedArray
from ..optics.orientation import centres_in_radii, placed_like
from ..progress import finish
from .blemishes import hot_pixels, saturated, spikes
from .exponent import is_mistaken
from .glare import glare
from .quality import beyond_calibration, shows_light, signed_square
from .residuals import EXACT, try_as_stated
from .review import reviewed_survey
from .survey import (
    BRIGHT,
    DARK,
    SIGN_OF_PHASE,
    SLACK,
    Survey,
    contradiction,
    relative_brightness,
)

# Below this overlap of neighbouring pupils, the phase is poorly determined.
LEAST_OVERLAP = 0.4
# Differences from the stated instrument that are worth a sentence: in pupil radii, and radians.
NOTABLE_MOVE, NOTABLE_DEFOCUS_RAD = 0.08, 1.5
# Of far wider frames this many pixels a side are checked: more only cost time and memory.
SIDE = 256


@dataclass(frozen=True)
class Finding:
    """One sentence about a stack. `fix` names what `apply` does, if anything can be done.

    A `serious` finding spoils a reconstruction that takes the description at its word.
    """

    message: str
    fix: str | None = None
    change: Callable[[Acquisition], Acquisition] | None = field(default=None, repr=False)
    serious: bool = False

    def apply(self, acquisition: Acquisition) -> Acquisition:
        """Return the acquisition with this fix made."""
        return self.change(acquisition) if self.change else acquisition


@dataclass(frozen=True, eq=False)
class Check:
    """What `check` found.

    Attributes
    ----------
    brightness : (frames,) array
        Mean intensity over that of the brightest frame; NaN for a frame that is masked out.
    centres : (frames, 2) array
        Where each frame's pupil is stated to lie, in pupil radii: bright field is within 1.
    """

    findings: tuple[Finding, ...]
    brightness: np.ndarray
    centres: np.ndarray
    summary: str

    @property
    def ok(self) -> bool:
        """True unless a finding is serious."""
        return not any(finding.serious for finding in self.findings)

    def __str__(self) -> str:
        lines = [
            f"- {finding.message}" + (f" Fix: {finding.fix}." if finding.fix else "")
            for finding in self.findings
        ]
        return "\n".join([self.summary, *lines])


def check(acquisition: Acquisition) -> Check:
    """Compare a stack with its instrument: order, orientation, focus, sampling and bad pixels.

    Colour stacks are judged by their middle channel, and an LED microscope's frames of more
    than 512 pixels a side by their middle 256.

    Examples
    --------
    >>> for finding in check(acquisition).findings:  # doctest: +SKIP
    ...     acquisition = finding.apply(acquisition)
    """
    return finish(checking(acquisition))


def checking(acquisition: Acquisition) -> Generator[None, None, Check]:
    """`check` in steps, between which it can be given up."""
    cropped = isinstance(acquisition.optics, LedArray) and min(acquisition.frame_shape) > 2 * SIDE
    if cropped:
        middle = (slice((n - SIDE) // 2, (n + SIDE) // 2) for n in acquisition.frame_shape)
        acquisition = acquisition.crop(*middle)
    channel, shape = acquisition.channels // 2, (-1, *acquisition.frames.shape[-3:])
    amplitudes = acquisition.amplitudes().reshape(shape)[channel]
    mask = acquisition.measured.reshape(shape)[channel]
    optics = acquisition.optics.channel(channel)
    brightness = relative_brightness(signed_square(amplitudes), mask)
    exact, cpu = False, torch.device("cpu")
    if scant := beyond_calibration(acquisition, amplitudes, mask):
        found = Survey(optics, contradiction=contradiction(brightness, centres_in_radii(optics)))
    elif (
        not acquisition.bayer and (yield from try_as_stated(amplitudes, mask, optics, cpu)) < EXACT
    ):
        found, exact = Survey(optics), True
    else:
        found = yield from reviewed_survey(amplitudes, mask, optics)
    findings, blemishes = [*_geometry(found), *_sampling(acquisition, optics)], []
    if not found.contradiction:
        if not exact and not scant:
            findings += yield from doubtful_kind(acquisition, amplitudes, mask, found.closest)
            blemishes = [*glaring(amplitudes, mask, found.closest)]
        findings += empty_frames(amplitudes, mask, found)
    yield
    for finding in bad_pixels(acquisition, amplitudes, mask, optics) + blemishes:
        findings.append(Finding(f"In the middle: {finding.message}") if cropped else finding)
    findings.sort(key=lambda finding: not finding.serious)
    overlap = optics.pupils(acquisition.frame_shape).overlap
    summary = (
        f"{len(brightness)} frames, {np.sum(brightness > BRIGHT)} of them bright field; "
        f"neighbouring pupils overlap by {overlap:.0%}. "
    )
    if exact:
        summary += "The instrument as stated explains the central frames."
    elif found.confirmed and not found.correction:
        summary += "Frame order and orientation fit the data."
    elif not found.correction and not found.contradiction:
        summary += "The bright-field frames are too few or too faint to confirm the orientation."
    return Check(tuple(findings), brightness, centres_in_radii(optics), summary.strip())


def bad_pixels(
    acquisition: Acquisition, amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument
) -> list[Finding]:
    """Find saturated pixels, and hot ones and spikes in the amplitudes of one channel."""
    findings = []
    full = saturated(acquisition)
    if full.any():
        frames = full.reshape(-1, *mask.shape).any((0, 2, 3))
        message = f"{full.sum()} pixels are saturated, in {_frames(frames)}."
        findings.append(Finding(message, "Mask them", _masking(full)))
    intensities = signed_square(amplitudes)
    hot = hot_pixels(intensities, mask)
    if hot.any():
        message = f"Hot pixels, {hot.sum()} in all, stay bright in the darkest frames."
        findings.append(Finding(message, "Mask them", _masking(hot)))
    lone = spikes(intensities, mask, optics) & ~hot
    if lone.any():
        message = f"Spikes, {lone.sum()} in all, stand alone in {_frames(lone.any((1, 2)))}."
        findings.append(Finding(message, "Mask them", _masking(lone)))
    return findings


def _geometry(found: Survey) -> Iterator[Finding]:
    if found.contradiction:
        yield Finding(found.contradiction, serious=True)
    elif found.correction:
        yield Finding(
            f"{found.correction} {SIGN_OF_PHASE}",
            "Use the geometry that fits",
            lambda stack: stack.replace(optics=placed_like(stack.optics, found.optics)),
            serious=True,
        )
    if (tuned := found.tuned) is None:
        return
    stated = centres_in_radii(found.optics)
    near = np.hypot(*stated.T) < 1 + SLACK
    move = np.hypot(*(centres_in_radii(tuned) - stated)[near].T).mean()
    if move > NOTABLE_MOVE:
        yield Finding(
            f"The pupils lie about {move:.0%} of their radius from where they are stated. "
            "A reconstruction calibrates that.",
            "Move them",
            lambda stack: stack.replace(optics=placed_like(stack.optics, tuned)),
        )
    if isinstance(tuned, LedArray) and isinstance(found.optics, LedArray):
        rim_per_um = 1e3 * np.pi * tuned.na**2 / np.min(tuned.wavelength_nm)
        if abs(tuned.defocus_um - found.optics.defocus_um) * rim_per_um > NOTABLE_DEFOCUS_RAD:
            defocus_um = round(tuned.defocus_um, 1)
            yield Finding(
                f"The specimen is about {defocus_um:+g} µm out of focus. "
                "A reconstruction corrects that.",
                "State this defocus",
                lambda stack: stack.replace(optics=stack.optics.replace(defocus_um=defocus_um)),
            )


def _sampling(acquisition: Acquisition, optics: Instrument) -> Iterator[Finding]:
    pupils = optics.pupils(acquisition.frame_shape)
    excess = float((2 * pupils.radii / acquisition.frame_shape).max())
    if excess > 1:
        yield Finding(
            f"The pixels are {excess:.1f} times too coarse for the aperture, so frames are "
            "aliased. Check the pixel size, the magnification and the NA.",
            serious=True,
        )
    if pupils.overlap < LEAST_OVERLAP:
        yield Finding(
            f"Neighbouring pupils overlap by only {pupils.overlap:.0%}, and the phase needs about "
            f"{LEAST_OVERLAP:.0%}. Check the pitch and the distance, or use a prior.",
            serious=True,
        )


def doubtful_kind(
    acquisition: Acquisition, amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument
) -> Generator[None, None, list[Finding]]:
    """Notice amplitudes that are taken for intensities, or the reverse."""
    other, exponent = ("amplitude", 2.0) if acquisition.kind == "intensity" else ("intensity", 0.5)
    if not (yield from is_mistaken(amplitudes, mask, optics, exponent)):
        return []
    message = (
        f"The frames seem to hold {other} values, not {acquisition.kind}: the dark field's "
        f"brightness does not match the contrast. Set kind to {other}, or give the exposures if "
        "they differed."
    )
    fix = f"Treat the frames as {other}"
    return [Finding(message, fix, lambda stack: stack.replace(kind=other), serious=True)]


def empty_frames(amplitudes: np.ndarray, mask: np.ndarray, found: Survey) -> Iterator[Finding]:
    """Find frames that are black where those beside them are not, or dark in the bright field."""
    brightness = relative_brightness(signed_square(amplitudes), mask)
    # A sparse specimen can mislead the survey, and a board can lie elsewhere than stated.
    stated, tuned = centres_in_radii(found.optics), centres_in_radii(found.closest)
    unlit = (brightness < DARK / 4) & (np.hypot(*stated.T) < 1) & (np.hypot(*tuned.T) < 0.85)
    lit, clearly = amplitudes.any((1, 2)), shows_light(amplitudes, mask)
    black = np.asarray(mask.any((1, 2)) & ~lit)
    for frame in np.flatnonzero(black):
        beside = np.linalg.norm(tuned[lit] - tuned[frame], axis=1).argsort()[:3]
        black[frame] = clearly[lit][beside].all()
    empty = unlit | black
    if empty.all():
        yield Finding("Every frame is black. Check the stack and its dark level.", serious=True)
    elif empty.any():
        message = f"No light arrived in {_frames(empty)}."
        yield Finding(message, "Leave them out", _masking(empty[:, None, None]), bool(unlit.any()))


def glaring(amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument) -> Iterator[Finding]:
    """Find patches of glare in the dark field of one channel."""
    found = glare(signed_square(amplitudes), mask, optics)
    if found.any():
        frames = _frames(found.any((1, 2)))
        message = f"{found.sum()} pixels lie under glare, in {frames}."
        yield Finding(message, "Mask them", _masking(found))


def _masking(bad: np.ndarray) -> Callable[[Acquisition], Acquisition]:
    return lambda stack: stack.replace(mask=stack.measured & ~bad)


def _frames(marked: ArrayLike) -> str:
    indices = np.flatnonzero(marked)
    if len(indices) > 8:
        return f"{len(indices)} frames"
    return f"frame{'s' * (len(indices) > 1)} {', '.join(map(str, indices))}"
