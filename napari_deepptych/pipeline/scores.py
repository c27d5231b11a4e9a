"""Comparing a result with a known truth."""

from typing import Any, NamedTuple

import numpy as np
from skimage.metrics import structural_similarity

from ..errors import InputError
from ..result import Reconstruction
from .simulation import as_field

MAX_PSNR_DB = 70.0


class Scores(NamedTuple):
    """PSNR of the field in dB, capped at 70, and SSIM of its amplitude; both for a peak of 1."""

    psnr_db: float
    ssim: float


def score(result: Reconstruction | np.ndarray, truth: Any) -> Scores:
    """Score a result against the image it was simulated from.

    Nothing is rescaled. Only a constant phase, which no frame records, is removed.
    """
    field = as_field(result.field if isinstance(result, Reconstruction) else result)
    truth = as_field(truth)
    if field.shape != truth.shape:
        raise InputError(
            f"The result is {field.shape} but the truth is {truth.shape}. "
            "Reconstruct with the upsample that the stack was simulated with."
        )
    piston = np.angle((truth * field.conj()).sum((-2, -1), keepdims=True))
    error = float(np.mean(np.abs(field * np.exp(1j * piston) - truth) ** 2))
    ssim = structural_similarity(  # type: ignore[no-untyped-call]
        np.abs(field), np.abs(truth), data_range=1, channel_axis=0 if truth.ndim == 3 else None
    )
    return Scores(-10 * float(np.log10(max(error, 10 ** (-MAX_PSNR_DB / 10)))), float(ssim))
