"""Tiles and stacks as dask tasks, solved in this process or on a cluster."""

import math
import time
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from ..errors import InputError
from ..progress import Progress
from ..result import Reconstruction

Outcome = Reconstruction | Exception
Solving = Generator[Progress, None, list[Outcome]]  # one outcome for each tile or stack
Task = Callable[[], Solving]
# A `distributed.Client`, a cluster, a scheduler's address, or None for this process.
Cluster = Any

# Seconds between two looks at a task, and so about the longest that Stop waits.
POLL_SECONDS = 0.1


class _Work:
    """A task in the form that dask runs: each call takes it further."""

    def __init__(self, task: Task) -> None:
        self._task, self._stage = task, ""
        self._steps: Solving | None = None  # made where it runs, since generators cannot travel

    def __call__(self, seconds: float | None) -> Progress | list[Outcome]:
        """Go on to the end or, if `seconds` are given, for that long or to the next stage."""
        steps = self._steps = self._steps or self._task()
        until = time.monotonic() + (seconds or math.inf)
        try:
            while True:
                progress = next(steps)
                if seconds and (progress.stage != self._stage or time.monotonic() > until):
                    self._stage = progress.stage
                    return progress
        except StopIteration as end:
            return [_light(outcome) for outcome in end.value]


def _light(outcome: Outcome) -> Outcome:
    """Let go of the frames and the model."""
    return outcome if isinstance(outcome, Exception) else replace(outcome, render=None, source=None)


class Pool[Key: Hashable]:
    """Tasks under way. Each carries its own frames, so workers need no shared files.

    A worker computes a task once, to its end. This process computes it again and again, a moment
    at a time, so that progress shows and Stop works.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        self._running: dict[tuple[Key, ...], Any] = {}

    def __len__(self) -> int:
        return len(self._running)

    @property
    def workers(self) -> int:
        """How many tasks can run at once."""
        return 1 if self._client is None else max(1, sum(self._client.nthreads().values()))

    @property
    def full(self) -> bool:
        """Whether more tasks would only hold frames in memory."""
        return len(self) >= self.workers + (self._client is not None)

    def submit(self, keys: Sequence[Key], task: Task) -> None:
        """Start a task, which has an outcome for each key."""
        from dask.delayed import delayed  # slow to import, and small stacks do without

        client = self._client
        job = delayed(_Work(task), pure=False)(POLL_SECONDS if client is None else None)
        self._running[tuple(keys)] = job if client is None else client.compute(job)

    def collect(self) -> Generator[Progress, None, list[tuple[Key, Outcome]]]:
        """Wait for one task, and return each of its keys with a result or an error."""
        keys = (
            next(iter(self._running)) if self._client is None else (yield from self._first_done())
        )
        job = self._running.pop(keys)
        try:
            while isinstance(answer := self._answer(job), Progress):
                yield answer
        except Exception as error:  # noqa: BLE001 - the caller knows which errors end the run
            answer = len(keys) * [error]
        return list(zip(keys, answer, strict=True))

    def _first_done(self) -> Generator[Progress, None, tuple[Key, ...]]:
        from distributed import wait

        while True:
            yield Progress("On the cluster", 0.0, 1.0)
            with suppress(TimeoutError), self._client.as_current():
                wait(list(self._running.values()), POLL_SECONDS, "FIRST_COMPLETED")
            for keys, job in self._running.items():
                if job.done():
                    return keys

    def _answer(self, job: Any) -> Any:
        return job.compute(scheduler="synchronous") if self._client is None else job.result()


@contextmanager
def connected(cluster: Cluster) -> Iterator[Any]:
    """Yield a client, or None for this process. Only a connection opened here is closed."""
    if cluster is None or hasattr(cluster, "submit"):
        yield cluster
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs dask.distributed: pip install distributed.") from None
    try:
        client = Client(cluster, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No dask scheduler answers at {cluster} ({error}).") from error
    with client:
        yield client
