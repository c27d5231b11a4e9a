"""Stacks kept as many files: a frame in each, or a run of frames in each."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import imagecodecs
import imageio.v3 as iio
import numpy as np
from natsort import natsorted

from ..errors import InputError
from . import tiff
from .arrangement import split_colours
from .contents import Stack
from .guards import reading, require_frames, require_room
from .numbering import number_files
from .spooling import is_large, spool

PICTURE_SUFFIXES = (".png", ".bmp", ".jpg", ".jpeg")


def frame_files(folder: Path) -> list[Path]:
    """List a folder's images, without hidden files."""
    return [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in tiff.SUFFIXES + PICTURE_SUFFIXES
        and not path.name.startswith(".")
        and path.is_file()
    ]


def read_picture(path: Path) -> Stack:
    """Read one PNG, BMP or JPEG. Colour comes as (3, 1, rows, columns)."""
    with reading(path, "a picture"):
        with iio.imopen(path, "r", plugin="pillow") as picture:
            require_room(picture.properties(index=0).shape, np.uint16)
            # Pillow would cut a 16-bit colour PNG down to 8 bits.
            is_png = path.suffix.lower() == ".png"
            array = imagecodecs.png_decode(path.read_bytes()) if is_png else picture.read(index=0)
        planes = split_colours(array) if array.ndim == 3 else array
        return Stack(planes[:, None] if planes.ndim == 3 else planes)


def read_files(paths: Sequence[Path]) -> Stack:
    """Join files into one stack, in the order of the numbers in their names."""
    if not paths:
        raise InputError(
            "There are no TIFF, PNG or BMP frames in it. Choose the frames' own folder."
        )
    require_frames(len(paths))
    files, shape, notes = number_files(paths)
    first, is_whole = _read_part(files[0])
    opening = files[0].with_name(re.sub(r"_1(?=(\.ome)?\.\w+$)", "", files[0].name))
    if first.frames.ndim == 3 and opening in set(paths) - set(files):
        # Cameras continue run.tif in run_1.tif, run_2.tif and so on.
        files, notes = [opening, *files], number_files([*set(paths) - {opening}]).notes
        first, is_whole = _read_part(opening)
    if is_whole or len(files) == 1:
        return replace(first, notes=notes)
    exposures: list[float] = []

    def parts() -> Iterator[np.ndarray]:
        for path in files:
            part = first if path == files[0] else _read_part(path)[0]
            if _form(part) != _form(first):
                raise InputError(
                    f"{path.name} holds {_form(part)} but {files[0].name} holds {_form(first)}. "
                    "Move out the one that is not a frame."
                )
            exposures.extend(part.fields.get("exposure", ()))
            yield part.frames

    whole, dtype = (len(files), *first.frames.shape), first.frames.dtype
    if first.frames.ndim == 2 and is_large(whole, dtype):
        frames = spool(parts(), whole, dtype)[None]
    else:
        require_room(whole, dtype)
        # (channels, frames, rows, columns). A black frame of a colour stack has come back grey.
        blocks = [np.array(part, ndmin=4, copy=None) for part in parts()]
        most = max(map(len, blocks))
        frames = np.concatenate([np.broadcast_to(b, (most, *b.shape[1:])) for b in blocks], axis=1)
    channels = len(frames)
    if frames.shape[1] == math.prod(shape) == len(files):
        frames = frames.reshape(channels, *shape, *frames.shape[-2:])
    return Stack(
        frames[0] if channels == 1 else frames,
        pixel_um=first.pixel_um,
        grid=(shape[0], shape[1]) if len(shape) == 2 else None,
        fields={"exposure": exposures},
        notes=notes,
        reordered=files != natsorted(paths, key=lambda path: path.name),
    )


def _read_part(path: Path) -> tuple[Stack, bool]:
    """Read one file, and tell whether its metadata has drawn in the rest of the set."""
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return read_picture(path), False
    with tiff.open_tiff(path) as file:
        return tiff.read_frames(file), any(series.is_multifile for series in file.series)


def _form(part: Stack) -> str:
    rows, columns = part.frames.shape[-2:]
    return f"{rows} × {columns} pixels of {part.frames.dtype.name}"
