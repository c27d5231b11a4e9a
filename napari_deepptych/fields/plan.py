"""Where the tiles of a field lie, and how much each counts where they overlap."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy.fft

from ..acquisition import Acquisition
from ..errors import InputError
from ..settings import Settings

if TYPE_CHECKING:  # cropping needs no torch
    from ..priors.prior import Prior

Place = tuple[int, int]  # a tile's row and column among the tiles
Window = tuple[slice, slice]

# Larger tiles waste less on overlaps; smaller ones follow angles and pupil more closely. Sweeps
# know the light's curvature within a tile, and so can take larger ones.
LARGEST_TILE_PX, LARGEST_FAST_TILE_PX = 256, 304
# 32 saves a quarter of the time, but leaves a tenth more error along seams, as 48 does along those
# of the largest fast tiles.
OVERLAP_PX, FAST_OVERLAP_PX = 48, 56
# Neighbours fade into each other over this share of their overlap. Less leaves bands where their
# slow phases differ; more lets in the errors along their borders.
BLENDED_SHARE = 0.75
# Room for the guard band of a swept tile. Half of it saves 5% of the time, and shows along seams.
TILE_GUARD_PX = 16
# Tiles grow until the pupil has this radius in samples. Below it, the rim is too coarse.
LEAST_RADIUS = 12


@dataclass(frozen=True)
class Axis:
    """Equal tiles along one side of the frames, in frame pixels."""

    side: int
    size: int
    overlap: int

    @classmethod
    def fitted(cls, side: int, largest: int, overlap: int, guard: int = 0) -> Self:
        """The fewest tiles that cover the side, just large enough for a quick FFT with `guard`."""
        count = len(cls(side, largest, overlap).starts)
        least = (side + (count - 1) * overlap) / count
        padded = 4 * scipy.fft.next_fast_len(math.ceil((least + guard) / 4), real=True)
        return cls(side, min(padded - guard, largest), overlap)

    @cached_property
    def starts(self) -> list[int]:
        """The first pixel of each tile."""
        room = max(0, self.side - self.size)
        count = 1 + math.ceil(room / (self.size - self.overlap)) if room else 1
        return [int(start) for start in np.linspace(0, room, count).round()]

    @cached_property
    def seams(self) -> list[int]:
        """The middle of each overlap."""
        return [(first + self.size + second) // 2 for first, second in pairwise(self.starts)]

    @cached_property
    def blend(self) -> int:
        """How far a tile counts beyond a seam. The rest of the overlap holds its edge's errors."""
        steps = np.diff(self.starts)
        least_shared = self.size - steps.max() if len(steps) else self.overlap
        return int(min([BLENDED_SHARE * least_shared, *np.diff(self.seams)]) / 2)

    def span(self, index: int) -> slice:
        """The pixels of one tile."""
        return slice(self.starts[index], min(self.starts[index] + self.size, self.side))

    def core(self, index: int, margin: int = 0) -> slice:
        """The pixels from one seam to the next, and a margin beyond each."""
        edges = [0, *self.seams, self.side]
        return slice(max(0, edges[index] - margin), min(self.side, edges[index + 1] + margin))

    def weights(self, index: int, pixels: np.ndarray) -> np.ndarray:
        """A tile's share at these places: 1 in its core, and a raised cosine across each seam."""
        edges = [-np.inf, *self.seams, np.inf]
        inside = np.minimum(pixels - edges[index], edges[index + 1] - pixels) / self.blend
        return np.asarray((1 + np.sin(np.pi / 2 * inside.clip(-1, 1))) / 2, np.float32)


@dataclass(frozen=True)
class Plan:
    """A grid of overlapping tiles."""

    rows: Axis
    columns: Axis

    @classmethod
    def of(cls, acquisition: Acquisition, settings: Settings, prior: Prior | None = None) -> Self:
        """Follow the settings. Under a prior of one size, frames are tiled only on request."""
        shape, size = acquisition.frame_shape, settings.tile_px
        fast = settings.effort == "fast"
        if size is None and prior is not None and prior.shape is not None:
            size = max(shape)
        if size is None:
            radii = acquisition.optics.pupils(shape).radii
            usual = LARGEST_FAST_TILE_PX if fast else LARGEST_TILE_PX
            size = max(usual, math.ceil((LEAST_RADIUS / radii * shape).max()))
        most = FAST_OVERLAP_PX if fast else OVERLAP_PX
        overlap = settings.overlap_px or min(most, max(8, size // 3))
        if size < max(shape) and 2 * overlap > size:
            raise InputError(
                f"Tiles of {size} pixels cannot overlap by {overlap}. "
                f"Set overlap_px to {size // 2} or less, or raise tile_px."
            )
        if settings.tile_px:
            return cls(*(Axis(side, size, overlap) for side in shape))
        return cls(*(Axis.fitted(side, size, overlap, fast * TILE_GUARD_PX) for side in shape))

    @property
    def places(self) -> list[Place]:
        """Every tile, row by row."""
        return list(product(range(len(self.rows.starts)), range(len(self.columns.starts))))

    def window(self, place: Place) -> Window:
        """The frame pixels that a tile is made from."""
        return self.rows.span(place[0]), self.columns.span(place[1])

    def core(self, place: Place, *, blended: bool = False) -> Window:
        """The frame pixels where a tile counts most or, if `blended`, counts at all."""
        return (
            self.rows.core(place[0], blended * self.rows.blend),
            self.columns.core(place[1], blended * self.columns.blend),
        )


def toward(place: Place, origin: Place) -> Place:
    """The neighbour that is one step nearer to `origin`."""
    row, column = (at + (to > at) - (to < at) for at, to in zip(place, origin, strict=True))
    return row, column


def shared(first: Window, second: Window) -> Window | None:
    """The pixels that lie in both windows."""
    rows, columns = (
        slice(max(a.start, b.start), min(a.stop, b.stop))
        for a, b in zip(first, second, strict=True)
    )
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None


def scaled(window: Window, upsample: int, within: Window | None = None) -> Window:
    """Frame pixels as object pixels, counted from the corner of `within`."""
    corner = (0, 0) if within is None else (within[0].start, within[1].start)
    rows, columns = (
        slice((span.start - first) * upsample, (span.stop - first) * upsample)
        for span, first in zip(window, corner, strict=True)
    )
    return rows, columns


def middle(window: Window) -> np.ndarray:
    """A window's centre, in frame pixels."""
    return np.array([(span.start + span.stop) / 2 for span in window])
