"""The rehearsals that a general prior draws its lessons from, and how they are kept coming."""

import multiprocessing
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..forward.model import Model
from ..forward.windows import Windows
from ..methods.outset import Fields, Outset
from .rehearsal import rehearse
from .specimens import SIDE, random_field

# Rehearsals kept to draw from, at about 1 MB for each of their fields.
REMEMBERED = 200
# Without workers a new one is made in every so many steps, since that takes longer than a step.
STEPS_PER_REHEARSAL = 2
# Fields that a worker rehearses in one task.
CHUNK = 8


class Rehearsal(NamedTuple):
    """Known fields, and what FP + (TV) made of their frames."""

    truth: Tensor
    outset: Outset


class Record(NamedTuple):
    """The rehearsal of one field, in arrays, which pass between processes as they are.

    Its frames are scaled to a softness of 1, so that any of a kind can share a model.
    """

    truth: np.ndarray
    fields: list[np.ndarray]
    places: np.ndarray
    pupils: np.ndarray
    amplitudes: np.ndarray
    mask: np.ndarray
    backgrounds: np.ndarray | None
    counted: bool
    ample: bool

    @staticmethod
    def of(patches: np.ndarray, seed: int) -> Record:
        """Rehearse a field made from two patches."""
        dice = np.random.default_rng(seed)
        truth, specimen = random_field(torch.from_numpy(patches), dice)
        outset = Outset.of(rehearse(truth, specimen, dice))[0]
        fields, model, softness = outset[:3]
        backgrounds = model.all_backgrounds()
        return Record(
            (truth / fields.size).numpy(),
            [part.numpy() for part in fields._replace(size=fields.size / softness)],
            model.all_windows.index.numpy(),
            model.all_windows.pupils.numpy(),
            model.amplitudes / softness,
            model.mask,
            None if backgrounds is None else backgrounds / softness**2,
            model.shot_variance > 0,
            outset.ample,
        )

    @property
    def kind(self) -> Hashable:
        """What records must have in common to be joined."""
        return self.mask.shape[1:], self.backgrounds is None, self.counted, self.ample


def joined(records: Sequence[Record], device: torch.device) -> Rehearsal:
    """One rehearsal of records of a kind, on a device."""

    def end_to_end(parts: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(device)

    first, index, pupils = records[0], [], []
    size = np.max([one.places.shape for one in records], 0)[1:]
    for place, one in enumerate(records):
        margins = [(0, 0), *((0, n) for n in size - one.places.shape[1:])]
        index.append(np.pad(one.places, margins, "wrap") + place * SIDE**2)
        pupils.append(np.pad(one.pupils, margins))
    backgrounds = [one.backgrounds for one in records if one.backgrounds is not None]
    model = Model(
        Windows((len(records) * SIDE, SIDE), end_to_end(index), end_to_end(pupils)),
        np.concatenate([one.amplitudes for one in records]),
        np.concatenate([one.mask for one in records]),
        np.concatenate(backgrounds) if backgrounds else None,
        shot_variance=float(first.counted),  # a descent asks only whether there is any
    )
    fields = Fields._make(map(end_to_end, zip(*(one.fields for one in records), strict=True)))
    outset = Outset(fields, model, 1.0, first.ample, bool(fields.real.any()))
    return Rehearsal(end_to_end([one.truth for one in records]), outset)


class Repertoire:
    """The latest rehearsals, each of so many `members`.

    They are made on the CPU: between steps, or all the while by `workers` other processes.
    """

    def __init__(self, members: int, workers: int) -> None:
        self.members, self.workers = members, workers
        self.rehearsals = deque[Rehearsal](maxlen=REMEMBERED)
        self._unjoined: dict[Hashable, list[Record]] = defaultdict(list)
        self._pool: ProcessPoolExecutor | None = None
        self._tasks = deque[Future[list[Record]]]()

    def replenish(
        self, draw: Callable[[int], Tensor], dice: np.random.Generator, step: int, to: torch.device
    ) -> None:
        """Take in what is due before a step. `draw` gives so many patches."""

        def task(count: int) -> tuple[np.ndarray, list[int]]:
            return draw(2 * count).numpy(), dice.integers(1 << 62, size=count).tolist()

        if not self.workers:
            if step % STEPS_PER_REHEARSAL == 0 or len(self.rehearsals) < REMEMBERED / 4:
                self._take_in(_records(*task(self.members)), to)
            return
        self._pool = self._pool or ProcessPoolExecutor(
            self.workers, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)
        )
        while True:
            while len(self._tasks) < 3 * self.workers:
                self._tasks.append(self._pool.submit(_records, *task(CHUNK)))
            if self.rehearsals and not self._tasks[0].done():
                return
            self._take_in(self._tasks.popleft().result(), to)

    def close(self) -> None:
        """Dismiss the workers, until they are next needed."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._pool = None
        self._tasks.clear()

    def _take_in(self, records: list[Record], device: torch.device) -> None:
        for record in records:
            self._unjoined[record.kind].append(record)
            if len(self._unjoined[record.kind]) == self.members:
                self.rehearsals.append(joined(self._unjoined.pop(record.kind), device))


def _records(patches: np.ndarray, seeds: list[int]) -> list[Record]:
    return list(map(Record.of, np.split(patches, len(seeds)), seeds, strict=True))
