"""Masks: True where a sample was measured."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from .instruments import Instrument


def random_pixels(shape: Sequence[int], ratio: float, seed: int = 0) -> np.ndarray:
    """Keep exactly ``ceil(ratio * size)`` samples of a stack of this shape."""
    size = math.prod(shape)
    mask = np.zeros(size, bool)
    kept = _count(ratio, size)
    mask[np.random.default_rng(seed).choice(size, kept, replace=False, shuffle=False)] = True
    return mask.reshape(shape)


def random_cameras(optics: Instrument, ratio: float, seed: int = 0) -> np.ndarray:
    """Keep ``ceil(ratio * frames)`` whole frames, always with the central one."""
    lots = np.random.default_rng(seed).random(len(optics))
    lots[optics.pupils((1, 1)).distances.argmin()] = -1
    return listed_frames(optics, np.argsort(lots)[: _count(ratio, len(optics))].tolist())


def listed_frames(optics: Instrument, frames: Sequence[int]) -> np.ndarray:
    """Keep the frames with these indices, counted from 0."""
    if not set(frames) <= set(range(len(optics))):
        raise InputError(f"Frames to keep must be numbered from 0 to {len(optics) - 1}.")
    return np.isin(np.arange(len(optics)), frames)


def broadcastable(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Check a user's mask, and give it axes that broadcast against frames of `shape`."""
    array = np.asarray(mask)
    if array.shape == shape[-3:-2]:
        array = array[:, None, None]
    elif array.shape not in (shape, shape[-3:], shape[-2:], (shape[-3], 1, 1)):
        raise InputError(
            f"The mask has shape {array.shape}. Give one shaped like the frames {shape}, "
            f"like one frame {shape[-2:]}, or with one value for each of the {shape[-3]} frames."
        )
    if array.dtype != bool and len(np.unique(array[array != 0])) > 1:
        raise InputError(
            "The mask holds more than two values. Give True where measured and False elsewhere; "
            "for a list of frame numbers use listed_frames."
        )
    if not array.any():
        raise InputError("The mask keeps nothing. It must be True where a sample was measured.")
    return array.astype(bool, copy=False)


def _count(ratio: float, size: int) -> int:
    if not 0 < ratio <= 1:
        raise InputError(
            f"ratio is {ratio}. Give the share kept, above 0 and up to 1 (1% is 0.01)."
        )
    return max(1, math.ceil(round(ratio * size, 6)))  # rounded: 0.07 * 100 is not quite 7
