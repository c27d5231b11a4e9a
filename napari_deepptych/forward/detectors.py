"""From windows of the spectrum to the field at the measured pixels, and back.

A window w, whose first sample lies anywhere on the spectrum, gives the frame

    u[m, n] = Σ w[j, k] · exp(2πi (j·m / rows + k·n / columns))

up to a phase ramp that no camera sees. Every detector computes that sum.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..optics.instruments import Shape

# One pixel of the dense path takes as long as this many multiplications of the sampled one.
DENSE_PIXEL_COST = 20
# Below this share kept, picking the measured pixels out of whole frames saves more than it costs.
PICKING_SHARE = 0.3
# Dense frames are handled in blocks of about this many pixels: larger ones leave a CPU's
# cache, smaller ones leave a GPU idle.
BLOCK_PIXELS = {"cpu": 1 << 17, "gpu": 1 << 25}


def folds(window: Sequence[int], shape: Sequence[int]) -> list[int]:
    """How many times a window aliases onto a frame along each axis: 1 unless it is larger."""
    return [math.ceil(k / n) for k, n in zip(window, shape, strict=True)]


def to_frames(windows: Tensor, shape: Shape) -> Tensor:
    """(..., K, K) windows to whole (..., rows, columns) frames, by FFT."""
    for axis, side in zip((-2, -1), shape, strict=True):
        if windows.shape[axis] > side:
            first, *aliases = windows.split(side, axis)
            windows = first.clone()
            for alias in aliases:
                windows.narrow(axis, 0, alias.shape[axis]).add_(alias)
    fields: Tensor = torch.fft.ifft2(windows, s=shape, norm="forward")
    return fields


def to_windows(fields: Tensor, window: Shape) -> Tensor:
    """The adjoint of `to_frames`."""
    spectra: Tensor = torch.fft.fft2(fields)
    if (repeats := folds(window, fields.shape[-2:])) != [1, 1]:
        spectra = spectra.tile(repeats)
    return spectra[..., : window[0], : window[1]]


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
        self.folds = folds(window, self.shape)

    def forward(self, windows: Tensor) -> Tensor:
        return to_frames(windows, self.shape)

    def adjoint(self, fields: Tensor) -> Tensor:
        return to_windows(fields, self.window)


class PickedDetector:
    """Whole frames by FFT, of which only the measured pixels are passed on."""

    kept: Tensor | None = None

    def __init__(self, dense: DenseDetector, mask: np.ndarray) -> None:
        self.dense, self.frames = dense, dense.frames
        pixels, filled = (torch.from_numpy(a).to(dense.measured.device) for a in _slots(mask))
        self.pixels, self.filled = pixels, filled.to(torch.cfloat)
        self.measured = dense.measured.flatten(1).gather(1, pixels) * filled

    def forward(self, windows: Tensor) -> Tensor:
        pixels = self.pixels.expand(len(windows), -1, -1)
        return self.dense.forward(windows).flatten(2).gather(2, pixels).mul_(self.filled)

    def adjoint(self, fields: Tensor) -> Tensor:
        frames = fields.new_zeros(len(fields), *self.dense.measured.shape)
        frames.flatten(2).scatter_add_(2, self.pixels.expand_as(fields), fields * self.filled)
        return self.dense.adjoint(frames)


class SampledDetector:
    """The measured pixels alone: one small matrix product per frame, then a dot per pixel.

    Along rows the waves are Hartley's, h(t) = cos(t − π/4). They are real, which halves the work
    of the products, and h(−t) + i·h(t) is exp(it) up to a constant phase.
    """

    kept: Tensor | None = None

    def __init__(
        self, amplitudes: np.ndarray, mask: np.ndarray, window: Shape, device: torch.device
    ) -> None:
        count, rows, columns = mask.shape
        self.frames = slice(0, count)
        pixels, filled = _slots(mask)
        measured = np.take_along_axis(amplitudes.reshape(count, -1), pixels, 1)
        self.measured = torch.from_numpy(np.where(filled, measured, 0)).to(device)
        row, column = np.divmod(pixels, columns)
        row, column = torch.from_numpy(np.stack([row, np.where(filled, column, columns)])).to(
            device
        )
        down, across = _waves((rows, columns), window, device)
        self._take(down[row], across[column][:, :, None])

    def _take(self, row_waves: Tensor, column_waves: Tensor) -> None:
        """Both are (frames, samples, ..., K). The adjoint runs faster on copies of its own."""
        self.row_waves, self.column_waves = row_waves, column_waves
        self.row_adjoint = self.row_waves.mT.contiguous()
        self.column_adjoint = self.column_waves.conj_physical()

    def forward(self, windows: Tensor) -> Tensor:
        batch, count, _, columns = windows.shape
        side_by_side = torch.view_as_real(_mirrored(windows.permute(1, 2, 0, 3), 1j))
        lines = torch.bmm(self.row_waves, side_by_side.flatten(2)).view(
            count, -1, batch, columns, 2
        )
        return torch.view_as_complex(lines).mul_(self.column_waves).sum(-1).permute(2, 0, 1)

    def adjoint(self, fields: Tensor) -> Tensor:
        lines = torch.view_as_real(fields.permute(1, 2, 0)[..., None] * self.column_adjoint)
        windows = torch.bmm(self.row_adjoint, lines.flatten(2)).unflatten(2, (len(fields), -1, 2))
        return _mirrored(torch.view_as_complex(windows), -1j).permute(2, 0, 1, 3)


class JointDetector(SampledDetector):
    """The sampled detectors of several stacks, each of which takes its own row of the batch."""

    def __init__(self, members: Sequence[SampledDetector]) -> None:
        most = max(member.measured.shape[1] for member in members)

        def joined(parts: Iterable[Tensor]) -> Tensor:  # padded with samples that see nothing
            return torch.cat(
                [pad(p, (0, 0) * (p.ndim - 2) + (0, most - p.shape[1])) for p in parts]
            )

        self.frames = members[0].frames
        self.measured = joined(one.measured for one in members).unflatten(0, (len(members), -1))
        self._take(
            joined(one.row_waves for one in members), joined(one.column_waves for one in members)
        )

    def forward(self, windows: Tensor) -> Tensor:
        end_to_end = windows.expand(len(self.measured), -1, -1, -1).flatten(0, 1)
        return super().forward(end_to_end[None]).view_as(self.measured)

    def adjoint(self, fields: Tensor) -> Tensor:
        return super().adjoint(fields.flatten(0, 1)[None])[0].unflatten(0, fields.shape[:2])


def _mirrored(windows: Tensor, share: complex) -> Tensor:
    """The mirror image of (frames, K, ...) windows along rows, plus this multiple of them."""
    return windows.flip(1).add_(windows, alpha=share)


def _slots(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List each frame's measured pixels, padded to one length, and say which slots are real."""
    frame, pixel = np.divmod(np.flatnonzero(mask), mask[0].size)
    slot = np.arange(len(frame)) - np.searchsorted(frame, frame)
    pixels = np.zeros((len(mask), slot.max() + 1), np.int64)
    filled = np.zeros(pixels.shape, bool)
    pixels[frame, slot], filled[frame, slot] = pixel, True
    return pixels, filled


@lru_cache(maxsize=8)
def _waves(shape: Shape, window: Shape, device: torch.device) -> tuple[Tensor, Tensor]:
    """The waves of each row, and of each column and then of one that sees nothing."""
    down = np.cos(_angles(shape[0], window[0]) - np.pi / 4).astype(np.float32)
    across = np.pad(np.exp(1j * _angles(shape[1], window[1])), ((0, 1), (0, 0))).astype("F")
    return torch.from_numpy(down).to(device), torch.from_numpy(across).to(device)


def _angles(pixels: int, samples: int) -> np.ndarray:
    """(pixels, samples): the phase of each wave of a window, counted from its middle."""
    return 2 * np.pi / pixels * np.outer(np.arange(pixels), np.arange(samples) - (samples - 1) / 2)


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
    blocks = dense_detectors(amplitudes, mask, window, device)
    if most < PICKING_SHARE * mask[0].size:
        return [PickedDetector(block, mask[block.frames]) for block in blocks]
    return list(blocks)
