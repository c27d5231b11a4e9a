"""Teaching a general prior inside the reconstructions that it will serve."""

import math
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..forward.model import power, spectrum_of
from ..methods.alternation import Alternation, Evaluation
from ..methods.free_field import FreeField
from ..priors.networks import Architecture
from ..priors.restorer import VIEWS, Restorer, blurred
from .learners import Learner
from .muon import muon_step
from .rehearsal import rehearse
from .specimens import random_field

# Rehearsals kept to draw from, at about 2 MB each. A new one is made in every so many steps, since
# that takes longer than learning from one.
REMEMBERED, STEPS_PER_REHEARSAL = 200, 2
# How much the error counts after each round of a step. A longer reconstruction takes several.
ROUND_WEIGHTS = (0.02, 0.03, 0.05, 0.1, 0.8)
# Phase that varies more slowly than this is beyond a local prior, and is not asked of it.
SLOW_PHASE_PX = 14
# Errors are taken as no smaller than this, so that blank patches do not dominate.
EASY_ERROR = 0.004
# An answer this many times worse than FP + (TV) counts less than its squared error.
OUTLIER = 6.0
# The RMS of the nudge by which the misfit's curvature is probed: far above rounding, and below
# any detail that matters.
NUDGE = 1e-3
TRIALS = 24


class Rehearsal(NamedTuple):
    """A known field, and what FP + (TV) made of its frames."""

    truth: Tensor
    estimate: FreeField

    @staticmethod
    def of(images: Tensor, dice: np.random.Generator) -> "Rehearsal":
        """Record a field made from the first two of some patches."""
        field, specimen = random_field(images, dice)
        return Rehearsal(field[None], rehearse(field, specimen, dice))


class Lesson(Alternation):
    """The rounds that follow a rehearsal, through which gradients pass."""

    def __init__(self, rehearsal: Rehearsal, view: int) -> None:
        super().__init__(rehearsal.estimate, [view])
        self.view, self.truth = view, rehearsal.truth / self.size
        self.baseline = self._squared_error()

    def evaluation(self) -> Evaluation:
        return partial(_Slope.apply, super().evaluation())

    def error(self) -> Tensor:
        """The squared error over that of FP + (TV): hard fields count like easy ones."""
        return self._squared_error() / self.baseline

    def cut_loose(self) -> None:
        """Let no gradient pass back from here."""
        self.anchor = self.anchor.detach()
        self.memories = {view: m if m is None else m.detach() for view, m in self.memories.items()}

    def _squared_error(self) -> Tensor:
        truth = self.truth
        if self.problem.specimen != "amplitude":
            truth = truth * blurred(self.anchor.detach() * truth.conj(), SLOW_PHASE_PX).sgn()
        return (power(spectrum_of(self.anchor - truth)) * self.passband).sum() + EASY_ERROR**2


class _Slope(torch.autograd.Function):
    """The misfit's slope, differentiated by a nudge: its Jacobian is symmetric."""

    @staticmethod
    def forward(ctx: Any, evaluate: Evaluation, spectrum: Tensor) -> tuple[Tensor, Tensor]:
        misfit, slope = evaluate(spectrum)
        ctx.evaluate = evaluate
        ctx.save_for_backward(spectrum, slope)
        return misfit, slope

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[None, Tensor]:
        (spectrum, slope), along = ctx.saved_tensors, weights[1]
        nudge = NUDGE / (power(along).sum() + 1e-30).sqrt()
        return None, (ctx.evaluate(spectrum + nudge * along)[1] - slope) / nudge


class General(Learner):
    """In each step, takes a few reconstructions through their rounds and learns from the end."""

    rate, momenta, batch = 1e-3, (0.9, 0.99), 4

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.restorer = Restorer(architecture.width)
        self.register_buffer("momentum", torch.zeros(sum(map(torch.numel, self._kernels()))))
        self.rehearsals = deque[Rehearsal](maxlen=REMEMBERED)
        self.unfinished: list[Lesson] = []

    def start_from(self, images: Tensor) -> None:
        for layer in (self.restorer.tail, self.restorer.recall, self.restorer.steering):
            nn.init.zeros_(layer.weight)
        self.get_buffer("momentum").zero_()

    def left_to_adam(self) -> list[nn.Parameter]:
        kernels = set(self._kernels())
        return [weight for weight in self.parameters() if weight not in kernels]

    def descend(self, rate: float) -> None:
        kernels, momentum = self._kernels(), self.get_buffer("momentum")
        momenta = momentum.split([kernel.numel() for kernel in kernels])
        with torch.autocast(momentum.device.type, torch.bfloat16, self.half_precision):
            for kernel, own in zip(kernels, momenta, strict=True):
                muon_step(kernel, own.view(kernel.shape), rate)

    def gradients(self, images: Tensor, random: torch.Generator, step: int) -> None:
        dice = np.random.default_rng(int(torch.randint(1 << 62, (), generator=random)))
        if step % STEPS_PER_REHEARSAL == 0 or len(self.rehearsals) < REMEMBERED / 4:
            self.rehearsals.append(Rehearsal.of(images, dice))
        drawn = dice.choice(len(self.rehearsals), self.batch - len(self.unfinished))
        lessons = [Lesson(self.rehearsals[i], int(dice.integers(VIEWS))) for i in drawn]
        lessons, losses = lessons + self.unfinished, []
        for weight in ROUND_WEIGHTS:
            self._advance(lessons)
            errors = torch.stack([lesson.error() for lesson in lessons])
            losses.append(weight * OUTLIER / 2 * (errors / OUTLIER).log1p().mean())
        torch.stack(losses).sum().backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        self.unfinished = [lesson for lesson in lessons if lesson.remaining]
        for lesson in self.unfinished:
            lesson.cut_loose()

    def score(self, unseen: Tensor, probes: Tensor) -> float:
        """The mean share of the squared error of FP + (TV) that is left, as a gain in dB.

        A mean of the dB would be ruled by the few trials in which FP + (TV) fails.
        """
        return -10 * math.log10(np.mean([float(one.error()) for one in self._trials(unseen)]))

    def samples(self, unseen: Tensor, probes: Tensor) -> Tensor:
        fields = torch.stack([lesson.anchor for lesson in self._trials(unseen)])
        return (fields.abs() / 1.5).clamp(max=1)

    def _advance(self, lessons: list[Lesson]) -> None:
        """One round of each lesson, with one pass of the network for all."""
        for lesson in lessons:
            deque(lesson.descend(self.restorer), 0)
        *parts, memories = zip(*(one.question(one.view) for one in lessons), strict=True)
        known = next((memory for memory in memories if memory is not None), None)
        if known is not None:
            known = torch.cat([torch.zeros_like(known) if m is None else m for m in memories])
        with torch.autocast(parts[0][0].device.type, torch.bfloat16, self.half_precision):
            drawings, known = self.restorer(*map(torch.cat, parts), known)
        for lesson, *answer in zip(lessons, drawings.split(1), known.split(1), strict=True):
            lesson.accept({lesson.view: (answer[0], answer[1])})

    def _kernels(self) -> list[nn.Parameter]:
        last = self.restorer.tail.weight
        return [weight for weight in self.parameters() if weight.ndim == 4 and weight is not last]

    def _trials(self, unseen: Tensor) -> Iterator[Lesson]:
        for index in range(min(TRIALS, len(unseen))):
            lesson = Lesson(Rehearsal.of(unseen.roll(-index, 0), np.random.default_rng(index)), 0)
            while lesson.remaining:
                self._advance([lesson])
            yield lesson
