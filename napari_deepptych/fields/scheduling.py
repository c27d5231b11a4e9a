"""Where tiles and stacks are solved: a step at a time in this process, or on a dask cluster."""

from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Generic, TypeVar

from ..errors import InputError
from ..progress import Progress
from ..result import Reconstruction

Answer = TypeVar("Answer")
Key = TypeVar("Key", bound=Hashable)
Task = Callable[[], Generator[Progress, None, Reconstruction]]
# A `distributed.Client`, a cluster, a scheduler's address, or None for this process.
Cluster = Any

# Seconds between two looks at the cluster, and so the longest that Stop waits.
POLL_SECONDS = 0.2


def finish(task: Task) -> Reconstruction:
    """Run a task to its end."""
    steps = task()
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: Reconstruction = end.value
        return result


def relayed(
    steps: Generator[Progress, None, Answer], change: Callable[[Progress], Progress]
) -> Generator[Progress, None, Answer]:
    """Pass on a part's progress as that of the whole, and return what the part returns."""
    try:
        while True:
            yield change(next(steps))
    except StopIteration as end:
        answer: Answer = end.value
        return answer


def _on_worker(task: Task) -> Reconstruction:
    return _light(finish(task))


def _light(result: Reconstruction) -> Reconstruction:
    """Let go of the frames and the model."""
    return replace(result, render=None, source=None)


class Pool(Generic[Key]):
    """Tasks under way. Each carries its own frames, so workers need no shared files."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._running: dict[Key, Any] = {}

    def __len__(self) -> int:
        return len(self._running)

    @property
    def full(self) -> bool:
        """Whether more tasks would only hold frames in memory."""
        room = 1 if self._client is None else sum(self._client.nthreads().values()) + 1
        return len(self) >= room

    def submit(self, key: Key, task: Task) -> None:
        """Start a task."""
        client = self._client
        self._running[key] = task if client is None else client.submit(_on_worker, task, pure=False)

    def collect(self) -> Generator[Progress, None, tuple[Key, Reconstruction | Exception]]:
        """Wait for one task, and return its key with its result or its error."""
        if self._client is not None:
            from distributed import wait

            while not any(future.done() for future in self._running.values()):
                yield Progress("On the cluster", 0.0, 1.0)
                with suppress(TimeoutError), self._client.as_current():
                    wait(list(self._running.values()), POLL_SECONDS, "FIRST_COMPLETED")
        key = next(k for k, task in self._running.items() if self._client is None or task.done())
        task = self._running.pop(key)
        try:
            return key, _light((yield from task())) if self._client is None else task.result()
        except Exception as error:  # noqa: BLE001 - the caller knows which errors end the run
            return key, error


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
