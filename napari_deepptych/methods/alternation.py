"""The rounds of a general prior: the data pull on its drawing, and the network draws again.

Every operation is differentiable, so the network is trained through whole reconstructions.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from ..forward.model import field_of, power, spectrum_of
from ..priors.restorer import NEARBY_PX, Question, Restorer, blurred, viewed
from .free_field import FreeField
from .objective import LEAST_SOFTNESS

# Rounds, and descent steps in each: with samples to spare, and with few.
AMPLE, SCARCE = (5, 3), (15, 6)
# The pixels of a guard band that the network is shown: fewer leave its own border in the result.
GUARD_EDGE_PX = 8

Evaluation = Callable[[Tensor], tuple[Tensor, Tensor]]


class Alternation:
    """The state between rounds, from an estimate by FP + (TV).

    Fields are (1, rows, columns), and divided by `size`, their RMS modulus. The network looks at
    them in each of `views`, and remembers what it saw in each.
    """

    def __init__(self, estimate: FreeField, views: Sequence[int]) -> None:
        self.problem = problem = estimate.objective.problem
        self.passband, variance = estimate.passband, estimate.objective.variance
        field, model = estimate.field().to(torch.cfloat), problem.models[0]
        self.size = math.sqrt(power(field[:, *problem.interior]).mean())
        self.anchor = self.fitted = field / self.size
        # The noise that reaches a pixel.
        self.noise = math.sqrt(variance / problem.density) / self.size
        self.remaining, self.steps = AMPLE if problem.ample else SCARCE
        self.memories: dict[int, Tensor | None] = dict.fromkeys(views)
        self.model = self._calibrated = model
        self._softness = LEAST_SOFTNESS * math.sqrt(variance)
        # By how much the misfit's curvature exceeds its coverage. Gaps between samples raise it.
        measured = model.samples / (len(model.used) * math.prod(model.frame_shape) * problem.filled)
        self.stiffness = model.counts.new_tensor(min(1 / measured, 1 + 2 / problem.redundancy))
        self.roughness = model.roughness(spectrum_of(field))
        self._instrument = self._described()

    @property
    def conditions(self) -> Tensor:
        """(1, CONDITIONS): the noise, the instrument, and how near the end is."""
        numbers = [math.log(self.noise + 0.002) + 3.5, *self._instrument, 1 / self.remaining]
        return self.stiffness.new_tensor([numbers])

    @property
    def strain(self) -> float:
        """How far the last descent pulled the field, in the spot where that is furthest."""
        return float(blurred(power(self.fitted - self.anchor), NEARBY_PX).real.abs().max()) ** 0.5

    def evaluation(self) -> Evaluation:
        """From a spectrum to the misfit and half its gradient, under the present model."""
        counted = self.model.shot_variance > 0
        return partial(self.model.misfit_and_slope, softness=self._softness, counted=counted)

    def descend(self, network: Restorer) -> Iterator[Tensor]:
        """Take heavy-ball steps on L(x) + λ‖x − anchor‖², yielding L before each."""
        problem, start = self.problem, spectrum_of(self.anchor) * self.passband
        # As in `Problem.refit_backgrounds`, but a round may give up what the one before has found.
        self.model = self.model.with_backgrounds_for(self.size * start.detach(), self._calibrated)
        evaluate = self.evaluation()
        pull, stride, momentum = network.descent(self.conditions)
        pull = pull * (problem.density * start.numel())
        curvature = problem.coverage + pull
        reach = self.passband * stride / curvature
        change = step = before = torch.zeros_like(start)
        for index in range(self.steps):
            misfit, slope = evaluate(self.size * (start + change))
            if problem.specimen == "amplitude":
                slope = spectrum_of(field_of(slope).real)
            slope = slope / self.size + pull * change
            with torch.no_grad():  # type: ignore[no-untyped-call]
                if index:  # a step that proves too long shortens all later ones
                    turned, moved = power(slope - before) / curvature, power(step) * curvature
                    self.stiffness = self.stiffness.fmax((turned.sum() / moved.sum()).sqrt())
            step, before = momentum * step - reach / self.stiffness * slope, slope
            change = change + step
            yield misfit
        self.anchor, self.fitted = field_of(start), field_of(start + change)

    def question(self, view: int) -> Question:
        """What to ask the network after a descent."""
        rows, columns, edge = self._shown()
        fitted, anchor = (
            viewed(
                field.roll((edge, edge), (1, 2))[:, : rows + 2 * edge, : columns + 2 * edge], view
            )
            for field in (self.fitted, self.anchor)
        )
        return Question(fitted, anchor, self.conditions, self.memories[view])

    def accept(self, answers: dict[int, tuple[Tensor, Tensor]]) -> None:
        """Take the mean of the network's drawings, one for each view, for the next anchor."""
        rows, columns, edge = self._shown()
        drawings = [viewed(drawing, view) for view, (drawing, _) in answers.items()]
        self.anchor = self.fitted.clone()
        self.anchor[:, :rows, :columns] = torch.stack(drawings).mean(0)[
            :, edge : edge + rows, edge : edge + columns
        ]
        if self.problem.specimen == "amplitude":
            self.anchor = self.anchor.real.to(torch.cfloat)
        self.memories = {view: memory for view, (_, memory) in answers.items()}
        self.remaining -= 1

    def _shown(self) -> tuple[int, int, int]:
        """The interior's size, and the edge around it: the network knows nothing of guard bands."""
        whole = self.fitted[0]
        rows, columns = whole[self.problem.interior].shape
        spare = min(len(whole) - rows, whole.shape[1] - columns)
        return rows, columns, min(GUARD_EDGE_PX, spare // 2)

    def _described(self) -> list[float]:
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
            3 * self.roughness,
        ]
        return [min(max(value, -3), 3) for value in values]
