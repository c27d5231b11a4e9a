"""A batch of stacks whose frames are imposed on their spectra, a group of frames at a time.

Each stack has its own angles and one pupil for all its frames. Once a batch is built, nothing
here moves data between the device and the host.
"""

import math
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ..optics.instruments import Shape
from .detectors import folds, to_frames, to_windows
from .model import field_of, power, spectrum_of
from .windows import add_at

# Frames predicted at once: more take fewer calls and more memory.
BLOCK = 8


class Frames(NamedTuple):
    """What was measured, as ``amplitudes ≈ sqrt(|F⁻¹ P spectrum|² + floor)``."""

    amplitudes: Tensor  # (stacks, frames, rows, columns)
    kept: Tensor | None  # like amplitudes: True where measured; None if everything was
    floors: Tensor  # (stacks, 1, 1, 1)


class Group(NamedTuple):
    """Frames that are imposed together. The tensors are (stacks, frames, K, K)."""

    frames: slice
    places: Tensor  # positions in the flattened spectra
    apertures: Tensor
    steps: Tensor  # what a frame's correction is multiplied by


class Batch:
    """Centred spectra, large enough for every window, of fields with a guard band.

    Each window is cut at the nearest sample, and its aperture is shifted by the rest.

    Parameters
    ----------
    centres : (stacks, frames, 2) array
        In samples of the `padded` frames' spectrum, as are the (2,) `radii`.
    weights : (stacks, frames) array
        How much of its correction each frame gets, up to 1.
    shifts_px : (stacks, frames, 2) array or None
        How far each frame's image is displaced.

    Attributes
    ----------
    spectra : (stacks, rows, columns) tensor
    pupils : (stacks, 1, K, K) tensor
        Without their rim, at `offsets` from their centre.
    """

    def __init__(
        self,
        frames: Frames,
        centres: np.ndarray,
        radii: np.ndarray,
        weights: np.ndarray,
        padded: Shape,
        shifts_px: np.ndarray | None = None,
    ) -> None:
        def tensor(values: np.ndarray, dtype: type = np.float32) -> Tensor:
            return torch.from_numpy(values.astype(dtype)).to(frames.amplitudes.device)

        self.frames, self.padded, stacks = frames, padded, len(centres)
        self.shape = frames.amplitudes.shape[2], frames.amplitudes.shape[3]
        reach, nearest = np.ceil(radii).astype(int), centres.round().astype(int)
        self.offsets = [np.arange(-k, k + 1) for k in reach]
        self.window = len(self.offsets[0]), len(self.offsets[1])
        self._reaches = np.abs(nearest).max(0) + reach  # of each frame's windows
        self._middle = self._reaches.max(0)
        rows, columns = 2 * self._middle + 1
        self.spectra = frames.floors.new_zeros(stacks, rows, columns, dtype=torch.cfloat)
        self.pupils = self.spectra.new_ones(stacks, 1, *self.window)

        places = (nearest + self._middle) @ [columns, 1] + np.c_[:stacks] * rows * columns
        self._places = tensor(places[..., None, None], np.int64)
        self._pattern = tensor(self.offsets[0][:, None] * columns + self.offsets[1], np.int64)
        down, across = (self.offsets[i] - (centres - nearest)[..., [i]] for i in (0, 1))
        down, across = down[..., None], across[..., None, :]
        # Only a periodic frame's spectrum has samples that lie wholly inside or outside the rim.
        self._hard = padded == self.shape
        steepness = radii.mean() / 2  # the edge is one sample wide
        self._edges = (
            tensor(0.5 + steepness * (1 - (down / radii[0]) ** 2)),
            tensor(-steepness * (across / radii[1]) ** 2),
        )
        self._ramps = []
        if shifts_px is not None:
            turns = np.moveaxis(shifts_px / padded, -1, 0)[..., None, None]
            ramps = (
                np.exp(-2j * np.pi * t * k) for t, k in zip(turns, (down, across), strict=True)
            )
            self._ramps = [tensor(ramp, np.complex64) for ramp in ramps]
        self._weights = tensor(weights[..., None, None])
        self._curvatures = tensor(np.zeros((stacks, 1)))
        self._half_floors, self._minus_one = frames.floors[..., None] / 2, tensor(-np.ones(1))
        self._unit = 1 / math.prod((*padded, *folds(self.window, padded)))

    def near_centre(self, frames: int) -> Tensor:
        """A view of that part of the spectra which the first so many frames see."""
        low, high = (self._middle + sign * self._reaches[:frames].max(0) for sign in (-1, 1))
        return self.spectra[:, low[0] : high[0] + 1, low[1] : high[1] + 1]

    def begin(
        self, amplitudes: np.ndarray, phases: Tensor, curvatures: np.ndarray, frames: int
    ) -> None:
        """Start from clear specimens of these phases, as far as the first `frames` see them.

        Each lies in a spherical wave of phase curvature·pixels². Frames fix so slow a phase only
        weakly, so it is best known from the start.
        """
        self._curvatures = phases.new_tensor(curvatures[:, None])
        rows, columns = np.subtract(self.padded, self.shape).tolist()
        margins = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
        phases = pad(phases[:, None], margins, "replicate")
        # On the frames' own grid, steep slopes would alias.
        phases = interpolate(phases, scale_factor=2, mode="bilinear")[:, 0]
        phases = phases.roll((-2 * margins[2], -2 * margins[0]), (1, 2))
        fields = torch.complex(phases.cos(), phases.sin())
        spectra = self.snapshot(fields * phases.new_tensor(amplitudes[:, None, None])).spectra
        index, passed = self._discs(slice(frames))
        seen = passed.new_zeros(1, spectra.numel())
        add_at(seen, index.view(-1), passed.view(1, -1))
        self.spectra = spectra * (seen.view_as(spectra) > 0)

    def groups(self, frames: range, size: int, averaging: float = 0.0) -> Iterator[Group]:
        """Cut a pass over some frames into groups.

        Frames of one group share the step where they overlap. With `averaging`, so do all frames
        of the pass, once that many have seen a sample: the last does not overrule the others.
        """
        coverage = self._weights.new_zeros(1, self.spectra.numel())
        for first in frames[::size]:
            chosen = slice(first, min(first + size, frames.stop))
            index, passed = self._discs(chosen)
            steps = passed * self._weights[:, chosen]
            add_at(coverage if averaging else coverage.zero_(), index.view(-1), steps.view(1, -1))
            least = averaging or 1
            steps.div_(_taken(coverage, index).clamp_(min=least)).mul_(least * self._unit)
            steps = self._shifted(steps, chosen)
            steps = steps.conj_physical_() if self._ramps else steps
            yield Group(chosen, index, self._shifted(passed, chosen), steps)

    def impose(self, group: Group, slopes: Tensor | None = None) -> None:
        """Move the spectra toward a group's frames.

        To (stacks, K, K) `slopes` it adds how fast the misfit falls with each phase of the pupil.
        """
        (rows, columns), (amplitudes, kept, _) = self.shape, self.frames
        windows = _taken(self.spectra, group.places).mul_(group.apertures)
        padded = to_frames(windows * self.pupils, self.padded)
        fields = padded[..., :rows, :columns]
        change = self._intensities(fields).rsqrt_()
        torch.addcmul(self._minus_one, change, amplitudes[:, group.frames], out=change)
        if kept is not None:
            change *= kept[:, group.frames]
        fields *= change
        padded[..., rows:, :], padded[..., :rows, columns:] = 0, 0
        corrections = to_windows(padded, self.window) * self.pupils.conj()
        if slopes is not None:
            turns = windows.conj_physical_().mul_(corrections).imag * self._weights[:, group.frames]
            slopes.add_(turns.sum(1), alpha=self._unit)
        corrections *= group.steps
        add_at(self.spectra.view(1, -1), group.places.view(-1), corrections.view(1, -1))

    def energies(self, group: Group) -> Tensor:
        """What each sample of a group's windows adds to the weighted frames' mean intensity."""
        windows = _taken(self.spectra, group.places).mul_(group.apertures)
        return power(windows).mul_(self._weights[:, group.frames])

    def predict(self, frames: slice, stride: int = 1) -> Tensor:
        """What these frames' `amplitudes` should be, at every `stride`-th pixel each way."""
        index, passed = self._discs(frames)
        windows = _taken(self.spectra, index).mul_(self._shifted(passed, frames)).mul_(self.pupils)
        fields = to_frames(windows, (self.padded[0] // stride, self.padded[1] // stride))
        rows, columns = (math.ceil(side / stride) for side in self.shape)
        return self._intensities(fields[..., :rows, :columns]).sqrt_()

    def fields(self, upsample: int) -> Tensor:
        """The (stacks, rows, columns) fields with their guard band, less the light's curvature."""
        spectra = pad(self.spectra, self._margins(upsample))
        return field_of(torch.fft.ifftshift(spectra, (1, 2))).mul_(self._light(upsample).conj())

    def snapshot(self, fields: Tensor | None = None) -> Self:
        """A copy that further passes leave alone; with other `fields`, if they are given."""
        other = copy(self)
        if fields is None:
            other.spectra = self.spectra.clone()
            return other
        upsample = fields.shape[1] // self.padded[0]
        spectra = torch.fft.fftshift(spectrum_of(fields * self._light(upsample)), (1, 2))
        other.spectra = pad(spectra, [-margin for margin in self._margins(upsample)]).contiguous()
        return other

    def _margins(self, upsample: int) -> list[int]:
        """What pads or cuts the spectra to those of fields at this upsampling."""
        margins: list[int] = []
        for side, middle in zip(self.padded[::-1], self._middle[::-1].tolist(), strict=True):
            margins += [side * upsample // 2 - middle, (side * upsample - 1) // 2 - middle]
        return margins

    def _light(self, upsample: int) -> Tensor:
        return self._wave(0, upsample)[:, :, None] * self._wave(1, upsample)[:, None]

    def _wave(self, axis: int, upsample: int) -> Tensor:
        """The (stacks, pixels) factor of the light along one axis. It turns inside the guard."""
        side, period = self.shape[axis], self.padded[axis]
        places = torch.arange(period * upsample, device=self.spectra.device) / upsample
        places = (places + (period - side) / 2) % period - period / 2
        return torch.exp(1j * self._curvatures * places.square())

    def _discs(self, frames: slice) -> tuple[Tensor, Tensor]:
        passed = self._edges[0][:, frames] + self._edges[1][:, frames]
        passed = passed.ge_(0.5 - 1e-5) if self._hard else passed.clamp_(0, 1)
        return self._places[:, frames] + self._pattern, passed

    def _shifted(self, apertures: Tensor, frames: slice) -> Tensor:
        apertures = apertures.to(torch.cfloat)
        for ramp in self._ramps:
            apertures *= ramp[:, frames]
        return apertures

    def _intensities(self, fields: Tensor) -> Tensor:
        parts = torch.view_as_real(fields)
        squares = torch.addcmul(self._half_floors, parts, parts)
        return squares[..., 0] + squares[..., 1]


def _taken(values: Tensor, index: Tensor) -> Tensor:
    return values.view(-1).gather(0, index.view(-1)).view(index.shape)


def blocks(count: int) -> list[slice]:
    """Split so many frames into those that are predicted at once."""
    return [slice(first, min(first + BLOCK, count)) for first in range(0, count, BLOCK)]
