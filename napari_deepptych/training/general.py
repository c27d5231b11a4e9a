"""Teaching a general prior inside the reconstructions that it will serve."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..forward.model import power, spectrum_of
from ..methods.general import Alternation, Question
from ..priors.networks import Architecture
from ..priors.restorer import VIEWS, Restorer, blurred, viewed
from .learners import Learner
from .muon import muon_step
from .rehearsal import rehearse
from .specimens import SIDE, random_field

# Lessons kept to draw batches from, at 300 kB each. Fewer follow the network more closely, and
# make the batches more alike.
REMEMBERED = 1500
# A new lesson is learnt in every so many steps: rehearsing costs as much as learning.
STEPS_PER_LESSON = 2
# The rounds of one rehearsal, with samples to spare and with few. A few long ones teach the
# network to stay where it has arrived.
AMPLE_ROUNDS, SCARCE_ROUNDS = (1, 2, 2, 3, 3, 4), (2, 3, 4, 8, 12)
# Phase that varies more slowly than this is beyond a local prior, and is not asked of it.
SLOW_PHASE_PX = 14
# Errors are taken as no smaller than this, so that blank patches do not dominate.
EASY_ERROR = 0.004
# An answer this many times worse than FP + (TV) counts less than its squared error.
OUTLIER = 6.0
TRIALS, TRIAL_ROUNDS = 24, 3


class Lesson(NamedTuple):
    """One question to the network, its right answer, and the frequencies at which that counts.

    `band` is scaled so that FP + (TV) has an error of about 1: hard fields count like easy ones.
    """

    question: Question
    truth: Tensor
    band: Tensor


class General(Learner):
    """Remembers the rounds of rehearsals, and in each step learns from a few of them."""

    rate, momenta, batch = 1e-3, (0.9, 0.99), 6

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.restorer = Restorer(architecture.width)
        self.register_buffer("momentum", torch.zeros(sum(map(torch.numel, self._kernels()))))
        self.lessons: list[Lesson] = []
        self.waiting: list[Lesson] = []

    def start_from(self, images: Tensor) -> None:
        nn.init.zeros_(self.restorer.tail.weight)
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
        if step % STEPS_PER_LESSON == 0 or len(self.lessons) < REMEMBERED / 4:
            with torch.no_grad():
                self.waiting = self.waiting or list(self._rehearsed(images, dice))[:-1]
            self.lessons = [*self.lessons[1 - REMEMBERED :], self.waiting.pop()]
        drawn = [_turned(self.lessons[i], dice) for i in dice.choice(len(self.lessons), self.batch)]
        questions, truths, bands = zip(*drawn, strict=True)
        with torch.autocast(images.device.type, torch.bfloat16, self.half_precision):
            answers = self.restorer(*map(torch.cat, zip(*questions, strict=True)))
        errors = _squared_error(answers, torch.cat(truths), torch.cat(bands))
        (errors / OUTLIER).log1p().mean().mul(OUTLIER / 2).backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)

    def score(self, unseen: Tensor, probes: Tensor) -> float:
        """By how many dB the network lowers the error of FP + (TV), on average."""
        gains = []
        for first, *_, last in self._trials(unseen):
            before, after = (
                float(_squared_error(lesson.question.anchor, lesson.truth, lesson.band))
                for lesson in (first, last)
            )
            gains.append(10 * math.log10(1 / (1 + after - before)))
        return float(np.mean(gains))

    def samples(self, unseen: Tensor, probes: Tensor) -> Tensor:
        fields = torch.stack([lessons[-1].question.anchor for lessons in self._trials(unseen)])
        return (fields.abs() / 1.5).clamp(max=1)

    def _kernels(self) -> list[nn.Parameter]:
        last = self.restorer.tail.weight
        return [weight for weight in self.parameters() if weight.ndim == 4 and weight is not last]

    def _trials(self, unseen: Tensor) -> Iterator[list[Lesson]]:
        for index in range(min(TRIALS, len(unseen))):
            dice = np.random.default_rng(index)
            yield list(self._rehearsed(unseen.roll(-index, 0), dice, TRIAL_ROUNDS))

    def _rehearsed(
        self, images: Tensor, dice: np.random.Generator, rounds: int = 0
    ) -> Iterator[Lesson]:
        """The lesson of each round, and at the end one that holds the last answer as its anchor."""
        field, specimen = random_field(images, dice)
        turns = Alternation(rehearse(field, specimen, dice))
        rounds = rounds or int(dice.choice(AMPLE_ROUNDS if turns.problem.ample else SCARCE_ROUNDS))
        band = turns.estimate.passband
        truth = field[None] / turns.size
        for index in range(rounds):
            for _ in turns.descend():
                pass
            question = turns.question()
            if specimen != "amplitude":
                truth = truth * blurred(question.anchor * truth.conj(), SLOW_PHASE_PX).sgn()
            if not index:
                band = band / (_squared_error(question.anchor, truth, band) + EASY_ERROR**2)
            yield Lesson(question, truth, band)
            turns.restore(self.restorer, question)
        yield Lesson(question._replace(anchor=turns.anchor / turns.size), truth, band)


def _squared_error(answers: Tensor, truths: Tensor, bands: Tensor) -> Tensor:
    return (power(spectrum_of(answers - truths)) * bands).sum((1, 2))


def _turned(lesson: Lesson, dice: np.random.Generator) -> Lesson:
    """The same lesson, shifted and in another view."""
    shifts, view = dice.integers(SIDE, size=2).tolist(), int(dice.integers(VIEWS))
    fitted, anchor, truth = (
        viewed(field.roll(shifts, (1, 2)), view) for field in (*lesson.question[:2], lesson.truth)
    )
    # Conjugating a field and turning it by 180° leaves its spectrum in place.
    band = viewed(lesson.band, view & 2)
    return Lesson(lesson.question._replace(fitted=fitted, anchor=anchor), truth, band)
