"""A rim of its own for each frame's pupil.

The frames tell slow phase almost only by what the rim cuts off, so a rim that is slightly wrong,
or light from beyond the guard band, leaves ripples over the whole field. Freeing the brightest
samples along each rim takes that up.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..forward.descent import Unknowns
from ..forward.model import field_of, power, spectrum_of
from ..forward.slow_phase import SlowPhase
from ..forward.windows import Windows

# The free samples lie within this many of the rim, and are this many for each along its length.
WIDTH, SHARE = 1.5, 1.2


class Rims(NamedTuple):
    """Changes to the apertures at a few samples of the spectrum, all (frames, samples)."""

    rows: Tensor  # signed frequencies, which hold when a window is cut anew
    columns: Tensor
    changes: Tensor  # complex

    @classmethod
    def unchanged(cls, spectrum: Tensor, windows: Windows, outside: Tensor, radius: float) -> Self:
        """Choose the samples, of open windows that lie (frames, K, K) samples `outside` a rim."""
        light = power(windows.cut(spectrum, slice(None))[0]) + 1e-30
        worth = light * (1 - (outside / WIDTH).square())
        chosen = worth.flatten(1).topk(math.ceil(SHARE * 2 * math.pi * radius)).indices
        index = _unravelled(windows.index.flatten(1).gather(1, chosen), windows)
        rows, columns = (
            (k + n // 2) % n - n // 2 for k, n in zip(index, windows.shape, strict=True)
        )
        return cls(rows, columns, spectrum.new_zeros(rows.shape))

    def of_frames(self, frames: np.ndarray) -> Self:
        """The rims of these frames alone."""
        return type(self)(*(part[frames] for part in self))

    def places(self, windows: Windows) -> Tensor:
        """Where the samples lie in each flattened window."""
        corner = _unravelled(windows.index[:, 0, :1], windows)
        rows, columns = (
            ((k - first + n // 2 - size // 2) % n - n // 2 + size // 2).clamp(0, size - 1)
            for k, first, n, size in zip(self[:2], corner, windows.shape, windows.size, strict=True)
        )
        return rows * windows.size[1] + columns


def _unravelled(index: Tensor, windows: Windows) -> tuple[Tensor, Tensor]:
    return index // windows.shape[1], index % windows.shape[1]


class FreeRims:
    """The rims' part in a fit, and that of the slow phase, which has to follow them."""

    def __init__(
        self, rims: Rims, windows: Windows, carriers: Tensor, spectrum: Tensor, passed: Tensor
    ) -> None:
        self.changes, self.places = rims.changes, rims.places(windows)
        self.index, self.carriers = (
            values.flatten(1).gather(1, self.places) for values in (windows.index, carriers)
        )
        self.light = power(self._samples(spectrum))
        self.slow, self.passed = SlowPhase(spectrum, windows.size), passed
        self.shapes = {"rims": (*self.places.shape, 2), "slow": tuple(self.slow.reach.shape)}

    def applied(self, spectrum: Tensor, changes: Unknowns) -> tuple[Tensor, Tensor]:
        """The spectrum with its slow phase changed, and the light that the rims add of it."""
        spectrum = spectrum_of(self.slow.applied(field_of(spectrum), changes["slow"])) * self.passed
        rims = self.changes + torch.view_as_complex(changes["rims"])
        return spectrum, rims * self._samples(spectrum)

    def _samples(self, spectrum: Tensor) -> Tensor:
        return self.carriers * spectrum.flatten()[self.index]
