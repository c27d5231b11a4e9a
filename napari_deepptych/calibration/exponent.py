"""Telling amplitudes from intensities, by how bright the dark field is for the contrast.

Light that a specimen scatters shows twice: as contrast in bright-field frames, and as the
brightness of dark-field ones. The two agree only if the frames are taken for what they are.
"""

import numpy as np
import scipy.fft

from ..optics.instruments import Instrument, Pupils
from .quality import filled
from .residuals import innermost

# The stated kind is doubted if it misses by the first factor, and the other by under the second.
FAR_OFF, NEAR = 8, 4
# Dark-field frames this many radii out are compared: near ones leak, far ones are noise.
DARK_FIELD = (1.1, 1.7)
FRAMES = 6


def fits_better(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, exponent: float
) -> bool:
    """Say whether `amplitudes ** exponent` are clearly the true amplitudes."""
    order = innermost(optics, mask, len(mask))
    pupils = optics.pupils(mask[0].shape)
    distances = pupils.distances[order]
    bright = order[distances < 0.9][-FRAMES:]
    dark = order[(distances > DARK_FIELD[0]) & (distances < DARK_FIELD[1])][:FRAMES]
    if not len(bright) or not len(dark):
        return False
    lit, unlit = (np.abs(filled(amplitudes[frames], mask[frames])) for frames in (bright, dark))
    passed = _passed(pupils, mask[0].shape, bright), _passed(pupils, mask[0].shape, dark)
    stated, other = (
        _mismatch(lit ** (2 * power), unlit ** (2 * power), *passed) for power in (1, exponent)
    )
    return stated > FAR_OFF and other < NEAR


def _passed(pupils: Pupils, shape: tuple[int, ...], frames: np.ndarray) -> np.ndarray:
    """The share of these frames' pupils that pass each frequency or its opposite."""
    samples = np.stack(np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij"), -1)
    centres = np.concatenate([pupils.centres[frames], -pupils.centres[frames]])
    inside = [np.linalg.norm((samples - centre) / pupils.radii, axis=-1) < 1 for centre in centres]
    return np.asarray(np.mean(inside, axis=0))


def _mismatch(
    lit: np.ndarray, unlit: np.ndarray, by_lit: np.ndarray, by_unlit: np.ndarray
) -> float:
    """The factor, at least 1, between the dark field's signal and what the contrast predicts."""
    level = lit.mean() + 1e-30
    contrast = np.abs(scipy.fft.fft2(lit / level, norm="forward")) ** 2
    scattered = contrast.mean(0) / (2 * np.maximum(by_lit, 0.25))
    # Speckle varies by about its own mean, and unlike the mean that owes nothing to stray light.
    signal = min(unlit.std((1, 2)).mean(), unlit.mean())
    ratio = (signal / level + 1e-30) / ((scattered * by_unlit).sum() + 1e-30)
    return float(max(ratio, 1 / ratio))
