import numpy as np
import pytest

import napari_deepptych as dp

CAMERAS = dp.CameraArray(grid=(5, 5), aperture_px=8)


@pytest.mark.parametrize(("ratio", "kept"), [(0.07, 7), (0.071, 8), (1e-9, 1), (1, 100)])
def test_random_pixels_keeps_exactly_the_ceiling(ratio, kept):
    assert dp.random_pixels((4, 5, 5), ratio).sum() == kept


def test_random_cameras_always_include_the_central_one():
    masks = np.array([dp.random_cameras(CAMERAS, 0.1, seed) for seed in range(10)])
    assert masks[:, 12].all()
    assert (masks.sum(1) == 3).all()
    assert len(np.unique(masks, axis=0)) > 1


def test_a_frame_that_does_not_exist_cannot_be_listed():
    with pytest.raises(dp.InputError, match="0 to 24"):
        dp.listed_frames(CAMERAS, [25])


def test_a_percentage_is_not_taken_for_a_ratio():
    with pytest.raises(dp.InputError, match=r"1% is 0\.01"):
        dp.random_pixels((4, 4), 5)
