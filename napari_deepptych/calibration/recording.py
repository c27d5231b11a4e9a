"""One channel of a stack, made ready for sweeps: its frames in order, its noise and background."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import j1
from torch import Tensor

from ..optics.instruments import Instrument, Shape
from .estimate import guarded_shape
from .quality import (
    frame_counts,
    frame_means,
    noise_level,
    noise_variances,
    structure,
    wraps_around,
)
from .survey import BRIGHT, DARK

# The frames that fix the pupil and the slow phase, and how far out they may lie, in radii.
# More are steadier, but each is imposed many times.
INNER, INNER_REACH = 21, 1.1
# Inner frames imposed at once: more take fewer calls, and converge more slowly where they overlap.
INNER_GROUP = 3
# Noise and background are read from this many of the dimmer frames, cut to this side.
SAMPLED_FRAMES, SAMPLED_SIDE = 6, 128
# Intensities are raised by this many times the noise. More calms noise and loses faint detail.
PEDESTAL = 0.4
# A frame lit within this many radii of the rim may be half bright, which no one pupil explains.
# On the rim itself it counts only this much.
RIM_RADII, RIM_WEIGHT = 0.12, 0.1
# The guard band in pixels: wider is more exact along the border, and slower.
GUARD = 8


@dataclass(frozen=True, eq=False)
class Recording:
    """The measured frames as ``sqrt(intensity / scale² + pedestal)``, the `INNER` ones first."""

    optics: Instrument
    padded: Shape  # a frame with its guard band, which periodic frames do without
    order: np.ndarray  # of all frames; those without a measured pixel come last
    brightness: np.ndarray  # each frame's mean intensity over the brightest's, in the stack's order
    weights: np.ndarray  # in `order`
    amplitudes: Tensor
    kept: Tensor | None
    scale: float
    pedestal: float
    background: float

    @property
    def kind(self) -> Hashable:
        """What recordings must have in common to be swept together."""
        radii = tuple(self.optics.pupils(self.padded).radii)
        return self.amplitudes.shape, self.padded, radii, self.kept is None

    @classmethod
    def of(
        cls,
        intensities: np.ndarray,
        mask: np.ndarray,
        optics: Instrument,
        device: torch.device,
        padded: Shape | None = None,
    ) -> Self:
        """Take (frames, rows, columns) intensities, which are zero where `mask` is False."""
        shape, means = mask[0].shape, frame_means(intensities, mask)
        level = max(float(np.nanmax(means)), 0.0)
        brightness, pupils = means / (level or 1), optics.pupils(shape)
        order = _order(np.where(np.isfinite(means), pupils.distances, np.inf))
        used, inner = order[: np.isfinite(means).sum()], order[:INNER]
        if padded is None:
            periodic = wraps_around(intensities[inner], mask[inner])
            padded = shape if periodic else guarded_shape([optics], shape, GUARD)

        dim = np.argsort(means)[: math.ceil(len(used) / 2)]
        dim = dim[:: math.ceil(len(dim) / SAMPLED_FRAMES)]
        corner = dim, slice(SAMPLED_SIDE), slice(SAMPLED_SIDE)
        sample, known = intensities[corner] / np.float32(level or 1), mask[corner]
        noise = noise_level(noise_variances(sample, known), np.abs(sample).mean((1, 2)))
        pedestal = PEDESTAL * noise + 1e-12
        dark = brightness[dim].max() < DARK
        background = _background(sample, known, pupils.radii / shape) if dark else 0.0

        amplitudes = torch.from_numpy(intensities[used]).to(device)
        amplitudes.mul_(1 / (level or 1)).add_(pedestal)
        whole = (frame_counts(mask)[used] == mask[0].size).all()
        return cls(
            optics,
            padded,
            order,
            brightness,
            _weights(pupils.distances, brightness)[order],
            amplitudes.clamp_(min=0).sqrt_(),
            None if whole else torch.from_numpy(mask[used]).to(device),
            math.sqrt(level),
            pedestal,
            background,
        )


def _order(distances: np.ndarray) -> np.ndarray:
    """Outward, but for the inner frames, which are spread over the whole bright field.

    Those are dealt to their groups like cards, so that the frames of a group overlap little.
    """
    outward, count = np.argsort(distances, kind="stable"), min(INNER, np.isfinite(distances).sum())
    near = max(count, np.count_nonzero(distances < INNER_REACH))
    inner = np.linspace(0, near - 1, count).round().astype(int)
    dealt = np.argsort(np.arange(count) % math.ceil(count / INNER_GROUP), kind="stable")
    return np.concatenate([outward[inner[dealt]], np.delete(outward, inner)])


def _weights(distances: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """Less near the rim, unless the whole bright field lies there."""
    weights = np.clip(((distances - 1) / RIM_RADII) ** 2, RIM_WEIGHT, 1)
    return np.minimum(1, weights / weights[brightness > BRIGHT].max(initial=RIM_WEIGHT))


def _background(intensities: np.ndarray, mask: np.ndarray, radii: np.ndarray) -> float:
    """The light in dark-field frames that cannot be coherent, for want of contrast.

    Speckle varies by at least its own mean. Neighbouring pixels share the part of that variance
    which an Airy pattern gives for a pupil of these radii, in cycles per pixel.
    """
    shared = np.mean((j1(2 * np.pi * radii) / (np.pi * radii)) ** 2)
    counts = np.maximum(frame_counts(mask), 1)
    coherent = np.sqrt(np.maximum(structure(intensities, mask), 0) / counts / shared)
    return max(0.0, float(np.median(intensities.sum((1, 2)) / counts - coherent)))
