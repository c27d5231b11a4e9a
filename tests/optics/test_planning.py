import numpy as np
import pytest
from skimage import data, transform

import napari_deepptych as dp

ARRAY = dp.CameraArray(grid=(9, 9), aperture_px=15)


def test_proposed_frames_beat_random_ones():
    truth = transform.resize(data.brick()[:90, :90], (56, 56)) * np.exp(
        1j * transform.resize(data.coins(), (56, 56))
    )

    def psnr(mask):
        return dp.score(
            dp.reconstruct(dp.simulate(truth, ARRAY, mask=mask), calibrate=False), truth
        ).psnr_db

    chosen = dp.choose_frames(ARRAY, 20)
    assert len(set(chosen)) == 20
    assert 40 in chosen
    by_chance = np.mean([psnr(dp.random_cameras(ARRAY, 20 / 81, seed)) for seed in range(3)])
    assert psnr(dp.listed_frames(ARRAY, chosen)) > by_chance + 3


def test_the_budget_must_fit_the_instrument():
    assert dp.choose_frames(ARRAY, 81) == list(range(81))
    with pytest.raises(dp.InputError, match="1 to 81"):
        dp.choose_frames(ARRAY, 82)
