"""Pyramidal OME-TIFF, written a tile at a time."""

from collections.abc import Iterator, Sequence
from itertools import product
from threading import Event
from typing import Any

import numpy as np
import tifffile

from ..atomic import PathLike, atomic_path, unless_stopped
from .tiff import require_tiff_name

TILE = 512


def write_pyramid(
    levels: Sequence[Any],
    names: list[str],
    pixel_um: float | None,
    description: str,
    path: PathLike,
    *,
    overwrite: bool = False,
    stop: Event | None = None,
) -> None:
    """Write (channels, rows, columns) arrays, finest first, as one image and its sub-images."""
    require_tiff_name(path)
    metadata: dict[str, Any] = {"axes": "CYX", "Channel": {"Name": names}}
    metadata["Description"] = description
    if pixel_um:
        metadata |= {"PhysicalSizeX": pixel_um, "PhysicalSizeY": pixel_um}
    first: dict[str, Any] = {"subifds": len(levels) - 1, "metadata": metadata}
    with (
        atomic_path(path, overwrite=overwrite) as partial,
        tifffile.TiffWriter(partial, ome=True, bigtiff=True) as tiff,
    ):
        for index, level in enumerate(levels):
            tiff.write(
                unless_stopped(_tiles(level), stop),
                shape=level.shape,
                dtype=level.dtype,
                tile=(TILE, TILE),
                photometric="minisblack",
                **({"subfiletype": 1, "metadata": None} if index else first),
            )


def _tiles(level: Any) -> Iterator[np.ndarray]:
    channels, rows, columns = level.shape
    for plane, top, left in product(range(channels), range(0, rows, TILE), range(0, columns, TILE)):
        yield level[plane, top : top + TILE, left : left + TILE]
