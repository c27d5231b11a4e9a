"""The objective that the descent methods share.

    E = (L(x) + h·‖x − nearest allowed x‖² + λ₂·TV(x)) / 2σ² + the representation's own terms

with L the summed squared residual, σ the noise, and h the misfit's curvature per pixel.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..forward.descent import Unknowns, adam, lbfgs
from ..forward.model import Numbers, spectrum_of
from .problem import Problem

POSTER_TV_WEIGHT = 1e-4
# λ₂ in units of the noise that reaches a pixel. More flattens texture; less lets noise through.
TV_STRENGTH = 0.9
# Where the noise is weaker than this share of the image's contrast, texture outweighs it, and λ₂
# falls with the noise's square.
TV_TAPER = 0.1
# A calibrated model is never exact, and its errors do not fade with the noise: it keeps this much.
CALIBRATED_TAPER = 0.8
# Gradients below this share of the pixel noise count quadratically, which speeds the descent.
TV_ROUNDING, MAX_ROUNDING = 0.5, 0.01
# Noise makes amplitudes negative, and the misfit a cone there, on which a line search stalls.
LEAST_SOFTNESS = 0.2
# The misfit of amplitudes of order 1 cannot be resolved below this in single precision.
MIN_VARIANCE = 1e-12
# A stage ends early once ten steps gain less than this share of the objective.
TOLERANCE = 2e-4


class Objective:
    """The data's and the constraints' part of E, with weights that follow the noise."""

    def __init__(self, problem: Problem, tv_share: float = 0.0) -> None:
        self.problem, self.tv_share = problem, tv_share
        self.poster = problem.settings.objective == "poster"
        self.adam = problem.settings.optimiser == "adam"
        energies, self._samples, self._least_variances, self._stated = np.transpose(
            [(one.energy, one.samples, one.least_variance, one.noise or 0) for one in problem.each]
        )
        self.variances = energies / self._samples  # σ² of each member
        self.softness = LEAST_SOFTNESS  # in units of σ
        self.misfits = torch.from_numpy(energies)  # of the batch last evaluated, on the host

    @property
    def variance(self) -> float:
        """σ², of a problem without members."""
        return float(self.variances.item())

    @property
    def misfit(self) -> float:
        """That of the last evaluation: the best of the batch, or the members' sum."""
        return float(self.problem.least(self.misfits).sum())

    def __call__(self, fields: Tensor, spectra: Tensor | None = None) -> Tensor:
        """One value for each of (batch, channels, rows, columns) fields, inside `minimise`."""
        spectra = spectrum_of(fields) if spectra is None else spectra
        total = self.problem.misfit(spectra, self._softness)
        self._latest = total.detach()
        if self.tv_share:
            total = total + self._variation(fields)
        return total * self._weight

    def trespass(self, fields: Tensor) -> Tensor:
        """The term that keeps fields to what the specimen allows."""
        excess = fields - self.problem.constrained(fields.detach())
        return squared_norm(excess) * (self._density * self._weight)

    def learn_noise(self, misfit: ArrayLike, fitted: ArrayLike = 0.0, trend: float = 1.0) -> None:
        """Take σ² from a misfit to which `fitted` values were adjusted, unless it was stated.

        A `trend` below 1 anticipates that the next stage will fit more closely.
        """
        free = np.maximum(self._samples - fitted, self._samples / 4)
        variances = np.maximum(trend / free * misfit, self._least_variances)
        self.variances = np.where(self._stated, self._stated**2, variances).clip(MIN_VARIANCE)

    def minimise(
        self, loss: Callable[[Unknowns], Tensor], unknowns: Unknowns, steps: int
    ) -> Iterator[None]:
        """Run the chosen optimiser, under the noise and the softness as they are now."""
        problem, settings = self.problem, self.problem.settings
        self._weight = problem.for_batch(0.5 / self.variances)
        self._softness = problem.for_batch((not self.poster) * self.softness * self.variances**0.5)
        if self.tv_share:
            self._rounding, self._tv_weight = map(problem.for_batch, self._tv_terms())
        steps_seen: Iterator[Tensor]
        if self.adam:
            taken = adam(loss, unknowns, steps, settings.learning_rate)
            steps_seen = (self._latest.cpu() for _ in taken)
        else:
            descent = lbfgs(
                loss,
                unknowns,
                steps,
                0.0 if settings.steps else TOLERANCE,
                len(problem.each),
                watched=lambda: self._latest,
            )
            steps_seen = map(torch.from_numpy, descent)
        for self.misfits in steps_seen:
            yield

    @cached_property
    def _density(self) -> Numbers:
        return self.problem.for_batch(self.problem.densities)

    def _tv_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Each member's rounding of total variation, and its λ₂."""
        problem, stated = self.problem, self.problem.settings.tv_weight
        noise = np.sqrt(self.variances / problem.densities)  # per pixel
        taper = noise / np.hypot(noise, TV_TAPER) if problem.start is None else CALIBRATED_TAPER
        weights = self.tv_share * TV_STRENGTH * problem.densities * noise * taper
        if stated is not None or self.poster:
            weights[:] = POSTER_TV_WEIGHT if stated is None else stated
        return np.minimum(TV_ROUNDING * noise, MAX_ROUNDING), weights

    def _variation(self, fields: Tensor) -> Tensor:
        variation: Tensor = _TotalVariation.apply(fields, self._rounding)  # type: ignore[no-untyped-call]
        return self._tv_weight * (variation.square() if self.poster else variation)


def squared_norm(values: Tensor) -> Tensor:
    """‖values‖² for each of a batch."""
    return (
        (torch.view_as_real(values) if values.is_complex() else values).square().flatten(1).sum(1)
    )


class _TotalVariation(torch.autograd.Function):
    """Σ sqrt(|∇x|² + ε²) − ε over pixels and channels, for each of a batch."""

    @staticmethod
    def forward(ctx: Any, fields: Tensor, rounding: Numbers) -> Tensor:
        rounding = rounding[:, None, None, None] if isinstance(rounding, Tensor) else rounding
        down = fields.diff(dim=-2, append=fields[..., -1:, :])
        across = fields.diff(dim=-1, append=fields[..., -1:])
        squared = torch.addcmul(down * down.conj(), across, across.conj()).real
        length = (squared + rounding**2).sqrt_()
        inverse = length.reciprocal()
        down, across = down.mul_(inverse), across.mul_(inverse)
        ctx.slope = (down + across).neg_()
        ctx.slope[..., 1:, :] += down[..., :-1, :]
        ctx.slope[..., 1:] += across[..., :-1]
        return length.sub_(rounding).flatten(1).sum(1)

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor, None]:
        return ctx.slope * weights[0][:, None, None, None], None
