"""Fast effort: field and pupil together, from a fixed schedule of sweeps over a batch."""

from collections.abc import Generator, Iterator, Sequence
from functools import cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ..forward.batch import Batch, Frames, Group, blocks
from ..forward.model import TINY_POWER, shared_by_neighbours
from ..optics.aberrations import stated_terms, transmission, with_terms_added
from ..optics.instruments import CameraArray, Instrument, LedArray
from ..optics.orientation import centres_in_radii
from .polynomials import zernike_polynomials
from .pupils import TERMS
from .quality import signed_square
from .recording import INNER, INNER_GROUP, Recording
from .residuals import JUDGED_FRAMES
from .slopes import steep_phase

# Passes over the inner frames. The pupil settles in about six; more only improve slow phase.
INNER_PASSES = 12
# Each pass goes on by this share of the last one's change. More is quicker, until it overshoots.
MOMENTUM = 0.75
# The pupil takes this share of its Gauss-Newton step. From 1 on, real stacks begin to oscillate.
PUPIL_STEP = 0.7
# The curvature is worked out after these passes; doing so after each gains nothing.
CURVATURE_PASSES = (0, 2)
# Curvature added for each term, so that a blank specimen leaves the pupil where it was.
PUPIL_DAMPING = 3e-3
# Frames imposed at once after the inner passes: more take fewer calls, but overlap more.
OUTER_GROUP = 6
# The last pass takes the nearest frames: this share of them, and at least this many. The rest
# hold little light, and a second visit gains about 3% of the error for 15% of the time.
LAST_SHARE, LAST_LEAST = 0.5, 3 * INNER
# It averages the frames that see a sample, beyond this many. Fewer calm noise, but fit less.
AVERAGING = 2
# Frames are taken to have at least this contrast, since on blank glass all detail is uneven light.
LEAST_CONTRAST = 0.02
# Of the central frames' detail, sweeps leave up to 0.12 of real stacks, and 0.18 or more if their
# board is mirrored.
MOST_DETAIL_LEFT = 0.17
DEGREE = 4  # that of the highest term


class Sweeps:
    """Many passes over the inner frames, one outward over the rest, and a last one.

    The recordings must be of one `kind`. Each gets the result that it would get alone.
    """

    def __init__(
        self, recordings: Sequence[Recording], *, fit_pupil: bool, curved: bool = False
    ) -> None:
        self.recordings, self._fit_pupil = recordings, fit_pupil
        self.count = len(recordings[0].amplitudes)
        self.batch = batch = _batch_of(recordings)
        radii = recordings[0].optics.pupils(batch.shape).radii / batch.shape
        centres = np.array([centres_in_radii(one.optics)[one.order] for one in recordings])
        batch.begin(
            np.sign([one.scale for one in recordings]),
            steep_phase(batch.frames, centres, radii),
            np.array([_curvature(one.optics) if curved else 0 for one in recordings]),
            min(INNER, self.count),
        )
        self._stated, radii = batch.pupils, radii * batch.padded
        down, across = (
            np.vander(k / r, DEGREE + 1, True) for k, r in zip(batch.offsets, radii, strict=True)
        )
        terms = (down @ _polynomials() @ across.T).reshape(TERMS, -1)
        self._basis = batch.frames.floors.new_tensor(terms).T  # (K·K, TERMS)
        self.terms = self._basis.new_zeros(len(recordings), TERMS)

    def __iter__(self) -> Iterator[float]:
        """Yield the share done after each group of frames."""
        batch, count, inner = self.batch, self.count, min(INNER, self.count)
        last = min(count, max(LAST_LEAST, round(LAST_SHARE * count)))
        outer = chain(
            batch.groups(range(inner, count), OUTER_GROUP),
            batch.groups(range(last), OUTER_GROUP, AVERAGING),
        )
        done, total = 0, (INNER_PASSES - 1) * inner + count + last
        for group in self.inner_passes():
            done += group.frames.stop - group.frames.start
            yield done / total
        for group in outer:
            batch.impose(group)
            done += group.frames.stop - group.frames.start
            yield done / total

    def inner_passes(self) -> Iterator[Group]:
        """Find the pupil and the middle of the spectrum, yielding each group once imposed."""
        batch, inner = self.batch, min(INNER, self.count)
        groups, core = list(batch.groups(range(inner), INNER_GROUP)), batch.near_centre(inner)
        before, terms_before, inverse = core, self.terms, None
        for index in range(INNER_PASSES):
            slopes = None if inverse is None else self._basis.new_zeros(len(core), *batch.window)
            for group in groups:
                batch.impose(group, slopes)
                yield group
            terms = self.terms
            if slopes is not None and inverse is not None:
                terms = terms + (slopes.flatten(1)[:, None] @ self._basis @ inverse)[:, 0]
            if self._fit_pupil and index in CURVATURE_PASSES:
                inverse = PUPIL_STEP * self._inverse_curvature(groups)
            now, self.terms = core.clone(), terms
            if 0 < index < INNER_PASSES - 1:
                core.lerp_(before, -MOMENTUM)
                self.terms = terms.lerp(terms_before, -MOMENTUM)
            before, terms_before = now, terms
            phase = (self.terms @ self._basis.T).view(batch.pupils.shape)
            batch.pupils = self._stated * torch.complex(phase.cos(), phase.sin())

    def _inverse_curvature(self, groups: list[Group]) -> Tensor:
        """Of the misfit in the pupil's terms, less each frame's mean phase, which nothing sees."""
        energies = torch.cat([self.batch.energies(group) for group in groups], 1).flatten(2)
        moments = energies @ self._basis
        curvature = (self._basis.T * energies.sum(1, keepdim=True)) @ self._basis
        curvature -= moments.mT @ (moments / (energies.sum(2, keepdim=True) + 1e-20))
        curvature.diagonal(dim1=1, dim2=2).add_(PUPIL_DAMPING)
        inverse: Tensor = torch.linalg.inv_ex(curvature).inverse
        return inverse

    def optics(self) -> list[Instrument]:
        """Each recording's instrument, with the pupil as found so far."""
        found = zip(self.recordings, self.terms.cpu().double().numpy(), strict=True)
        return [with_terms_added(one.optics, t) if t.any() else one.optics for one, t in found]


def swept_pupil(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, device: torch.device
) -> Generator[None, None, tuple[Instrument, float]]:
    """One channel's instrument with the pupil that the inner passes find, and the `detail_left`."""
    recording = Recording.of(signed_square(amplitudes), mask, optics, device)
    sweeps = Sweeps([recording], fit_pupil=True)
    for _ in sweeps.inner_passes():
        yield
    return sweeps.optics()[0], detail_left(sweeps.batch, [recording])[0]


def detail_left(batch: Batch, recordings: Sequence[Recording]) -> list[float]:
    """The unexplained share of each recording's central frames.

    Frames that count little, such as those on the rim, were not meant to be explained.
    """
    weights = np.array([one.weights for one in recordings])
    amplitudes, kept, _ = batch.frames
    sums, count = [], min(JUDGED_FRAMES, amplitudes.shape[1])
    for frames in blocks(count):
        measured, counted = amplitudes[:, frames], None if kept is None else kept[:, frames]
        details = (_detail(v, counted) for v in (batch.predict(frames).sub_(measured), measured))
        sums.append(torch.stack([*details, measured.square().sum((2, 3))]))
    left, whole, energy = (torch.cat(sums, 2).cpu().numpy() * weights[:, :count] ** 2).sum(2)
    return list(left / np.maximum(whole, LEAST_CONTRAST**2 * energy + TINY_POWER))


def _detail(frames: Tensor, kept: Tensor | None) -> Tensor:
    if kept is None:
        return shared_by_neighbours(frames - frames.mean((2, 3), keepdim=True))
    means = (frames * kept).sum((2, 3), keepdim=True) / kept.sum((2, 3), keepdim=True)
    return shared_by_neighbours((frames - means) * kept)


def pupil_summary(found: Instrument) -> str:
    """One sentence on what fast effort has calibrated."""
    aberration = np.linalg.norm(stated_terms(found, TERMS))
    return (
        f"Fast effort fitted only the pupil: aberration {aberration:.2f} rad RMS. "
        "The rest was taken as stated, and the verdict can miss a mirrored board or a lost "
        "focus: check the stack once."
    )


@cache
def _polynomials() -> np.ndarray:
    return zernike_polynomials(TERMS, DEGREE)


def _curvature(optics: Instrument) -> float:
    """The phase of the central LED's spherical wave, one pixel from the field's centre."""
    if not isinstance(optics, LedArray) or optics.positions_mm is None:
        return 0.0
    distance_mm = np.linalg.norm(optics.positions_mm[optics.pupils((1, 1)).distances.argmin()])
    return float(np.pi * optics.pixel_um**2 / (np.min(optics.wavelength_nm) * distance_mm))


def _batch_of(recordings: Sequence[Recording]) -> Batch:
    """The recordings side by side, with their pupils as stated."""
    first = recordings[0]
    shape = first.amplitudes.shape[1], first.amplitudes.shape[2]
    stretch = np.divide(first.padded, shape)
    masks = [one.kept for one in recordings if one.kept is not None]
    frames = Frames(
        _stacked([one.amplitudes for one in recordings]),
        _stacked(masks) if masks else None,
        first.amplitudes.new_tensor([[[[one.pedestal + one.background]]] for one in recordings]),
    )
    shifts = [
        one.optics.shifts_px[one.order]
        for one in recordings
        if isinstance(one.optics, CameraArray) and one.optics.shifts_px is not None
    ]
    batch = Batch(
        frames,
        np.array([one.optics.pupils(shape).centres[one.order] for one in recordings]) * stretch,
        first.optics.pupils(shape).radii * stretch,
        np.array([one.weights for one in recordings]),
        first.padded,
        np.array(shifts) if shifts else None,
    )
    rows, columns = batch.offsets[0][:, None] / stretch[0], batch.offsets[1] / stretch[1]
    for pupil, one in zip(batch.pupils, recordings, strict=True):
        if one.optics.aberrated:
            stated = transmission(one.optics, shape, rows, columns).astype(np.complex64)
            pupil.copy_(torch.from_numpy(stated))
    return batch


def _stacked(tensors: list[Tensor]) -> Tensor:
    return torch.stack(tensors) if tensors[1:] else tensors[0][None]
