"""Making a stack from an image."""

from typing import Any

import numpy as np
import torch
from skimage.util import img_as_float32

from ..acquisition import Acquisition, Specimen
from ..errors import InputError
from ..forward.model import render, spectrum_of
from ..forward.windows import Windows
from ..optics.instruments import Instrument
from ..optics.masks import random_pixels


def simulate(
    image: Any,
    optics: Instrument,
    ratio: float = 1.0,
    noise: float = 0.0,
    upsample: int = 1,
    seed: int = 0,
    mask: np.ndarray | None = None,
) -> Acquisition:
    """Record an image through an instrument.

    Parameters
    ----------
    image : (rows, columns) array, real or complex
        The specimen's field. Colour has its channels first, or 3 or 4 of them last.
        Unsigned integers are scaled from their type's range to [0, 1].
    ratio : float
        The share of all samples that is kept, at random.
    noise : float
        Standard deviation of Gaussian noise on the amplitudes.
    upsample : int
        Image pixels per frame pixel.
    mask : bool array, optional
        The samples to keep, in place of `ratio`.

    Returns
    -------
    Acquisition
        Amplitudes, zero where not kept.
    """
    field = as_field(image)
    shape = field.shape[-2], field.shape[-1]
    if upsample < 1 or shape[0] % upsample or shape[1] % upsample:
        raise InputError(
            f"An image of {shape[0]} × {shape[1]} cannot be sampled every {upsample} pixels. "
            "Crop it to a multiple of upsample."
        )
    if not 0 <= noise < np.inf:
        raise InputError(f"noise is {noise}. Give a standard deviation of 0 or more (1% is 0.01).")
    if mask is not None and ratio != 1:
        raise InputError("Give either ratio or mask, not both.")
    frame_shape = shape[0] // upsample, shape[1] // upsample
    spectra = spectrum_of(torch.from_numpy(field).reshape(-1, *shape))
    frames = np.stack(
        [
            render(
                Windows.of_optics(optics.channel(i), frame_shape, upsample, s.device),
                s,
                frame_shape,
            )
            for i, s in enumerate(spectra)
        ]
    ).reshape(*field.shape[:-2], -1, *frame_shape)
    if noise:
        frames += noise * np.random.default_rng([seed, 1]).standard_normal(frames.shape, np.float32)
    if ratio != 1:
        mask = random_pixels(frames.shape, ratio, seed)
    acquisition = Acquisition(frames, optics, mask, "amplitude", _specimen(field))
    frames *= acquisition.measured
    return acquisition


def as_field(image: Any) -> np.ndarray:
    """Turn an image into a complex64 field, with channels first if it has any."""
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[-1] in (3, 4) and len(array) > 4:
        array = np.moveaxis(array[..., :3], -1, 0)
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "buifc":
        raise InputError(f"The image has shape {array.shape}. Give one grey or colour picture.")
    if not np.isfinite(array).all():
        raise InputError("The image holds NaN or infinite values. Replace them.")
    if array.dtype.kind == "u":
        array = img_as_float32(array)  # type: ignore[no-untyped-call]
    return np.array(array, np.complex64, order="C")


def _specimen(field: np.ndarray) -> Specimen:
    if not field.imag.any() and field.real.min() >= 0:
        return "amplitude"
    modulus = np.abs(field)
    return "phase" if np.ptp(modulus) <= 1e-4 * modulus.max() else "complex"
