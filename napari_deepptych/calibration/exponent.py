"""Telling amplitudes from intensities.

Light that a specimen scatters shows twice: as contrast in bright-field frames, and as the
brightness of dark-field ones. The two agree only if the frames are taken for what they are, or if
the dark field was exposed for longer. The bright-field frames alone then tell which it is.
"""

from collections.abc import Generator

import numpy as np
import scipy.fft

from ..optics.instruments import Instrument, Pupils
from .quality import filled, structure
from .residuals import innermost, unexplained
from .short_fit import fitted_frames
from .trials import FEWEST_FRAMES, cut_out

# The dark field's signal over what the contrast predicts. Real boards dim it to a tenth, and
# vignetting lifts it a few times. The wrong kind moves it ten to a thousand times.
DIMMEST, BRIGHTEST = 1 / 30, 3
# Dark-field frames this many radii out are compared: near ones leak, far ones are noise.
DARK_FIELD = (1.1, 2.0)
# Slow phase lights the nearest without showing any contrast, so an excess is looked for this far.
BEYOND_SLOW_PHASE = 1.6
FRAMES, FITTED_FRAMES = 6, 13
# True intensities fit the bright field better than their squares by this factor, unless the
# specimen is too faint to tell.
CLEARLY_BETTER = 1.25
# Steep phase also lights the dark field, and then leaves more than this unexplained either way.
MOST_UNEXPLAINED = 0.1


def is_mistaken(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, exponent: float
) -> Generator[None, None, bool]:
    """Say whether `amplitudes ** exponent`, for 2 or ½, are likelier to be the true amplitudes."""
    order = innermost(optics, mask, len(mask))
    pupils = optics.pupils(mask[0].shape)
    distances = pupils.distances[order]
    bright = order[distances < 0.95]
    dark = order[(distances > DARK_FIELD[0]) & (distances < DARK_FIELD[1])]
    if exponent > 1:
        dark = dark[np.argsort(np.abs(pupils.distances[dark] - BEYOND_SLOW_PHASE))]
    # Lit from the axis alone, a phase specimen scatters without showing any contrast.
    if len(bright) < FEWEST_FRAMES or not len(dark):
        return False
    groups = bright[-FRAMES:], dark[:FRAMES]
    lit, unlit = (np.abs(filled(amplitudes[frames], mask[frames])) for frames in groups)
    passed = [_passed(pupils, mask[0].shape, frames) for frames in groups]
    stated, other = (
        _excess(lit ** (2 * power), unlit ** (2 * power), *passed) for power in (1, exponent)
    )
    if exponent < 1:  # nobody exposes the dark field for less long
        return stated < DIMMEST < other
    if stated < BRIGHTEST or other < DIMMEST:
        return False
    return (yield from _squares_fit(amplitudes, mask, optics, bright[:FITTED_FRAMES]))


def _squares_fit(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, frames: np.ndarray
) -> Generator[None, None, bool]:
    """Say whether the squares of these frames can be fitted, and about as well as the frames."""
    values, mask, cameras = cut_out(amplitudes, mask, optics, frames)
    if not values.any((1, 2)).all():
        return False
    values = np.abs(values) / values.max()
    stated = yield from fitted_frames(values, mask, cameras)
    other = np.sqrt((yield from fitted_frames(values**2, mask, cameras)))
    left, other_left = (np.square(one - values)[mask].sum() for one in (stated, other))
    explained = unexplained(values, other, mask) < MOST_UNEXPLAINED
    return bool(explained and other_left < CLEARLY_BETTER * left)


def _passed(pupils: Pupils, shape: tuple[int, ...], frames: np.ndarray) -> np.ndarray:
    """The share of these frames' pupils that pass each frequency or its opposite."""
    samples = np.stack(np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij"), -1)
    centres = np.concatenate([pupils.centres[frames], -pupils.centres[frames]])
    inside = [np.linalg.norm((samples - centre) / pupils.radii, axis=-1) < 1 for centre in centres]
    return np.asarray(np.mean(inside, axis=0))


def _excess(lit: np.ndarray, unlit: np.ndarray, by_lit: np.ndarray, by_unlit: np.ndarray) -> float:
    """The dark field's signal over what the contrast predicts."""
    level = lit.mean() + 1e-30
    contrast = np.abs(scipy.fft.fft2(lit / level, norm="forward")) ** 2
    scattered = contrast.mean(0) / (2 * np.maximum(by_lit, 0.25))
    # Speckle varies by about its own mean, and unlike the mean that owes nothing to stray light.
    speckle = structure(unlit, np.ones(unlit.shape, bool)).clip(0) / unlit[0].size
    signal = np.median(np.minimum(np.sqrt(speckle), unlit.mean((1, 2))))
    return float(signal / level / ((scattered * by_unlit).sum() + 1e-30))
