"""The project's own stack file: a TIFF whose first image is the frames.

The first image's JSON description holds the optics and the acquisition's other plain values.
Each further array, such as the mask, is one more image, named after its field.
"""

import dataclasses

import numpy as np
import tifffile

from ..acquisition import Acquisition
from ..atomic import PathLike, atomic_path
from .contents import Stack
from .guards import VERSION, require_version
from .instruments import build_optics
from .tiff import needs_bigtiff, read_series, require_tiff_name

KEY = "deepptych_stack"


def write_stack(acquisition: Acquisition, path: PathLike, *, overwrite: bool = False) -> None:
    """Write an acquisition to one TIFF file, whole or not at all."""
    require_tiff_name(path)
    values = {f.name: getattr(acquisition, f.name) for f in dataclasses.fields(Acquisition)}
    values["optics"] = acquisition.optics.changed()
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    plain = {name: value for name, value in values.items() if name not in arrays}
    shapes = {name: array.shape for name, array in arrays.items()}
    header = {"version": VERSION, "values": plain, "arrays": shapes}
    with (
        atomic_path(path, overwrite=overwrite) as partial,
        tifffile.TiffWriter(partial, bigtiff=needs_bigtiff(arrays.values())) as tiff,
    ):
        for name, array in arrays.items():
            tiff.write(
                np.atleast_2d(array),
                photometric="minisblack",
                compression="zlib",
                compressionargs={"level": 1},
                metadata={"name": name} | ({KEY: header} if name == "frames" else {}),
            )


def is_ours(tiff: tifffile.TiffFile) -> bool:
    """Whether `write_stack` wrote this file. Looks at the first page only."""
    return f'"{KEY}":' in (tiff.pages.first.shaped_description or "")


def read_ours(tiff: tifffile.TiffFile) -> Stack:
    """Read what `write_stack` wrote."""
    assert tiff.shaped_metadata
    header = tiff.shaped_metadata[0][KEY]
    require_version(header["version"])
    values = {name: value for name, value in header["values"].items() if value is not None}
    for (name, shape), series in zip(header["arrays"].items(), tiff.series, strict=True):
        values[name] = read_series(series).reshape(shape)
    values["optics"] = build_optics(values["optics"])
    Acquisition(**values)  # a damaged header fails here, under the file's name
    own = {f.name: values.pop(f.name) for f in dataclasses.fields(Stack) if f.name in values}
    return Stack(**own, fields=values)
