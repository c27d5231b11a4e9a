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
    undershoot,
    wraps_around,
)
from .survey import BRIGHT, DARK, SLACK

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
# A frame counts half if its light is off by this share, RMS over so many cells each way.
# Less also takes out frames that a strong specimen dims; more lets vignetting into the phase.
UNEVEN, CELLS = 0.25, 4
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
        *,
        cut_out: bool = False,
    ) -> Self:
        """Take (frames, rows, columns) intensities, which are zero where `mask` is False.

        Frames that were `cut_out` of larger ones are not periodic, whatever their borders show.
        """
        shape, means = mask[0].shape, frame_means(intensities, mask)
        level = max(float(np.nanmax(means)), 0.0)
        brightness, pupils = means / (level or 1), optics.pupils(shape)
        order = _order(np.where(np.isfinite(means), pupils.distances, np.inf))
        used, inner = order[: np.isfinite(means).sum()], order[:INNER]
        periodic = not cut_out and wraps_around(intensities[inner], mask[inner])

        dim = np.argsort(means)[: math.ceil(len(used) / 2)]
        dim = dim[:: math.ceil(len(dim) / SAMPLED_FRAMES)]
        corner = dim, slice(SAMPLED_SIDE), slice(SAMPLED_SIDE)
        sample, known = intensities[corner] / np.float32(level or 1), mask[corner]
        noise = noise_level(noise_variances(sample, known), np.abs(sample).mean((1, 2)))
        pedestal = PEDESTAL * noise + undershoot(sample) + 1e-12
        weights = _rim_weights(pupils.distances, brightness)
        background = _background(sample, known, pupils.radii / shape)
        # A rough specimen has no dark field. A camera's offset only lifts it.
        lifted = background * (pupils.distances[dim].min() > 1)
        if brightness[dim].max() - lifted < DARK * (1 - lifted):
            weights *= _evenness(intensities, mask, pupils.distances, brightness)
        else:
            background = 0.0

        amplitudes = torch.from_numpy(intensities).to(device)[used]
        amplitudes.mul_(1 / (level or 1)).add_(pedestal)
        whole = (frame_counts(mask)[used] == mask[0].size).all()
        return cls(
            optics,
            shape if periodic else guarded_shape([optics], shape, GUARD),
            order,
            brightness,
            weights[order],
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
    outward = np.argsort(distances, kind="stable")
    count = min(INNER, int(np.isfinite(distances).sum()))
    near = max(count, int(np.count_nonzero(distances < INNER_REACH)))
    inner = np.linspace(0, near - 1, count).round().astype(int)
    dealt = np.argsort(np.arange(count) % math.ceil(count / INNER_GROUP), kind="stable")
    return np.concatenate([outward[inner[dealt]], np.delete(outward, inner)])


def _rim_weights(distances: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """Less near the rim, unless the whole bright field lies there."""
    weights = np.clip(((distances - 1) / RIM_RADII) ** 2, RIM_WEIGHT, 1)
    return np.minimum(1, weights / weights[brightness > BRIGHT].max(initial=RIM_WEIGHT))


def _evenness(
    intensities: np.ndarray, mask: np.ndarray, distances: np.ndarray, brightness: np.ndarray
) -> np.ndarray:
    """Less for frames near the bright field that are vignetted, or on the wrong side of the rim.

    Inside the rim, a frame should be lit like the central one, and outside not at all.
    """
    weights = np.ones(len(distances))
    near = np.flatnonzero((distances < 1 + SLACK) & np.isfinite(brightness))
    lit = brightness[near] > BRIGHT
    if lit.any():
        down, across = (np.eye(CELLS, dtype="f")[np.arange(n) * CELLS // n] for n in mask.shape[1:])
        sums, counts = (down.T @ stack[near] @ across for stack in (intensities, mask))
        cells = sums / np.maximum(counts, 1).astype(float)
        central = np.flatnonzero(lit)[distances[near][lit].argmin()]
        expected = cells[central] * (distances[near] < 1)[:, None, None]
        wrong = np.square(cells - expected).sum((1, 2), where=(counts * counts[central]) > 0)
        weights[near] = 1 / (1 + (wrong / np.square(UNEVEN * cells[central]).sum()) ** 2)
    return weights


def _background(intensities: np.ndarray, mask: np.ndarray, radii: np.ndarray) -> float:
    """The light in dark-field frames that cannot be coherent, for want of contrast.

    Speckle varies by at least its own mean. Neighbouring pixels share the part of that variance
    which an Airy pattern gives for a pupil of these radii, in cycles per pixel.
    """
    shared = np.mean((j1(2 * np.pi * radii) / (np.pi * radii)) ** 2)
    counts = np.maximum(frame_counts(mask), 1)
    coherent = np.sqrt(np.maximum(structure(intensities, mask), 0) / counts / shared)
    return max(0.0, float(np.median(intensities.sum((1, 2)) / counts - coherent)))
