"""Teaching a general prior inside the reconstructions that it will serve."""

import math
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..forward.model import power, spectrum_of
from ..methods.alternation import Alternation, Evaluation
from ..priors.networks import Architecture
from ..priors.restorer import VIEWS, Restorer, blurred
from ..settings import TrainingSettings
from .images import TrainingSet
from .learners import Learner
from .muon import muon_step
from .repertoire import Record, Rehearsal, Repertoire, joined

# Lessons in a step: of one field each, or with workers, of this many fields for each worker.
LESSONS, LARGE_LESSONS, FIELDS_PER_WORKER = 4, 2, 3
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


class Lesson(Alternation):
    """The rounds that follow a rehearsal, through which gradients pass."""

    def __init__(self, rehearsal: Rehearsal, view: int) -> None:
        super().__init__(rehearsal.outset, [view])
        self.view, self.truth = view, rehearsal.truth
        self.baseline = self._squared_error()

    def evaluation(self) -> Evaluation:
        return partial(_Slope.apply, super().evaluation())

    def error(self) -> Tensor:
        """Each squared error over that of FP + (TV): hard fields count like easy ones."""
        return self._squared_error() / self.baseline

    def cut_loose(self) -> None:
        """Let no gradient pass back from here."""
        self.anchor = self.anchor.detach()
        self.memories = {view: m if m is None else m.detach() for view, m in self.memories.items()}

    def _squared_error(self) -> Tensor:
        fields, truth = self.outset.fields, self.truth
        slow = blurred(self.anchor.detach() * truth.conj(), SLOW_PHASE_PX).sgn()
        errors = spectrum_of(self.anchor - torch.where(fields.real, truth, truth * slow))
        return (power(errors) * fields.passband).sum((1, 2)) + EASY_ERROR**2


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
        nudge = NUDGE / (power(along).sum((1, 2), keepdim=True) + 1e-30).sqrt()
        return None, (ctx.evaluate(spectrum + nudge * along)[1] - slope) / nudge


class General(Learner):
    """In each step, takes a few reconstructions through their rounds and learns from the end."""

    rate, momenta = 1e-3, (0.9, 0.99)

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.restorer = Restorer(architecture.width)
        self.register_buffer("momentum", torch.zeros(sum(map(torch.numel, self._kernels()))))
        self.repertoire, self.lessons, self.half_precision = Repertoire(1, 0), LESSONS, False
        self.unfinished: list[Lesson] = []

    def follow(self, settings: TrainingSettings) -> None:
        self.half_precision = settings.half_precision
        if workers := settings.workers:
            self.repertoire = Repertoire(FIELDS_PER_WORKER * workers, workers)
            self.lessons = LARGE_LESSONS

    def pause(self) -> None:
        self.repertoire.close()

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
        with torch.autocast(self.device.type, torch.bfloat16, self.half_precision):
            for kernel, own in zip(kernels, momenta, strict=True):
                muon_step(kernel, own.view(kernel.shape), rate)

    def gradients(self, images: TrainingSet, random: torch.Generator, step: int) -> None:
        dice = np.random.default_rng(int(torch.randint(1 << 62, (), generator=random)))
        self.repertoire.replenish(partial(images.batch, random=random), dice, step, self.device)
        rehearsals = self.repertoire.rehearsals
        drawn = dice.choice(len(rehearsals), self.lessons - len(self.unfinished))
        lessons = [Lesson(rehearsals[i], int(dice.integers(VIEWS))) for i in drawn]
        lessons, losses = lessons + self.unfinished, []
        for share in ROUND_WEIGHTS:
            self._advance(lessons)
            errors = torch.cat([lesson.error() for lesson in lessons])
            losses.append(share * OUTLIER / 2 * (errors / OUTLIER).log1p().mean())
        torch.stack(losses).sum().backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        for weight in self.parameters():  # one lesson that blows up must not end the training
            assert weight.grad is not None
            weight.grad.nan_to_num_(0, 0, 0)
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
        with torch.autocast(self.device.type, torch.bfloat16, self.half_precision):
            drawings, known = self.restorer(*map(torch.cat, parts), known)
        answers = drawings.chunk(len(lessons)), known.chunk(len(lessons))
        for lesson, *answer in zip(lessons, *answers, strict=True):
            lesson.accept({lesson.view: (answer[0], answer[1])})

    def _kernels(self) -> list[nn.Parameter]:
        last = self.restorer.tail.weight
        return [weight for weight in self.parameters() if weight.ndim == 4 and weight is not last]

    def _trials(self, unseen: Tensor) -> Iterator[Lesson]:
        for index in range(min(TRIALS, len(unseen))):
            record = Record.of(unseen.roll(-index, 0)[:2].cpu().numpy(), index)
            lesson = Lesson(joined([record], self.device), 0)
            while lesson.remaining:
                self._advance([lesson])
            yield lesson
