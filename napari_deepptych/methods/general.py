"""Deep Ptych+ under a general prior: L(x) + λ‖x − G(z)‖², with a spatial latent z.

x and z are updated in turn, by ADMM where samples are ample. The autoencoder supplies G(z) for
the current x, assuming some level of noise, and λ is the data's noise power over that one.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..forward.model import power
from ..priors.learners import NOISE_RANGE
from ..priors.prior import GeneralPrior
from . import fp_tv
from .free_field import FreeField
from .objective import Objective
from .problem import EFFORT, Problem, Step

# Rounds, and descent steps in each: with samples to spare, and with few.
AMPLE, SCARCE = (6, 4), (16, 12)
LAST_ROUND = 8  # with few samples, the last round is this many times longer, to fit them fully
START_SHARE = 0.4
# The level assumed is the noise that reaches a pixel. Where samples are few, errors exceed the
# noise, so it is also no lower than a share of the field that falls from round to round.
SCARCE_LEVELS = (0.04, 0.007)
# More than this smooths texture away; less lets the noise back in.
PULL = 0.8
# Some total variation stays: it reaches further across the image than the autoencoder does.
TV_SHARE = 0.35


def solve(problem: Problem, prior: GeneralPrior, extra_tv_share: float) -> Iterator[Step]:
    """Start from FP + (TV), then alternate the autoencoder and the data."""
    objective = Objective(problem, tv_share=1.0)
    estimate = FreeField(objective)
    for step in fp_tv.fit(estimate):
        yield step._replace(fraction=START_SHARE * step.fraction)
    objective.tv_share = TV_SHARE + extra_tv_share
    rounds, steps = AMPLE if problem.ample else SCARCE
    rounds = round(rounds * EFFORT[problem.settings.effort])
    size = float(power(estimate.field().to(torch.cfloat)).mean().sqrt())
    dual = torch.zeros_like(estimate.spectrum)
    for index, floor in enumerate(np.geomspace(*SCARCE_LEVELS, rounds) * (not problem.ample)):
        noise = math.sqrt(objective.variance / problem.density) / size
        level = float(np.clip(max(noise, floor), *NOISE_RANGE))
        noisy = estimate.field() + dual
        generated = size * _generate(prior, noisy / size, level)
        if problem.ample:
            dual = noisy - generated
        else:  # what no sample sees comes from the prior at once, however weak the pull
            estimate.restart(generated)
        pull = problem.settings.prior_weight or PULL * objective.variance / (size * level) ** 2
        fraction = START_SHARE + (1 - START_SHARE) * (index + 1) / rounds
        last = index == rounds - 1 and not problem.ample
        for misfit in estimate.descend(steps * (LAST_ROUND if last else 1), generated - dual, pull):
            yield Step("Refining the image", fraction, misfit, estimate.field)


def _generate(prior: GeneralPrior, fields: Tensor, level: float) -> Tensor:
    parts = torch.stack([fields.real, fields.imag], 1)
    clean = prior.autoencoder(parts, parts.new_full((len(parts), 1, 1, 1), level))
    return torch.complex(clean[:, 0], clean[:, 1])
