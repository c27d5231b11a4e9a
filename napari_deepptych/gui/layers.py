"""Between napari's layers and stacks, acquisitions and results. No Qt, so any thread may call."""

from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from itertools import repeat
from typing import Any

import numpy as np

from ..acquisition import Acquisition
from ..errors import InputError
from ..io.arrangement import arrange, split_colours
from ..io.contents import Stack
from ..io.spooling import loaded
from ..io.stacks import is_stack, read_stack
from ..optics.instruments import CameraArray, Instrument
from ..optics.masks import broadcastable
from ..result import Reconstruction

LayerData = tuple[np.ndarray, dict[str, Any], str]

# Keys of `layer.metadata`.
STACK, RESULT, PART, STATED = "deepptych-stack", "deepptych-result", "part", "stated optics"
# The share of pixels, in percent, that may fall outside each contrast limit.
CLIPPED_PERCENT = 0.1


@dataclass(frozen=True)
class Placement:
    """A layer's name, and where its last two axes lie in the viewer."""

    name: str
    scale: tuple[float, ...] = (1, 1)
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, layer: Any) -> "Placement":
        """Copy the layer's transforms."""
        options = {
            "translate": tuple(layer.translate[-2:]),
            "rotate": np.array(layer.rotate)[-2:, -2:],
            "shear": np.array(layer.shear)[-1:],
            "affine": np.array(layer.affine.affine_matrix)[-3:, -3:],
            "units": tuple(map(str, layer.units[-2:])),
        }
        return cls(layer.name, tuple(layer.scale[-2:]), options)

    @classmethod
    def physical(cls, name: str, pixel_um: float | None) -> "Placement":
        """Lie at the origin, in µm if the pixel's size is known."""
        return cls(name, (pixel_um,) * 2, {"units": ("um", "um")}) if pixel_um else cls(name)

    def keywords(self, suffix: str, upsample: float = 1) -> dict[str, Any]:
        """Place an image with finer pixels, its pixel (0, 0) centred on the layer's."""
        scale = tuple(step / upsample for step in self.scale)
        return {"name": f"{self.name} {suffix}", "scale": scale, **self.options}

    def stacked(self, axes: int) -> "Placement":
        """The same place for a stack with this many axes in front of its images."""
        shears = (axes + 2) * (axes + 1) // 2
        fronts = {
            "translate": (0,) * axes,
            "units": ("pixel",) * axes,
            "shear": (0,) * (shears - 1),
        }
        longer = {
            key: (*front, *self.options[key])
            for key, front in fronts.items()
            if key in self.options
        }
        return Placement(self.name, (1,) * axes + self.scale, self.options | longer)


@dataclass(frozen=True, eq=False)
class LayerAcquisition(Acquisition):
    """An acquisition that knows where its result belongs."""

    placement: Placement = Placement("stack")

    def crop(self, rows: slice, columns: slice) -> "LayerAcquisition":
        """Return one window, whose result will lie over that part of the layer."""
        from napari.utils.transforms import Affine

        whole, (height, width) = self.placement, self.frame_shape
        moves = {k: v for k, v in whole.options.items() if k in ("translate", "rotate", "shear")}
        corner = rows.indices(height)[0], columns.indices(width)[0]
        options = whole.options | {"translate": tuple(Affine(whole.scale, **moves)(corner))}
        placement = Placement(f"{whole.name} region", whole.scale, options)
        return LayerAcquisition(**vars(super().crop(rows, columns)), placement=placement)


def stack_layer(stack: Stack) -> LayerData:
    """Describe the layer that shows a stack and remembers what its file said."""
    frames = stack.frames
    rgb = frames.ndim == 4 and len(frames) == 3 and stack.grid != frames.shape[:2]
    options = {"name": stack.name, "rgb": rgb, "metadata": {STACK: stack}}
    pixel_um = stack.pixel_um if stack.optics is None else stack.optics.pixel_um
    if pixel_um:
        leading = frames.ndim - 2 - rgb
        options["scale"] = (1,) * leading + (pixel_um,) * 2
        options["units"] = ("pixel",) * leading + ("um",) * 2
    return np.moveaxis(frames, 0, -1) if rgb else frames, options, "image"


def pixels_of(layer: Any) -> Any:
    """A layer's finest data, not yet loaded if it is lazy."""
    return layer.data[0] if layer.multiscale else layer.data


def description_of(layer: Any) -> Stack | None:
    """What the layer's file said, whichever reader opened it."""
    if STACK not in layer.metadata and layer.source.path and is_stack(layer.source.path):
        layer.metadata[STACK] = read_stack(layer.source.path)
    stack: Stack | None = layer.metadata.get(STACK)
    return stack


def stack_shape(layer: Any, optics: Instrument) -> tuple[int, ...]:
    """The number of frames, rows and columns in a layer, found without loading it."""
    shape = pixels_of(layer).shape
    blank = np.broadcast_to(np.uint8(0), shape[:-1] if layer.rgb else shape)
    return arrange(_with_frames(layer, blank).frames, optics, rgb=False).shape[-3:]


def from_layer(
    layer: Any,
    optics: Instrument | None = None,
    mask: Any = None,
    *,
    exclude: Any = None,
    **corrections: Any,
) -> Acquisition:
    """Make an acquisition of an Image layer. Its result will lie over that layer.

    Parameters
    ----------
    optics : CameraArray or LedArray, optional
        By default the instrument that the layer's file states.
    mask, exclude : array or Labels layer, optional
        The samples to keep, and those to leave out. What the file marks as not measured
        stays out in any case.
    **corrections
        Further fields of `Acquisition`, such as `kind` or `dark`. An image may be a layer.
    """
    data = loaded(pixels_of(layer))
    stack = _with_frames(layer, split_colours(data) if _has_samples(layer, optics) else data)
    optics = stack.optics if optics is None else optics
    if optics is None:
        raise InputError(f"{layer.name} does not say which instrument took it. Give optics.")
    frames = arrange(stack.frames, optics, rgb=False)

    kept = None
    for given, keeps in ((stack.mask, True), (mask, True), (exclude, False)):
        if given is not None:
            marks = _array(given) != 0 if _is_layer(given) else np.asarray(given)
            marks = arrange(marks, optics, rgb=False) if marks.shape == data.shape else marks
            marks = broadcastable(marks if keeps else marks == 0, frames.shape)
            kept = marks if kept is None else kept & marks

    corrections = {name: _array(v) if _is_layer(v) else v for name, v in corrections.items()}
    if STACK not in layer.metadata and layer.source.path:
        with suppress(InputError):  # napari's reader, which ignores exposures, opens more formats
            stack = replace(stack, fields=read_stack(layer.source.path).fields)
    arranged = replace(stack, frames=frames, optics=optics, mask=kept)
    acquisition = arranged.acquisition(**corrections)
    values = {item.name: getattr(acquisition, item.name) for item in fields(acquisition)}
    in_place = data.shape[: data.ndim - layer.rgb][-2:] == acquisition.frame_shape
    placement = Placement.of(layer) if in_place else Placement(layer.name)
    return LayerAcquisition(**values, placement=placement)


def _has_samples(layer: Any, optics: Instrument | None) -> bool:
    """napari also takes three or four frames on the last axis for colours."""
    frames_last = optics is not None and layer.ndim == 2 and len(optics) in (3, 4)
    return bool(layer.rgb) and not frames_last


def _with_frames(layer: Any, frames: np.ndarray) -> Stack:
    """Join what the layer holds now to what its file said, unless they no longer match."""
    stack = description_of(layer)
    if stack is None:
        return Stack(frames, name=layer.name)
    if layer.ndim == 2 and stack.frames.ndim > 2:  # napari reads one page of an appended TIFF
        return stack
    if isinstance(stack.optics, CameraArray) and stack.frames.shape[-2:] != frames.shape[-2:]:
        raise InputError(
            f"{layer.name} has been cropped since it was opened, so its file's aperture_px no "
            "longer holds. Open the file again, or add the crop as a new layer."
        )
    return replace(stack, frames=frames)


def _is_layer(value: Any) -> bool:
    return hasattr(value, "multiscale")


def _array(layer: Any) -> np.ndarray:
    data = np.asarray(pixels_of(layer))
    if not getattr(layer, "rgb", False):
        return data
    colours = split_colours(data)
    return colours[:, None] if colours.ndim == data.ndim == 3 else colours


def placement_of(
    acquisition: Acquisition | None, optics: Instrument, name: str | None
) -> Placement:
    """Where a result of this acquisition belongs, under another name if one is given."""
    if isinstance(acquisition, LayerAcquisition):
        return replace(acquisition.placement, name=name or acquisition.placement.name)
    return Placement.physical(name or "result", optics.pixel_um)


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


def field_layers(field: np.ndarray, placement: Placement, upsample: float) -> list[LayerData]:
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
    parts = enumerate(field_layers(result.field, placement, result.upsample))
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
            "rgb": False,
            "visible": False,
        }
        layers.append((frames, options, "image"))
    return layers


def add_layers(viewer: Any, layers: list[LayerData]) -> list[Any]:
    """Add described layers to a viewer."""
    return [viewer.add_image(data, **options) for data, options, _ in layers]


def refill(layer: Any, data: np.ndarray, contrast_limits: tuple[float, float]) -> None:
    """Show other data in a layer."""
    layer.data = data
    layer.contrast_limits = contrast_limits
    layer.contrast_limits_range = contrast_limits


def add_result(viewer: Any, result: Reconstruction, name: str | None = None) -> list[Any]:
    """Add ``<name> amplitude`` and ``<name> phase``, by default named after the input layer."""
    return add_layers(viewer, result_layers(result, name))
