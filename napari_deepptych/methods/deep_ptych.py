"""Deep Ptych (Shamshad, Abbas and Ahmed 2018): minimise L(G(z)) over the latent z."""

from collections.abc import Generator, Iterator

import torch
from torch import Tensor

from ..forward.descent import Unknowns
from .generative import Generative
from .objective import Objective, squared_norm
from .problem import Problem, Step

# Steps in all for a digit's 96 latent values; they grow with the root of that number.
STEPS, REFERENCE_LATENTS = 75, 96
# Each stage's softness in units of the residual: soft stages slip past wrong phases.
SOFTNESS = (1.0, 1.0, 0.0)
# A phase has more false minima than an amplitude, so it gets more starts and steps.
PHASE_STARTS, PHASE_STEPS = 4, 3
# The prior fits while the misfit beyond the noise is within this factor of what its own
# unseen images would leave.
MISMATCH_FACTOR = 12.0


def solve(problem: Problem) -> Iterator[Step]:
    """Fit the latent, and judge whether the prior suits the specimen."""
    yield from fit_latent(Generative(problem), problem.budget(standard_steps(problem)), 1.0)


def standard_steps(problem: Problem) -> int:
    """The steps that standard effort gives the latent."""
    assert problem.prior is not None
    steps = STEPS * (problem.prior.starts.shape[1] / REFERENCE_LATENTS) ** 0.5
    return round(steps * (1 if problem.specimen == "amplitude" else PHASE_STEPS))


def fit_latent(image: Generative, steps: int, share: float) -> Generator[Step, None, Unknowns]:
    """Screen the prior's starts, race the best few, and finish the winner.

    The progress reported runs from 0 to `share`.
    """
    problem, objective = image.problem, Objective(image.problem)
    settings = problem.settings
    usual = 1 if problem.specimen == "amplitude" else PHASE_STARTS
    starts = settings.starts or {"fast": 1, "standard": usual, "thorough": 8}[settings.effort]

    def fields(values: Unknowns) -> Tensor:
        return image.fields(image.planes(values["latent"]), values)

    def loss(values: Unknowns) -> Tensor:
        total = objective(fields(values))
        return total if objective.poster else total + 0.5 * squared_norm(values["latent"])

    def leader() -> Tensor:
        return fields(unknowns)[int(objective.misfits.argmin())]

    for unknowns in image.screen(starts):  # noqa: B007 - leader() reads it
        yield Step("Choosing a start", 0.0, problem.energy, leader)
    plain = objective.poster or settings.optimiser == "adam"
    schedule = (0.0,) * min(2, starts) if plain else SOFTNESS
    for stage, objective.softness in enumerate(schedule):
        misfits = problem.moments(fields(unknowns))[2].sum(1)
        if stage and stage == len(schedule) - 1:
            winner = int(misfits.argmin())
            unknowns = {name: value[winner : winner + 1] for name, value in unknowns.items()}
        objective.learn_noise(float(misfits.min()))
        for step, _ in enumerate(
            objective.minimise(loss, unknowns, max(1, steps // len(schedule)))
        ):
            fraction = share * (stage / len(schedule) + (step + 1) / steps)
            yield Step("Fitting the latent", fraction, float(objective.misfits.min()), leader)
    problem.prior_fits = mismatch(image, unknowns) < MISMATCH_FACTOR
    return unknowns


def mismatch(image: Generative, unknowns: Unknowns) -> float:
    """The misfit beyond the noise, over what the prior's usual deviation would leave."""
    problem, planes = image.problem, image.planes(unknowns["latent"])
    fields = image.fields(planes, unknowns)
    random = torch.Generator().manual_seed(0)
    white = torch.randn(planes.shape, generator=random).to(planes.device)
    usual = image.fields(planes + image.prior.deviation.coloured(white), unknowns) - fields
    # A deviation moves the modulus with half its power, and the phase with the rest.
    expected = 0.5 * float(problem.moments(usual)[0].sum())
    return problem.unexplained(fields) / max(expected, 1e-6 * problem.energy)
