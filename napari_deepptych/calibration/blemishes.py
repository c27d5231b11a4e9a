"""Pixels that no model explains: saturated and hot ones, and spikes.

Stacks here are (frames, rows, columns), and zero wherever their mask is False.
"""

import math

import numpy as np
import scipy.ndimage

from ..acquisition import Acquisition
from ..optics.instruments import Instrument
from .quality import frame_means, noise_level, noise_variances

# The top value is a ceiling if this many pixels reach it, and this many times more than the next.
CEILING_PIXELS, CEILING_PILE_UP = 20, 3
# A hot pixel stands this far above the noise, and above what its neighbours gain. Lower values
# find fainter ones, but begin to take specks of the specimen.
HOT_SIGMAS, HOT_OVER_NEIGHBOURS, HOT_FRAMES = 5, 6, 24
# A spike stands this many times higher than the noise and its neighbours. The image of a point does
# not, as long as the pupil's radius is below this many cycles per pixel.
SPIKE_OVER, SPIKE_RADIUS = 12, 0.42
# The noise is read from this many of the dimmer frames.
NOISE_FRAMES = 12


def saturated(acquisition: Acquisition) -> np.ndarray:
    """Mark the measured pixels that lie at the camera's ceiling, shaped like the frames."""
    frames, measured = acquisition.frames, acquisition.measured
    top = frames.max(where=measured, initial=0)
    full = (frames == top) & measured
    count = np.count_nonzero(full)
    if count >= CEILING_PIXELS:
        second = frames.max(where=measured & ~full, initial=0)
        piled = count > CEILING_PILE_UP * np.count_nonzero((frames == second) & measured)
        lowest = frames.min(where=measured & full.any((-2, -1), keepdims=True), initial=top)
        blank = frames.dtype.kind == "f" and lowest > 0.999 * top  # a simulation of nothing
        if piled and not blank:
            return np.asarray(full)
    return np.zeros_like(full)


def hot_pixels(intensities: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Mark the lone pixels that stay bright in the darkest frames, shaped like one frame."""
    means = frame_means(intensities, mask)
    darkest = np.argsort(means)[: min(HOT_FRAMES, np.isfinite(means).sum() // 2)]
    if len(darkest) < 4:
        return np.zeros(mask.shape[1:], bool)
    values = np.where(mask[darkest], intensities[darkest], np.float32(0))
    usual, high = np.sort(values, axis=0)[[len(darkest) // 4, -(len(darkest) // 4)]]
    excess = usual - scipy.ndimage.median_filter(usual, 5)
    ring = np.arange(9).reshape(3, 3) != 4
    beside = scipy.ndimage.maximum_filter(excess, footprint=ring, mode="constant")
    least = np.maximum(HOT_SIGMAS * values.std(0).mean(), HOT_OVER_NEIGHBOURS * beside)
    return np.asarray((excess > least) & (excess > high - usual))  # the specimen comes and goes


def spikes(intensities: np.ndarray, mask: np.ndarray, optics: Instrument) -> np.ndarray:
    """Mark the lone bright pixels of single frames, as from cosmic rays or a blinking pixel."""
    found, means, shape = np.zeros(mask.shape, bool), frame_means(intensities, mask), mask[0].shape
    lit = np.flatnonzero(intensities.any((1, 2)))  # an empty frame does not show a photon's size
    if not len(lit) or (optics.pupils(shape).radii / shape).max() >= SPIKE_RADIUS:
        return found
    dim = lit[means[lit] <= np.median(means[lit])]
    dim = dim[:: math.ceil(len(dim) / NOISE_FRAMES)]
    variances = noise_variances(intensities[dim], mask[dim])
    lights = frame_means(np.abs(intensities[dim]), mask[dim])
    # Frame by frame, since a spike spoils the estimate of its own.
    noise = np.percentile(list(map(noise_level, variances, lights, strict=True)), 70)
    darkest = np.nanargmin(means)
    black = np.percentile(intensities[darkest][mask[darkest]], 10)
    for marks, frame, known, mean in zip(found, intensities, mask, means, strict=True):
        rows, columns = np.argwhere(frame[1:-1, 1:-1] > mean + SPIKE_OVER * noise).T + 1
        around = rows + np.c_[[-1, 0, 0, 1]], columns + np.c_[[0, -1, 1, 0]]
        lone = frame[rows, columns] - black > SPIKE_OVER * (frame[around].max(0) - black)
        marks[rows, columns] = lone & known[around].all(0)
    return found
