"""TIFF as cameras and tools write it: finding the frames, and knowing that they are whole."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile

from ..atomic import PathLike
from ..errors import InputError
from .arrangement import split_colours
from .contents import Stack
from .guards import reading, require_frames, require_room
from .spooling import is_large, mapped_series, spool
from .tiff_metadata import exposures_ms, pixel_um

SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
DESCRIPTION = 270  # the tag that holds OME, ImageJ and our own metadata
TRUNCATED = "The file is truncated: part of it is missing. Copy or save it again."


@contextmanager
def open_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF that is known to be whole. tifffile alone would return the part that is left."""
    with reading(path, "a TIFF file"), tifffile.TiffFile(path) as tiff:
        require_frames(len(tiff.pages))
        if not tiff.pages or not _is_whole(tiff):
            raise InputError(TRUNCATED)
        yield tiff


def _is_whole(tiff: tifffile.TiffFile) -> bool:
    """The chain of pages ends where it should, and neither pixels nor metadata are cut off."""
    file, first, last = tiff.filehandle, tiff.pages.first, tiff.pages[-1]
    file.seek(tiff.pages.next_page_offset or 0)
    chain_ends = file.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
    end = max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=True)))
    file.seek(first.offset)
    (count,) = struct.unpack(tiff.tiff.tagnoformat, file.read(tiff.tiff.tagnosize))
    # tifffile drops a tag that runs past the end. Only a lost description changes the meaning.
    tags = (file.read(tiff.tiff.tagsize) for _ in range(count))
    codes = [struct.unpack_from(f"{tiff.byteorder}H", tag)[0] for tag in tags]
    return chain_ends and end <= file.size and (DESCRIPTION in codes) == (DESCRIPTION in first.tags)


def require_tiff_name(path: PathLike) -> None:
    """Refuse to write a TIFF under a name that says it is something else."""
    if (suffix := Path(path).suffix.lower()) and suffix not in SUFFIXES:
        raise InputError(f"{Path(path).name} would be a TIFF file. End its name in .tif.")


def needs_bigtiff(arrays: Iterable[np.ndarray]) -> bool:
    """Whether these arrays may overflow a classic TIFF, which more programs can open."""
    return sum(array.nbytes for array in arrays) > 2**32 - 2**26


def read_series(series: tifffile.TiffPageSeries) -> np.ndarray:
    """Decode one series, if it is complete. A large one stays on disk."""
    large = is_large(series.shape, series.dtype)
    require_room(series.keyframe.shape if large else series.shape, series.dtype)
    if series.dataoffset is None and any(page is None for page in series):
        raise InputError("Some frames of the set are missing. Keep all its files in one folder.")
    array = mapped_series(series) if large else series.asarray()
    if array.shape != series.shape:
        raise InputError(TRUNCATED)
    return array


def read_frames(tiff: tifffile.TiffFile) -> Stack:
    """Read a TIFF that another program wrote."""
    parts = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
    first = parts[0]
    frame_shapes = {series.keyframe.shape for series in parts}
    if len(frame_shapes) > 1:
        raise InputError(
            f"It holds images of different shapes, {' and '.join(map(str, sorted(frame_shapes)))}. "
            "Save the frames alone."
        )
    if (tiff.imagej_metadata or {}).get("images", 1) > sum(_pages(series) for series in parts):
        raise InputError(TRUNCATED)
    shape = (sum(map(_pages, parts)), *first.keyframe.shape)
    require_room(shape[1:], first.dtype)

    if len(parts) == 1:
        array, axes = read_series(first), first.axes
    else:  # appended piece by piece, or one image for each frame
        if first.kind == "generic":  # grouped by compression, so no longer in the file's order
            pieces = (page.asarray() for page in tiff.pages if not page.aspage().is_reduced)
        else:
            pieces = (read_series(series) for series in parts)
        if is_large(shape, first.dtype):
            array = spool(pieces, shape, np.result_type(*(series.dtype for series in parts)))
        else:
            array = np.concatenate([piece.reshape(-1, *shape[1:]) for piece in pieces])
        axes = "I" + first.keyframe.axes

    page = first.keyframe
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and array.dtype.kind == "u":
        array = array if tiff.is_imagej else (2**page.bitspersample - 1) - array
    if "S" in axes:
        samples = np.moveaxis(array, axes.index("S"), -1)
        # tifffile stores any array with an axis of 3 or 4 as RGB, a 3 × 3 grid included.
        planar_by_accident = tiff.is_shaped and axes[-1] != "S"
        if samples.shape[-1] > 4:
            array = np.moveaxis(samples, -1, -3)
        elif not planar_by_accident or split_colours(samples).ndim < array.ndim:
            colours = split_colours(samples)
            array = colours[:, None] if colours.ndim == samples.ndim == 3 else colours
    return Stack(array, pixel_um=pixel_um(tiff), fields={"exposure": exposures_ms(tiff)})


def _pages(series: tifffile.TiffPageSeries) -> int:
    return series.size // series.keyframe.size
