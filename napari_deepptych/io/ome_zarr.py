"""A whole field on disk: one multiscale OME-Zarr image of amplitudes, then phases."""

import math
from pathlib import Path
from threading import Event
from typing import Any, Self

import dask.array
import numpy as np
import zarr

from ..atomic import PathLike
from ..errors import InputError
from ..optics.instruments import Instrument
from ..phase import polar
from ..result import Report
from ..settings import Settings
from .guards import VERSION, reading, require_version
from .instruments import build_optics
from .pyramids import write_pyramid
from .results import channel_names

KEY = "deepptych_field"
SUFFIX = ".ome.zarr"
# Pixels along each side of a chunk, and at most along the coarsest level.
CHUNK = 512
Window = tuple[slice, slice]


class WholeField:
    """A reconstructed field that stays on disk. `read_field` opens one.

    Attributes
    ----------
    levels : list of (2 × channels, rows, columns) zarr arrays
        Amplitudes, then phases. Each level has half the pixels of the one before, each way.
    """

    def __init__(self, path: Path, group: zarr.Group) -> None:
        self.path, self._group = path, group
        require_version(self.header["version"])
        self.channels = self.header["shape"][0]
        self.levels: list[Any] = [group[str(n)] for n in range(_depth(self.header["shape"]))]

    @classmethod
    def create(
        cls, path: Path, shape: tuple[int, ...], pixel_um: float | None, **header: Any
    ) -> Self:
        """Lay out a black field of (channels, rows, columns) in an empty folder."""
        attributes = _ome_metadata(shape, pixel_um)
        attributes[KEY] = {"version": VERSION, "shape": shape, "pixel_um": pixel_um, **header}
        # OME-Zarr 0.4 on Zarr 2 is what most viewers open.
        group = zarr.create_group(path, zarr_format=2, attributes=attributes)
        for level in range(_depth(shape)):
            group.create_array(
                str(level),
                shape=(2 * shape[0], *(math.ceil(side / 2**level) for side in shape[1:])),
                chunks=(1, CHUNK, CHUNK),
                dtype=np.float32,
                fill_value=0,
                compressors=None,  # noisy floats hardly shrink
                chunk_key_encoding={"name": "v2", "separator": "/"},
            )
        return cls(path, group)

    @property
    def header(self) -> dict[str, Any]:
        """What this package keeps beside the pixels."""
        return dict(self._group.attrs[KEY])  # type: ignore[arg-type]

    def note(self, **values: Any) -> None:
        """Change some of the header."""
        self._group.attrs[KEY] = self.header | values

    @property
    def report(self) -> Report:
        """How the run went; `stopped` until every tile has been blended."""
        return Report(**self.header["report"])

    @property
    def optics(self) -> Instrument:
        """The instrument as calibrated; it can be handed to the next `Acquisition`."""
        return build_optics(self.header["optics"])

    @property
    def settings(self) -> Settings:
        """As run, with `method` and `upsample` filled in."""
        return Settings(**self.header["settings"])

    @property
    def pixel_um(self) -> float | None:
        """One pixel of the finest level at the specimen, if the instrument states its own."""
        return self.header["pixel_um"]  # type: ignore[no-any-return]

    def pyramid(self, part: int) -> list[dask.array.Array]:
        """Amplitude (0) or phase (1) at each level, with a leading axis only for colour."""
        first = part * self.channels
        planes = slice(first, first + self.channels) if self.channels > 1 else part
        return [dask.array.from_array(a, a.chunks, name=False)[planes] for a in self.levels]

    @property
    def amplitude(self) -> dask.array.Array:
        """The field's modulus, read as it is sliced."""
        return self.pyramid(0)[0]

    @property
    def phase(self) -> dask.array.Array:
        """The field's angle in radians, read as it is sliced."""
        return self.pyramid(1)[0]

    @property
    def field(self) -> dask.array.Array:
        """The complex field, read as it is sliced."""
        return self.amplitude * dask.array.exp(1j * self.phase)

    def write(self, window: Window, field: np.ndarray) -> None:
        """Put complex (channels, rows, columns) at these pixels, and into every coarser level."""
        self.levels[0][:, *window] = np.concatenate([np.abs(field), np.angle(field)])
        rows, columns = window
        for finer, coarser in zip(self.levels, self.levels[1:], strict=False):
            rows, columns = (slice(s.start // 2, (s.stop + 1) // 2) for s in (rows, columns))
            planes = finer[:, 2 * rows.start : 2 * rows.stop, 2 * columns.start : 2 * columns.stop]
            coarser[:, rows, columns] = _halved(planes)

    def save(self, path: PathLike, *, overwrite: bool = False, stop: Event | None = None) -> None:
        """Export every level to one tiled, pyramidal OME-TIFF, unless `stop` is set meanwhile."""
        if self.report.stopped:
            raise InputError(
                f"{self.path.name} is unfinished. Run it again to resume, then export."
            )
        names = channel_names(self.channels)
        write_pyramid(
            self.levels,
            names,
            self.pixel_um,
            str(self.report),
            path,
            overwrite=overwrite,
            stop=stop,
        )

    def add_to(self, viewer: Any, name: str | None = None) -> list[Any]:
        """Add multiscale layers of amplitude and phase to a napari viewer, and return them."""
        from ..gui.field_layers import add_field

        return add_field(viewer, self, name)


def read_field(path: PathLike, *, writable: bool = False) -> WholeField:
    """Open a field that `reconstruct_field` wrote. No pixels are read yet."""
    path = Path(path).expanduser()
    with reading(path, "a whole field"):
        group = zarr.open_group(path, mode="r+" if writable else "r")
        if KEY not in group.attrs:
            raise InputError("It is not a field that napari-deepptych wrote.")
        return WholeField(path, group)


def is_field(path: PathLike) -> bool:
    """Whether this is a field's folder. Never raises."""
    try:
        return bool(read_field(path))
    except InputError:
        return False


def _depth(shape: tuple[int, ...]) -> int:
    return 1 + max(0, math.ceil(math.log2(max(shape[1:]) / CHUNK)))


def _halved(planes: np.ndarray) -> np.ndarray:
    """Average 2 × 2 pixels. Phases are averaged as directions, so a wrap leaves no trace."""
    padded = np.pad(planes, [(0, 0), *((0, side % 2) for side in planes.shape[1:])], "edge")
    amplitude, phase = np.split(padded, 2)
    modulus, total = (
        a[:, ::2, ::2] + a[:, ::2, 1::2] + a[:, 1::2, ::2] + a[:, 1::2, 1::2]
        for a in (amplitude, polar(amplitude, phase))
    )
    return np.concatenate([modulus / 4, np.angle(total)])


def _ome_metadata(shape: tuple[int, ...], pixel_um: float | None) -> dict[str, Any]:
    pixel, unit = pixel_um or 1.0, {"unit": "micrometer"} if pixel_um else {}
    axes = [{"name": "c", "type": "channel"}] + [{"name": n, "type": "space", **unit} for n in "yx"]
    datasets = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [1.0, *2 * [pixel * 2**level]]},
                {"type": "translation", "translation": [0.0, *2 * [pixel * (2**level - 1) / 2]]},
            ],
        }
        for level in range(_depth(shape))
    ]
    name = ", ".join(channel_names(shape[0]))
    return {"multiscales": [{"version": "0.4", "name": name, "axes": axes, "datasets": datasets}]}
