"""Telling a wrong model from noise, and asking whether the instrument as stated will do."""

from collections.abc import Generator

import numpy as np
import torch
from torch import Tensor

from ..forward.descent import Unknowns, lbfgs
from ..forward.model import Model
from ..forward.sweeps import flat_spectrum, sweep
from ..forward.windows import Windows
from ..optics.instruments import Instrument
from .quality import structure, wraps_around

# The innermost frames are judged: they carry the signal, and overlap enough to expose a mistake.
JUDGED_FRAMES = 21
# A model that leaves less than this share of the frames' structure unexplained is right.
EXACT = 1e-3
# Sweeps alone bring a right model below this.
PROMISING = 0.01
# The stated model gets this many rounds of so many steps to come that close.
ROUNDS, STEPS, SWEEPS = 4, 20, 3


def innermost(optics: Instrument, mask: np.ndarray, count: int = JUDGED_FRAMES) -> np.ndarray:
    """The measured frames nearest to the centre."""
    order = np.argsort(optics.pupils(mask[0].shape).distances, kind="stable")
    return np.asarray(order[np.isin(order, np.flatnonzero(mask.any((1, 2))))][:count])


def unexplained(amplitudes: np.ndarray, predicted: np.ndarray, mask: np.ndarray) -> float:
    """The share of the frames' structure that is left in the residual."""
    left, whole = (structure(stack, mask).sum() for stack in (amplitudes - predicted, amplitudes))
    return float(left / max(whole, 1e-9 * mask.sum(), 1e-30))


def try_as_stated(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, device: torch.device
) -> Generator[None, None, float]:
    """Fit the innermost frames with the stated, periodic model, and return what is unexplained.

    Frames with a step at their border get a short try only, since a sharp periodic simulation can
    show one too. Unless that succeeds, the answer is infinite.
    """
    periodic = wraps_around(amplitudes, mask)
    if not periodic and optics.aberrated:
        return np.inf
    frames, shape = innermost(optics, mask), mask[0].shape
    pupils = optics.pupils(shape)
    upsample = pupils._replace(centres=pupils.centres[frames]).upsample(shape)
    amplitudes, mask = amplitudes[frames], mask[frames]
    model = Model(
        Windows.of_optics(optics, shape, upsample, device).of_frames(frames), amplitudes, mask
    )
    start = flat_spectrum(model)
    for _ in range(SWEEPS):
        yield from sweep(model, start)
    reach = (model.coverage + model.counts.mean()).rsqrt()
    unknowns = {"change": torch.view_as_real(torch.zeros_like(start))}

    def spectrum(values: Unknowns) -> Tensor:
        return start + reach * torch.view_as_complex(values["change"])

    for remaining in range(ROUNDS, -1, -1):
        left = unexplained(amplitudes, model.render(spectrum(unknowns)[0]), mask)
        if left < EXACT or not remaining or (left > PROMISING and not periodic):
            break
        for _ in lbfgs(lambda values: model.misfit(spectrum(values)), unknowns, STEPS):
            yield
    return left if periodic or left < EXACT else np.inf
