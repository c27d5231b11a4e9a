"""The layers that show a result. No Qt, so any thread may call."""

from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from ..result import Reconstruction
from .layers import LayerData, add_layers, image_layers
from .placement import Placement, placement_of

# Keys of `layer.metadata`.
RESULT, PART, STATED = "deepptych-result", "part", "stated optics"


def amplitude_and_phase(
    field: np.ndarray, placement: Placement, upsample: float
) -> list[LayerData]:
    """Describe amplitude and phase. The phase, on top, shows only if the amplitude is blank."""
    amplitude = np.abs(field)
    phase = placement.keywords("phase", upsample) | {
        "contrast_limits": (-np.pi, np.pi),
        "visible": bool(np.ptp(amplitude) <= 1e-3 * amplitude.max()),
    }
    return [
        *image_layers(amplitude, placement.keywords("amplitude", upsample), "gray"),
        *image_layers(np.angle(field), phase, "twilight_shifted"),
    ]


def result_layers(result: Reconstruction, name: str | None = None) -> list[LayerData]:
    """Describe a result's layers, with its settings and report in their metadata."""
    source = result.source
    metadata = {
        "settings": result.settings.model_dump(mode="json"),
        "report": result.report.model_dump(mode="json"),
        # Without these two, a layer keeps neither the frames nor the device's memory alive.
        RESULT: replace(result, source=None, render=None),
        STATED: None if source is None else source.optics,
    }
    placement = placement_of(source, result.optics, name)
    parts = enumerate(amplitude_and_phase(result.field, placement, result.upsample))
    return [
        (data, options | {"metadata": metadata | {PART: part}}, kind)
        for part, (data, options, kind) in [
            *parts,
            *zip(repeat(None), _evidence(result, placement)),
        ]
    ]


def _evidence(result: Reconstruction, placement: Placement) -> list[LayerData]:
    """Describe, hidden, where an examined result rests on its prior, and its predicted frames."""
    if result.reliance is None:
        return []
    reliance = result.reliance.reshape(-1, *result.reliance.shape[-2:]).max(0)
    options = placement.keywords("reliance on the prior", result.upsample)
    layers = image_layers(
        reliance, options | {"contrast_limits": (0, 1), "visible": False}, "magma"
    )
    if result.render is not None:
        frames = result.predicted
        options = placement.stacked(frames.ndim - 2).keywords("predicted") | {
            "contrast_limits": (0, float(frames.max()) or 1),
            "rgb": False,
            "visible": False,
        }
        layers.append((frames, options, "image"))
    return layers


def add_result(viewer: Any, result: Reconstruction, name: str | None = None) -> list[Any]:
    """Add ``<name> amplitude`` and ``<name> phase``, by default named after the input layer."""
    return add_layers(viewer, result_layers(result, name))
