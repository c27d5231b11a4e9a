"""From stacks to layers, and from layers to acquisitions. No Qt, so any thread may call."""

from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ..acquisition import Acquisition
from ..errors import InputError
from ..io.arrangement import arrange, split_colours
from ..io.contents import Stack
from ..io.spooling import loaded
from ..io.stacks import is_stack, read_stack, stated_pixel_um
from ..optics.instruments import CameraArray, Instrument
from ..optics.masks import broadcastable
from .layers import LayerData, is_layer, pixels_of
from .placement import LayerAcquisition, Placement

STACK = "deepptych-stack"  # the key of `layer.metadata`
# A file of more samples than this takes long enough to read that the window should not wait.
MANY_SAMPLES = 2**26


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


def description_of(layer: Any) -> Stack | None:
    """What the layer's file said, whichever reader opened it."""
    if STACK not in layer.metadata and layer.source.path and is_stack(layer.source.path):
        layer.metadata[STACK] = read_stack(layer.source.path)
    stack: Stack | None = layer.metadata.get(STACK)
    return stack


def known_of(layer: Any) -> Stack:
    """A layer's description, or else its pixels, with their size if its file states that."""
    path = layer.source.path
    return description_of(layer) or Stack(
        pixels_of(layer), pixel_um=stated_pixel_um(path) if path else None, name=layer.name
    )


def is_slow_to_describe(layer: Any) -> bool:
    """Whether `description_of` has yet to read a large file."""
    unread = STACK not in layer.metadata and layer.source.path
    return bool(unread and pixels_of(layer).size > MANY_SAMPLES and is_stack(layer.source.path))


def show_bright_frame(viewer: Any, layer: Any) -> None:
    """Turn to a frame that shows the specimen, if one is quickly found. Most are nearly black."""
    stack = description_of(layer) or Stack(pixels_of(layer))
    frames = stack.frames
    if layer.ndim != 3 or not isinstance(frames, np.ndarray):
        return
    if stack.optics is not None and frames.ndim == 3 + layer.rgb:
        bright = stack.optics.pupils((1, 1)).distances.argmin()
    elif frames.ndim == 3 and not layer.rgb:
        step = 1 + max(frames.shape[1:]) // 16
        bright = np.nan_to_num(frames[:, ::step, ::step]).mean((1, 2)).argmax()
    else:
        return
    viewer.dims.set_point(-3, layer.data_to_world((bright, 0, 0))[0])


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
    data, stack = pixels_of(layer), description_of(layer)
    if stack is None or not _is_misread(layer, stack):
        data = loaded(data)
        stack = _with_frames(layer, split_colours(data) if _has_samples(layer, optics) else data)
    optics = stack.optics if optics is None else optics
    if optics is None:
        raise InputError(f"{layer.name} does not say which instrument took it. Give optics.")
    frames = arrange(stack.frames, optics, rgb=False)

    kept = None
    for given, keeps in ((stack.mask, True), (mask, True), (exclude, False)):
        if given is not None:
            marks = _array(given) != 0 if is_layer(given) else np.asarray(given)
            marks = arrange(marks, optics, rgb=False) if marks.shape == data.shape else marks
            marks = broadcastable(marks if keeps else marks == 0, frames.shape)
            kept = marks if kept is None else kept & marks

    corrections = {name: _array(v) if is_layer(v) else v for name, v in corrections.items()}
    if STACK not in layer.metadata and layer.source.path:
        with suppress(InputError):  # napari's reader, which ignores exposures, opens more formats
            filed = read_stack(layer.source.path)
            stack = replace(stack, fields=filed.fields, pixel_um=filed.pixel_um)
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
    if _is_misread(layer, stack):
        return stack
    if isinstance(stack.optics, CameraArray) and stack.frames.shape[-2:] != frames.shape[-2:]:
        raise InputError(
            f"{layer.name} has been cropped since it was opened, so its file's aperture_px no "
            "longer holds. Open the file again, or add the crop as a new layer."
        )
    return replace(stack, frames=frames)


def _is_misread(layer: Any, stack: Stack) -> bool:
    """napari's reader takes one page of an appended TIFF, and a folder's images as they sort."""
    is_napari_s = layer.source.reader_plugin == "napari"
    return (layer.ndim == 2 and stack.frames.ndim > 2) or (is_napari_s and stack.reordered)


def _array(layer: Any) -> np.ndarray:
    data = np.asarray(pixels_of(layer))
    if not getattr(layer, "rgb", False):
        return data
    colours = split_colours(data)
    return colours[:, None] if colours.ndim == data.ndim == 3 else colours
