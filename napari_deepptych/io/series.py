"""Finding the stacks of a series: the entries of a folder, or the leading axes of a file."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from natsort import natsorted

from ..errors import InputError
from ..optics.instruments import Instrument, LedArray
from .contents import Stack
from .folders import PICTURE_SUFFIXES
from .results import is_result
from .stacks import SUFFIXES


def stack_paths(folder: Path) -> list[Path]:
    """A folder's stack files and folders of frames, in natural order, without any results."""
    suffixes = set(SUFFIXES) - set(PICTURE_SUFFIXES)
    paths = [
        path
        for path in folder.iterdir()
        if not path.name.startswith(".")
        and (path.suffix != ".zarr" if path.is_dir() else path.suffix.lower() in suffixes)
        and not is_result(path)
    ]
    if not paths:
        raise InputError(f"{folder} holds neither stacks nor folders of frames. Choose another.")
    return natsorted(paths, key=lambda path: path.name)


def split_stack(stack: Stack, optics: Instrument | None) -> Iterator[Stack]:
    """Yield a view of each stack along the axes in front of the frames', named by its indices.

    Stacks may also follow each other on the frames' own axis. Channels stay together where the
    instrument has a wavelength for each.
    """
    shape = stack.frames.shape
    count = 0 if optics is None or stack.optics is not None else len(optics)
    if not count or len(shape) < 3 or shape[-3] % count or shape[-1] == count != shape[-2]:
        yield stack
        return
    leading = [n for n in (*shape[:-3], shape[-3] // count) if n > 1]
    colours = np.size(optics.wavelength_nm) if isinstance(optics, LedArray) else 1
    inner: tuple[int, ...] = (count,)
    if colours > 1 and colours in leading[-1:]:
        inner = (leading.pop(), count)
    frames = stack.frames.reshape(*leading, *inner, *shape[-2:])
    times = np.asarray(stack.fields.get("exposure", ()))
    for index in np.ndindex(*leading):
        fields = dict(stack.fields)
        if times.size == math.prod(shape[:-2]):
            fields["exposure"] = times.reshape(*leading, *inner)[index]
        name = "-".join([stack.name, *(f"{i:03}" for i in index)])
        yield replace(stack, frames=frames[index], fields=fields, name=name, grid=None)
