"""What lets a run resume: its finished tiles on disk, and proof that they are its own."""

import hashlib
import json
from collections.abc import Iterator, MutableMapping
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch

from ..acquisition import Acquisition
from ..atomic import atomic_path
from ..io.guards import reading
from ..io.instruments import build_optics
from ..mapped import copied
from ..priors.prior import Prior
from ..result import Report
from ..settings import Settings
from .plan import Place, Plan
from .tiles import Tile


class TileFiles(MutableMapping[Place, Tile]):
    """Tiles in a folder. Each is whole or absent, whenever the process dies.

    A tile's field has a file of its own, which is mapped: neighbours read only its border.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        numbers = (path.stem.split("-") for path in folder.glob("*-*.npz"))
        self._places = {(int(row), int(column)) for row, column in numbers}

    def _paths(self, place: Place) -> tuple[Path, Path]:
        """The field's file, and that of the rest, which is written last."""
        stem = self.folder / "{}-{}".format(*place)
        return stem.with_suffix(".npy"), stem.with_suffix(".npz")

    def __getitem__(self, place: Place) -> Tile:
        if place not in self:
            raise KeyError(place)
        field, rest = self._paths(place)
        with reading(rest, "a finished tile"), np.load(rest) as file:
            optics, report = json.loads(file["about"].tobytes())
            return Tile(np.load(field, "r"), file["pupil"], build_optics(optics), Report(**report))

    def __setitem__(self, place: Place, tile: Tile) -> None:
        about = json.dumps([tile.optics.changed(), tile.report.model_dump(mode="json")]).encode()
        field, rest = self._paths(place)
        with atomic_path(field, overwrite=True) as partial, partial.open("wb") as file:
            np.save(file, tile.field)
        with atomic_path(rest, overwrite=True) as partial, partial.open("wb") as file:
            np.savez(file, pupil=tile.pupil, about=about)
        self._places.add(place)

    def __delitem__(self, place: Place) -> None:
        self._places.remove(place)
        for path in self._paths(place)[::-1]:
            path.unlink()

    def __contains__(self, place: object) -> bool:
        return place in self._places

    def __iter__(self) -> Iterator[Place]:
        return iter(sorted(self._places))

    def __len__(self) -> int:
        return len(self._places)


def fingerprint(
    acquisition: Acquisition, settings: Settings, prior: Prior | None, plan: Plan
) -> str:
    """A digest of everything that decides the tiles, every pixel included. The device does not."""
    values = {item.name: getattr(acquisition, item.name) for item in fields(Acquisition)}
    values["optics"] = acquisition.optics.changed()
    values["settings"], values["plan"] = settings.replace(device="auto").changed(), plan
    for name, part in vars(prior).items() if prior else ():
        if isinstance(part, torch.nn.Module):
            values |= {f"{name}.{k}": v.cpu().numpy() for k, v in part.state_dict().items()}
    digest = hashlib.sha256()
    for name, value in values.items():
        if not isinstance(value, np.ndarray):
            digest.update(repr((name, value)).encode())
            continue
        digest.update(repr((name, value.shape, value.dtype.name)).encode())
        for plane in np.ndindex(value.shape[:-2]):
            digest.update(copied(value[(*plane, ...)]).data)
    return digest.hexdigest()
