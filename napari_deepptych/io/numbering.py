"""Which of a folder's files are the frames, and in what order, from the numbers in their names."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted, ns

from ..errors import InputError

NUMBER = re.compile(r"(-*)([0-9]+)")
COLUMN_LABEL = re.compile(r"(col|column|(?<![a-z])[cx])[\W_]*$")
ROW_LABEL = re.compile(r"(row|(?<![a-z])[ry])[\W_]*$")
FIX = "Restore it, or put a blank image in its place and leave that frame out with the mask."


class Numbering(NamedTuple):
    """The frames' files in order, the grid that their names form, and what was left out."""

    files: list[Path]
    shape: tuple[int, ...]
    notes: tuple[str, ...] = ()


def families(paths: Sequence[Path]) -> list[list[Path]]:
    """Group files whose names differ only in their numbers, the largest group first."""
    groups = defaultdict(list)
    for path in paths:
        groups[NUMBER.sub("#", path.name.lower()).replace(".tiff", ".tif")].append(path)
    return sorted(groups.values(), key=len, reverse=True) or [[]]


def number_files(paths: Sequence[Path]) -> Numbering:
    """Order the largest family of like-named files. A gap in their numbers is an error."""
    paths = natsorted(paths, key=lambda path: path.name, alg=ns.IGNORECASE)
    files, *others = families(paths)
    if len(files) == 1:
        return Numbering(list(paths), (len(paths),))
    if others and 2 * len(others[0]) > len(files):
        raise InputError(
            f"There are two sets of images, like {files[0].name} and {others[0][0].name}. "
            "Give each a folder of its own."
        )
    ordered = _order(files)
    if not others:
        return ordered
    strays = [path.name for family in others for path in family]
    note = f"Left out, as not named like {files[0].name}: {_some(strays)}."
    return ordered._replace(notes=(*ordered.notes, note))


def _counters(files: list[Path]) -> list[list[int]]:
    """The fewest numbers in the names that tell the files apart; the rest may be exposures."""
    labels = NUMBER.split(files[0].stem.lower())[:-1:3]
    tokens = zip(*(NUMBER.findall(path.stem) for path in files), strict=True)
    numbers = zip(labels, map(_signed, tokens), strict=True)
    varying = [(label, values) for label, values in numbers if len(set(values)) > 1]
    choices = [
        choice
        for size in (1, 2, 3)
        for choice in itertools.combinations(varying, size)
        if len(set(zip(*(values for _, values in choice), strict=True))) == len(files)
    ]
    # Numbers in even steps are counted; only without such do irregular ones give the order.
    counted = [choice for choice in choices if all(_axis(values) for _, values in choice)]
    chosen = list((counted or choices or [tuple(varying)])[0])
    if len(chosen) == 2 and COLUMN_LABEL.search(chosen[0][0]) and ROW_LABEL.search(chosen[1][0]):
        chosen.reverse()
    return [values for _, values in chosen]


def _order(files: list[Path]) -> Numbering:
    columns = _counters(files)
    by_number = dict(zip(zip(*columns, strict=True), files, strict=False))
    if len(by_number) < len(files):
        twin = next(path for path in files if path not in by_number.values())
        raise InputError(f"{twin.name} has the same number as another frame. Remove one of them.")
    ordered = [by_number[number] for number in sorted(by_number)]
    axes = [_axis(values) for values in columns]
    if len(axes) == 1 and not axes[0]:
        return Numbering(ordered, (len(files),), ("The files' numbers were taken as time stamps.",))
    shape = tuple(map(len, axes))
    if not all(shape):
        raise InputError(f"The numbers in names like {files[0].name} give no order. Renumber them.")
    if math.prod(shape) == len(files):
        return Numbering(ordered, shape)
    if len(axes) == 2 and _is_disc(set(by_number), axes):
        return Numbering(ordered, (len(files),), ("The files form a grid without its corners.",))
    absent = (number for number in itertools.product(*axes) if number not in by_number)
    gaps = [" ".join(map(str, number)) for number in itertools.islice(absent, 6)]
    raise InputError(f"The numbering of files like {files[0].name} skips {_some(gaps)}. {FIX}")


def _signed(tokens: Sequence[tuple[str, str]]) -> list[int]:
    """A dash that every name has is a separator; one more is a minus."""
    separators = min(len(dashes) for dashes, _ in tokens)
    return [int(digits) * (-1 if len(dashes) > separators else 1) for dashes, digits in tokens]


def _axis(values: list[int]) -> range:
    """The even steps that these numbers follow; empty if they follow none."""
    distinct = sorted(set(values))
    step = math.gcd(*(b - a for a, b in itertools.pairwise(distinct)))
    steps = range(distinct[0], distinct[-1] + 1, step)
    counted = any(b - a == 1 for a, b in itertools.pairwise(distinct))
    sparse = (distinct[-1] - distinct[0]) // step > (1000 if counted else 2) * len(distinct)
    return range(0) if sparse else steps


def _is_disc(cells: set[tuple[int, ...]], axes: list[range]) -> bool:
    """Whether the cells are exactly those of the grid within some distance of its middle."""

    def distance(cell: tuple[int, ...]) -> float:
        return sum((2 * n - axis[0] - axis[-1]) ** 2 for n, axis in zip(cell, axes, strict=True))

    reach = max(map(distance, cells))
    return all(cell in cells for cell in itertools.product(*axes) if distance(cell) <= reach)


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (" and more" if len(names) > 5 else "")
