"""The forward model y = |M F⁻¹ P F x| of one channel, and its misfit to the measurements."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .detectors import (
    DenseDetector,
    Detector,
    JointDetector,
    SampledDetector,
    cheapest_detectors,
    dense_detectors,
)
from .windows import Windows

Numbers = Tensor | float  # one for each of a batch, or one for all

# Keeps the gradient finite where the field vanishes. Amplitudes are of order 1.
TINY_POWER = 1e-16
# Counted photons are fitted on a background of this many. Less draws more from the darkest
# frames, but trusts the prediction of a dark pixel more than it deserves.
PHOTON_PEDESTAL = 0.02


def spectrum_of(field: Tensor) -> Tensor:
    """The spectrum on which windows are cut: a constant field of 1 has a 1 at index (0, 0)."""
    spectrum: Tensor = torch.fft.fft2(field, norm="forward")
    return spectrum


def field_of(spectrum: Tensor) -> Tensor:
    """The inverse of `spectrum_of`."""
    field: Tensor = torch.fft.ifft2(spectrum, norm="forward")
    return field


def power(field: Tensor) -> Tensor:
    """|field|², several times faster than through abs()."""
    return torch.addcmul(field.real.square(), field.imag, field.imag)


def shared_by_neighbours(frames: Tensor) -> Tensor:
    """Σ pixel·neighbour of each frame, to which white noise adds nothing."""
    return (frames * (frames.roll(1, -1) + frames.roll(1, -2))).sum((-2, -1)) / 2


def discrepancy(squared: Tensor, measured: Tensor, counted: bool) -> tuple[Tensor, Tensor]:
    """Each sample's misfit, and its derivative along the predicted intensity, which is consumed.

    The misfit is (|u| − y)², or for `counted` photons a quarter of Poisson's deviance. The two
    agree in good light; below a few photons the root is biased and wastes information.
    """
    if counted:
        light = measured.square()
        ratio = (light + TINY_POWER) / squared
        misfit = squared.sub_(light).addcmul_(light, ratio.log()).mul_(0.5)
        return misfit, ratio.mul_(-0.5).add_(0.5)
    inverse = squared.rsqrt()
    error = squared.mul_(inverse).sub_(measured)
    return error.square(), inverse.mul_(error)


def without_piston(fields: Tensor) -> Tensor:
    """Give each (..., rows, columns) field a mean phase of zero, since no frame shows it."""
    return fields * torch.exp(-1j * fields.sum((-2, -1), keepdim=True).angle())


class Model:
    """Measured amplitudes, and the operator A = M F⁻¹ P that predicts them from a spectrum.

    Spectra are (batch, rows, columns). Frames of which nothing is kept cost nothing.
    `backgrounds`, one intensity per frame, make the prediction sqrt(|A·spectrum|² + background).
    `shot_variance`, a quarter of one photon's intensity, makes the misfit that of counted photons.
    The noise is no less than that, nor than `least_variance`, however small the residuals.
    """

    def __init__(
        self,
        windows: Windows,
        amplitudes: np.ndarray,
        mask: np.ndarray,
        backgrounds: np.ndarray | None = None,
        shot_variance: float = 0.0,
        least_variance: float = 0.0,
    ) -> None:
        self.shot_variance, self.least_variance = shot_variance, max(least_variance, shot_variance)
        self.all_windows, self.shape = windows, windows.shape
        self.amplitudes, self.mask, self._stated_backgrounds = amplitudes, mask, backgrounds
        self.device = windows.index.device
        self.frame_shape = mask.shape[1], mask.shape[2]
        counts = np.array([np.count_nonzero(frame) for frame in mask])
        self.used = np.flatnonzero(counts)
        if len(self.used) < len(mask):
            windows = windows.of_frames(self.used)
            amplitudes, mask = amplitudes[self.used], mask[self.used]
        self.windows = windows
        self.samples = int(counts.sum())
        self.counts = torch.from_numpy(counts[self.used].astype(np.float32)).to(self.device)
        # The other detectors pad with samples that only a prediction of zero leaves out.
        choose = cheapest_detectors if backgrounds is None else dense_detectors
        self.detectors: Sequence[Detector] = choose(amplitudes, mask, windows.size, self.device)
        self.backgrounds = None
        if backgrounds is not None:
            levels = backgrounds[self.used, None, None].astype(np.float32)
            self.backgrounds = torch.from_numpy(levels).to(self.device)

    def keeping(self, samples: np.ndarray) -> Model:
        """The same model with only those of its samples that are marked True."""
        mask = self.mask & samples
        if not mask.any():
            raise InputError("There are too few samples to set some aside. Turn examine off.")
        variances = self.shot_variance, self.least_variance
        return Model(self.all_windows, self.amplitudes, mask, self.all_backgrounds(), *variances)

    def all_backgrounds(self) -> np.ndarray | None:
        """The background of every frame, used or not."""
        if self.backgrounds is None:
            return None
        levels = np.array(self._stated_backgrounds)
        levels[self.used] = self.backgrounds.flatten().cpu().numpy()
        return levels

    def with_backgrounds_for(self, spectrum: Tensor, least: Model) -> Model:
        """The model after a Newton step on its backgrounds, which stay above those of `least`."""
        if self.backgrounds is None:
            return self
        steps = []
        for block in self.detectors:
            squared = power(block.forward(self.windows.cut(spectrum, block.frames))[0])
            squared += self._with_background(TINY_POWER, block)
            curvature = 0.5 / squared
            slope = discrepancy(squared, block.measured, self.shot_variance > 0)[1]
            if block.kept is not None:
                slope, curvature = slope * block.kept, curvature * block.kept
            steps.append(slope.sum((1, 2), keepdim=True) / curvature.sum((1, 2), keepdim=True))
        refitted = copy.copy(self)
        refitted.backgrounds = (self.backgrounds - torch.cat(steps)).clamp(min=least.backgrounds)
        return refitted

    def joins(self, other: Model) -> bool:
        """Whether both have few samples, of the same frames. Their windows must be the same."""
        sampled = all(type(one.detectors[0]) is SampledDetector for one in (self, other))
        return sampled and np.array_equal(self.used, other.used)

    def joined(self, members: Sequence[Model]) -> Model:
        """A model whose `misfit` and `moments` hold each spectrum of a batch to its own member."""
        joint = copy.copy(self)
        joint.detectors = [JointDetector([cast(SampledDetector, m.detectors[0]) for m in members])]
        return joint

    @cached_property
    def coverage(self) -> Tensor:
        """The diagonal of AᴴA: how many measured samples see each sample of the spectrum."""
        return self.windows.coverage(self.counts)

    @cached_property
    def energies(self) -> Tensor:
        """Σ y² of each used frame."""
        return torch.cat([block.measured.square().flatten(1).sum(1) for block in self.detectors])

    def misfit(self, spectrum: Tensor, softness: Numbers = 0.0) -> Tensor:
        """The `discrepancy` of A·spectrum, summed for each of the batch; differentiable.

        `softness` s rounds the cusp of |u| to sqrt(|u|² + s²), so that a prediction much
        weaker than s is not yet committed to its phase.
        """
        misfit: Tensor = _Misfit.apply(spectrum, self, softness)  # type: ignore[no-untyped-call]
        return misfit

    def misfit_and_slope(
        self, spectrum: Tensor, softness: Numbers = 0.0, *, counted: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The misfit and half its gradient; of amplitudes, Aᴴ(u − y·u/|u|) with u = A·spectrum."""
        sums = []
        floor = softness**2 + TINY_POWER
        floor = floor[:, None, None] if isinstance(floor, Tensor) else floor

        def residual(block: Detector, field: Tensor) -> Tensor:
            squared = power(field).add_(self._with_background(floor, block))
            misfit, slope = discrepancy(squared, block.measured, counted)
            if block.kept is not None:
                misfit, slope = misfit.mul_(block.kept), slope.mul_(block.kept)
            sums.append(misfit.flatten(1).sum(1))
            return field.mul_(slope)

        slope = self._round_trip(spectrum, residual)
        return sums[0] if len(sums) == 1 else torch.stack(sums).sum(0), slope

    def normal(self, spectrum: Tensor) -> Tensor:
        """AᴴA·spectrum."""
        return self._round_trip(
            spectrum, lambda block, u: u if block.kept is None else u * block.kept
        )

    def moments(self, spectrum: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Σ|u|², Σ y·|u| and Σ(|u| − y)² over each used frame, all (batch, frames)."""
        sums = []
        for block in self.detectors:
            modulus = self._predicted(spectrum, block)
            terms = modulus.square(), modulus * block.measured, (modulus - block.measured).square()
            sums.append(torch.stack([term.flatten(2).sum(2) for term in terms]))
        predicted, shared, residual = torch.cat(sums, 2)
        return predicted, shared, residual

    def roughness(self, spectrum: Tensor) -> float:
        """How the residuals of neighbouring pixels correlate; 0 where few are measured.

        Noise leaves them independent, and a model that is not quite right does not.
        """
        shared, total = spectrum.real.new_zeros(2)
        for block in self.detectors:
            if isinstance(block, DenseDetector):
                residual = self._predicted(spectrum, block)[0] - block.measured
                shared = shared + shared_by_neighbours(residual).sum()
                total = total + residual.square().sum()
        return float(shared / (total + TINY_POWER))

    def render(self, spectrum: Tensor) -> np.ndarray:
        """The amplitude of every pixel of every frame, measured or not, for one spectrum."""
        return render(self.all_windows, spectrum, self.frame_shape)

    def _predicted(self, spectrum: Tensor, block: Detector) -> Tensor:
        squared = power(block.forward(self.windows.cut(spectrum, block.frames)))
        modulus = squared.add_(self._with_background(0.0, block)).sqrt_()
        return modulus if block.kept is None else modulus.mul_(block.kept)

    def _with_background(self, floor: Numbers, block: Detector) -> Numbers:
        return floor if self.backgrounds is None else self.backgrounds[block.frames] + floor

    def _round_trip(
        self, spectrum: Tensor, respond: Callable[[Detector, Tensor], Tensor]
    ) -> Tensor:
        total = spectrum.new_zeros(spectrum.shape)
        for block in self.detectors:
            field = block.forward(self.windows.cut(spectrum, block.frames))
            self.windows.paste(total, block.adjoint(respond(block, field)), block.frames)
        return total


class _Misfit(torch.autograd.Function):
    """Hands autograd the gradient that the forward pass has already worked out."""

    @staticmethod
    def forward(ctx: Any, spectrum: Tensor, model: Model, softness: Numbers) -> Tensor:
        misfit, ctx.slope = model.misfit_and_slope(
            spectrum, softness, counted=model.shot_variance > 0
        )
        return misfit

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor, None, None]:
        return ctx.slope * (2 * weights[0])[:, None, None], None, None


def render(windows: Windows, spectrum: Tensor, frame_shape: tuple[int, int]) -> np.ndarray:
    """|F⁻¹ P spectrum| for every window, as (frames, rows, columns)."""
    frames = np.zeros((len(windows.index), *frame_shape), np.float32)
    everything = np.broadcast_to(True, frames.shape)
    for block in dense_detectors(frames, everything, windows.size, spectrum.device):
        field = block.forward(windows.cut(spectrum[None], block.frames))
        frames[block.frames] = power(field[0]).sqrt_().cpu().numpy()
    return frames
