"""From windows of the spectrum to the field at the measured pixels, and back.

A window w, whose first sample lies anywhere on the spectrum, gives the frame

    u[m, n] = Σ w[j, k] · exp(2πi (j·m / rows + k·n / columns))

up to a phase ramp that no camera sees. Both detectors compute that sum.
"""

import math
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

Shape = tuple[int, int]

# One pixel of the dense path takes as long as this many multiplications of the sampled one.
DENSE_PIXEL_COST = 40
# Dense frames are handled in blocks of about this many pixels: larger ones leave a CPU's
# cache, smaller ones leave a GPU idle.
BLOCK_PIXELS = {"cpu": 1 << 17, "gpu": 1 << 25}


class Detector(Protocol):
    """Some consecutive frames: what was measured in them, and the operator that predicts it."""

    frames: slice
    measured: Tensor  # (frames, ...), zero where nothing was measured
    kept: Tensor | None  # 1 where measured and 0 elsewhere; None if forward is already so

    def forward(self, windows: Tensor) -> Tensor:
        """(batch, frames, K, K) to (batch, *measured.shape)."""
        ...

    def adjoint(self, fields: Tensor) -> Tensor:
        """The conjugate transpose of `forward`."""
        ...


class DenseDetector:
    """Whole frames, by FFT."""

    def __init__(self, frames: slice, measured: Tensor, kept: Tensor | None, window: Shape) -> None:
        self.frames, self.measured, self.kept, self.window = frames, measured, kept, window
        self.shape = measured.shape[-2], measured.shape[-1]
        # A window larger than the frame aliases onto it this many times along each axis.
        self.folds = [math.ceil(k / n) for k, n in zip(window, self.shape, strict=True)]

    def forward(self, windows: Tensor) -> Tensor:
        if self.folds != [1, 1]:
            (down, across), (rows, columns) = self.folds, self.shape
            margins = (0, across * columns - self.window[1], 0, down * rows - self.window[0])
            tiles = pad(windows, margins).unflatten(-1, (across, -1)).unflatten(-3, (down, -1))
            windows = tiles.sum((-4, -2))
        fields: Tensor = torch.fft.ifft2(windows, s=self.shape, norm="forward")
        return fields

    def adjoint(self, fields: Tensor) -> Tensor:
        spectra: Tensor = torch.fft.fft2(fields)
        if self.folds != [1, 1]:
            spectra = spectra.tile(self.folds)
        return spectra[..., : self.window[0], : self.window[1]]


class SampledDetector:
    """The measured pixels alone: one small matrix product per frame, then a dot per pixel."""

    kept = None

    def __init__(
        self, amplitudes: np.ndarray, mask: np.ndarray, window: Shape, device: torch.device
    ) -> None:
        count, rows, columns = mask.shape
        self.frames = slice(0, count)
        frame, row, column = np.unravel_index(np.flatnonzero(mask), mask.shape)
        slot = np.arange(len(frame)) - np.searchsorted(frame, frame)

        def padded(values: np.ndarray, fill: int) -> Tensor:  # (frames, most samples in one)
            table = np.full((count, slot.max() + 1), fill, values.dtype)
            table[frame, slot] = values
            return torch.from_numpy(table).to(device)

        self.measured = padded(amplitudes[frame, row, column], 0)
        self.row_waves = _waves(rows, window[0]).to(device)[padded(row, rows)]
        self.column_waves = _waves(columns, window[1]).to(device)[padded(column, columns)]

    def forward(self, windows: Tensor) -> Tensor:
        batch, count, rows, columns = windows.shape
        side_by_side = windows.permute(1, 2, 0, 3).reshape(count, rows, batch * columns)
        lines = torch.bmm(self.row_waves, side_by_side).view(count, -1, batch, columns)
        return lines.mul_(self.column_waves[:, :, None]).sum(-1).permute(2, 0, 1)

    def adjoint(self, fields: Tensor) -> Tensor:
        # Conjugating the samples and the result spares a conjugate copy of the waves.
        lines = fields.conj_physical().permute(1, 2, 0)[..., None] * self.column_waves[:, :, None]
        windows = torch.bmm(self.row_waves.mT, lines.flatten(2)).conj_physical_()
        return windows.unflatten(2, (len(fields), -1)).permute(2, 0, 1, 3)


def _waves(pixels: int, samples: int) -> Tensor:
    """exp(2πi·pixel·sample / pixels), with a last row of zeros for padding to point at."""
    waves = np.zeros((pixels + 1, samples), np.complex64)
    waves[:-1] = np.exp(2j * np.pi / pixels * np.outer(np.arange(pixels), np.arange(samples)))
    return torch.from_numpy(waves)


def dense_detectors(
    amplitudes: np.ndarray, mask: np.ndarray, window: Shape, device: torch.device
) -> list[DenseDetector]:
    """Cut a stack into blocks of whole frames."""
    step = max(1, BLOCK_PIXELS["cpu" if device.type == "cpu" else "gpu"] // mask[0].size)
    blocks = []
    for first in range(0, len(mask), step):
        frames = slice(first, min(first + step, len(mask)))
        measured = torch.from_numpy(amplitudes[frames]).to(device)
        kept = None
        if not mask[frames].all():
            kept = torch.from_numpy(mask[frames].astype(np.float32)).to(device)
            measured = measured * kept
        blocks.append(DenseDetector(frames, measured, kept, window))
    return blocks


def cheapest_detectors(
    amplitudes: np.ndarray, mask: np.ndarray, window: Shape, device: torch.device
) -> list[Detector]:
    """Choose between the sampled and the dense path by what each would cost."""
    most = max(np.count_nonzero(frame) for frame in mask)
    if most * (window[0] + 8) * window[1] < DENSE_PIXEL_COST * mask[0].size:
        return [SampledDetector(amplitudes, mask, window, device)]
    return list(dense_detectors(amplitudes, mask, window, device))
