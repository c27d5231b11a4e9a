"""Instrument files: a few lines of TOML that people can read and edit."""

import json
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..atomic import PathLike, atomic_path
from ..declaration import Declaration
from ..errors import InputError
from ..optics.boards import Board, GridBoard, RingBoard, TableBoard
from ..optics.instruments import CameraArray, Instrument, LedArray
from ..optics.lenses import Lenses
from .guards import VERSION, read_text, reading, require_frames, require_version
from .tables import read_table

SUFFIX = ".toml"
# The ways to describe an instrument. The keys given tell which one is meant.
DESCRIPTIONS: tuple[type[Declaration], ...] = (
    CameraArray,
    GridBoard,
    RingBoard,
    TableBoard,
    LedArray,
    Lenses,
)


def save_optics(optics: Instrument, path: PathLike, *, overwrite: bool = False) -> None:
    """Write an instrument, as typed or as calibrated, to a TOML file that `read_optics` opens."""
    lines = ["# An instrument for napari-deepptych.", f"version = {VERSION}"]
    values = optics.changed()
    for name in sorted(values, key=lambda name: len(str(values[name])) > 100):  # tables last
        description = type(optics).model_fields[name].description
        lines += ["", f"# {description}", f"{name} = {_toml(values[name])}"]
    with atomic_path(path, overwrite=overwrite) as partial:
        partial.write_text("\n".join(lines) + "\n", encoding="utf-8")


def read_optics(path: PathLike, **changes: Any) -> Instrument:
    """Read an instrument file. Keywords take precedence over its values."""
    path = Path(path).expanduser()
    with reading(path, "an instrument file"):
        try:
            values = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f'{error}. Write lines like na = 0.1, grid = [9, 9] or order = "spiral".'
            ) from None
        require_version(values.pop("version", VERSION))
        if "table" in values:
            values = read_table(path.parent / str(values.pop("table"))) | values
        return build_optics(values | changes)


def build_optics(values: Mapping[str, Any]) -> Instrument:
    """Make the instrument that these keys describe: cameras, a board of LEDs, or their angles."""

    def fit(description: type[Declaration]) -> tuple[int, int]:
        fields = description.model_fields
        lacking = [name for name in fields if fields[name].is_required() and name not in values]
        return len(values.keys() & fields), -len(lacking)

    described = max(DESCRIPTIONS, key=fit)(**values)
    require_frames(math.prod(getattr(described, "grid", None) or ()))
    require_frames(sum(getattr(described, "counts", ())))
    if isinstance(described, Board):
        return LedArray(**described.instrument_fields())
    if isinstance(described, Lenses):
        return CameraArray(**described.instrument_fields())
    assert isinstance(described, CameraArray | LedArray)
    return described


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list) and value and isinstance(value[0], list):
        return "[\n" + "".join(f"    {json.dumps(row)},\n" for row in value) + "]"
    return json.dumps(value)
