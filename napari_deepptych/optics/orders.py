"""The orders in which a board lights its LEDs, as (row, column) steps from its centre."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

Order = Literal["rows", "serpentine", "spiral"]
Start = Literal["right", "down", "left", "up"]
Turn = Literal["clockwise", "anticlockwise"]

# Directions as an image shows them: down is toward increasing rows.
_HEADINGS = {"right": (0, 1), "down": (1, 0), "left": (0, -1), "up": (-1, 0)}


def grid_steps(
    grid: tuple[int, int], order: Order = "rows", start: Start = "right", turn: Turn = "clockwise"
) -> np.ndarray:
    """List a grid's LEDs as they are lit, in pitches from its middle.

    `start` is the direction of the first step and `turn` the way the path bends first, so
    "down" and "anticlockwise" go column by column from the top left corner.
    """
    along = np.array(_HEADINGS[start])
    across = np.array([along[1], -along[0]]) * (1 if turn == "clockwise" else -1)
    lines, length = (int(np.abs(axis) @ grid) for axis in (across, along))
    line, place = np.indices((lines, length)).reshape(2, -1)
    if order == "serpentine":
        place = np.where(line % 2, length - 1 - place, place)
    elif order == "spiral":
        ranks = _spiral_ranks(line - (lines - 1) // 2, place - (length - 1) // 2)
        line, place = line[ranks.argsort()], place[ranks.argsort()]
    return np.outer(line - (lines - 1) / 2, across) + np.outer(place - (length - 1) / 2, along)


def _spiral_ranks(row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Count the steps that a spiral going right, then down, takes to reach each cell."""
    ring = np.maximum(np.abs(row), np.abs(column))
    corner = 4 * ring**2 + 2 * ring  # the count at (-ring, -ring)
    gap = row + column + 2 * ring  # steps from that corner, the short way round
    path = np.where(row >= column, gap, 8 * ring - gap)
    return np.asarray(np.where(row == -ring, corner + gap, corner - path))


def ring_positions(
    counts: Sequence[int], radii: Sequence[float], start: Start = "right", turn: Turn = "clockwise"
) -> np.ndarray:
    """List LEDs spread evenly over rings, each ring from its `start` side round by `turn`."""
    first = complex(*_HEADINGS[start][::-1])  # column + i·row: clockwise is a growing angle
    sense = 1 if turn == "clockwise" else -1
    points = np.concatenate(
        [
            radius * first * np.exp(2j * np.pi * sense * np.arange(count) / count)
            for count, radius in zip(counts, radii, strict=True)
        ]
    )
    return np.stack([points.imag, points.real], axis=1)
