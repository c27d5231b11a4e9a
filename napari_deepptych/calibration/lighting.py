"""Other orders in which the frames of a stated instrument may really have been taken."""

from collections.abc import Iterator

import numpy as np

from ..optics.instruments import Instrument, LedArray
from ..optics.orders import Order, Start, grid_steps
from ..optics.orientation import centres_in_radii

_PATHS: dict[Order, str] = {
    "rows": "line by line",
    "serpentine": "to and fro (serpentine)",
    "spiral": "in a spiral",
}
_STARTS: tuple[Start, ...] = ("right", "down")


def other_orders(optics: Instrument) -> Iterator[tuple[str, np.ndarray]]:
    """Describe each order, and give for every frame the stated LED that would have lit it.

    Orders that differ only by turning or mirroring the board are left to that search.
    """
    count = len(optics)
    yield "in reverse order", np.arange(count)[::-1]
    for first in (0, 1):
        as_text = np.argsort(np.arange(first, first + count).astype(str))
        yield "with their numbers sorted as text (1, 10, 11, 2, ...)", as_text
    cells = _lattice(optics)
    if cells is None:
        return
    grid = int(cells[:, 0].max()) + 1, int(cells[:, 1].max()) + 1
    led_at = np.full(grid, -1)
    led_at[tuple(cells.T)] = np.arange(count)
    for order, path in _PATHS.items():
        for start in _STARTS[: 1 if grid[0] == grid[1] else 2]:
            steps = grid_steps(grid, order, start) + (np.array(grid) - 1) / 2
            leds = led_at[tuple(steps.round().astype(int).T)]
            yield path, leds[leds >= 0]
            if order == "spiral":
                yield "in a spiral from the outside in", leds[leds >= 0][::-1]


def _lattice(optics: Instrument) -> np.ndarray | None:
    """Each LED's row and column on the board, if they form a square lattice."""
    points = centres_in_radii(optics) @ np.array([1j, 1])
    if isinstance(optics, LedArray):
        points /= np.sqrt(np.clip(1 - np.abs(points * optics.na) ** 2, 0.01, 1))
    if len(points) < 4:
        return None
    gaps = points[:, None] - points
    nearest = np.take_along_axis(gaps, np.abs(gaps).argsort(1)[:, 1:2], 1)
    step = np.median(np.abs(nearest)) * np.exp(0.25j * np.angle((nearest**4).sum()))
    if not step:
        return None
    steps = (points - points[np.abs(points).argmin()]) / step
    cells = np.stack([steps.imag, steps.real], axis=1)
    whole = cells.round().astype(int)
    if np.abs(cells - whole).max() > 0.3 or len(np.unique(whole, axis=0)) < len(whole):
        return None
    return np.asarray(whole - whole.min(0))
