"""Fast effort: field and pupil together, from a fixed schedule of sweeps over a batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..forward.batch import Batch, Frames, Group
from ..forward.residuals import Residuals
from ..optics.aberrations import stated_terms, transmission, with_terms_added
from ..optics.instruments import CameraArray, Instrument
from .polynomials import zernike_polynomials
from .pupils import TERMS
from .recording import INNER, Recording

# Passes over the inner frames. The pupil settles in about six; more only improve slow phase.
INNER_PASSES = 12
# Each pass goes on by this share of the last one's change. More is quicker, until it overshoots.
MOMENTUM = 0.8
# The pupil takes this share of its Gauss-Newton step. From 1 on, real stacks begin to oscillate.
PUPIL_STEP = 0.7
# The curvature is worked out after these passes; doing so after each gains nothing.
CURVATURE_PASSES = (0, 2)
# Curvature added for each term, so that a blank specimen leaves the pupil where it was.
PUPIL_DAMPING = 3e-3
# Frames imposed at once: more take fewer calls, and converge more slowly where they overlap.
INNER_GROUP, OUTER_GROUP = 3, 4
# The last pass averages the frames that see a sample, beyond this many.
AVERAGING = 2
SHARE = 1.0
STEP = 1.0
# Residuals are summed over every so-manieth pixel each way, unless a mask might miss them all.
JUDGED_STRIDE = 2
DEGREE = 4  # that of the highest term


class Findings(NamedTuple):
    """What the sweeps have made of one recording."""

    optics: Instrument
    used: np.ndarray  # the frames of the residuals
    residuals: Residuals
    unknowns: int  # the samples of the spectrum that were reached
    render: Callable[[], np.ndarray]  # the amplitudes of all frames, on their own scale


class Sweeps:
    """Many passes over the inner frames, one outward over the rest, and one over all.

    The recordings must be of one `kind`. Each gets the result that it would get alone.
    """

    def __init__(self, recordings: Sequence[Recording], *, fit_pupil: bool) -> None:
        self.recordings, self._fit_pupil, first = recordings, fit_pupil, recordings[0]
        self.count = len(first.amplitudes)
        padded, new = first.padded, first.amplitudes.new_tensor
        shape = first.amplitudes.shape[1], first.amplitudes.shape[2]
        stretch = np.divide(padded, shape)
        radii = first.optics.pupils(shape).radii * stretch
        frames = Frames(
            _stacked([one.amplitudes for one in recordings]),
            None if first.kept is None else _stacked([one.kept for one in recordings]),
            new([[[[one.pedestal + one.background]]] for one in recordings]),
        )
        shifts = [one.optics.shifts_px[one.order] for one in recordings if _shifted(one.optics)]
        self.batch = batch = Batch(
            frames,
            np.array([one.optics.pupils(shape).centres[one.order] for one in recordings]) * stretch,
            radii,
            np.array([one.weights for one in recordings]),
            padded,
            np.array(shifts) if shifts else None,
        )
        batch.fill(new([float(one.scale > 0) for one in recordings]))
        rows, columns = batch.offsets
        for pupil, one in zip(batch.pupils, recordings, strict=True):
            if one.optics.aberrated:
                stated = transmission(
                    one.optics, shape, rows[:, None] / stretch[0], columns / stretch[1]
                )
                pupil.copy_(torch.from_numpy(stated.astype(np.complex64)))
        self._stated = batch.pupils
        down, across = (
            np.vander(k / r, DEGREE + 1, True) for k, r in zip(batch.offsets, radii, strict=True)
        )
        self._basis = new(down @ _polynomials() @ across.T).flatten(1).T  # (K·K, TERMS)
        self.terms = self._basis.new_zeros(len(recordings), TERMS)

    def __iter__(self) -> Iterator[float]:
        """Yield the share done after each group of frames."""
        batch, inner, done = self.batch, min(INNER, self.count), 0
        last = max(inner, round(SHARE * self.count))
        total = (INNER_PASSES - 1) * inner + self.count + last
        for group in self.inner_passes():
            done += group.apertures.shape[1]
            yield done / total
        for frames, step, averaging in (
            (range(inner, self.count), STEP, 0),
            (range(last), 1, AVERAGING),
        ):
            for group in batch.groups(frames, OUTER_GROUP, step, averaging):
                batch.impose(group)
                done += group.apertures.shape[1]
                yield done / total

    def inner_passes(self) -> Iterator[Group]:
        """Find the pupil and the middle of the spectrum, yielding each group once imposed."""
        batch, inner = self.batch, min(INNER, self.count)
        groups, core = list(batch.groups(range(inner), INNER_GROUP)), batch.near_centre(inner)
        before, terms_before, inverse = core, self.terms, None
        for index in range(INNER_PASSES):
            slope = torch.zeros_like(batch.pupils[:, 0])
            for group in groups:
                windows, corrections = batch.impose(group)
                if inverse is not None:
                    slope += corrections.mul_(windows.conj_physical_()).sum(1)
                yield group
            terms = self.terms
            if inverse is not None:
                terms = terms + (slope.imag.flatten(1)[:, None] @ self._basis @ inverse)[:, 0]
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

    def findings(self) -> list[Findings]:
        """What is known so far of each recording, beside its field."""
        reached = self.batch.spectra.count_nonzero((1, 2)).cpu().numpy()
        unknowns = reached * math.prod(self.batch.shape) // math.prod(self.batch.padded)
        return [
            Findings(
                optics,
                one.order[: self.count],
                residuals,
                unknowns[index],
                partial(self._render, index),
            )
            for index, (one, optics, residuals) in enumerate(
                zip(self.recordings, self.optics(), self._residuals(), strict=True)
            )
        ]

    def _residuals(self) -> list[Residuals]:
        """What each field leaves of its frames, in their `order`, judged on a grid of pixels."""
        batch, (amplitudes, kept, _) = self.batch, self.batch.frames
        stride = math.gcd(JUDGED_STRIDE, *batch.padded) if kept is None else 1
        sums = []
        for frames in self._blocks(self.count):
            measured = amplitudes[:, frames, ::stride, ::stride]
            counted = torch.ones_like(measured) if kept is None else kept[:, frames].float()
            left = batch.predict(frames, stride).sub_(measured)
            terms = left.mul_(counted).square_(), (measured * counted).square_(), counted
            sums.append(torch.stack([term.sum((2, 3)) for term in terms], 1))
        scaled = torch.cat(sums, 2) * (amplitudes[0, 0].numel() / measured[0, 0].numel())
        return [Residuals(*one) for one in scaled.cpu().double().numpy()]

    def _render(self, index: int) -> np.ndarray:
        """The amplitude of every pixel of every frame of one recording, as it was given."""
        one = self.recordings[index]
        frames = np.empty((len(one.order), *self.batch.shape), np.float32)
        for block in self._blocks(len(frames)):
            intensities = self.batch.predict(block)[index].square_().sub_(one.pedestal)
            frames[one.order[block]] = intensities.clamp_(min=0).sqrt_().cpu().numpy()
        return frames * np.float32(one.scale)

    def _blocks(self, count: int) -> list[slice]:
        return [
            slice(first, min(first + 2 * OUTER_GROUP, count))
            for first in range(0, count, 2 * OUTER_GROUP)
        ]

    def optics(self) -> list[Instrument]:
        """Each recording's instrument, with the pupil as found so far."""
        found = zip(self.recordings, self.terms.cpu().double().numpy(), strict=True)
        return [with_terms_added(one.optics, t) if t.any() else one.optics for one, t in found]


def pupil_summary(found: Instrument) -> str:
    """One sentence on what fast effort has calibrated."""
    aberration = np.linalg.norm(stated_terms(found, TERMS))
    return (
        f"Fast effort fitted only the pupil: aberration {aberration:.2f} rad RMS. "
        "The rest of the instrument was taken as stated."
    )


@cache
def _polynomials() -> np.ndarray:
    return zernike_polynomials(TERMS, DEGREE)


def _shifted(optics: Instrument) -> bool:
    return isinstance(optics, CameraArray) and optics.shifts_px is not None


def _stacked(tensors: list[Tensor]) -> Tensor:
    return torch.stack(tensors) if tensors[1:] else tensors[0][None]
