import numpy as np
import pytest
import torch
from skimage import draw

import napari_deepptych as dp
from napari_deepptych.forward.windows import Windows
from napari_deepptych.methods.aperture import skipped

LENS = {"wavelength_nm": 530, "na": 0.1, "pixel_um": 1.5}
SHEET = LENS | {"distance_mm": 75}
BOARD = dp.LedArray.from_grid(grid=(11, 11), pitch_mm=4, **SHEET)
STEPS = np.indices((11, 11)).reshape(2, -1) - 5
QUARTER = (np.abs(STEPS) <= 1).all(0) | (STEPS % 2 == 0).all(0)


def some_of(frames):
    return dp.LedArray(illumination_na=BOARD.illumination_na[frames], **LENS)


def windows_of(optics):
    return Windows.of_optics(optics, (64, 96), 3, torch.device("cpu"))


@pytest.mark.parametrize(
    "optics",
    [
        BOARD,
        some_of([60]),
        some_of(np.tile(np.arange(121), 2)),
        dp.LedArray.from_grid(grid=(6, 6), pitch_mm=8, **SHEET),
        dp.LedArray.from_rings(counts=(1, 8, 12, 16), radii_mm=(0, 6, 12, 18), **SHEET),
    ],
)
def test_nothing_was_skipped_on_a_whole_board(optics):
    assert skipped(windows_of(optics)) == 0


def test_every_second_led_skips_about_one_pitch():
    assert skipped(windows_of(some_of(QUARTER))) == pytest.approx(4 / 75 / 0.1, abs=0.08)


def test_a_thinned_board_comes_closer_to_a_sharp_specimen_unless_that_is_turned_off():
    specimen, random = np.ones((120, 120), complex), np.random.default_rng(0)
    for centre in random.uniform(10, 110, (25, 2)):
        specimen[draw.disk(centre, random.uniform(3, 9))] = np.exp(random.uniform(-0.7, 0) + 0.3j)
    stack = dp.simulate(specimen, some_of(QUARTER), upsample=3, noise=0.003)
    unseen = Windows.of_optics(stack.optics, (40, 40), 3, torch.device("cpu"))
    unseen = unseen.coverage(torch.ones(len(stack.optics))).numpy() == 0
    drawn, held = (
        dp.reconstruct(stack, upsample=3, calibrate=False, extrapolate=radii).field
        for radii in (None, 0)
    )
    truth = specimen / np.sign(specimen.mean())
    assert np.abs(np.fft.fft2(held, norm="forward")[unseen]).max() < 1e-6
    margin = unseen & (np.abs(np.fft.fft2(drawn, norm="forward")) > 1e-6)
    assert 0.05 < margin.mean() < 0.25
    missed, lacking = (np.fft.fft2(field - truth)[margin] for field in (drawn, held))
    assert np.linalg.norm(missed) < 0.85 * np.linalg.norm(lacking)
