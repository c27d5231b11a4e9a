"""Cutting pupil-sized windows out of a spectrum, and adding them back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..optics.aberrations import transmission
from ..optics.instruments import CameraArray, Instrument, Pupils, Shape


@dataclass(frozen=True)
class Windows:
    """One window per frame on the spectrum ``fft2(field, norm="forward")``, not shifted."""

    shape: Shape  # of the spectrum
    index: Tensor  # (frames, K, K): positions in the flattened spectrum
    pupils: Tensor  # (frames, K, K) complex64: zero outside the pupil and the spectrum

    @classmethod
    def of_discs(cls, pupils: Pupils, shape: Shape, device: torch.device) -> Self:
        """Build ideal pupils, which pass every sample within their radius."""
        rows, columns = _spans(pupils)
        down = rows - pupils.centres[:, :1]
        across = (columns - pupils.centres[:, 1:]) * (pupils.radii[0] / pupils.radii[1])
        inside = down[:, :, None] ** 2 + across[:, None] ** 2 <= pupils.radii[0] ** 2 + 1e-6
        return cls.at(rows, columns, torch.from_numpy(inside).to(device), shape)

    @classmethod
    def of_optics(
        cls, optics: Instrument, frame_shape: Shape, upsample: int, device: torch.device
    ) -> Self:
        """Build one channel's hard-edged pupils, with what the instrument states of their phase."""
        pupils, shape = (
            optics.pupils(frame_shape),
            (frame_shape[0] * upsample, frame_shape[1] * upsample),
        )
        windows = cls.of_discs(pupils, shape, device)
        if not optics.aberrated:
            return windows
        rows, columns = (k - pupils.centres[:, [axis]] for axis, k in enumerate(_spans(pupils)))
        values = np.empty(windows.pupils.shape, np.complex64)
        for frame, (down, across) in enumerate(zip(rows[:, :, None], columns, strict=True)):
            values[frame] = transmission(optics, frame_shape, down, across)
            if isinstance(optics, CameraArray) and optics.shifts_px is not None:
                turns = optics.shifts_px[frame] / frame_shape
                values[frame] *= np.exp(-2j * np.pi * (turns[0] * down + turns[1] * across))
        return cls(shape, windows.index, windows.pupils * torch.from_numpy(values).to(device))

    @classmethod
    def at(cls, rows: np.ndarray, columns: np.ndarray, pupils: Tensor, shape: Shape) -> Self:
        """Place pupils on these (frames, K) frequencies; what leaves the spectrum is cut off."""
        down, across = (
            (-(n // 2) <= k) & (k < n - n // 2) for k, n in zip((rows, columns), shape, strict=True)
        )
        index = (rows % shape[0] * shape[1])[:, :, None] + (columns % shape[1])[:, None]
        exists = torch.from_numpy(down[:, :, None] & across[:, None]).to(pupils.device)
        return cls(
            shape, torch.from_numpy(index).to(pupils.device), (pupils * exists).to(torch.cfloat)
        )

    @property
    def size(self) -> Shape:
        """Rows and columns of one window."""
        return self.index.shape[1], self.index.shape[2]

    @cached_property
    def _conjugates(self) -> Tensor:
        return self.pupils.conj_physical()

    def of_frames(self, frames: np.ndarray) -> Self:
        """The windows of these frames alone."""
        return type(self)(self.shape, self.index[frames], self.pupils[frames])

    def cut(self, spectrum: Tensor, frames: slice) -> Tensor:
        """(batch, rows, columns) to (batch, frames, K, K), through the pupils."""
        index = self.index[frames]
        samples = spectrum.flatten(1).gather(1, index.view(1, -1).expand(len(spectrum), -1))
        return samples.view(-1, *index.shape).mul_(self.pupils[frames])

    def paste(self, spectrum: Tensor, windows: Tensor, frames: slice) -> None:
        """Add the adjoint of `cut` to a contiguous `spectrum`."""
        values = (windows * self._conjugates[frames]).flatten(1)
        add_at(spectrum.flatten(1), self.index[frames].view(-1), values)

    def coverage(self, weights: Tensor) -> Tensor:
        """Σ weight·|pupil|² at each sample of the spectrum, for one weight per frame."""
        total = self.pupils.new_zeros(1, *self.shape)
        self.paste(total, (self.pupils * weights[:, None, None])[None], slice(None))
        return total[0].real


def add_at(target: Tensor, index: Tensor, values: Tensor) -> None:
    """Add (batch, n) values to those columns of `target` that `index` lists, repeats included."""
    if target.is_cpu:
        target.scatter_add_(1, index.expand(len(target), -1), values)
        return
    # CUDA's scatter adds in no fixed order; this sorts first, so that runs repeat.
    target, values = (torch.view_as_real(t.T) if t.is_complex() else t.T for t in (target, values))
    target.index_put_((index,), values, accumulate=True)


def _spans(pupils: Pupils) -> tuple[np.ndarray, np.ndarray]:
    """The (frames, K) frequencies along rows and along columns that hold each disc."""
    first = np.ceil(pupils.centres - pupils.radii - 1e-3).astype(int)
    sizes = (np.floor(pupils.centres + pupils.radii + 1e-3) - first).max(0).astype(int) + 1
    rows, columns = (first[:, [axis]] + np.arange(max(1, sizes[axis])) for axis in (0, 1))
    return rows, columns
