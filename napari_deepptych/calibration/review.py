"""A second opinion on the survey, from sweeps.

The survey takes the specimen for weak, so steep phase or a black ground can mislead it. Sweeps hold
for any specimen, but reach only about a radian of aberration and leave the board where it is.
So they are also tried with the board centred on the frames' brightness.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np
import torch

from ..optics.aberrations import stated_terms, with_terms_added
from ..optics.instruments import CameraArray, Instrument
from ..optics.orientation import centres_in_radii, moved
from .pupils import TERMS
from .quality import frame_means, signed_square
from .residuals import innermost
from .survey import Survey, square_orientations, survey
from .sweeping import MOST_DETAIL_LEFT, swept_pupil
from .trials import cut_out

# Enough for sweeps to read the noise and the stray light from the darker half.
FRAMES = 81
# The survey stands if sweeps from it leave less than this share of the detail.
SETTLED = 0.004
# What they must leave from elsewhere, over that: with the orientation as it is, and with another.
LEAD, TURNED_LEAD = 0.7, 0.5


def reviewed_survey(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, *, rivals: bool = True
) -> Generator[None, None, Survey]:
    """The `survey`, unless sweeps from the stated board, turned or not, explain clearly more."""
    found = yield from survey(amplitudes, mask, optics, rivals=rivals)
    shifted = isinstance(optics, CameraArray) and optics.shifts_px is not None
    if found.contradiction or shifted or optics.pupil is not None:
        return found
    _, left = yield from _swept(amplitudes, mask, found.closest)
    if left < SETTLED:
        return found
    brightness = np.nan_to_num(frame_means(signed_square(amplitudes), mask))
    tuned, share = yield from _swept(amplitudes, mask, _centred(found.closest, brightness))
    if share < left:
        found, left = replace(found, tuned=tuned), share
    trials = []
    for turned, cause in square_orientations(optics, rivals):
        for placed in (turned, _centred(turned, brightness)):
            tuned, share = yield from _swept(amplitudes, mask, placed)
            trials.append((share, Survey(turned, tuned, cause, confirmed=True)))
    trials.sort(key=lambda trial: trial[0])
    least, best = trials[0]
    if best.correction == found.correction:
        return best if least < LEAD * left else found
    second = min([left, *(share for share, one in trials if one.correction != best.correction)])
    return best if least < min(TURNED_LEAD * second, MOST_DETAIL_LEFT) else found


def _centred(optics: Instrument, brightness: np.ndarray) -> Instrument:
    """A specimen without tilt scatters about as much to one side as to the other."""
    centres, light = centres_in_radii(optics), np.maximum(brightness - np.median(brightness), 0)
    return moved(optics, centres - light @ centres / (light.sum() + 1e-30))


def _swept(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument
) -> Generator[None, None, tuple[Instrument, float]]:
    """`swept_pupil`, on the middle of the inner frames."""
    amplitudes, mask, cameras = cut_out(amplitudes, mask, optics, innermost(optics, mask, FRAMES))
    if not amplitudes.any():
        return optics, np.inf
    found, left = yield from swept_pupil(amplitudes, mask, cameras, torch.device("cpu"))
    return with_terms_added(optics, stated_terms(found, TERMS) - stated_terms(cameras, TERMS)), left
