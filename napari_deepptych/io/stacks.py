"""Opening a stack, whatever wrote it."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..acquisition import Acquisition
from ..atomic import PathLike
from ..errors import InputError
from ..optics.instruments import Instrument
from . import folders, stack_format, tiff
from .arrangement import likely_grid
from .contents import Stack
from .guards import reading
from .layouts import SIGNATURES, interpret
from .numbering import families
from .results import holds_result
from .tiff_metadata import pixel_um

VARIABLE_SUFFIXES = (".mat", ".h5", ".hdf5", ".npy", ".npz")
SUFFIXES = tiff.SUFFIXES + VARIABLE_SUFFIXES + folders.PICTURE_SUFFIXES
FEWEST_CLAIMED = 9  # frames, in a file or folder that does not say what it is
Source = PathLike | Sequence[PathLike]


def read(path: Source, optics: Instrument | None = None, **fields: Any) -> Acquisition:
    """Open a stack as an acquisition.

    Parameters
    ----------
    path : path or list of paths
        A TIFF, MATLAB, NumPy or PtyLab file, a folder of frames, or the frames' files.
    optics : CameraArray or LedArray, optional
        Needed unless the file states its instrument.
    **fields
        Other arguments of `Acquisition`, such as `mask` or `kind`, in place of the file's.
    """
    return read_stack(path).acquisition(optics, **fields)


def read_stack(path: Source) -> Stack:
    """Read the frames and whatever else the file states, which need not include the optics."""
    if isinstance(path, str | os.PathLike):
        source = Path(path).expanduser().absolute()
        stack = _read(source)
    else:
        files = [Path(file).expanduser().absolute() for file in path]
        if len(files) == 1:
            return read_stack(files[0])
        stack, source = folders.read_files(files), files[0].parent
    if stack.frames.dtype.kind not in "uif" or stack.frames.ndim < 2 or not stack.frames.size:
        raise InputError(
            f"{source.name} holds {stack.frames.dtype} values of shape {stack.frames.shape}. "
            "Frames are images of real numbers."
        )
    if stack.optics is None:
        stack = replace(stack, grid=stack.grid or likely_grid(stack.frames.shape))
        stack = _with_useful_exposures(stack)
    return replace(
        stack,
        frames=stack.frames.astype(stack.frames.dtype.newbyteorder("="), copy=False),
        pixel_um=stack.pixel_um if stack.optics is None else stack.optics.pixel_um,
        name=source.name if source.is_dir() else source.stem.removesuffix(".ome"),
    )


def read_array(path: PathLike) -> np.ndarray:
    """Read a file's main array as it is: a mask, a complex field, or images to train on."""
    return _read(Path(path).expanduser()).frames


def stated_pixel_um(path: PathLike) -> float | None:
    """The pixel size in a TIFF's metadata. Decodes no pixels, and never raises."""
    with suppress(InputError), tiff.open_tiff(Path(path)) as file:
        return pixel_um(file)
    return None


def is_stack(path: PathLike) -> bool:
    """Whether this is our own file or unmistakably a stack. Decodes no pixels, and never raises.

    Unmistakable are PtyLab's and the UConn microscope's files, a folder of nine or more numbered
    frames, and a TIFF that gives its axes no meaning and is shaped like a grid of 3 × 3 or more.
    """
    path = Path(path)
    try:
        with reading(path, "a stack"):
            if path.is_dir():
                return len(families(folders.frame_files(path))[0]) >= FEWEST_CLAIMED
            if path.suffix.lower() in tiff.SUFFIXES:
                with tifffile.TiffFile(path) as file:
                    return stack_format.is_ours(file) or _looks_like_a_grid(file)
            if path.suffix.lower() not in (".mat", ".h5", ".hdf5"):
                return False
            from .variables import variable_names

            return not set(SIGNATURES).isdisjoint(variable_names(path))
    except InputError:
        return False


def _looks_like_a_grid(file: tifffile.TiffFile) -> bool:
    series = file.series[0]
    if file.is_ome or not set(series.axes) <= set("QIYXS"):
        return False
    grid = likely_grid(series.shape)
    # Boards have a middle LED: 81 or 225 pages give a stack away, as 64 or 100 do not.
    count = math.prod(grid) if grid else len(file.pages)
    side = math.isqrt(count)
    return count >= FEWEST_CLAIMED and (grid is not None or (side**2 == count and side % 2 == 1))


def _read(path: Path) -> Stack:
    suffix = path.suffix.lower()
    if path.is_dir():
        with reading(path, "a folder of frames"):
            return folders.read_files(folders.frame_files(path))
    if suffix in folders.PICTURE_SUFFIXES:
        return folders.read_picture(path)
    if suffix in VARIABLE_SUFFIXES:
        from .variables import load_variables  # its libraries are slow to import

        with reading(path, f"a {suffix} file"):
            return interpret(load_variables(path), matlab=suffix == ".mat")
    with tiff.open_tiff(path) as file:
        if holds_result(file):
            raise InputError("It is a result, not a stack. Open it with read_result.")
        return (
            stack_format.read_ours(file) if stack_format.is_ours(file) else tiff.read_frames(file)
        )


def _with_useful_exposures(stack: Stack) -> Stack:
    """Exposures matter only if they differ, and can be used only if every frame has one."""
    times = np.array(stack.fields.get("exposure", ()), float)
    if len(set(times)) < 2:
        return replace(stack, fields={})
    planes = int(np.prod(stack.frames.shape[:-2]))
    if planes not in (len(times), 3 * len(times)) or not (times > 0).all():
        note = "Only some frames state their exposure, so none is applied."
        return replace(stack, fields={}, notes=(*stack.notes, note))
    note = f"The file's exposures, {times.min():g} to {times.max():g} ms, are applied."
    return replace(stack, fields={"exposure": times}, notes=(*stack.notes, note))
