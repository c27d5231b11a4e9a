"""From an array as it was stored to (frames, rows, columns), with channels in front for colour."""

from typing import Any

import numpy as np

from ..errors import InputError
from ..optics.instruments import CameraArray, Instrument, Shape

MAX_CHANNELS = 8  # more than this along a spare axis is a series, not colours


def arrange(array: Any, optics: Instrument, *, rgb: bool | None = None) -> np.ndarray:
    """Find the instrument's frames in an array.

    Parameters
    ----------
    array : array
        Frames first or last, a (camera row, camera column, y, x) grid, or all cameras tiled in
        one mosaic. Each may have a channel axis, or RGB or RGBA samples on the last axis.
    optics : CameraArray or LedArray
        Its number of frames tells the layouts apart.
    rgb : bool, optional
        Whether the last axis holds colour samples. By default it does if it is 3 or 4 long and
        is not the frames' axis.

    Returns
    -------
    (frames, rows, columns) or (channels, frames, rows, columns) array
        Grey that was saved as colour has no channel axis.
    """
    array = np.asarray(array)
    count = len(optics)
    if rgb is None:
        frames_last = array.ndim == 3 and array.shape[-1] == count
        rgb = array.ndim > 2 and array.shape[-1] in (3, 4) and not frames_last
    planes = split_colours(array) if rgb else array
    planes = planes.reshape([n for n in planes.shape[:-2] if n != 1] + list(planes.shape[-2:]))
    frames = _find_frames(planes, count, optics.grid if isinstance(optics, CameraArray) else None)
    if frames is None:
        leading = " × ".join(map(str, planes.shape[:-2])) or "1"
        raise InputError(
            f"The stack has {leading} frames (shape {array.shape}) but {optics.describe()} needs "
            f"{count}. Check the instrument, or add a blank for each missing frame and mark it "
            "in the mask."
        )
    return frames


def split_colours(samples: np.ndarray) -> np.ndarray:
    """Move a last axis of grey + alpha, RGB or RGBA to the front; drop it if it is all grey."""
    colours = np.moveaxis(samples, -1, 0)[: 1 if samples.shape[-1] < 3 else 3]
    grey = all(np.array_equal(colours[0], other, equal_nan=True) for other in colours[1:])
    return np.ascontiguousarray(colours[0] if grey else colours)


def likely_grid(shape: tuple[int, ...]) -> Shape | None:
    """The camera grid that a 4-D shape suggests, unless it looks like channels of frames."""
    if len(shape) == 4 and 1 < max(shape[:2]) <= 2 * min(shape[:2]) and shape[-1] > 4:
        return shape[0], shape[1]
    return None


def _find_frames(planes: np.ndarray, count: int, grid: Shape | None) -> np.ndarray | None:
    if planes.ndim < 2 or not planes.size:
        return None
    leading, (rows, columns) = planes.shape[:-2], planes.shape[-2:]

    def is_grid(axes: tuple[int, ...]) -> bool:
        return axes == grid if grid else axes[0] * axes[1] == count

    match leading:
        case (frames,) if frames == count:
            return planes
        case (_, _) if is_grid(leading):
            return planes.reshape(count, rows, columns)
        case (channels, frames) if frames == count and channels <= MAX_CHANNELS:
            return planes
        case (frames, channels) if frames == count and channels <= MAX_CHANNELS:
            return planes.swapaxes(0, 1)
        case (channels, _, _) if channels <= MAX_CHANNELS and is_grid(leading[1:]):
            return planes.reshape(channels, count, rows, columns)
        case (_, _, channels) if channels <= MAX_CHANNELS and is_grid(leading[:2]):
            return planes.reshape(count, channels, rows, columns).swapaxes(0, 1)
        # 81 frames of 64² under an 8 × 8 grid are a wrong grid, not frames on the last axis.
        case (_,) if columns == count != rows:
            return np.moveaxis(planes, -1, 0)
        case (_, _) if columns == count and rows == 3:  # MATLAB's (y, x, colour, frame)
            return planes.transpose(2, 3, 0, 1)
        case (_, _) if is_grid((rows, columns)) and min(leading) > max(rows, columns):
            return planes.transpose(2, 3, 0, 1).reshape(count, *leading)
        case () | (3,) if grid and not rows % grid[0] and not columns % grid[1]:
            tile = rows // grid[0], columns // grid[1]
            tiles = planes.reshape(*leading, grid[0], tile[0], grid[1], tile[1])
            return tiles.swapaxes(-3, -2).reshape(*leading, count, *tile)
        case () if count == 1:
            return planes[None]
    return None
