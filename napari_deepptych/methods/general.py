"""Deep Ptych+ under a general prior: L(x) + λ‖x − G(z)‖², with a spatial latent z.

x and z are updated in turn. The autoencoder supplies G(z) for the current x, at a noise level
that falls from round to round toward the data's own; λ rises to match.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..forward.model import field_of, power, spectrum_of
from ..priors.learners import NOISE_RANGE
from ..priors.prior import GeneralPrior
from . import fp_tv
from .free_field import FreeField
from .objective import Objective
from .problem import Problem, Step

ROUNDS, STEPS, START_SHARE = 8, 4, 0.3
FIRST, LAST, PULL, DUAL = 2.0, 1.0, 0.3, 1.0


def solve(problem: Problem, objective: Objective) -> Iterator[Step]:
    """Start from total variation, then alternate the autoencoder and the data."""
    assert isinstance(problem.prior, GeneralPrior)
    prior = problem.prior
    estimate = FreeField(Objective(problem, tv_share=1.0))
    for step in fp_tv.fit(estimate, 0.5 if problem.ample else 1.0):
        yield step._replace(fraction=START_SHARE * step.fraction)
    objective.learn_noise(estimate.misfit(), problem.samples / problem.redundancy)
    estimate.objective = objective
    noise = math.sqrt(objective.variance / problem.density)
    dual = 0
    for index, level in enumerate(noise * np.geomspace(FIRST, LAST, ROUNDS)):
        generated = _generate(prior, estimate.field().to(torch.cfloat) + dual, level)
        dual = DUAL * (dual + estimate.field() - generated)
        pull = PULL * objective.variance / level**2
        for misfit in estimate.descend(STEPS, generated - dual, pull):
            yield Step(
                "Refining the image",
                START_SHARE + (1 - START_SHARE) * index / ROUNDS,
                misfit,
                estimate.field,
            )
    final = field_of(
        spectrum_of(_generate(prior, estimate.field().to(torch.cfloat) + dual, level))
        * estimate.passband
    )
    yield Step("Refining the image", 1.0, misfit, lambda: final)


def _generate(prior: GeneralPrior, fields: Tensor, noise: float) -> Tensor:
    size = float(power(fields).mean().sqrt())
    level = min(max(noise / size, NOISE_RANGE[0]), NOISE_RANGE[1])
    parts = torch.stack([fields.real, fields.imag], 1) / size
    clean = prior.autoencoder(parts, parts.new_full((len(parts), 1, 1, 1), level))
    return size * torch.complex(clean[:, 0], clean[:, 1])
