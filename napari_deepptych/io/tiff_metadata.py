"""Pixel size and exposures, wherever OME, ImageJ, Micro-Manager or a camera put them in a TIFF."""

import json
import math
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import tifffile

MICROMETRES = {"nm": 1e-3, "um": 1, "µm": 1, "μm": 1, "\\u00B5m": 1, "micron": 1, "microns": 1}
MICROMETRES |= {"mm": 1e3, "cm": 1e4, "m": 1e6}
MILLISECONDS = {"s": 1e3, "ms": 1, "µs": 1e-3}


def ome_elements(tiff: tifffile.TiffFile, tag: str) -> list[ElementTree.Element]:
    """Every element of this name in the file's OME-XML, if it has any."""
    return ElementTree.fromstring(tiff.ome_metadata or "<OME/>").findall(f".//{{*}}{tag}")


def _micromanager(page: Any) -> dict[str, Any]:
    """Micro-Manager's record of a frame: in a tag of its own, or as a lone image's ImageJ info."""
    record = page.tags.valueof("MicroManagerMetadata")
    if record is None and page.is_imagej and len(page.parent.pages) == 1:
        with suppress(ValueError):
            record = json.loads(page.parent.imagej_metadata.get("Info", ""))
    return record if isinstance(record, dict) else {}


def _stated(record: dict[str, Any], *keys: str) -> float:
    """The first of these values that is there; Micro-Manager's writers name them differently."""
    return next((float(record[key]) for key in keys if record.get(key)), 0)


def pixel_um(tiff: tifffile.TiffFile) -> float | None:
    """Plain resolution tags are left alone: they usually hold a printer's 72 dpi."""
    page = tiff.pages.first
    pixels = next((element.attrib for element in ome_elements(tiff, "Pixels")), {})
    unit = (tiff.imagej_metadata or {}).get("unit")
    if "PhysicalSizeX" in pixels:
        scale = MICROMETRES.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
        size = float(pixels["PhysicalSizeX"]) * scale
    elif unit in MICROMETRES and page.resolution[0]:
        size = MICROMETRES[unit] / page.resolution[0]
    else:
        size = _stated(_micromanager(page), "PixelSizeUm", "PixelSize_um")
    return size if 0 < size < math.inf else None


def exposures_ms(tiff: tifffile.TiffFile) -> list[float]:
    """Each plane's exposure in the order of the array, which need not be that of the file."""
    if tiff.series[0].kind in ("mmstack", "ndtiff"):
        return _indexed_exposures_ms(list(tiff.series[0]))
    times = [time for pixels in ome_elements(tiff, "Pixels") for time in _ome_exposures_ms(pixels)]
    if times or not _page_exposure_ms(tiff.pages.first):
        return times
    return [_page_exposure_ms(page.aspage()) for page in tiff.pages]


def _ome_exposures_ms(pixels: ElementTree.Element) -> list[float]:
    slowest_first = pixels.get("DimensionOrder", "XYCZT")[:1:-1]
    planes = pixels.findall("{*}Plane[@ExposureTime]")
    planes.sort(key=lambda plane: [int(plane.get(f"The{axis}", 0)) for axis in slowest_first])
    return [
        float(plane.attrib["ExposureTime"])
        * MILLISECONDS.get(plane.get("ExposureTimeUnit", "s"), 0)
        for plane in planes
    ]


def _indexed_exposures_ms(frames: list[Any]) -> list[float]:
    """Micro-Manager's index gives only where each frame's pixels lie, perhaps in another file."""
    places = [(frame.parent.filehandle.path, frame.dataoffsets[0]) for frame in frames]
    times: dict[tuple[str, int], float] = {}
    for path in dict(places):
        with tifffile.TiffFile(path) as file:
            times |= {(path, page.dataoffsets[0]): _page_exposure_ms(page) for page in file.pages}
    return [times.get(place, 0) for place in places]


def _page_exposure_ms(page: Any) -> float:
    exif = page.tags.valueof("ExifTag") or {}
    seconds, per = exif.get("ExposureTime") or page.tags.valueof("ExposureTime") or (0, 1)
    return _stated(_micromanager(page), "Exposure-ms", "Exposure") or 1e3 * seconds / (per or 1)
