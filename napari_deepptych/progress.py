"""Work as an iterator: what a reconstruction says after each step, and running to the end."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple


class Progress(NamedTuple):
    """The stage in words, the share done, and the residual's norm over the measurements'."""

    stage: str
    fraction: float
    misfit: float


def finish[Answer](steps: Generator[Any, None, Answer]) -> Answer:
    """Take every step, and return what the work returns."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        answer: Answer = end.value
        return answer


def relayed[Step, Answer](
    steps: Generator[Step, None, Answer], change: Callable[[Step], Progress]
) -> Generator[Progress, None, Answer]:
    """Pass on a part's steps as progress of the whole, and return what the part returns."""
    try:
        while True:
            yield change(next(steps))
    except StopIteration as end:
        answer: Answer = end.value
        return answer
