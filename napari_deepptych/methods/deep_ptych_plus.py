"""Deep Ptych+: minimise L(x) + λ‖x − G(z)‖² over x and z, with or without total variation.

By default the norm is that of the prior's learned deviation, ‖kernel⁻¹ ∗ (x − G(z)) / spread‖²,
and λ follows from the noise. The poster's plain norm is a setting.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ..forward.descent import Unknowns
from ..priors.prior import GeneralPrior
from . import fp_tv, general
from .deep_ptych import fit_latent, standard_steps
from .generative import GAIN_UNIT, Generative
from .objective import LEAST_SOFTNESS, Objective, squared_norm
from .problem import Problem, Step


class Stage(NamedTuple):
    """A stretch of the descent under fixed weights."""

    share: float  # of the steps
    joint: bool  # whether z moves too: with z held, a step costs half as much
    softness: float
    trend: float


STAGES = (
    Stage(0.05, True, LEAST_SOFTNESS, 1.0),
    Stage(0.2, False, 1.5, 0.3),
    Stage(0.25, False, 0.7, 0.3),
    Stage(0.25, False, 0.3, 0.5),
    Stage(0.25, False, LEAST_SOFTNESS, 1.0),
)
LATENT_SHARE, STEPS_PER_LATENT_STEP = 0.25, 2.7
# The descent moves in units of these powers of spread and kernel. 1 suits the prior's term and
# 0 the misfit; in between both converge.
SPREAD_POWER, KERNEL_POWER = 0.5, 0.2
POSTER_PRIOR_WEIGHT = 0.01
# The deviation's own penalty already does most of what total variation would.
TV_SHARE = 0.2


def solve(problem: Problem) -> Iterator[Step]:
    """Fit the latent, then free the image; fall back to FP + (TV) if the prior does not suit."""
    settings = problem.settings
    objective = Objective(problem, TV_SHARE if settings.method == "deep-ptych+tv" else 0.0)
    if isinstance(problem.prior, GeneralPrior):
        yield from general.solve(problem, problem.prior.restorer, objective.tv_share)
        return
    image = Generative(problem)
    standard = round(STEPS_PER_LATENT_STEP * standard_steps(problem))
    steps = problem.budget(standard)
    # A hurried latent would look like a foreign specimen, so low effort saves on the rest.
    latent_steps = max(1, min(steps // 2, round(LATENT_SHARE * max(steps, standard))))
    unknowns = yield from fit_latent(image, latent_steps, LATENT_SHARE)
    if objective.poster:
        rest = _plain(image, objective, unknowns, steps - latent_steps)
    elif problem.members or problem.prior_fits:  # a member that it does not suit is solved again
        rest = _weighted(image, objective, unknowns, steps - latent_steps)
    else:
        rest = fall_back(problem)
    for step in rest:
        yield step._replace(fraction=LATENT_SHARE + (1 - LATENT_SHARE) * step.fraction)


def fall_back(problem: Problem) -> Iterator[Step]:
    """Solve without the prior, which does not suit the specimen."""
    for one in problem.each:
        one.notes.append("The prior does not suit this specimen, so FP + (TV) was used.")
        one.prior_fits = None
    return fp_tv.solve(problem)


def _weighted(
    image: Generative, objective: Objective, held: Unknowns, steps: int
) -> Iterator[Step]:
    problem, deviation = image.problem, image.prior.deviation
    whiten, smooth = deviation.filter(-1), deviation.filter(KERNEL_POWER)
    centre = image.planes(held["latent"])
    usual = image.spread(centre)
    offset, spread = torch.zeros_like(centre), usual  # x − G(z), and how large it may be

    def parts(values: Unknowns) -> tuple[Tensor, Tensor]:
        generated = image.planes(values["latent"]) if "latent" in values else centre
        return generated, torch.addcmul(offset, stride, smooth(values["move"]))

    def loss(values: Unknowns) -> Tensor:
        generated, moved = parts(values)
        estimate = image.fields(generated + moved, held)
        total = objective(estimate) + 0.5 * squared_norm(whiten(moved / spread))
        if problem.specimen == "amplitude" or problem.white:
            total = total + objective.trespass(estimate)
        return total + 0.5 * squared_norm(values["latent"]) if "latent" in values else total

    def field() -> Tensor:
        return image.fields(torch.add(*parts(unknowns)), held).flatten(0, 1)

    done = 0.0
    for share, joint, objective.softness, trend in STAGES:
        # At the evidence's maximum, the penalty counts the values that the data have fixed.
        fitted = squared_norm(whiten(offset / spread))
        misfit = problem.moments(image.fields(centre + offset, held))[2].sum(1)
        objective.learn_noise(problem.least(misfit), problem.least(fitted), trend)
        if problem.settings.prior_weight:
            gain = problem.least((GAIN_UNIT * held["gain"]).exp())
            objective.variances = problem.settings.prior_weight * (gain * deviation.rms) ** 2
        # Where the data have pulled the image away, it may go further. That makes the deviation
        # heavy-tailed, so that features unlike any training image survive.
        seen = avg_pool2d(offset.square().mean(2), 3, 1, 1)[:, :, None] / deviation.rms**2
        spread = (usual.square() + seen).sqrt()
        stride = spread**SPREAD_POWER * deviation.rms ** (1 - KERNEL_POWER)
        unknowns = {"move": torch.zeros_like(centre)} | (
            {"latent": held["latent"]} if joint else {}
        )
        for step, _ in enumerate(objective.minimise(loss, unknowns, max(1, round(share * steps)))):
            yield Step("Refining the image", done + step / steps, objective.misfit, field)
        centre, offset = parts(unknowns)
        unknowns, done = {"move": torch.zeros_like(centre)}, done + share


def _plain(
    image: Generative, objective: Objective, unknowns: Unknowns, steps: int
) -> Iterator[Step]:
    problem = image.problem
    weight = problem.settings.prior_weight or POSTER_PRIOR_WEIGHT
    held = dict(unknowns)
    unknowns = {"latent": held["latent"], "planes": image.planes(held["latent"])}

    def loss(values: Unknowns) -> Tensor:
        estimate = image.fields(values["planes"].clamp(0, 1), held)
        pull = squared_norm(estimate - image.fields(image.planes(values["latent"]), held))
        return objective(estimate) + weight * pull / (2 * objective.variance)

    def field() -> Tensor:
        return image.fields(unknowns["planes"].clamp(0, 1), held)[0]

    for step, _ in enumerate(objective.minimise(loss, unknowns, max(1, steps))):
        if objective.adam:
            unknowns["planes"].clamp_(0, 1)
        yield Step("Refining the image", step / max(1, steps), objective.misfit, field)
