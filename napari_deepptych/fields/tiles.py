"""One tile: solving it, and what is kept of it."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from ..acquisition import Acquisition
from ..optics.instruments import Instrument
from ..pipeline.run import Run
from ..priors.prior import Prior
from ..progress import Progress
from ..result import Reconstruction, Report
from ..settings import Settings


@dataclass(frozen=True, eq=False)
class Tile:
    """A solved tile. `optics` is what its neighbours start from."""

    field: np.ndarray  # (channels, rows, columns)
    pupil: np.ndarray
    optics: Instrument
    report: Report


def solving(
    acquisition: Acquisition, settings: Settings, prior: Prior | None, inherited: bool
) -> Generator[Progress, None, Reconstruction]:
    """Reconstruct a tile or a small stack. An `inherited` instrument is only refined."""
    run = Run(acquisition, settings.replace(search=False) if inherited else settings, prior)
    yield from run
    return run.result()
