"""What single frames show: brightness, noise, photons and periodicity.

Stacks here are (frames, rows, columns), and zero wherever their mask is False.
"""

import math

import numpy as np
import scipy.ndimage

from ..acquisition import Acquisition
from ..optics.instruments import LedArray

# Photons are counted where dim frames have fewer per pixel, and agree on their size within this
# factor. With more, or with other noise, the misfit of amplitudes serves as well.
FEW_PHOTONS, PHOTON_SPREAD = 8, 2.0
# A frame with fewer lit pixels than this tells little of its noise, and might as well be black.
LIT_PIXELS = 100
# With more of its pixels at exactly zero than this, a stack has lost light to rounding.
BLACK_SHARE = 0.25
# Nearly all negative values lie within this many times the RMS of a frame's negative part.
UNDERSHOOT_RMS = 3
# Frames wrap around if the step across their border is within this factor of the steps beside it.
PERIODIC_STEP = 1.5
# The same for steps summed over this many pixels, where a sharp periodic field stands out more.
STRETCH, PERIODIC_STRETCH = 8, 2.1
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


def shows_light(stack: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Mark the frames that hold more than a few lone photons."""
    lit = np.count_nonzero(stack, axis=(1, 2))
    return np.asarray(lit > np.minimum(LIT_PIXELS, frame_counts(mask) / 2))


def noise_variances(intensities: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each frame's white noise, or 0 if too few pixels adjoin for that to be told."""
    pairs = zip(intensities, mask, strict=True)
    return np.array([_noise_and_light(frame, known, 4)[0] for frame, known in pairs])


def _noise_and_light(frame: np.ndarray, known: np.ndarray, order: int) -> tuple[float, float]:
    """The variance of white noise, and the mean intensity of the pixels at which that was read.

    It is read at the corner of the frame's spectrum, which the pupil does not reach. Differences
    of a higher `order` keep closer to that corner: less signal leaks in, and fewer samples count.
    """
    corner = np.diff(np.diff(np.where(known, frame, np.nan), order, axis=0), order, axis=1)
    read, edge = np.isfinite(corner), slice(order // 2, -order // 2)
    corner = corner[read] / math.comb(2 * order, order)  # Σ of their squares
    count = max(1, len(corner))
    return float(corner @ corner) / count, float(frame[edge, edge].sum(where=read)) / count


def noise_level(variances: np.ndarray, means: np.ndarray) -> float:
    """From dim frames' variances and mean intensities: their noise, or one photon if more."""
    photon = variances.mean() / (means.mean() + 1e-30)  # under shot noise
    return float(max(variances.mean() ** 0.5, photon))


def rounding_step(intensities: np.ndarray, mask: np.ndarray) -> float:
    """The least intensity that the camera records, if it takes much of the stack for none; or 0."""
    seen = mask & intensities.any(0)  # a border that is black in all frames tells nothing
    if np.count_nonzero(seen & (intensities == 0)) <= BLACK_SHARE * np.count_nonzero(seen):
        return 0.0
    return float(intensities.min(where=intensities > 0, initial=intensities.max()))


def undershoot(intensities: np.ndarray) -> float:
    """How far noise takes dim frames below zero, once a dark level is subtracted; or 0.

    Their root is fitted, which is far from linear near zero, so they are first raised this much.
    """
    return UNDERSHOOT_RMS * math.sqrt(np.square(np.minimum(intensities, 0)).mean())


def photon_size(intensities: np.ndarray, mask: np.ndarray) -> float:
    """The intensity of one photon, if the dimmer frames hold few and show only shot noise; or 0.

    Under shot noise alone, every frame's variance is its mean times that intensity.
    """
    means, telling = frame_means(intensities, mask), shows_light(intensities, mask)
    if not telling.any() or intensities.min() < 0:
        return 0.0
    dim = np.flatnonzero(telling & (means <= np.percentile(means[telling], 70)))
    read = (_noise_and_light(intensities[index], mask[index], 10) for index in dim)
    sizes = [variance / light for variance, light in read if light] or [0.0]
    low, photon, high = np.percentile(sizes, [15, 40, 85])
    few = np.nanpercentile(means, 35) < FEW_PHOTONS * photon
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
        if counts.min() < BORDER_PAIRS:
            continue
        steps = np.diff(lines, axis=0) * pairs
        # Noise hides a faint step, unless it is summed along the border of the bright frames.
        stretches = np.add.reduceat(steps, np.arange(0, steps.shape[2], STRETCH), 2)
        stretches = stretches * np.square(lines, dtype=float).mean((0, 2))[:, None]
        for heights, factor in ((steps, PERIODIC_STEP), (stretches, PERIODIC_STRETCH)):
            before, across, after = np.abs(heights).sum((1, 2)) / counts
            if across > factor * max(before, after):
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
