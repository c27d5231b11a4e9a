"""Solving tiles and small stacks, alone or in a batch, and what is kept of a tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.ndimage import uniform_filter

from ..acquisition import Acquisition
from ..devices import choose_device
from ..errors import InputError
from ..forward.model import shared_by_neighbours
from ..optics.instruments import Instrument
from ..pipeline.joint import solve_jointly
from ..pipeline.method_run import MethodRun
from ..pipeline.run import Run
from ..pipeline.swept import SweptRuns
from ..priors.prior import Prior
from ..progress import Progress, relayed
from ..result import Report
from ..settings import Settings
from .scheduling import Solving

# Structure finer than this many frame pixels is taken for the specimen's, and not the light's.
DETAIL_PX = 20


@dataclass(frozen=True, eq=False)
class Tile:
    """A solved tile. `optics` is what its neighbours start from."""

    field: np.ndarray  # (channels, rows, columns)
    pupil: np.ndarray
    optics: Instrument
    report: Report


def detail(images: np.ndarray, scale: int = 1) -> float:
    """The share of fine structure in images that have `scale` pixels for each of a frame.

    It is what neighbouring pixels have in common, which leaves out a camera's noise.
    """
    fine = images - uniform_filter(images, DETAIL_PX * scale, axes=(-2, -1))
    shared = float(shared_by_neighbours(torch.from_numpy(np.stack([fine.real, fine.imag]))).sum())
    return float(np.sqrt(max(shared, 0)) / (np.linalg.norm(images) + 1e-30))


def solving(
    stacks: Sequence[Acquisition], settings: Settings, prior: Prior | None, inherited: bool
) -> Solving:
    """Reconstruct a tile, or a batch of small stacks. An `inherited` instrument is refined."""
    settings = settings.replace(search=False) if inherited else settings
    return _in_halves(partial(_solved, settings, prior), stacks)


def sweeping(parts: Sequence[Acquisition], settings: Settings, curved: bool) -> Solving:
    """Reconstruct tiles for which sweeps suffice, as one batch."""
    return _in_halves(partial(_swept, settings, curved), parts)


def _in_halves(
    solve: Callable[[Sequence[Acquisition]], Solving], stacks: Sequence[Acquisition]
) -> Solving:
    """Halve a batch if it runs out of memory, or if one of its stacks cannot be used."""
    try:
        return (yield from solve(stacks))
    except (torch.cuda.OutOfMemoryError, InputError) as error:
        if not stacks[1:]:
            return [error.with_traceback(None)]
    # Only now that the error is gone are the batch's tensors free.
    outcomes, middle = [], len(stacks) // 2
    for half, part in enumerate((stacks[:middle], stacks[middle:])):
        outcomes += yield from relayed(_in_halves(solve, part), partial(_of_half, half))
    return outcomes


def _solved(settings: Settings, prior: Prior | None, stacks: Sequence[Acquisition]) -> Solving:
    prior = prior and prior.to(choose_device(settings.device))  # once for all
    runs = [Run(stack, settings, prior) for stack in stacks]
    if runs[1:]:
        yield from solve_jointly([run.work for run in runs if isinstance(run.work, MethodRun)])
    for run in runs:
        yield from (step._replace(fraction=1.0) if runs[1:] else step for step in run)
    return [run.result() for run in runs]


def _swept(settings: Settings, curved: bool, parts: Sequence[Acquisition]) -> Solving:
    runs = SweptRuns(parts, settings, choose_device(settings.device), cut_out=True, curved=curved)
    yield from runs
    return [*runs.results()]


def _of_half(half: int, progress: Progress) -> Progress:
    return progress._replace(fraction=(half + progress.fraction) / 2)
