"""The poster's camera array in plain NumPy. Shares no code with the product's forward model."""

import math
from typing import NamedTuple

import numpy as np

import napari_deepptych as dp

SIDE = 9


class Array(NamedTuple):
    """9 × 9 pupils of this diameter and spacing, in spectrum samples."""

    aperture_px: float
    spacing_px: float

    def pupils(self, size: int) -> np.ndarray:
        """(81, size, size), on the unshifted spectrum."""
        frequencies = np.fft.fftfreq(size, 1 / size)
        squares = (frequencies - self.spacing_px * (np.arange(SIDE)[:, None] - SIDE // 2)) ** 2
        distances = squares[:, None, :, None] + squares[None, :, None, :]
        return (distances <= (self.aperture_px / 2) ** 2 + 1e-6).reshape(-1, size, size)

    def record(self, image: np.ndarray, ratio: float, noise: float, seed: int) -> dp.Acquisition:
        """Measure a grey or (3, size, size) image, with a mask for each channel."""
        random = np.random.default_rng(seed)
        spectra = np.fft.fft2(image.astype(np.float32))[..., None, :, :]
        frames = np.abs(np.fft.ifft2(spectra * self.pupils(image.shape[-1])))
        mask = np.zeros(frames.shape, bool)
        mask.flat[random.choice(mask.size, math.ceil(ratio * mask.size), replace=False)] = True
        frames[mask] += noise * random.standard_normal(np.count_nonzero(mask))
        overlap = 1 - self.spacing_px / self.aperture_px
        optics = dp.CameraArray(grid=(SIDE, SIDE), aperture_px=self.aperture_px, overlap=overlap)
        return dp.Acquisition(frames * mask, optics, mask, "amplitude", "amplitude")


DIGIT_ARRAY = Array(15, 5.25)


def psnr_db(estimate: np.ndarray, truth: np.ndarray) -> float:
    """For a peak of 1, capped at 70, with nothing rescaled."""
    return -10 * math.log10(max(float(np.mean((estimate - truth) ** 2)), 1e-7))
