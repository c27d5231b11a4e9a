"""The rounds of a general prior: the data pull on its drawing, and the network draws again.

Every operation is differentiable, so the network is trained through whole reconstructions.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..forward.model import Model, field_of, power, spectrum_of
from ..priors.restorer import NEARBY_PX, Question, Restorer, blurred, viewed
from .outset import Outset

# Rounds, and descent steps in each: with samples to spare, and with few.
AMPLE, SCARCE = (5, 3), (15, 6)
# The pixels of a guard band that the network is shown: fewer leave its own border in the result.
GUARD_EDGE_PX = 8

Evaluation = Callable[[Tensor], tuple[Tensor, Tensor]]


class Alternation:
    """The state between rounds.

    Fields are (batch, rows, columns), and divided by their size. The network looks at them in
    each of `views`, and remembers what it saw in each.
    """

    def __init__(self, outset: Outset, views: Sequence[int]) -> None:
        self.outset, self.model, self.stiffness = outset, outset.model, outset.fields.stiffness
        self.anchor = self.fitted = outset.fields.values
        self.remaining, self.steps = AMPLE if outset.ample else SCARCE
        self.memories: dict[int, Tensor | None] = dict.fromkeys(views)

    @property
    def conditions(self) -> Tensor:
        """(batch, CONDITIONS): the noise, the instrument, and how near the end is."""
        return pad(self.outset.fields.conditions, (0, 1), value=1 / self.remaining)

    @property
    def strain(self) -> float:
        """How far the last descent pulled the field, in the spot where that is furthest."""
        return float(blurred(power(self.fitted - self.anchor), NEARBY_PX).real.abs().max()) ** 0.5

    def evaluation(self) -> Evaluation:
        """From spectra to the misfit and half its gradient, under the present model."""
        return partial(_evaluated, self.model, self.outset)

    def descend(self, network: Restorer) -> Iterator[Tensor]:
        """Take heavy-ball steps on L(x) + λ‖x − anchor‖², yielding L before each."""
        outset, fields = self.outset, self.outset.fields
        start = spectrum_of(self.anchor) * fields.passband
        # As in `Problem.refit_backgrounds`, but a round may give up what the one before has found.
        self.model = self.model.with_backgrounds_for(
            _modelled(start.detach(), outset), outset.model
        )
        evaluate = self.evaluation()
        pull, stride, momentum = network.descent(self.conditions)
        curvature = fields.coverage + pull
        reach = fields.passband * stride / curvature
        change = step = before = torch.zeros_like(start)
        for index in range(self.steps):
            misfit, slope = evaluate(start + change)
            if outset.any_real:
                slope = spectrum_of(self._allowed(field_of(slope)))
            slope = slope + pull * change
            with torch.no_grad():  # type: ignore[no-untyped-call]
                if index:  # a step that proves too long shortens all later ones
                    turned, moved = power(slope - before) / curvature, power(step) * curvature
                    ratio = turned.sum((1, 2), keepdim=True) / moved.sum((1, 2), keepdim=True)
                    self.stiffness = self.stiffness.fmax(ratio.sqrt())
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
        if self.outset.any_real:
            self.anchor = self._allowed(self.anchor)
        self.memories = {view: memory for view, (_, memory) in answers.items()}
        self.remaining -= 1

    def _shown(self) -> tuple[int, int, int]:
        """The interior's size, and the edge around it: the network knows nothing of guard bands."""
        whole = self.fitted[0]
        rows, columns = whole[self.outset.interior].shape
        spare = min(len(whole) - rows, whole.shape[1] - columns)
        return rows, columns, min(GUARD_EDGE_PX, spare // 2)

    def _allowed(self, fields: Tensor) -> Tensor:
        return torch.where(self.outset.fields.real, fields.real.to(torch.cfloat), fields)


def _modelled(spectra: Tensor, outset: Outset) -> Tensor:
    """The spectra as the model takes them: at their own size, and end to end."""
    return (outset.fields.size * spectra).flatten(0, 1)[None]


def _evaluated(model: Model, outset: Outset, spectra: Tensor) -> tuple[Tensor, Tensor]:
    """The slope is in units in which a typical frequency has a curvature of 1."""
    misfit, slope = model.misfit_and_slope(
        _modelled(spectra, outset), outset.softness, counted=model.shot_variance > 0
    )
    return misfit, slope.view_as(spectra) / (outset.fields.size * outset.fields.density)
