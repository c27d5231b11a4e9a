"""FP + (TV): the misfit plus total variation, with no class of images assumed."""

from collections.abc import Iterator

from .free_field import FreeField
from .objective import LEAST_SOFTNESS, Objective
from .problem import Problem, Step

# Stages and steps in all: with a calibrated start, with samples to spare, and with few.
STARTED, AMPLE, SCARCE = (2, 36), (6, 90), (6, 420)
# With few samples, early stages are soft, and expect the misfit to fall by this factor.
SOFTNESS, TREND = 2.0, 0.15


def solve(problem: Problem) -> Iterator[Step]:
    """Minimise L(x) + λ₂·TV(x)."""
    objective = Objective(problem, tv_share=0.0 if problem.settings.tv_weight == 0 else 1.0)
    return fit(FreeField(objective))


def fit(estimate: FreeField, effort: float = 1.0) -> Iterator[Step]:
    """Descend in stages, each weighted by the noise that the one before has left."""
    objective, problem = estimate.objective, estimate.objective.problem
    yield from problem.sweeps(estimate.spectrum)
    fresh = problem.start is None
    stages, steps = SCARCE if not problem.ample else AMPLE if fresh else STARTED
    steps = max(1, round(effort * problem.budget(steps)))
    stages = 1 if objective.poster else min(stages, steps)
    for stage in range(stages):
        early = fresh and not problem.ample and stage < stages // 2
        objective.softness = SOFTNESS if early else LEAST_SOFTNESS
        fitted = 0 if fresh and not stage else problem.samples / problem.redundancy
        trend = TREND if not problem.ample and stage < stages - 2 else 1.0
        if stage and objective.tv_share and not problem.members:
            problem.refit_backgrounds(estimate.spectrum)
        objective.learn_noise(estimate.misfits(), fitted, trend)
        for step, misfit in enumerate(estimate.descend(steps // stages)):
            yield Step("Fitting", stage / stages + (step + 1) / steps, misfit, estimate.field)
