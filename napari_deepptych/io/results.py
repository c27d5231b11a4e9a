"""Results as OME-TIFF: amplitude and phase for any viewer, and the rest for this package."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import tifffile

from ..atomic import PathLike, atomic_path, unless_stopped
from ..errors import InputError
from ..result import Reconstruction, Report
from ..settings import Settings
from .guards import VERSION, reading, require_version
from .instruments import build_optics
from .tiff import needs_bigtiff, open_tiff, read_series, require_tiff_name
from .tiff_metadata import ome_elements

KEY = "deepptych_result"
COMPLEX_PARTS = ("amplitude", "phase")
# The JSON sits inside XML. Escaped like this, no name or note in it can become markup.
XML_SAFE = str.maketrans({mark: f"\\u{ord(mark):04x}" for mark in "&<>"})


def write_result(
    result: Reconstruction, path: PathLike, *, overwrite: bool = False, stop: Event | None = None
) -> None:
    """Write one OME image of amplitudes and phases, then one of the pupil's."""
    require_tiff_name(path)
    values = {f.name: getattr(result, f.name) for f in dataclasses.fields(result)}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    header = {
        "version": VERSION,
        "optics": result.optics.changed(),
        "settings": result.settings.changed(),
        "report": result.report.model_dump(mode="json"),
        "arrays": {name: [array.dtype.kind, array.shape] for name, array in arrays.items()},
    }
    about: dict[str, Any] = {"Description": json.dumps({KEY: header}).translate(XML_SAFE)}
    if result.pixel_um:
        about |= {"PhysicalSizeX": result.pixel_um, "PhysicalSizeY": result.pixel_um}
    with (
        atomic_path(path, overwrite=overwrite) as partial,
        tifffile.TiffWriter(partial, ome=True, bigtiff=needs_bigtiff(arrays.values())) as tiff,
    ):
        for name, array in arrays.items():
            rows, columns = array.shape[-2:]
            images = array.reshape(-1, rows, columns)
            parts = COMPLEX_PARTS if array.dtype.kind == "c" else (name,)
            channels = channel_names(len(images), parts)
            metadata = {"axes": "CYX", "Name": name, "Channel": {"Name": channels}}
            metadata |= about if name == "field" else {}
            tiff.write(
                unless_stopped(_planes(images), stop),
                shape=(len(channels), rows, columns),
                dtype=np.float32,
                photometric="minisblack",
                metadata=metadata,
            )


def read_result(path: PathLike) -> Reconstruction:
    """Open a saved result. It has everything but `predicted`, which needs the frames."""
    with open_tiff(Path(path).expanduser()) as tiff:
        if not holds_result(tiff):
            raise InputError("It is not a result of napari-deepptych. Open a stack with read.")
        header = json.loads(ome_elements(tiff, "Description")[0].text or "")[KEY]
        require_version(header["version"])
        values: dict[str, Any] = {
            "optics": build_optics(header["optics"]),
            "settings": Settings(**header["settings"]),
            "report": Report(**header["report"]),
        }
        for (name, (kind, shape)), series in zip(
            header["arrays"].items(), tiff.series, strict=True
        ):
            planes = read_series(series)
            if kind == "c":
                amplitude, phase = np.split(planes, 2)
                planes = amplitude * np.exp(1j * phase)
            values[name] = planes.reshape(shape)
        return Reconstruction(**values)


def holds_result(tiff: tifffile.TiffFile) -> bool:
    """Whether `write_result` wrote this open file."""
    return tiff.is_ome and KEY in tiff.pages.first.description


def is_result(path: PathLike) -> bool:
    """Whether this is a saved result. Decodes no pixels, and never raises."""
    try:
        with reading(Path(path), "a result"), tifffile.TiffFile(path) as tiff:
            return holds_result(tiff)
    except InputError:
        return False


def channel_names(images: int, parts: Sequence[str] = COMPLEX_PARTS) -> list[str]:
    """Name the planes of a grey or colour field: all its amplitudes, then all its phases."""
    numbers = [f" {n + 1}" for n in range(images)] if images > 1 else [""]
    return [part + number for part in parts for number in numbers]


def _planes(images: np.ndarray) -> Iterator[np.ndarray]:
    """Float32 planes in the order of `channel_names`, each made when it is written."""
    for part in (np.abs, np.angle) if images.dtype.kind == "c" else (np.real,):
        for image in images:
            yield np.asarray(part(image), np.float32)
