"""Describing image layers in any thread, and adding them in the window's."""

from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

LayerData = tuple[np.ndarray, dict[str, Any], str]

# The share of pixels, in percent, that may fall outside each contrast limit.
CLIPPED_PERCENT = 0.1


def is_layer(value: Any) -> bool:
    """Whether this is a layer, also behind the proxy that napari hands to plugins."""
    return hasattr(value, "as_layer_data_tuple")


def pixels_of(layer: Any) -> Any:
    """A layer's finest data, not yet loaded if it is lazy."""
    return layer.data[0] if layer.multiscale else layer.data


def image_layers(image: np.ndarray, options: dict[str, Any], colormap: str) -> list[LayerData]:
    """Describe one layer for a grey or three-channel image, and otherwise one per channel."""
    if "contrast_limits" not in options:
        sample = image.ravel()[:: 1 + 2 * (image.size // 500_000)]
        low, high = np.percentile(sample, [CLIPPED_PERCENT, 100 - CLIPPED_PERCENT]).tolist()
        flat = high - low <= 1e-3 * abs(high)
        options = options | {"contrast_limits": (0, 2 * high or 1) if flat else (low, high)}
    if image.ndim == 3 and len(image) == 3:
        return [(np.moveaxis(image, 0, -1), options | {"rgb": True}, "image")]
    planes = image.reshape(-1, *image.shape[-2:])
    names = [f"{options['name']} {index}" for index in range(len(planes))]
    return [
        (plane, options | {"name": name, "rgb": False, "colormap": colormap}, "image")
        for plane, name in zip(planes, names if names[1:] else [options["name"]], strict=True)
    ]


def add_layers(viewer: Any, layers: Iterable[LayerData]) -> list[Any]:
    """Add described layers to a viewer."""
    return [viewer.add_image(data, **options) for data, options, _ in layers]


def adding(viewer: Any, layers: Iterable[LayerData]) -> Generator[None, None, list[Any]]:
    """Add layers to a window a step at a time, and then select the topmost that shows."""
    added, selection = [], viewer.layers.selection
    for layer in layers:
        # napari would select each layer at once, and showing its controls is a third of the pause.
        with selection.events.blocker_all():
            selected = list(selection)
            added += add_layers(viewer, [layer])
            selection.clear()
            for earlier in selected:
                selection.add(earlier)
        yield
    if shown := [layer for layer in added if layer.visible and layer in viewer.layers]:
        selection.active = shown[-1]
        yield
    return added


def refill(layer: Any, data: np.ndarray, contrast_limits: tuple[float, float]) -> None:
    """Show other data in a layer."""
    layer.data = data
    layer.contrast_limits = contrast_limits
    layer.contrast_limits_range = contrast_limits
