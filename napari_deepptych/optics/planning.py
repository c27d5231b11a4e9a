"""Which frames to record when there is time for only some."""

import numpy as np

from ..errors import InputError
from .instruments import Instrument

# The spectrum is sampled this many times per pupil radius.
SAMPLES_PER_RADIUS = 6
# A frequency's power falls as this power of its distance from the centre. Specimens fall faster,
# but the result should not give up its resolution for a slightly cleaner bright field.
FALL_OFF = 1.0
# Magnitudes fix a frequency only once several pupils overlap on it: its worth by their number.
WORTH = (0.0, 0.3, 1.0, 1.25, 1.35, 1.4)


def choose_frames(optics: Instrument, budget: int) -> list[int]:
    """Propose `budget` LEDs or cameras to record, as frame numbers counted from 0.

    The bright field comes first, since calibration rests on it. Each further frame is the one
    that adds most to the overlapping cover of the spectrum, with low frequencies counting more.
    """
    if not 1 <= budget <= len(optics):
        raise InputError(f"budget is {budget}. Give a number of frames from 1 to {len(optics)}.")
    pupils = optics.pupils((1, 1))
    centres, distances = pupils.centres / pupils.radii, pupils.distances
    span = np.arange(-SAMPLES_PER_RADIUS, SAMPLES_PER_RADIUS + 1)
    disc = np.argwhere(np.hypot(span[:, None], span) <= SAMPLES_PER_RADIUS) - SAMPLES_PER_RADIUS
    seen = np.rint(SAMPLES_PER_RADIUS * centres)[:, None] + disc  # (frames, samples, 2)
    places, index = np.unique(seen.reshape(-1, 2), axis=0, return_inverse=True)
    index = index.reshape(len(centres), -1)
    power = np.maximum(np.hypot(*places.T), SAMPLES_PER_RADIUS) ** -FALL_OFF
    gains, cover = np.diff(WORTH, append=WORTH[-1]), np.zeros(len(places), int)
    bright = np.argsort(distances, kind="stable")[: np.count_nonzero(distances < 1)].tolist()
    chosen: list[int] = []
    while len(chosen) < budget:
        merit = (power * gains[np.minimum(cover, len(gains) - 1)])[index].sum(1)
        merit[chosen] = -1
        # A dense board has more bright field than is needed: it may take a third of the budget.
        early = len(chosen) < min(len(bright), max(1, budget // 3))
        if early:
            merit[np.setdiff1d(np.arange(len(merit)), bright if chosen else bright[:1])] = -1
        chosen.append(int(merit.argmax()))
        cover[index[chosen[-1]]] += 1
    return sorted(chosen)
