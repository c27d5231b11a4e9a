"""Scoring focus and orientation by short reconstructions, where the bright field is too small."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np
import torch

from ..forward.model import Model
from ..forward.sweeps import flat_spectrum, sweep
from ..forward.windows import Windows
from ..optics.aberrations import stated_terms
from ..optics.instruments import CameraArray, Instrument
from .bright_field import FOCUS_REACH_RAD
from .pupils import TERMS
from .residuals import innermost, unexplained

# Frames, their side and the sweeps of one trial: more tell rivals apart better, and take longer.
FRAMES, SIDE, SWEEPS = 13, 96, 3
# Phase at the pupil's rim between trials. The fit that follows closes half such a step.
FOCUS_STEP_RAD = 1.5
# Fewer frames fit any focus. The best must leave less than this share of what a typical one does.
FEWEST_FRAMES, DISTINCT = 5, 0.75


def cut_out(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, frames: np.ndarray
) -> tuple[np.ndarray, np.ndarray, CameraArray]:
    """The middle of some frames and of their mask, and their pupils with Zernike terms alone."""
    whole = np.array(mask.shape[1:])
    rows, columns = shape = np.minimum(whole, SIDE)
    top, left = (whole - shape) // 2
    middle = frames, slice(top, top + rows), slice(left, left + columns)
    centres, radii = (values * shape / whole for values in optics.pupils(tuple(whole)))
    terms = tuple(stated_terms(optics, TERMS))
    cameras = CameraArray(
        centres_px=centres[frames], aperture_px=tuple(2 * radii), zernike_rad=terms
    )
    return amplitudes[middle], mask[middle], cameras


def try_focus(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument
) -> Generator[None, None, tuple[float, float | None]]:
    """Return the least share that any defocus leaves unexplained, and that Zernike term.

    The term is None if the frames cannot tell one defocus from another.
    """
    frames = innermost(optics, mask, FRAMES)
    amplitudes, mask, cut = cut_out(amplitudes, mask, optics, frames)
    if len(frames) < FEWEST_FRAMES or not mask.any((1, 2)).all():
        return np.inf, None
    shape = mask[0].shape
    upsample, cpu = cut.pupils(shape).upsample(shape), torch.device("cpu")
    # The phase of this defocus does not wrap, so it can be scaled to any other.
    weak = Windows.of_optics(cut.replace(zernike_rad=(1.0,)), shape, upsample, cpu)
    results = []
    for rim in np.arange(-FOCUS_REACH_RAD, FOCUS_REACH_RAD + 0.1, FOCUS_STEP_RAD):
        term = float(rim) / (2 * 3**0.5)
        pupils = torch.polar(weak.pupils.abs(), term * weak.pupils.angle())
        model = Model(replace(weak, pupils=pupils), amplitudes, mask)
        spectrum = flat_spectrum(model)
        for _ in range(SWEEPS):
            yield from sweep(model, spectrum)
        results.append((unexplained(amplitudes, model.render(spectrum[0]), mask), term))
    left, term = min(results)
    return left, term if left < DISTINCT * np.median(results, 0)[0] else None
