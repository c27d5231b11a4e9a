"""The objective that the descent methods share.

    E = (L(x) + h·‖x − nearest allowed x‖² + λ₂·TV(x)) / 2σ² + the representation's own terms

with L the summed squared residual, σ the noise, and h the misfit's curvature per pixel.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..forward.descent import Unknowns, adam, lbfgs
from ..forward.model import spectrum_of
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
        self.variance = problem.energy / problem.samples
        self.softness = LEAST_SOFTNESS  # in units of σ
        self.misfits = torch.tensor([problem.energy])  # of the batch last evaluated

    def __call__(self, fields: Tensor, spectra: Tensor | None = None) -> Tensor:
        """One value for each of (batch, channels, rows, columns) fields."""
        problem = self.problem
        softness = 0.0 if self.poster else self.softness * math.sqrt(self.variance)
        total = problem.misfit(spectrum_of(fields) if spectra is None else spectra, softness)
        self.misfits = total.detach()
        if self.tv_share:
            total = total + self._variation(fields)
        return total / (2 * self.variance)

    def trespass(self, fields: Tensor) -> Tensor:
        """The term that keeps fields to what the specimen allows."""
        excess = fields - self.problem.constrained(fields.detach())
        return squared_norm(excess) * (self.problem.density / (2 * self.variance))

    def learn_noise(self, misfit: float, fitted: float = 0.0, trend: float = 1.0) -> None:
        """Take σ² from a misfit to which `fitted` values were adjusted, unless it was stated.

        A `trend` below 1 anticipates that the next stage will fit more closely.
        """
        samples, noise = self.problem.samples, self.problem.noise
        variance = trend * misfit / max(samples - fitted, samples / 4)
        variance = max(variance, self.problem.shot_variance)
        self.variance = max(noise**2 if noise else variance, MIN_VARIANCE)

    def minimise(
        self, loss: Callable[[Unknowns], Tensor], unknowns: Unknowns, steps: int
    ) -> Iterator[None]:
        """Run the chosen optimiser."""
        settings = self.problem.settings
        if settings.optimiser == "adam":
            return adam(loss, unknowns, steps, settings.learning_rate)
        return lbfgs(loss, unknowns, steps, 0.0 if settings.steps else TOLERANCE)

    def _variation(self, fields: Tensor) -> Tensor:
        problem, weight = self.problem, self.problem.settings.tv_weight
        noise = math.sqrt(self.variance / problem.density)  # per pixel
        variation: Tensor = _TotalVariation.apply(fields, min(TV_ROUNDING * noise, MAX_ROUNDING))  # type: ignore[no-untyped-call]
        if self.poster:
            return (POSTER_TV_WEIGHT if weight is None else weight) * variation.square()
        if weight is None:
            taper = (
                CALIBRATED_TAPER
                if problem.start is not None
                else noise / math.hypot(noise, TV_TAPER)
            )
            weight = self.tv_share * TV_STRENGTH * problem.density * noise * taper
        return weight * variation


def squared_norm(values: Tensor) -> Tensor:
    """‖values‖² for each of a batch."""
    return (
        (torch.view_as_real(values) if values.is_complex() else values).square().flatten(1).sum(1)
    )


class _TotalVariation(torch.autograd.Function):
    """Σ sqrt(|∇x|² + ε²) − ε over pixels and channels, for each of a batch."""

    @staticmethod
    def forward(ctx: Any, fields: Tensor, rounding: float) -> Tensor:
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
