"""Deep Ptych+: minimise L(x) + λ‖x − G(z)‖² over x and z, with or without total variation.

By default the norm is that of the prior's learned deviation, x = G(z) + spread·(kernel ∗ w)
with penalty ‖w‖², and λ follows from the noise. The poster's plain norm is a setting.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..forward.descent import Unknowns
from . import fp_tv
from .deep_ptych import MISMATCH_FACTOR, fit_latent, mismatch, standard_steps
from .generative import GAIN_UNIT, Generative
from .objective import Objective, squared_norm
from .problem import Problem, Step

POSTER_PRIOR_WEIGHT = 0.01
# Each stage's share of the steps, whether z moves too, its softness, and the trend of its noise.
# With z held a step costs half as much, and what z would add the deviation can too.
STAGES = (
    (0.1, True, 1.0, 0.5),
    (0.25, False, 1.0, 0.3),
    (0.3, False, 0.0, 0.5),
    (0.35, False, 0.0, 0.7),
)
LATENT_SHARE, STEPS_PER_LATENT_STEP = 0.2, 3.6
# The deviation's own penalty already does most of what total variation would.
TV_SHARE = 0.2
# Past this mismatch, in units of the one that ends trust in Deep Ptych, the prior is dropped.
FALLBACK = 2.0


def solve(problem: Problem) -> Iterator[Step]:
    """Fit the latent, then free the image; fall back to FP + (TV) if the prior does not suit."""
    image = Generative(problem)
    settings = problem.settings
    objective = Objective(problem, TV_SHARE if settings.method == "deep-ptych+tv" else 0.0)
    steps = problem.budget(round(STEPS_PER_LATENT_STEP * standard_steps(problem)))
    latent_steps = max(1, round(LATENT_SHARE * steps))
    unknowns = yield from fit_latent(image, latent_steps, LATENT_SHARE)
    excess = mismatch(image, unknowns)
    problem.prior_fits = excess < FALLBACK * MISMATCH_FACTOR
    if objective.poster:
        rest = _plain(image, objective, unknowns, steps - latent_steps)
    elif problem.prior_fits:
        rest = _weighted(image, objective, unknowns, steps - latent_steps, excess)
    else:
        problem.notes.append("The prior does not suit this specimen, so FP + (TV) was used.")
        problem.prior_fits = None
        rest = fp_tv.solve(problem)
    for step in rest:
        yield step._replace(fraction=LATENT_SHARE + (1 - LATENT_SHARE) * step.fraction)


def _weighted(
    image: Generative, objective: Objective, unknowns: Unknowns, steps: int, excess: float
) -> Iterator[Step]:
    problem, deviation = image.problem, image.prior.deviation
    base = image.planes(unknowns["latent"])
    # A specimen that the generator misses by more than usual may deviate further, and anywhere.
    spread = (deviation.spread(base[0]).square() + 0.3 * max(0.0, excess - 2)).sqrt()
    held: Unknowns = {}
    unknowns["white"] = torch.zeros_like(base)

    def fields(values: Unknowns) -> Tensor:
        centre = base if held else image.planes(values["latent"])
        planes = torch.addcmul(centre, spread, deviation.coloured(values["white"]))
        return image.fields(planes, held or values)

    def loss(values: Unknowns) -> Tensor:
        estimate = fields(values)
        total = objective(estimate) + 0.5 * squared_norm(values["white"])
        if problem.specimen == "amplitude" or problem.white:
            total = total + objective.trespass(estimate)
        return total if held else total + 0.5 * squared_norm(values["latent"])

    done = 0.0
    for share, joint, objective.softness, trend in STAGES:
        if not joint and not held:
            base, held = image.planes(unknowns["latent"]), unknowns
            unknowns = {"white": held.pop("white")}
        # At the evidence's maximum, ‖w‖² counts the values that the data have fixed (MacKay 1992).
        fitted = float(squared_norm(unknowns["white"]))
        objective.learn_noise(float(problem.moments(fields(unknowns))[2].sum()), fitted, trend)
        if problem.settings.prior_weight:
            gain = float((GAIN_UNIT * (held or unknowns)["gain"]).exp())
            objective.variance = problem.settings.prior_weight * (gain * deviation.rms) ** 2
        for step, _ in enumerate(objective.minimise(loss, unknowns, max(1, round(share * steps)))):
            misfit = float(objective.misfits)
            yield Step(
                "Refining the image", done + step / steps, misfit, lambda: fields(unknowns)[0]
            )  # noqa: B023
        done += share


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
        if problem.settings.optimiser == "adam":
            unknowns["planes"].clamp_(0, 1)
        yield Step("Refining the image", step / max(1, steps), float(objective.misfits), field)
