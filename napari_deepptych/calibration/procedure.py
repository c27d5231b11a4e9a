"""Calibration as a reconstruction runs it: from a stack to one fixed model for each channel."""

from collections.abc import Generator, Iterator

import numpy as np
import torch

from ..acquisition import Acquisition
from ..errors import InputError
from ..optics.instruments import Instrument, LedArray
from ..optics.orientation import centres_in_radii, placed_like
from ..progress import Progress, relayed
from ..settings import Settings
from .check import bad_pixels, doubtful_kind, empty_frames, glaring
from .conclusions import doubt, held_out, left_by, summary
from .estimate import Estimate, guarded_shape
from .quality import beyond_calibration, signed_square, wraps_around
from .residuals import EXACT, try_as_stated
from .review import reviewed_survey
from .stages import Stages
from .survey import SIGN_OF_PHASE, Survey, contradiction, relative_brightness
from .sweeping import pupil_summary, swept_pupil

# For periodic frames, calibration must at least halve what the stated model leaves unexplained.
WORTHWHILE = 0.5
EFFORT = {"standard": 1.0, "thorough": 2.5}
# The bright field places pupils to about this many radii; smaller changes are left to the fit.
SURVEY_PRECISION = 0.025


class Calibration:
    """Iterate to calibrate. The attributes hold what is known so far.

    Parameters
    ----------
    amplitudes : (channels, frames, rows, columns) array
        Those of `acquisition`, scaled to order 1.
    settings : Settings
        At fast effort only the pupil is fitted, and a geometry that the frames' brightness
        contradicts is refused.

    Attributes
    ----------
    acquisition : with bad pixels masked, and its geometry corrected if the data contradict it
    estimates : one for each channel begun; at the end, none if the stated model will do
    doubt : why the result should not be trusted, if so
    """

    def __init__(
        self,
        acquisition: Acquisition,
        amplitudes: np.ndarray,
        settings: Settings,
        upsample: int,
        device: torch.device,
    ) -> None:
        self.acquisition, self.amplitudes = acquisition, amplitudes
        self.settings, self.upsample, self.device = settings, upsample, device
        self.mask = acquisition.measured.reshape(amplitudes.shape)
        self.middle = acquisition.channels // 2
        self.estimates: list[Estimate] = []
        self.notes: list[str] = []
        self.doubt: str | None = None
        self.misfit = 1.0

    def __iter__(self) -> Iterator[Progress]:
        amplitudes, mask, stated = self._channel(self.middle)
        if self.settings.effort == "fast":
            yield from self._find_pupil(amplitudes, mask, stated)
            return
        if beyond_calibration(self.acquisition, amplitudes, mask):
            return
        left = yield from self._left_as_stated()
        if left < EXACT:
            return
        found = Survey(stated)
        if self.settings.search:
            found = yield from _reported(reviewed_survey(*self._channel(self.middle)))
        if found.contradiction:
            raise InputError(f"{found.contradiction} None of the usual orders fits either.")
        described = self.acquisition
        self._correct(found)
        if self.acquisition is not described:
            left = yield from self._left_as_stated()
            if left < EXACT:
                return
        yield from self._refine(found)
        self._conclude(left)
        if self.settings.search:
            yield from self._doubt_the_kind(found)
        yield Progress("Judging the calibration", 1.0, self.misfit)

    @property
    def optics(self) -> Instrument:
        """The instrument as calibrated on the middle channel, with every channel's wavelength."""
        stated = self.acquisition.optics
        if len(self.estimates) <= self.middle:
            return stated
        return in_all_colours(self.estimates[self.middle].optics, stated)

    def _channel(self, index: int) -> tuple[np.ndarray, np.ndarray, Instrument]:
        return self.amplitudes[index], self.mask[index], self.acquisition.optics.channel(index)

    def _find_pupil(
        self, amplitudes: np.ndarray, mask: np.ndarray, stated: Instrument
    ) -> Iterator[Progress]:
        """Fast effort's calibration, for a method that goes on from there."""
        require_order(relative_brightness(signed_square(amplitudes), mask), stated)
        if wraps_around(amplitudes, mask) or beyond_calibration(self.acquisition, amplitudes, mask):
            return
        steps = swept_pupil(amplitudes, mask, stated, self.device)
        found, _ = yield from relayed(steps, lambda _: Progress("Calibrating the pupil", 0.0, 1.0))
        self.acquisition = self.acquisition.replace(
            optics=in_all_colours(found, self.acquisition.optics)
        )
        self.notes.append(pupil_summary(found))

    def _left_as_stated(self) -> Generator[Progress, None, float]:
        if self.acquisition.bayer or self.settings.free_pupil:
            return np.inf
        return (yield from _reported(try_as_stated(*self._channel(self.middle), self.device)))

    def _correct(self, found: Survey) -> None:
        """Adopt the geometry that fits, and mask what cannot be fitted."""
        amplitudes, mask, _ = self._channel(self.middle)
        stack, optics = self.acquisition, found.closest
        if found.correction:
            stack = stack.replace(optics=placed_like(stack.optics, found.optics))
            self.notes.append(f"{found.correction} That was corrected. {SIGN_OF_PHASE}")
        unusable = bad_pixels(stack, amplitudes, mask, found.optics)
        unusable += empty_frames(amplitudes, mask, found)
        unusable += glaring(amplitudes, mask, optics)
        for finding in unusable:
            stack = finding.apply(stack)
            self.notes.append(f"{finding.message} They were left out.")
        if stack is not self.acquisition:
            self.acquisition, self.mask = stack, stack.measured.reshape(self.amplitudes.shape)
            self.amplitudes = self.amplitudes * self.mask

    def _refine(self, found: Survey) -> Iterator[Progress]:
        count, shape = self.acquisition.channels, self.acquisition.frame_shape
        starts, middle = [], _starting_point(found)
        for index in range(count):
            amplitudes, mask, stated = self._channel(index)
            start = middle
            if isinstance(stated, LedArray):
                start = middle.replace(wavelength_nm=stated.wavelength_nm)
            # Colours focus differently. In a mosaic, red and blue are too sparse to show how.
            if index != self.middle and self.settings.search and self.acquisition.bayer is None:
                own = yield from _reported(reviewed_survey(amplitudes, mask, stated, rivals=False))
                start = _starting_point(own) if own.confirmed else start
            starts.append(start)
        padded = guarded_shape(starts, shape)
        for index, start in enumerate(starts):
            amplitudes, mask, stated = self._channel(index)
            upsample = max(self.upsample, stated.pupils(shape).upsample(shape))
            shown = mask & ~held_out(amplitudes, mask)
            estimate = Estimate.blank(
                amplitudes * shown, shown, start, padded, upsample, self.device
            )
            self.estimates.append(estimate)
            effort = EFFORT[self.settings.effort]
            for progress in Stages(estimate, stated, effort, self.settings.free_pupil):
                self.misfit = progress.misfit
                yield progress._replace(fraction=(index + progress.fraction) / count)
            estimate.take_all(amplitudes, mask)

    def _conclude(self, left_as_stated: float) -> None:
        amplitudes, mask, stated = self._channel(self.middle)
        estimate = self.estimates[self.middle]
        central, held = left_by(estimate, amplitudes, mask)
        if central > WORTHWHILE * left_as_stated:
            self.estimates, self.doubt = [], doubt(left_as_stated)
        else:
            self.notes.append(summary(estimate, stated))
            self.doubt = doubt(central, held, estimate)

    def _doubt_the_kind(self, found: Survey) -> Iterator[Progress]:
        """Gains hide the wrong kind: the frames are fitted, with a field of another contrast."""
        amplitudes, mask, _ = self._channel(self.middle)
        steps = doubtful_kind(self.acquisition, amplitudes, mask, found.closest)
        judging = Progress("Judging the calibration", 1.0, self.misfit)
        for finding in (yield from relayed(steps, lambda _: judging)):
            self.doubt = f"{self.doubt or ''} {finding.message}".strip()


def require_order(brightness: np.ndarray, optics: Instrument) -> None:
    """Refuse a geometry that the frames' brightness contradicts, where no other is searched for."""
    if cause := contradiction(brightness, centres_in_radii(optics)):
        raise InputError(f"{cause} With standard effort, other orders are tried.")


def in_all_colours(found: Instrument, stated: Instrument) -> Instrument:
    """One channel's instrument, with the wavelengths of all."""
    if isinstance(stated, LedArray):
        return found.replace(wavelength_nm=stated.wavelength_nm)
    return found


def _reported[Answer](steps: Generator[None, None, Answer]) -> Generator[Progress, None, Answer]:
    return relayed(steps, lambda _: Progress("Checking the geometry", 0.0, 1.0))


def _starting_point(found: Survey) -> Instrument:
    """The bright field's aberration, and its positions where they clearly differ."""
    if found.tuned is None:
        return found.optics
    tuned, stated = found.tuned.pupils((1, 1)), found.optics.pupils((1, 1))
    near = stated.distances <= max(1, stated.distances.min())
    moves = (tuned.centres - stated.centres)[near] / stated.radii
    change = max(np.hypot(*moves.T).mean(), *np.abs(tuned.radii / stated.radii - 1))
    return found.tuned if change > SURVEY_PRECISION else placed_like(found.tuned, found.optics)
