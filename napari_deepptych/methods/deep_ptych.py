"""Deep Ptych (Shamshad, Abbas and Ahmed 2018): minimise L(G(z)) over the latent z."""

from collections.abc import Generator, Iterator

import numpy as np
import torch
from torch import Tensor

from ..acquisition import Specimen
from ..forward.descent import Unknowns
from ..priors.prior import ClassPrior
from ..settings import Settings
from .generative import Generative
from .objective import LEAST_SOFTNESS, Objective, squared_norm
from .problem import Problem, Step

# Steps in all for up to 96 latent values; beyond that they grow with the root of that number.
STEPS, REFERENCE_LATENTS = 75, 96
# Each stage's softness in units of the residual: soft stages slip past wrong phases.
SOFTNESS = (2.0, 1.0, LEAST_SOFTNESS)
# A phase has more false minima than an amplitude, so it gets more starts and steps.
PHASE_STARTS, PHASE_STEPS = 4, 3
# Either of these multiples of what the prior's own unseen images need, or a mix of the two, marks
# a specimen as foreign: of the latent's power, and of the misfit beyond the noise.
FOREIGN_LATENT, FOREIGN_MISFIT = 2.2, 16.0


def solve(problem: Problem) -> Iterator[Step]:
    """Fit the latent, and judge whether the prior suits the specimen."""
    yield from fit_latent(Generative(problem), problem.budget(standard_steps(problem)), 1.0)


def standard_steps(problem: Problem) -> int:
    """The steps that standard effort gives the latent."""
    assert isinstance(problem.prior, ClassPrior)
    steps = STEPS * max(1, problem.prior.starts.shape[1] / REFERENCE_LATENTS) ** 0.5
    return round(steps * (1 if problem.specimen == "amplitude" else PHASE_STEPS))


def count_starts(settings: Settings, specimen: Specimen) -> int:
    """How many latents race each other."""
    usual = 1 if specimen == "amplitude" else PHASE_STARTS
    return settings.starts or {"fast": 1, "standard": usual, "thorough": 8}[settings.effort]


def fit_latent(image: Generative, steps: int, share: float) -> Generator[Step, None, Unknowns]:
    """Screen the prior's starts, race the best few, and finish the winner.

    The progress reported runs from 0 to `share`.
    """
    problem, objective = image.problem, Objective(image.problem)
    starts = count_starts(problem.settings, problem.specimen)

    def fields(values: Unknowns) -> Tensor:
        return image.fields(image.planes(values["latent"]), values)

    def loss(values: Unknowns) -> Tensor:
        total = objective(fields(values))
        return total if objective.poster else total + 0.5 * squared_norm(values["latent"])

    def leader() -> Tensor:
        found = fields(unknowns)
        return found.flatten(0, 1) if problem.members else found[int(objective.misfits.argmin())]

    for unknowns in image.screen(starts):  # noqa: B007 - leader() reads it
        yield Step("Choosing a start", 0.0, problem.energy, leader)
    plain = objective.poster or objective.adam
    schedule = (0.0,) * min(2, starts) if plain else SOFTNESS
    for stage, objective.softness in enumerate(schedule):
        misfits = problem.moments(fields(unknowns))[2].sum(1)
        if starts > 1 and 0 < stage == len(schedule) - 1:
            winner = int(misfits.argmin())
            unknowns = {name: value[winner : winner + 1] for name, value in unknowns.items()}
        objective.learn_noise(problem.least(misfits))
        for step, _ in enumerate(
            objective.minimise(loss, unknowns, max(1, steps // len(schedule)))
        ):
            fraction = share * (stage / len(schedule) + (step + 1) / steps)
            yield Step("Fitting the latent", fraction, objective.misfit, leader)
    for one, strain in zip(problem.each, _strain(image, unknowns, objective.poster), strict=True):
        one.prior_fits = bool(strain < 1)
    return unknowns


def _strain(image: Generative, unknowns: Unknowns, unregularised: bool) -> np.ndarray:
    """How far the generator had to stretch, and fell short; above 1, the specimen is foreign."""
    problem, planes = image.problem, image.planes(unknowns["latent"])
    fields = image.fields(planes, unknowns)
    random = torch.Generator().manual_seed(0)
    white = torch.randn(planes.shape[1:], generator=random).to(planes.device)
    usual = image.fields(planes + image.prior.deviation.filter(1)(white), unknowns) - fields
    # A deviation moves the modulus with half its power, and the phase with the rest.
    expected = 0.5 * problem.moments(usual)[0].sum(1).cpu().numpy()
    expected = np.maximum(expected, [1e-6 * one.energy for one in problem.each])
    strain = problem.unexplained(fields) / expected / FOREIGN_MISFIT
    if not unregularised:  # a latent that nothing holds back drifts on any specimen
        power = unknowns["latent"].square().mean((1, 2)) / image.prior.deviation.latent_power
        strain += power.cpu().numpy() / FOREIGN_LATENT
    return np.asarray(strain)
