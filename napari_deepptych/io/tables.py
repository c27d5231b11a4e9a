"""Position tables, as spreadsheets save them: one row for each frame."""

import csv
import math
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..atomic import PathLike
from ..errors import InputError
from .guards import read_text, reading, require_frames

AXES = {"row": 0, "rows": 0, "y": 0, "column": 1, "columns": 1, "col": 1, "x": 1}
AXES |= {"z": 2, "distance": 2, "height": 2}
MILLIMETRES = {"mm": 1.0, "cm": 10.0, "m": 1e3, "um": 1e-3, "μm": 1e-3}
UNITS = {unit: unit for unit in (*MILLIMETRES, "na", "deg", "px")}
UNITS |= {"sin": "na", "sine": "na", "degrees": "deg", "°": "deg"}
COMMENT = re.compile("#(?![A-Z#])")  # a spreadsheet's #DIV/0! or #### stands for a frame
NO_HEADER = (
    "No header names both axes with their unit. Head the columns like row_mm and column_mm "
    "(or y and x), in mm, cm, m, um, deg, na or px."
)


class Column(NamedTuple):
    """A column that holds one coordinate."""

    place: int
    unit: str


def read_table(path: PathLike) -> dict[str, np.ndarray]:
    """Read LED or camera positions from a comma-, semicolon- or tab-separated file.

    Returns
    -------
    dict
        One keyword for an instrument, chosen by the unit in the header: ``positions_mm`` for
        lengths, ``illumination_na`` for sines or degrees, ``centres_px`` for spectrum samples.
    """
    path = Path(path).expanduser()
    with reading(path, "a table"):
        header, columns, rows = _split(read_text(path).splitlines())
        require_frames(len(rows))
        table = _numbers(header, columns, rows)
        if "frame" in header:
            table = table[_frame_order(header, rows)]
        units = [column.unit for column in columns]
        if all(unit in MILLIMETRES for unit in units):
            return {"positions_mm": table * [MILLIMETRES[unit] for unit in units]}
        match units:
            case ["na", "na"]:
                return {"illumination_na": table}
            case ["deg", "deg"]:
                return {"illumination_na": np.sin(np.radians(table))}
            case ["px", "px"]:
                return {"centres_px": table}
        raise InputError(f"The columns mix {', '.join(units)}. Use one kind of unit.")


def _split(lines: list[str]) -> tuple[list[str], list[Column], dict[int, list[str]]]:
    """Find the header, whose delimiter is the file's, and the filled rows by line number."""
    for start, line in enumerate(lines):
        for delimiter in "\t;,":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            header = [unicodedata.normalize("NFKC", cell).strip().lower() for cell in cells]
            if columns := _coordinates(header):
                reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
                rows = {
                    number: row
                    for number, row in enumerate(reader, start + 2)
                    if "".join(row).strip() and not COMMENT.match(row[0])
                }
                if not rows:
                    raise InputError("The table has a header but no rows.")
                return header, columns, rows
    raise InputError(NO_HEADER)


def _coordinates(header: list[str]) -> list[Column]:
    found: list[tuple[int, Column]] = []
    for place, cell in enumerate(header):
        words = re.findall(r"[a-zμ]+|°", re.sub(r"\b(na|sin)([xy])\b", r"\1 \2", cell))
        axes = {AXES[word] for word in words if word in AXES}
        units = {UNITS[word] for word in words if word in UNITS}
        if len(axes) == 1 and (len(units) == 1 or axes == {2}):
            found.append((axes.pop(), Column(place, units.pop() if units else "no unit")))
    order = sorted(axis for axis, _ in found)
    if not {0, 1} <= set(order):
        return []
    if order not in ([0, 1], [0, 1, 2]):
        names = ", ".join(header[column.place] for _, column in found)
        raise InputError(f"The header gives an axis twice ({names}). Keep one column for each.")
    return [column for _, column in sorted(found)]


def _numbers(header: list[str], columns: list[Column], rows: dict[int, list[str]]) -> np.ndarray:
    table, marks = [], set()
    for line, row in rows.items():
        if "".join(row[len(header) :]).strip():
            raise InputError(
                f"Line {line} has more cells than the header. With decimal commas, separate "
                "the cells by semicolons or tabs."
            )
        for place, unit in columns:
            cell = row[place].strip() if place < len(row) else ""
            marks |= set(cell) & {".", ","}
            if len(marks) > 1 or (unit[0] in "uμ" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell)):
                raise InputError(
                    f"Line {line}: the mark in {cell!r} could be a decimal or a thousands "
                    "separator. Use one decimal mark throughout, and no thousands separator."
                )
            table.append(_number(cell, f"Line {line}, column {header[place]}"))
    return np.reshape(table, (len(rows), len(columns)))


def _number(cell: str, where: str) -> float:
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{where}: {cell!r:.40} is not a number. Correct or remove that row.")
    return value


def _frame_order(header: list[str], rows: dict[int, list[str]]) -> np.ndarray:
    """A table that was sorted by something else still says which frame each row is."""
    place = header.index("frame")
    frames = [
        _number("".join(row[place : place + 1]), f"Line {n}, column frame")
        for n, row in rows.items()
    ]
    if (np.diff(np.sort(frames)) != 1).any():
        raise InputError("The frame column skips or repeats a number. Give each frame one row.")
    return np.argsort(frames)
