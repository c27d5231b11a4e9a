"""Multiscale layers of a field on disk. No Qt, so any thread may call."""

from typing import Any

import numpy as np

from ..io.ome_zarr import WholeField
from .layers import CLIPPED_PERCENT, LayerData, add_layers, image_layers
from .placement import Placement

FIELD = "deepptych-field"  # the key of `layer.metadata`


def whole_layers(field: WholeField, placement: Placement | None = None) -> list[LayerData]:
    """Describe amplitude and phase. The layers read the disk anew whenever they are drawn."""
    upsample = field.settings.upsample or 1
    if placement is None:
        name = field.path.stem.removesuffix(".ome")
        placement = Placement.physical(name, field.optics.pixel_um)
    coarse = field.pyramid(0)[-1].compute()  # dask's slow first call is then not in the window
    lit = coarse[coarse > 0] if coarse.any() else [1.0]
    top = float(np.percentile(lit, 100 - CLIPPED_PERCENT))
    common = {"metadata": {FIELD: field}, "multiscale": len(field.levels) > 1, "cache": False}
    layers: list[LayerData] = []
    parts: list[tuple[str, str, dict[str, Any]]] = [
        ("amplitude", "gray", {"contrast_limits": (0, 1.1 * top)}),
        ("phase", "twilight_shifted", {"contrast_limits": (-np.pi, np.pi), "visible": False}),
    ]
    for part, (suffix, colormap, own) in enumerate(parts):
        options = placement.keywords(suffix, upsample) | common | own
        levels: list[Any] = field.pyramid(part)
        for same in zip(*(image_layers(level, options, colormap) for level in levels), strict=True):
            pyramid: Any = [data for data, _, _ in same]
            layers.append((pyramid if pyramid[1:] else pyramid[0], *same[0][1:]))
    return layers


def add_field(viewer: Any, field: WholeField, name: str | None = None) -> list[Any]:
    """Add ``<name> amplitude`` and ``<name> phase``, by default named after the folder."""
    placement = Placement.physical(name, field.optics.pixel_um) if name else None
    return add_layers(viewer, whole_layers(field, placement))
