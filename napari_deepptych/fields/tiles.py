"""Solving tiles, alone or in a batch, and what is kept of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ..acquisition import Acquisition
from ..devices import choose_device
from ..errors import InputError
from ..optics.instruments import Instrument
from ..pipeline.run import Run
from ..pipeline.swept import SweptRuns
from ..priors.prior import Prior
from ..progress import Progress, relayed
from ..result import Report
from ..settings import Settings
from .scheduling import Solving


@dataclass(frozen=True, eq=False)
class Tile:
    """A solved tile. `optics` is what its neighbours start from."""

    field: np.ndarray  # (channels, rows, columns)
    pupil: np.ndarray
    optics: Instrument
    report: Report


def solving(
    acquisition: Acquisition, settings: Settings, prior: Prior | None, inherited: bool
) -> Solving:
    """Reconstruct a tile or a small stack. An `inherited` instrument is only refined."""
    run = Run(acquisition, settings.replace(search=False) if inherited else settings, prior)
    yield from run
    return [run.result()]


def sweeping(parts: Sequence[Acquisition], settings: Settings, curved: bool) -> Solving:
    """Reconstruct tiles for which sweeps suffice, as one batch.

    A batch is halved if it runs out of memory, or if one of its tiles cannot be used.
    """
    try:
        return (yield from _together(parts, settings, curved))
    except (torch.cuda.OutOfMemoryError, InputError) as error:
        if not parts[1:]:
            return [error.with_traceback(None)]
    # Only now that the error is gone are the batch's tensors free.
    half = len(parts) // 2
    first = yield from relayed(sweeping(parts[:half], settings, curved), partial(_of_half, 0))
    return first + (
        yield from relayed(sweeping(parts[half:], settings, curved), partial(_of_half, 1))
    )


def _together(parts: Sequence[Acquisition], settings: Settings, curved: bool) -> Solving:
    runs = SweptRuns(parts, settings, choose_device(settings.device), cut_out=True, curved=curved)
    yield from runs
    return [*runs.results()]


def _of_half(half: int, progress: Progress) -> Progress:
    return progress._replace(fraction=(half + progress.fraction) / 2)
