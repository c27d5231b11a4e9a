"""What a running reconstruction says after each step."""

from typing import NamedTuple


class Progress(NamedTuple):
    """The stage in words, the share done, and the residual's norm over the measurements'."""

    stage: str
    fraction: float
    misfit: float
