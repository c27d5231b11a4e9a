"""A reconstruction in tiles that is written to disk as it goes, and can be resumed."""

import os
import secrets
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from ..acquisition import Acquisition
from ..atomic import PathLike
from ..errors import InputError
from ..io.ome_zarr import SUFFIX, WholeField, is_field, read_field
from ..pipeline.run import named_prior
from ..priors.prior import Prior
from ..progress import Progress
from ..settings import Settings
from .checkpoints import TileFiles, fingerprint
from .plan import Window
from .scheduling import Cluster
from .tiled import Tiling

TILES = "unblended"


def require_field_path(path: PathLike) -> Path:
    """Refuse a destination that is neither free nor a field. Nothing else is ever replaced."""
    path = Path(path).expanduser()
    if path.suffix.lower() != ".zarr":
        raise InputError(f"A whole field is written as OME-Zarr. End {path.name} with {SUFFIX}.")
    if path.exists() and not is_field(path):
        raise InputError(f"{path} exists and is not a field of this package. Choose another name.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} is missing or read-only. Choose another.")
    return path


class FieldRun(Tiling):
    """A whole field under way. Iterate to advance it; leave the loop to stop it.

    Tiles that an earlier run of the same frames and settings left at `path` are kept.
    """

    def __init__(
        self,
        acquisition: Acquisition,
        path: PathLike,
        settings: Settings | None = None,
        prior: Prior | None = None,
        *,
        cluster: Cluster = None,
        overwrite: bool = False,
        inherited: bool = False,
    ) -> None:
        path = require_field_path(path)
        super().__init__(acquisition, settings or Settings(), prior, cluster, inherited)
        mark = fingerprint(acquisition, self.settings, self._prior, self.plan)
        if overwrite or not path.exists():
            self._create(path, mark)
        self._store = read_field(path, writable=True)
        if self._store.header["fingerprint"] != mark:
            raise InputError(
                f"{path} was made from other frames, another instrument or other settings, so it "
                "cannot be resumed. Choose another name, or allow it to be replaced "
                "(overwrite=True, or --overwrite)."
            )
        if self._store.report.stopped:
            self.tiles = TileFiles(path / TILES)

    def _create(self, path: Path, mark: str) -> None:
        """Lay the field out under a hidden name, so that `path` is never half a field."""
        new, old = (path.with_name(f".{secrets.token_hex(6)}.partial") for _ in range(2))
        pixel_um = self.acquisition.optics.pixel_um
        pixel_um = pixel_um and pixel_um / self.upsample
        WholeField.create(new, self.shape, pixel_um, fingerprint=mark, **self._header())
        if path.exists():
            path.rename(old)
        new.rename(path)
        shutil.rmtree(old, ignore_errors=True)

    def _header(self) -> dict[str, Any]:
        return {
            "settings": self.settings.changed(),
            "optics": self.optics.changed(),
            "report": self.report().model_dump(mode="json"),
        }

    def _write(self, window: Window, field: np.ndarray) -> None:
        self._store.write(window, field)

    def _advance(self) -> Generator[Progress]:
        if self._store.report.stopped:
            try:
                yield from super()._advance()
            except OSError as error:
                raise InputError(
                    f"The run on {self._store.path} broke off: {error.strerror or error}. "
                    "Its finished tiles are kept; run it again to resume."
                ) from error
            self._store.note(**self._header())
        shutil.rmtree(self._store.path / TILES, ignore_errors=True)

    def result(self) -> WholeField:
        """The field on disk, as far as it has come."""
        if self._store.report.stopped:
            self._store.note(**self._header())
        return read_field(self._store.path)


def reconstruct_field(
    acquisition: Acquisition,
    path: PathLike,
    *,
    prior: str | os.PathLike[str] | Prior | None = None,
    cluster: Cluster = None,
    overwrite: bool = False,
    **settings: Any,
) -> WholeField:
    """Reconstruct a stack of any size, tile by tile, to a multiscale OME-Zarr.

    Parameters
    ----------
    path : path
        A folder named ``*.ome.zarr``. If an earlier run of the same frames and settings was
        stopped or killed there, it is resumed.
    prior : shipped name, path or Prior, optional
    cluster : dask.distributed.Client, cluster or scheduler's address, optional
        Where tiles are solved. By default, in this process.
    overwrite : bool
        Replace the field at `path`, and start afresh.
    **settings
        Any other field of `Settings`, such as `method`, `effort` or `tile_px`.
    """
    chosen = named_prior(prior, settings)
    run = FieldRun(acquisition, path, *chosen, cluster=cluster, overwrite=overwrite)
    for _ in run:
        pass
    return run.result()
