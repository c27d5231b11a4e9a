"""What the Whole field widget's worker runs. Nothing here touches Qt."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

import napari_deepptych as dp

from ..acquisition import Acquisition
from ..io.ome_zarr import read_field
from ..result import Report
from ..settings import Settings
from .field_layers import whole_layers
from .jobs import Steps, Update, loading, paced
from .layers import LayerData
from .placement import placement_of


@dataclass(frozen=True)
class Filled(Update):
    """More of the field is on disk."""

    layers: tuple[LayerData, ...] = ()


def filling(
    acquire: Callable[[], Acquisition],
    path: Path,
    settings: Settings,
    options: dict[str, Any],
    stop: Event,
) -> Steps[Report]:
    """Reconstruct a field until done or stopped, announcing each tile."""
    yield from loading()
    acquisition = acquire()
    placement = placement_of(acquisition, acquisition.optics, None)
    run, shown = dp.FieldRun(acquisition, path, settings, **options), 0
    for update in paced(run, "misfit", None, stop):
        if len(run.tiles) > shown:
            shown, layers = len(run.tiles), whole_layers(read_field(path), placement)
            yield Filled(update.stage, update.fraction, layers=tuple(layers))
        yield update
    run.close()
    field = run.result()
    yield Filled("Finishing", 1, layers=tuple(whole_layers(field, placement)))
    return field.report


def running_series(begin: Callable[[], Any], stop: Event) -> Steps[tuple[str, bool]]:
    """Work through a series. Return a line on each stack, and whether any needs attention."""
    yield from loading()
    run = begin()
    yield from paced(run, "misfit", None, stop)
    run.close()
    lines = ["Stopped. " * stop.is_set() + run.summary(), *map(str, run.entries)]
    sound = all(entry.report and entry.report.trusted for entry in run.entries)
    return "\n".join(lines), stop.is_set() or not sound
