"""What calibration knows about one channel so far, and the forward model that follows from it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ..forward.model import PHOTON_PEDESTAL, Model, field_of, render, spectrum_of
from ..forward.windows import Windows
from ..optics.aberrations import stated_phase
from ..optics.instruments import Instrument, Shape
from ..optics.orientation import centres_in_radii, moved
from .pupils import SoftPupils
from .quality import (
    frame_means,
    noise_level,
    noise_variances,
    photon_size,
    rounding_step,
    signed_square,
    undershoot,
)
from .rims import Rims
from .survey import BRIGHT

# Cosines along each side that describe uneven light: more follow sharper vignetting, but also
# take more of the specimen's own slow contrast.
SHADES = 5
# The root of a few photons is biased low, so every intensity is raised by this many times the
# dark frames' noise, or one photon, beyond their `undershoot`. More weighs faint signal less.
PEDESTAL = 1.0
# A photon that seems smaller than this many of the camera's steps is an artefact of rounding.
COUNTED_STEPS = 0.6
# The variance that rounding gives the root of about one step, in steps.
ROUNDED_VARIANCE = 1 / 48
# Backgrounds start at this share of the darkest frame: nearly all of it may be stray light.
FIRST_BACKGROUND = 0.7
# The guard band in pixels, beyond what aberration displaces: wider is slower, and
# up to about this width it makes the slow phase of the whole field more exact.
GUARD = 24


def guarded_shape(
    instruments: Collection[Instrument], frame_shape: Shape, guard: int = GUARD
) -> Shape:
    """Frames with a band wide enough that no light wraps around from the opposite side."""
    rim = np.exp(2j * np.pi * np.arange(16) / 16)
    displaced = 0.0
    for optics in instruments:
        outer, inner = (stated_phase(optics, r * rim.imag, r * rim.real) for r in (0.85, 0.75))
        per_sample = np.abs(outer - inner).max() / 0.1 / optics.pupils(frame_shape).radii
        displaced = max(displaced, float((per_sample * frame_shape).max()) / (2 * np.pi))
    least = (side + min(guard + 2 * displaced, side / 2) for side in frame_shape)
    rows, columns = (4 * next_fast_len(math.ceil(side / 4), real=True) for side in least)
    return rows, columns


@dataclass
class Estimate:
    """The unknowns of ``y ≈ sqrt(|gain·F⁻¹ P spectrum|² + background) + shading``, frame by frame.

    `amplitudes` are y = sqrt(intensity + pedestal). They and `mask` have a masked guard band
    after their last row and column. `weights` say how much each frame's residual counts.
    """

    amplitudes: np.ndarray
    mask: np.ndarray
    pedestal: float
    noise: np.ndarray  # each frame's variance of white noise on y
    frame_shape: Shape
    upsample: int
    optics: Instrument
    spectrum: Tensor
    gains: np.ndarray
    backgrounds: np.ndarray
    shading: np.ndarray  # (frames, SHADES, SHADES)
    shaded: np.ndarray  # the frames that have any
    weights: np.ndarray
    photon: float = 0.0  # the intensity of one, if the dim frames hold few
    shot_variance: float = 0.0  # a quarter of that, once the misfit counts photons
    least_variance: float = 0.0  # of y, from the camera's rounding
    rims: Rims | None = None

    @classmethod
    def blank(
        cls,
        amplitudes: np.ndarray,
        mask: np.ndarray,
        optics: Instrument,
        padded: Shape,
        upsample: int,
        device: torch.device,
    ) -> Self:
        """Start from an empty specimen, as bright as the bright field."""
        count, rows, columns = mask.shape
        intensities = signed_square(amplitudes)
        means = frame_means(intensities, mask)
        level = np.median(means[means >= BRIGHT * np.nanmax(means)])
        variances = noise_variances(intensities, mask)
        dim = means <= np.nanmedian(means)
        noise = noise_level(variances[dim], frame_means(np.abs(intensities), mask)[dim])
        photon, step = photon_size(intensities, mask), rounding_step(intensities, mask)
        step *= photon < COUNTED_STEPS * step
        if step:  # black pixels show no noise, but are no surer than the step
            variances, photon = variances.clip(step**2 / 12), 0.0
            noise = max(noise, step / 12**0.5)
        pedestal = float(PEDESTAL * noise + undershoot(intensities[dim]) + 1e-8 * level)
        size = 1, padded[0] * upsample, padded[1] * upsample
        spectrum = torch.zeros(size, dtype=torch.cfloat, device=device)
        spectrum[0, 0, 0] = float(np.sqrt(level))
        darkest = np.clip(np.nanmin(means), 0, level / 30)
        return cls(
            *_guarded(amplitudes, mask, pedestal, padded),
            pedestal,
            np.nan_to_num(variances / (4 * (np.abs(means) + pedestal))),
            (rows, columns),
            upsample,
            optics,
            spectrum,
            gains=np.ones(count),
            backgrounds=np.full(count, FIRST_BACKGROUND * (pedestal + darkest)),
            shading=np.zeros((count, SHADES, SHADES)),
            shaded=np.zeros(count, bool),
            weights=np.ones(count),
            photon=photon,
            least_variance=ROUNDED_VARIANCE * step,
        )

    def take_all(self, amplitudes: np.ndarray, mask: np.ndarray) -> None:
        """Go on with these samples of the same frames, with the spectrum about to be regularised.

        That keeps dark pixels from chasing single photons, which until now the pedestal did.
        """
        if self.shot_variance:
            lower = PHOTON_PEDESTAL * self.photon
            self.backgrounds = np.maximum(self.backgrounds - self.pedestal, 0) + lower
            light = np.nan_to_num(frame_means(signed_square(amplitudes), mask))
            self.noise = self.noise * (light + self.pedestal) / (light + lower)
            self.pedestal = lower
        self.amplitudes, self.mask = _guarded(amplitudes, mask, self.pedestal, self.padded)

    @property
    def padded(self) -> Shape:
        """Rows and columns of a frame with its guard band."""
        return self.mask.shape[1], self.mask.shape[2]

    @property
    def radius(self) -> float:
        """The pupil's radius, in samples of a frame's spectrum."""
        return float(self.optics.pupils(self.frame_shape).radii.mean())

    def clear(self, factor: float) -> np.ndarray:
        """Mark the frames that vary `factor` times more than their noise does."""
        mean, square = (frame_means(self.amplitudes**n, self.mask) for n in (1, 2))
        return np.asarray(square - mean**2 > factor * self.noise)

    def shades(self) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal cosines along rows and along columns, each (pixels, SHADES)."""
        waves = []
        for side, padded in zip(self.frame_shape, self.padded, strict=True):
            cosines = np.cos(np.pi / side * np.outer(np.arange(side) + 0.5, np.arange(SHADES)))
            cosines /= np.maximum(np.linalg.norm(cosines, axis=0), 1)
            waves.append(np.pad(cosines, ((0, padded - side), (0, 0))).astype(np.float32))
        return waves[0], waves[1]

    def pupils(self, frames: np.ndarray) -> SoftPupils:
        """The pupils of these frames."""
        device = self.spectrum.device
        return SoftPupils(self.optics, frames, self.frame_shape, self.padded, self.upsample, device)

    def free_rims(self) -> None:
        """Give each frame a rim of its own, for a fit to change."""
        pupils = self.pupils(np.arange(len(self.mask)))
        radius = float(pupils.radii.mean())
        self.rims = Rims.unchanged(self.spectrum, pupils.open, pupils.outside(), radius)

    def windows(self, frames: np.ndarray) -> Windows:
        """The pupils of these frames, held fixed."""
        return self.pupils(frames).windows(rims=self.rims and self.rims.of_frames(frames))

    def model(self, frames: np.ndarray | None = None) -> Model:
        """The weighted forward model of some frames or all, with the instrument held fixed."""
        frames = np.arange(len(self.mask)) if frames is None else frames
        weights = self.weights[frames, None, None].astype(np.float32)
        windows = self.windows(frames)
        gains = windows.pupils.new_tensor(self.gains[frames, None, None] * weights)
        return Model(
            replace(windows, pupils=windows.pupils * gains),
            (self.amplitudes[frames] - self._uneven_light(frames)) * weights,
            self.mask[frames],
            self.backgrounds[frames] * self.weights[frames] ** 2,
            self.shot_variance,
            self.least_variance,
        )

    def like(self, model: Model) -> Self:
        """This estimate with the backgrounds that its `model` of all frames has come to."""
        return replace(self, backgrounds=np.asarray(model.all_backgrounds()) / self.weights**2)

    def render(self, spectrum: Tensor, frames: np.ndarray | None = None) -> np.ndarray:
        """The amplitudes that the camera would record of a (rows, columns) spectrum."""
        frames = np.arange(len(self.mask)) if frames is None else frames
        values = render(self.windows(frames), spectrum, self.padded)
        values *= self.gains[frames, None, None]
        values = np.sqrt(values**2 + self.backgrounds[frames, None, None].astype(np.float32))
        values = (values + self._uneven_light(frames))[
            :, : self.frame_shape[0], : self.frame_shape[1]
        ]
        return np.asarray(np.sqrt((values**2 - np.float32(self.pedestal)).clip(0)))

    def interior(self) -> Tensor:
        """The field without its guard band."""
        rows, columns = (side * self.upsample for side in self.frame_shape)
        return field_of(self.spectrum)[0, :rows, :columns]

    def extended(self, interior: np.ndarray) -> Tensor:
        """A field in which each half of the guard band repeats the border that it adjoins."""
        guards = np.subtract(self.spectrum.shape[1:], interior.shape)
        field = np.pad(interior, np.transpose([guards // 2, guards - guards // 2]), "edge")
        return self.spectrum.new_tensor(np.roll(field, -(guards // 2), (0, 1))[None])

    def resampled(self, upsample: int) -> Self:
        """The same estimate with another number of object pixels per frame pixel."""
        spectrum = self.spectrum
        for axis, side in zip((1, 2), self.padded, strict=True):
            kept = side * min(upsample, self.upsample)
            index = torch.arange(-(kept // 2), kept - kept // 2, device=spectrum.device)
            shape = [side * upsample if i == axis else n for i, n in enumerate(spectrum.shape)]
            samples = spectrum.index_select(axis, index % spectrum.shape[axis])
            spectrum = spectrum.new_zeros(shape).index_copy_(axis, index % shape[axis], samples)
        return replace(self, spectrum=spectrum, upsample=upsample)

    def slide(self, offset: np.ndarray) -> None:
        """Move all pupils by `offset` radii and tilt the field to match, which no frame shows."""
        cycles = offset * self.optics.pupils(self.frame_shape).radii
        ramps = []
        for turns, side, padded in zip(cycles, self.frame_shape, self.padded, strict=True):
            places = np.arange(padded * self.upsample) / self.upsample
            places[places > (side + padded) / 2] -= padded  # the ramp breaks inside the guard band
            ramps.append(np.exp(2j * np.pi * turns * places / side))
        tilt = self.spectrum.new_tensor(np.outer(*ramps))
        self.spectrum = spectrum_of(field_of(self.spectrum) * tilt)
        self.optics = moved(self.optics, centres_in_radii(self.optics) + offset)

    def _uneven_light(self, frames: np.ndarray) -> np.ndarray | np.float32:
        if not self.shaded[frames].any():
            return np.float32(0)
        down, across = self.shades()
        return np.asarray(down @ self.shading[frames].astype(np.float32) @ across.T)


def _guarded(
    amplitudes: np.ndarray, mask: np.ndarray, pedestal: float, padded: Shape
) -> tuple[np.ndarray, np.ndarray]:
    """Raise the intensities by the pedestal, and give frames and mask their guard band."""
    raised = signed_square(amplitudes) + np.float32(pedestal)
    guard = (0, 0), (0, padded[0] - mask.shape[1]), (0, padded[1] - mask.shape[2])
    return np.pad(np.copysign(np.sqrt(np.abs(raised)), raised) * mask, guard), np.pad(mask, guard)
