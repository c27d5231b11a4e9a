"""What single frames show: brightness, noise, saturation, hot pixels and periodicity.

Stacks here are (frames, rows, columns), and zero wherever their mask is False.
"""

import math

import numpy as np
import scipy.ndimage

from ..acquisition import Acquisition
from ..optics.instruments import LedArray

# The top value is a ceiling if this many pixels reach it, and this many times more than the next.
CEILING_PIXELS, CEILING_PILE_UP = 20, 3
# A hot pixel stands this far above the noise, and above what its neighbours gain. Lower values
# find fainter ones, but begin to take specks of the specimen.
HOT_SIGMAS, HOT_OVER_NEIGHBOURS, HOT_FRAMES = 5, 6, 24
# Photons are counted where dim frames have fewer per pixel, and agree on their size within this
# factor. With more, or with other noise, the misfit of amplitudes serves as well.
FEW_PHOTONS, PHOTON_SPREAD = 8, 2.0
# Frames wrap around if the step across their border is within this factor of the steps beside it.
PERIODIC_STEP = 1.5
# With fewer measured pairs across the border than this, the step cannot be judged.
BORDER_PAIRS = 100
# Smaller frames are taken as stated; so are periodic ones, or a camera array's, that keep less.
SMALLEST_SIDE, SPARSE = 16, 0.5


def signed_square(amplitudes: np.ndarray) -> np.ndarray:
    """Intensities that stay negative where noise made the amplitudes so."""
    return np.asarray(amplitudes * np.abs(amplitudes))


def frame_counts(mask: np.ndarray) -> np.ndarray:
    """Each frame's measured pixels. What a broadcast mask repeats is counted only once."""
    distinct = mask[tuple(slice(None if stride else 1) for stride in mask.strides)]
    counts = np.array([np.count_nonzero(frame) for frame in distinct])
    return np.broadcast_to(counts * (mask[0].size // distinct[0].size), len(mask))


def frame_means(stack: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each frame's mean over its measured pixels; NaN if it has none."""
    counts = frame_counts(mask)
    return np.asarray(stack.sum((1, 2), dtype=float) / np.where(counts, counts, np.nan))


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


def noise_variances(intensities: np.ndarray, mask: np.ndarray, order: int = 4) -> np.ndarray:
    """Each frame's white noise, or 0 if too few pixels adjoin for that to be told.

    It is read at the corner of the frame's spectrum, which the pupil does not reach. Differences
    of a higher `order` keep closer to that corner: less signal leaks in, and fewer samples count.
    """
    variances = np.zeros(len(mask))
    for index, (frame, known) in enumerate(zip(intensities, mask, strict=True)):
        corner = np.diff(np.diff(np.where(known, frame, np.nan), order, axis=0), order, axis=1)
        corner = corner[np.isfinite(corner)] / math.comb(2 * order, order)  # Σ of their squares
        variances[index] = corner @ corner / max(1, len(corner))
    return variances


def noise_level(variances: np.ndarray, means: np.ndarray) -> float:
    """From dim frames' variances and mean intensities: their noise, or one photon if more."""
    photon = variances.mean() / (means.mean() + 1e-30)  # under shot noise
    return float(max(variances.mean() ** 0.5, photon))


def photon_size(intensities: np.ndarray, mask: np.ndarray) -> float:
    """The intensity of one photon, if the dimmer frames hold few and show only shot noise; or 0.

    Under shot noise alone, every frame's variance is its mean times that intensity.
    """
    means = frame_means(intensities, mask)
    dim = np.flatnonzero((means > 0) & (means <= np.nanpercentile(means, 70)))
    if not len(dim) or intensities.min() < 0:
        return 0.0
    sizes = noise_variances(intensities[dim], mask[dim], order=10) / means[dim]
    low, photon, high = np.percentile(sizes, [15, 40, 85])
    few = np.median(means[dim]) < FEW_PHOTONS * photon
    return float(photon) if few and high < PHOTON_SPREAD * low else 0.0


def structure(stack: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """What neighbouring pixels of each frame have in common, to which noise adds nothing.

    This is Σ pixel·neighbour about the frame's mean, averaged over both directions.
    """
    stack = stack * mask
    stack = (stack - np.nan_to_num(frame_means(stack, mask))[:, None, None].astype("f")) * mask
    pairs = (stack[:, 1:], stack[:, :-1]), (stack[..., 1:], stack[..., :-1])
    return np.asarray(sum(np.einsum("lij,lij->l", *pair) for pair in pairs) / 2)


def wraps_around(amplitudes: np.ndarray, mask: np.ndarray) -> bool:
    """Say whether frames go on smoothly across their borders, as only simulations do."""
    if min(mask.shape[1:]) < 4:
        return True
    for axis in (1, 2):
        lines, known = (
            np.take(a, [-2, -1, 0, 1], axis).swapaxes(0, axis) for a in (amplitudes, mask)
        )
        pairs = known[1:] & known[:-1]
        counts = pairs.sum((1, 2))
        if counts.min() >= BORDER_PAIRS:
            before, across, after = (np.abs(np.diff(lines, axis=0)) * pairs).sum((1, 2)) / counts
            if across > PERIODIC_STEP * max(before, after):
                return False
    return True


def beyond_calibration(acquisition: Acquisition, amplitudes: np.ndarray, mask: np.ndarray) -> bool:
    """Say whether one channel is too small, or a simulation too sparse, to show its instrument."""
    if min(acquisition.frame_shape) < SMALLEST_SIDE:
        return True
    used = np.count_nonzero(mask.any((1, 2))) * mask[0].size
    if acquisition.bayer or np.count_nonzero(mask) >= SPARSE * used:
        return False
    return not isinstance(acquisition.optics, LedArray) or wraps_around(amplitudes, mask)


def filled(stack: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fill each gap from the pixels around it, or with its frame's mean if they are gaps too."""
    if mask.all():
        return stack
    total, weight = (
        scipy.ndimage.gaussian_filter(a, (0, 0.8, 0.8)) for a in (stack, mask.astype(np.float32))
    )
    means = np.nan_to_num(frame_means(stack, mask))[:, None, None]
    return np.where(mask, stack, (total + 1e-3 * means) / (weight + 1e-3)).astype(np.float32)
