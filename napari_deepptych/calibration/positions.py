"""Settling positions where the data leave them open, or ask for no change."""

import numpy as np

from ..forward.model import power
from ..optics.instruments import CameraArray, Instrument
from ..optics.orientation import centres_in_radii, moved, placed_like
from .estimate import Estimate

# Moves smaller than this, in samples RMS, are noise of the fit. One pupil alone must move four
# times as far to count.
LEAST_MOVE = 0.2
# A common offset is known less well, since it shows only as a tilt of the phase.
LEAST_OFFSET = 0.6
# A specimen has a tilt only if its field keeps this much in step over a sixteenth of the frame.
LEAST_COHERENCE = 0.3


def keep_single_moves(estimate: Estimate, before: Instrument, frames: np.ndarray) -> bool:
    """Put the pupils back as they were `before`, unless some of `frames` are clearly astray."""
    moves = (centres_in_radii(estimate.optics) - centres_in_radii(before))[frames]
    sizes = np.hypot(*moves.T) * estimate.radius
    if np.sqrt(np.mean(sizes**2)) > LEAST_MOVE or sizes.max() > 4 * LEAST_MOVE:
        return True
    estimate.optics = moved(estimate.optics, centres_in_radii(before))
    return False


def keep_pose(estimate: Estimate, stated: Instrument, frames: np.ndarray) -> bool:
    """Go back to the `stated` positions and radius, unless those of `frames` clearly differ."""
    now, before = (optics.pupils(estimate.frame_shape) for optics in (estimate.optics, stated))
    moves = (now.centres - before.centres)[frames]
    offset = moves.mean(0)
    change = max(np.sqrt(moves.var(0).sum()), *np.abs(now.radii - before.radii))
    if change > LEAST_MOVE or np.hypot(*offset) > LEAST_OFFSET:
        return True
    estimate.slide(-offset / now.radii)
    estimate.optics = placed_like(estimate.optics, stated)
    return False


def level(estimate: Estimate) -> None:
    """Put the field's mean phase gradient into the board's offset: the frames show only the sum."""
    field, cycles = estimate.interior(), np.zeros(2)
    for axis, side in enumerate(field.shape):
        gap = max(1, side // 16)
        ahead, behind = (field.narrow(axis, first, side - gap) for first in (gap, 0))
        turn = (ahead * behind.conj()).sum()
        if turn.abs() > LEAST_COHERENCE * power(field).sum():
            cycles[axis] = float(turn.angle()) / (2 * np.pi) * side / gap
    estimate.slide(-cycles / estimate.optics.pupils(estimate.frame_shape).radii)


def align(estimate: Estimate, frame: int) -> None:
    """Move the field to where this camera sees it: the frames show only differences of shift."""
    optics = estimate.optics
    if not isinstance(optics, CameraArray) or optics.shifts_px is None:
        return
    shift = optics.shifts_px[frame]
    ramps = (
        np.exp(-2j * np.pi * np.fft.fftfreq(side) * pixels * estimate.upsample)
        for side, pixels in zip(estimate.spectrum.shape[1:], shift, strict=True)
    )
    estimate.spectrum = estimate.spectrum * estimate.spectrum.new_tensor(np.outer(*ramps))
    estimate.optics = optics.replace(shifts_px=optics.shifts_px - shift)
