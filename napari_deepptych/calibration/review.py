"""A second opinion on the survey, from sweeps.

The survey takes the specimen for weak, so steep phase or a black ground can mislead it. Sweeps hold
for any specimen, but reach only about a radian of aberration and leave the board where it is.
So they are also tried with the board centred on the frames' brightness, and around the best place.
They know no gains, which misleads them on a weak specimen. So a settled survey is not reviewed, and
where the two disagree, short fits with gains have the last word.
"""

from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch

from ..optics.aberrations import stated_terms, with_terms_added
from ..optics.instruments import CameraArray, Instrument
from ..optics.orientation import centres_in_radii, moved
from .pupils import TERMS
from .quality import signed_square
from .recording import RIM_RADII
from .residuals import innermost, unexplained
from .short_fit import fitted_frames
from .survey import DARK, SLACK, Survey, relative_brightness, square_orientations, survey
from .sweeping import MOST_DETAIL_LEFT, swept_pupil
from .trials import cut_out

# Enough for sweeps to read the noise and the stray light from the darker half.
FRAMES = 81
# The survey stands if sweeps from it leave less than this share of the detail.
SETTLED = 0.004
# What a rival must leave, over what stands: with the orientation as it is, and with another.
LEAD, TURNED_LEAD = 0.7, 0.5
# Another orientation is given its best place too, if it starts within this factor.
CLOSE = 1.3
# A board stays where it is if sweeps leave less than the first, or gain less than the second.
PLACED, PLACED_LEAD = 0.02, 0.85
# Its offset is searched by moves of this unit, in radii. The dip at the right one is four wide.
OFFSET_UNIT = 0.03
LEAPS, STEPS = list(product((0, -3, 3), repeat=2)), [(1, 0), (-1, 0), (0, 1), (0, -1)]


class _Trial(NamedTuple):
    left: float  # the share of the central frames' detail that sweeps leave
    survey: Survey


type _Trying = Generator[None, None, _Trial]


def reviewed_survey(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, *, rivals: bool = True
) -> Generator[None, None, Survey]:
    """The `survey`, unless sweeps from the stated board, turned or moved, explain clearly more."""
    found = yield from survey(amplitudes, mask, optics, rivals=rivals)
    shifted = isinstance(optics, CameraArray) and optics.shifts_px is not None
    if found.settled or found.contradiction or shifted or optics.pupil is not None:
        return found
    swept = yield from _second_opinion(amplitudes, mask, optics, found, rivals)
    if swept is found or not found.confirmed:
        return swept
    own = yield from _left_by_fit(amplitudes, mask, found.closest)
    other = yield from _left_by_fit(amplitudes, mask, swept.closest)
    return found if own < LEAD * other else swept


def _left_by_fit(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument
) -> Generator[None, None, float]:
    amplitudes, mask, cameras = cut_out(amplitudes, mask, optics, innermost(optics, mask))
    if not amplitudes.any((1, 2)).all():
        return np.inf
    return unexplained(amplitudes, (yield from fitted_frames(amplitudes, mask, cameras)), mask)


def _second_opinion(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, found: Survey, rivals: bool
) -> Generator[None, None, Survey]:
    """What sweeps prefer: `found` itself, unless something else explains clearly more."""
    tried, by_left = partial(_tried, amplitudes, mask), attrgetter("left")
    own = _Trial((yield from tried(found, found.closest)).left, found)
    if own.left < SETTLED:
        return found
    brightness = np.nan_to_num(relative_brightness(signed_square(amplitudes), mask))
    own = min(own, (yield from tried(found, _centred(found.closest, brightness))), key=by_left)
    others = []
    for turned, cause in square_orientations(optics, rivals):
        guess = Survey(turned, None, cause, confirmed=True)
        as_is = yield from tried(guess, turned)
        trial = min(as_is, (yield from tried(guess, _centred(turned, brightness))), key=by_left)
        if cause != found.correction:
            others.append(trial)
        elif trial.left < LEAD * own.left:
            own = trial
    others.sort(key=by_left)
    close = others and others[0].left < CLOSE * own.left
    if own.survey is found and not close:  # the survey's offset is finer than the search's
        return found
    place = partial(_placed, tried=tried, dark=brightness < DARK)
    placed = yield from place(own)
    if not close:
        return placed.survey
    rival, second = (yield from place(others[0])), min([own, *others[1:]], key=by_left)
    most = min(TURNED_LEAD * second.left, LEAD * placed.left, MOST_DETAIL_LEFT)
    return rival.survey if rival.left < most else placed.survey


def _placed(
    start: _Trial, tried: Callable[[Survey, Instrument], _Trying], dark: np.ndarray
) -> _Trying:
    """Search for the board's offset. A fit is slow to change it, as the field makes up for it.

    No more `dark` frames may come to lie in the bright field: sweeps would gain by dropping them.
    """
    if not PLACED < start.left < MOST_DETAIL_LEFT:  # beyond that, it would follow chance
        return start
    optics, place = start.survey.closest, (0, 0)
    centres, trials = centres_in_radii(optics), dict[tuple[int, int], _Trial]()

    def misplaced(at: np.ndarray) -> int:
        return int(np.count_nonzero(np.hypot(*at[dark].T) < 1 - RIM_RADII))

    allowed = misplaced(centres)
    for moves in (LEAPS, STEPS):
        before = None
        while place != before and np.hypot(*place) * OFFSET_UNIT < SLACK:
            row, column = before = place
            for down, across in moves:
                near = row + down, column + across
                there = centres + OFFSET_UNIT * np.array(near)
                if near not in trials and misplaced(there) <= allowed:
                    trials[near] = yield from tried(start.survey, moved(optics, there))
            place = min(trials, key=lambda near: trials[near].left)
    return trials[place] if trials[place].left < PLACED_LEAD * trials[0, 0].left else start


def _centred(optics: Instrument, brightness: np.ndarray) -> Instrument:
    """A specimen without tilt scatters about as much to one side as to the other."""
    centres, light = centres_in_radii(optics), np.maximum(brightness - np.median(brightness), 0)
    return moved(optics, centres - light @ centres / (light.sum() + 1e-30))


def _tried(amplitudes: np.ndarray, mask: np.ndarray, guess: Survey, optics: Instrument) -> _Trying:
    """The guess tuned to this instrument, by `swept_pupil` on the middle of the inner frames."""
    amplitudes, mask, cameras = cut_out(amplitudes, mask, optics, innermost(optics, mask, FRAMES))
    if not amplitudes.any():
        return _Trial(np.inf, guess)
    found, left = yield from swept_pupil(amplitudes, mask, cameras, torch.device("cpu"))
    terms = stated_terms(found, TERMS) - stated_terms(cameras, TERMS)
    return _Trial(left, replace(guess, tuned=with_terms_added(optics, terms)))
