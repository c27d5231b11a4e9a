"""Reading from arrays that lie in files, without their pages piling up in memory."""

import mmap
import sys

import numpy as np


def copied(view: np.ndarray) -> np.ndarray:
    """Copy part of an array. If the array maps a file read-only, give back the pages touched."""
    copy, owner = np.array(view, order="C"), view
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if sys.platform != "win32" and isinstance(owner, np.memmap) and owner.mode == "r":
        assert isinstance(owner.base, mmap.mmap)
        owner.base.madvise(mmap.MADV_DONTNEED)
    return copy


def cut(stack: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    """Copy one window of every plane, a plane at a time."""
    view = stack[..., rows, columns]
    window = np.empty(view.shape, view.dtype)
    for plane in np.ndindex(view.shape[:-2]):
        window[plane] = copied(view[plane])
    return window


def all_finite(stack: np.ndarray, where: np.ndarray) -> bool:
    """Whether the marked values are finite, looking at a plane at a time."""
    planes = np.ndindex(stack.shape[:-2])
    return all(np.isfinite(copied(stack[plane])).all(where=where[plane]) for plane in planes)
