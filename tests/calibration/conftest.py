"""A small LED microscope whose frames are cut from wider ones, so that they are not periodic."""

import numpy as np
import pytest
from scipy import ndimage

import napari_deepptych as dp

WIDE, SIDE, UPSAMPLE = 72, 48, 2


class Bench:
    """A specimen, ways to record it, and the error of what comes back."""

    def __init__(self):
        noise = np.random.default_rng(3).normal(size=(2, 2, WIDE * UPSAMPLE, WIDE * UPSAMPLE))
        blobs = np.tanh(8 * ndimage.gaussian_filter(noise[0], (0, 3, 3), mode="wrap"))
        blobs += ndimage.gaussian_filter(noise[1], (0, 1, 1), mode="wrap")
        self.field = (0.75 + 0.15 * blobs[0]) * np.exp(0.4j * blobs[1])
        self.truth = self.middle(self.field)

    @staticmethod
    def middle(images):
        margin = images.shape[-1] * (WIDE - SIDE) // (2 * WIDE)
        return images[..., margin:-margin, margin:-margin]

    @staticmethod
    def board(**changes):
        sheet = {"grid": (7, 7), "pitch_mm": 4, "distance_mm": 75, "wavelength_nm": 530}
        return dp.LedArray.from_grid(**sheet | {"na": 0.1, "pixel_um": 1.5} | changes)

    def record(self, true=None, stated=None, brightness=1.0, field=None):
        """Photon counts through the `true` instrument, described as the `stated` one."""
        field = self.field if field is None else field
        true = self.board() if true is None else true
        amplitudes = self.middle(dp.simulate(field, true, upsample=UPSAMPLE).frames)
        light = 4e4 * amplitudes**2 * np.reshape(brightness, (-1, 1, 1))
        counts = np.random.default_rng(0).poisson(light).astype(np.float32)
        return dp.Acquisition(counts, self.board() if stated is None else stated)

    def error(self, field, truth=None):
        """Relative error away from the border, forgiving slow phase and one factor."""
        truth = self.truth if truth is None else truth
        field = field * np.exp(-1j * np.angle(ndimage.gaussian_filter(field * truth.conj(), 6)))
        ours, theirs = field[12:-12, 12:-12], truth[12:-12, 12:-12]
        ours = ours * np.vdot(ours, theirs) / np.vdot(ours, ours)
        return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.fixture(scope="session")
def bench():
    return Bench()


@pytest.fixture(scope="session")
def stack(bench):
    """A well-described stack, in focus."""
    return bench.record()
