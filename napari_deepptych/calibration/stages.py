"""The order in which calibration takes in frames and frees parts of the instrument."""

from collections.abc import Collection, Iterator

import numpy as np
import scipy.fft
import torch

from ..forward.model import Model, power
from ..forward.sweeps import sweep
from ..optics.aberrations import stated_phase
from ..optics.instruments import CameraArray, Instrument, Shape
from ..optics.orientation import centres_in_radii, moved, placed_like
from ..progress import Progress
from .estimate import Estimate
from .fit import Fit, Part
from .quality import frame_means, signed_square
from .survey import BRIGHT, SLACK

# The guard band in pixels, beyond what aberration displaces: wider is more exact and slower.
GUARD = 12
# Frames of the first and second round. Near ones fix the pupil; far ones only cost time there.
INNER, MIDDLE = 45, 110
# Evaluations in each fit at standard effort.
INNER_STEPS, SETTLING_STEPS, POSE_STEPS, SINGLE_STEPS, OUTER_STEPS = 30, 10, 20, 15, 15
SWEEPS = 2
# A frame lit within this many samples or radii of the pupil's rim may be half bright.
RIM_SAMPLES, RIM_RADII = 2.5, 0.1
# A frame gets shading once this share of its residual is slow.
SLOW_SHARE = 0.2
# Changes smaller than this, in samples or pixels RMS, are noise of the fit and are taken back.
# A common offset is known less well, since it shows only as a tilt of the phase.
LEAST_MOVE, LEAST_OFFSET = 0.2, 0.6
# Sweeps impose a frame, noise and all, so they take only those this many times above their noise.
CLEAR_OF_NOISE = 2


def guarded_shape(instruments: Collection[Instrument], frame_shape: Shape) -> Shape:
    """Frames with a band wide enough that no light wraps around from the opposite side."""
    rim = np.exp(2j * np.pi * np.arange(16) / 16)
    displaced = 0.0
    for optics in instruments:
        outer, inner = (stated_phase(optics, r * rim.imag, r * rim.real) for r in (0.85, 0.75))
        per_sample = np.abs(outer - inner).max() / 0.1 / optics.pupils(frame_shape).radii
        displaced = max(displaced, float((per_sample * frame_shape).max()) / (2 * np.pi))
    rows, columns = (
        4
        * scipy.fft.next_fast_len(
            int(np.ceil((side + min(GUARD + 2 * displaced, side / 2)) / 4)), real=True
        )
        for side in frame_shape
    )
    return rows, columns


class Stages:
    """Refines an estimate in place, from the bright field outward.

    `stated` is the instrument to go back to wherever the data do not ask for a change.
    """

    def __init__(
        self, estimate: Estimate, stated: Instrument, effort: float, free_pupil: bool
    ) -> None:
        self.estimate, self.stated, self.effort, self.free_pupil = (
            estimate,
            stated,
            effort,
            free_pupil,
        )
        self.means = (
            frame_means(signed_square(estimate.amplitudes), estimate.mask) - estimate.pedestal
        )
        self.bright = self.means > BRIGHT * np.nanmax(self.means)
        self.distances = np.hypot(*centres_in_radii(estimate.optics).T)
        order = np.argsort(self.distances, kind="stable")
        self.order = order[np.isfinite(self.means[order])]
        mean = frame_means(estimate.amplitudes, estimate.mask)
        spread = self.means + estimate.pedestal - mean**2
        self.clear = spread > CLEAR_OF_NOISE * estimate.noise
        self.taken = np.zeros(len(order), bool)
        self.work = 0.0  # frames evaluated so far

    def __iter__(self) -> Iterator[Progress]:
        estimate, order = self.estimate, self.order
        own: list[Part] = ["shifts"] if isinstance(self.stated, CameraArray) else []
        shared: list[Part] = ["terms", "radius", "pose"]
        inner = order[:INNER]
        inner = inner[~self._on_rim()[inner] | (inner == order[0])]
        yield from self._take_in(inner)
        yield from self._fit("Calibrating the gains", inner, [], SETTLING_STEPS)
        yield from self._fit("Calibrating the pupil", inner, [*shared, *own], INNER_STEPS)

        middle = order[:MIDDLE]
        estimate.shaded |= self._on_rim()
        yield from self._take_in(middle)
        yield from self._fit("Calibrating the gains", middle, [], SETTLING_STEPS)
        yield from self._fit("Calibrating the positions", middle, [*shared, *own], POSE_STEPS)
        posed = estimate.optics
        yield from self._fit("Calibrating the positions", middle, ["terms", "moves"], SINGLE_STEPS)
        singles = self._keep_single_moves(posed, middle)
        reposed = self._keep_pose(middle)

        yield from self._take_in(order)
        yield from self._fit("Calibrating the gains", order, [], SETTLING_STEPS)
        last: list[Part] = [*own]
        last += ["pose"] if reposed else []
        last += ["moves"] if singles else []
        last += ["table"] if self.free_pupil else []
        yield from self._fit("Calibrating the dark field", order, last, OUTER_STEPS)
        self._settle_scale()

    def _on_rim(self) -> np.ndarray:
        """The frames that may be half bright, or are not as bright as their place suggests."""
        distances = np.hypot(*centres_in_radii(self.estimate.optics).T)
        near = np.abs(distances - 1) < min(RIM_SAMPLES / self.estimate.radius, RIM_RADII)
        return np.asarray(near | ((distances < 1) != self.bright) & (np.abs(distances - 1) < 0.3))

    def _take_in(self, frames: np.ndarray) -> Iterator[Progress]:
        """Guess the gains of the frames that are new, and impose them on the spectrum in turn."""
        estimate, new = self.estimate, frames[~self.taken[frames]]
        if self.taken.any():
            outermost = self.order[self.taken[self.order]][-8:]
            dark = new[self.distances[new] > self.distances[outermost].min()]
            for values in (estimate.gains, estimate.weights):
                values[dark] = np.median(values[outermost])
            estimate.weights[estimate.shaded & ~self.taken] = 0.3 * estimate.weights[self.order[0]]
        else:
            lit = new[self.bright[new] & (self.distances[new] < 1)]
            estimate.gains[lit] = np.sqrt(self.means[lit] / float(power(estimate.spectrum).sum()))
        passes, self.taken[new] = 1 if self.taken.any() else SWEEPS, True
        new = new[~estimate.shaded[new] & self.clear[new]]
        if not len(new):
            return
        light = signed_square(estimate.amplitudes[new]) - estimate.backgrounds[new, None, None]
        coherent = np.sqrt(np.maximum(light, 0)) / estimate.gains[new, None, None]
        model = Model(
            estimate.pupils(new).windows(), coherent.astype(np.float32), estimate.mask[new]
        )
        for _ in range(passes):
            for _ in sweep(model, estimate.spectrum):
                self.work += 1
                yield self._progress("First estimate", 1.0)

    def _fit(
        self, stage: str, frames: np.ndarray, free: list[Part], steps: int
    ) -> Iterator[Progress]:
        """Fit; then weigh each frame by its residual, and shade those that need it."""
        estimate, fit = self.estimate, Fit(self.estimate, frames, free)
        for misfit in fit.run(round(steps * self.effort)):
            self.work += len(frames)
            yield self._progress(stage, misfit)
        noise = (fit.residuals / fit.counts).sqrt().cpu().numpy() / estimate.weights[frames]
        typical = max(np.median(noise), 1e-7)
        estimate.weights[frames] = typical / np.maximum(noise, typical)
        slow = (fit.slow > SLOW_SHARE * fit.residuals).cpu().numpy()
        estimate.shaded[frames] |= slow & (self.distances[frames] < 1 + SLACK)

    def _progress(self, stage: str, misfit: float) -> Progress:
        count = len(self.order)
        total = min(count, INNER) * (SETTLING_STEPS + INNER_STEPS) + count * (
            SETTLING_STEPS + OUTER_STEPS
        )
        total += min(count, MIDDLE) * (SETTLING_STEPS + POSE_STEPS + SINGLE_STEPS)
        return Progress(stage, min(1.0, self.work / (total * self.effort + 2 * count)), misfit)

    def _keep_single_moves(self, posed: Instrument, frames: np.ndarray) -> bool:
        """Take back the moves of single pupils, unless some of them are clearly out of place."""
        estimate = self.estimate
        moves = (centres_in_radii(estimate.optics) - centres_in_radii(posed))[frames]
        sizes = np.hypot(*moves.T) * estimate.radius
        if np.sqrt(np.mean(sizes**2)) > LEAST_MOVE or sizes.max() > 4 * LEAST_MOVE:
            return True
        estimate.optics = moved(estimate.optics, centres_in_radii(posed))
        return False

    def _keep_pose(self, frames: np.ndarray) -> bool:
        """Level the field's tilt; then go back to the stated positions, if they are as good."""
        estimate = self.estimate
        estimate.slide(-self._tilt())
        found, stated = (
            optics.pupils(estimate.frame_shape) for optics in (estimate.optics, self.stated)
        )
        moves = (found.centres - stated.centres)[frames]
        offset = moves.mean(0)
        spread = np.sqrt(((moves - offset) ** 2).sum(1).mean())
        if (
            max(spread, *np.abs(found.radii - stated.radii)) > LEAST_MOVE
            or np.hypot(*offset) > LEAST_OFFSET
        ):
            return True
        estimate.slide(-offset / found.radii)
        estimate.optics = placed_like(estimate.optics, self.stated)
        return False

    def _tilt(self) -> np.ndarray:
        """The field's mean phase gradient in pupil radii; zero for a diffuse specimen."""
        estimate = self.estimate
        field, cycles = estimate.interior(), np.zeros(2)
        for axis, side in enumerate(field.shape):
            gap = max(1, side // 16)
            turn = (
                field.narrow(axis, gap, side - gap) * field.narrow(axis, 0, side - gap).conj()
            ).sum()
            if turn.abs() > 0.3 * power(field).sum():
                cycles[axis] = float(turn.angle()) / (2 * np.pi) * side / gap
        return np.asarray(cycles / estimate.optics.pupils(estimate.frame_shape).radii)

    def _settle_scale(self) -> None:
        """Give the bright field a typical gain of 1, and the field a mean phase of 0."""
        estimate = self.estimate
        lit = self.bright & ~self._on_rim()
        typical = float(np.median(estimate.gains[lit if lit.any() else self.order[:1]]))
        estimate.gains /= typical
        estimate.spectrum = estimate.spectrum * (
            typical * torch.exp(-1j * estimate.interior().sum().angle())
        )
