"""What the rounds of a general prior start from, for one field or a batch of them."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..forward.model import Model, power, spectrum_of
from .free_field import FreeField
from .objective import LEAST_SOFTNESS
from .problem import Problem


class Fields(NamedTuple):
    """Estimates by FP + (TV), (batch, rows, columns). Single numbers are (batch, 1, 1)."""

    values: Tensor  # divided by `size`, their RMS modulus
    size: Tensor
    passband: Tensor
    coverage: Tensor  # over its typical value
    density: Tensor  # that value
    stiffness: Tensor  # by how much the misfit's curvature exceeds the coverage
    real: Tensor  # True for a specimen without phase
    conditions: Tensor  # (batch, CONDITIONS − 1): the noise and the instrument


class Outset(NamedTuple):
    """Fields, and one model of all their spectra, which lie end to end along the rows."""

    fields: Fields
    model: Model
    softness: float
    ample: bool
    any_real: bool
    interior: tuple[slice, slice] = (slice(None), slice(None))

    @classmethod
    def of(cls, estimate: FreeField) -> tuple[Self, float, float]:
        """That of one estimate, with the noise that reaches a pixel and the fit's roughness."""
        problem, variance = estimate.objective.problem, estimate.objective.variance
        field, model = estimate.field().to(torch.cfloat), problem.models[0]
        size = math.sqrt(power(field[:, *problem.interior]).mean())
        noise = math.sqrt(variance / problem.density) / size
        roughness = model.roughness(spectrum_of(field))
        # Gaps between samples raise the curvature.
        measured = model.samples / (len(model.used) * math.prod(model.frame_shape) * problem.filled)
        density, real = problem.density * field.numel(), problem.specimen == "amplitude"
        numbers = model.counts.new_tensor(
            [size, density, min(1 / measured, 1 + 2 / problem.redundancy), real]
        ).view(-1, 1, 1, 1)
        conditions = [math.log(noise + 0.002) + 3.5, *_described(problem, roughness)]
        fields = Fields(
            values=field / size,
            size=numbers[0],
            passband=estimate.passband,
            coverage=problem.coverage / density,
            density=numbers[1],
            stiffness=numbers[2],
            real=numbers[3] > 0,
            conditions=numbers.new_tensor([conditions]),
        )
        softness = LEAST_SOFTNESS * math.sqrt(variance)
        return cls(fields, model, softness, problem.ample, real, problem.interior), noise, roughness


def _described(problem: Problem, roughness: float) -> list[float]:
    model = problem.models[0]
    band, seen = model.coverage.numel(), model.coverage[model.coverage > 0]
    values = [
        math.log(problem.redundancy) / 2,
        2 * len(seen) / band - 1,
        math.log(25 * math.prod(model.windows.size) / band),
        math.log(float(model.coverage[0, 0] / seen.mean()) + 0.01) / 2,
        problem.specimen == "amplitude",
        problem.specimen == "phase",
        problem.shot_variance > 0,
        3 * roughness,
    ]
    return [min(max(value, -3), 3) for value in values]
