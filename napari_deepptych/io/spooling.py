"""Stacks too large to hold: mapped where they lie, or decoded once into a scratch file."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import platformdirs
import tifffile

from ..errors import InputError
from ..mapped import copied
from .guards import MAX_SAMPLES, require_room

# Stacks of more bytes than this stay on disk. Smaller ones are faster to use from memory.
LAZY_BYTES = 2**28


def is_large(shape: Sequence[int], dtype: Any) -> bool:
    """Whether an array of this shape is left on disk."""
    return math.prod(shape) * np.dtype(dtype).itemsize > LAZY_BYTES


def spool(planes: Iterable[np.ndarray], shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Write planes end to end into a file that vanishes with the read-only array that maps it."""
    if math.prod(shape) > MAX_SAMPLES:
        require_room(shape, dtype)
    # The system's temporary folder is often memory itself.
    folder = platformdirs.user_cache_path("napari-deepptych", ensure_exists=True)
    size, free = math.prod(shape) * np.dtype(dtype).itemsize, shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{' × '.join(map(str, shape))} values ({size / 1e9:.3g} GB) are too many to unpack in "
            f"{folder}, which has {free / 1e9:.3g} GB free. Make room, or crop the frames first."
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        for plane in planes:
            file.write(np.ascontiguousarray(plane, dtype).data)
        if file.tell() != size:
            raise InputError("The frames are not as many as the file states. Save it again.")
        file.flush()
        return np.memmap(file, dtype, "r", shape=tuple(shape))


def loaded(array: Any) -> np.ndarray:
    """Make a NumPy array of a dask or zarr array, in a scratch file if it is large."""
    if isinstance(array, np.ndarray) or not is_large(array.shape, array.dtype):
        return np.asarray(array)
    axes = max(1, array.ndim - (3 if array.shape[-1] <= 4 else 2))  # colours may come last
    planes = (np.asarray(array[index]) for index in np.ndindex(array.shape[:axes]))
    return spool(planes, array.shape, array.dtype)


def mapped_series(series: tifffile.TiffPageSeries) -> np.ndarray:
    """A read-only array of a TIFF series, of which only the parts in use take memory."""
    file = series.parent
    assert file is not None
    if series.dataoffset is None:
        planes = (series.asarray(key=index) for index in range(len(series)))
        return spool(planes, series.shape, series.dtype)
    stored = series.dtype.newbyteorder(file.byteorder)
    mapped = np.memmap(file.filehandle.path, stored, "r", series.dataoffset, series.shape)
    if stored.isnative:
        return mapped
    planes = (copied(mapped[index]) for index in np.ndindex(series.shape[:-2]))
    return spool(planes, series.shape, series.dtype)
