"""Deep Ptych+ under a general prior: L(x) + λ‖x − G(z)‖², with a spatial latent z.

x and z are updated in turn. A few steps of descent take x from G(z) toward the data; the
network then encodes both, and decodes the next G(z). It was trained inside this very loop, so
it knows how much of such a step is noise.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..forward.model import power
from ..priors.restorer import VIEWS, Restorer, viewed
from . import fp_tv
from .free_field import FreeField
from .objective import Objective
from .problem import EFFORT, Problem, Step

# Rounds, and descent steps in each: with samples to spare, and with few.
AMPLE, SCARCE = (4, 6), (12, 12)
START_SHARE = 0.4
# λ over the misfit's typical curvature. More is steadier, and shows the network less of the data.
PULL = 0.25
# The same in the last descent, whose x is the result. Below this noise it fades, since the
# samples are then surer than the network.
LAST_PULL, FAINT_NOISE = 6.0, 0.007
# The last anchor is the mean of this many drawings: the network errs differently in each view.
AVERAGED = 3
# With few samples, or noise of an unknown kind, the network is less sure than it takes itself to
# be. That anchor is then moved this share of the way back to FP + (TV).
HEDGE = 0.25
# With few samples the last descent is this many times longer, to fit them fully.
LAST_LENGTH = 8
# A little total variation stays, to catch what the network gets wrong. More flattens texture.
TV_SHARE = 0.2
# The pixels of a guard band that the network is shown: fewer leave its own border in the result.
GUARD_EDGE_PX = 8
# A field whose peak is this many times its RMS is points on black, which the network flattens.
HIGHEST_PEAK = 6.0
# Samples that are fitted this closely, and are this many for each unknown, need no prior.
EXACT_NOISE, EXACT_REDUNDANCY = 5e-4, 1.5


class Question(NamedTuple):
    """The network's arguments, for fields divided by their RMS modulus."""

    fitted: Tensor
    anchor: Tensor
    noise: Tensor
    conditions: Tensor


class Alternation:
    """The two updates, from an estimate by FP + (TV)."""

    def __init__(self, estimate: FreeField) -> None:
        self.estimate, self.problem = estimate, estimate.objective.problem
        estimate.objective.tv_share = TV_SHARE
        self.anchor = estimate.field().to(torch.cfloat)
        light = power(self.anchor[:, *self.problem.interior])
        self.size, self.peak = math.sqrt(light.mean()), math.sqrt(light.max())
        self.rounds, self.steps = AMPLE if self.problem.ample else SCARCE
        self.conditions = self._conditions()

    @property
    def noise(self) -> float:
        """The noise that reaches a pixel, over the field's RMS modulus."""
        return math.sqrt(self.estimate.objective.variance / self.problem.density) / self.size

    def descend(self, pull: float = PULL, length: int = 1) -> Iterator[float]:
        """Take x from the anchor toward the data, yielding the misfit."""
        self.estimate.restart(self.anchor)
        self.anchor = self.estimate.field().to(torch.cfloat)
        return self.estimate.descend(length * self.steps, self.anchor, pull * self.problem.density)

    def question(self) -> Question:
        """What to ask the network after a descent."""
        fitted = self.estimate.field().to(torch.cfloat)
        noise = self.conditions.new_full((1,), self.noise)
        return Question(fitted / self.size, self.anchor / self.size, noise, self.conditions)

    def restore(self, network: Restorer, question: Question, view: int = 0) -> None:
        """Take the network's answer for the next anchor."""
        fitted, anchor, *numbers = question
        # The network has learnt nothing about a guard band, so it sees only the band's inner edge.
        rows, columns = fitted[0][self.problem.interior].shape
        edge = min(GUARD_EDGE_PX, (fitted.shape[1] - rows) // 2, (fitted.shape[2] - columns) // 2)
        shown = (
            viewed(
                field.roll((edge, edge), (1, 2))[:, : rows + 2 * edge, : columns + 2 * edge], view
            )
            for field in (fitted, anchor)
        )
        answer = viewed(network(*shown, *numbers), view)
        self.anchor = self.size * fitted
        self.anchor[:, :rows, :columns] = self.size * answer[:, edge:, edge:][:, :rows, :columns]

    def _conditions(self) -> Tensor:
        problem, model = self.problem, self.problem.models[0]
        band = model.coverage.numel()
        seen = model.coverage[model.coverage > 0]
        values = [
            math.log(problem.redundancy) / 2,
            2 * len(seen) / band - 1,
            math.log(25 * math.prod(model.windows.size) / band),
            math.log(float(model.coverage[0, 0] / seen.mean()) + 0.01) / 2,
            problem.specimen == "amplitude",
            problem.specimen == "phase",
            problem.shot_variance > 0,
        ]
        return seen.new_tensor([values]).clamp(-3, 3)


def solve(problem: Problem, network: Restorer, extra_tv_share: float) -> Iterator[Step]:
    """Start from FP + (TV), then alternate the data and the network."""
    objective = Objective(problem, tv_share=1.0)
    estimate = FreeField(objective)
    for step in fp_tv.fit(estimate):
        yield step._replace(fraction=START_SHARE * step.fraction)
    turns = Alternation(estimate)
    objective.tv_share += extra_tv_share
    if turns.peak >= HIGHEST_PEAK * turns.size:
        problem.notes.append("The field is nearly all black, so FP + (TV) was used.")
        return
    if turns.noise < EXACT_NOISE and problem.redundancy > EXACT_REDUNDANCY:
        return
    # More rounds than the network has rehearsed gain nothing.
    rounds = round(turns.rounds * min(1, EFFORT[problem.settings.effort]))
    first, anchors = turns.anchor, deque[Tensor](maxlen=AVERAGED)
    for index in range(rounds):
        fraction = START_SHARE + (1 - START_SHARE) * index / rounds
        for misfit in turns.descend():
            yield Step("Refining the image", fraction, misfit, estimate.field)
        turns.restore(network, turns.question(), index % VIEWS)
        anchors.append(turns.anchor)
    sure = problem.ample and problem.shot_variance > 0
    turns.anchor = torch.stack(list(anchors)).mean(0).lerp(first, 0.0 if sure else HEDGE)
    pull = LAST_PULL / (1 + (FAINT_NOISE / turns.noise) ** 2)
    if problem.settings.prior_weight:
        pull = problem.settings.prior_weight / problem.density
    for misfit in turns.descend(pull, 1 if problem.ample else LAST_LENGTH):
        yield Step("Refining the image", 1.0, misfit, estimate.field)
