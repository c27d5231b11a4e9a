import numpy as np
import pytest

import napari_deepptych as dp

ARRAY = dp.CameraArray(grid=(3, 3), aperture_px=6, overlap=0)


def test_a_clear_specimen_gives_a_central_frame_of_one():
    frames = dp.simulate(np.full((20, 30), 255, np.uint8), ARRAY).frames
    np.testing.assert_allclose(frames[4], 1, atol=1e-6)
    np.testing.assert_allclose(np.delete(frames, 4, 0), 0, atol=1e-6)


def test_only_the_kept_samples_are_stored():
    stack = dp.simulate(np.ones((20, 30)), ARRAY, ratio=0.0101, noise=0.1)
    assert np.count_nonzero(stack.mask) == np.count_nonzero(stack.frames) == 55


def test_noise_has_the_stated_size_and_is_not_clipped():
    dark = dp.simulate(np.ones((60, 60)), ARRAY, noise=0.1).frames[0]
    assert (dark.mean(), dark.std()) == pytest.approx((0, 0.1), abs=0.005)


def test_colour_may_come_last():
    image = np.random.default_rng(0).random((20, 30, 3))
    np.testing.assert_array_equal(
        dp.simulate(image, ARRAY).frames[1], dp.simulate(image[..., 1], ARRAY).frames
    )


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.ones((20, 21)), {"upsample": 2}, "multiple of upsample"),
        (np.ones((20, 20)), {"ratio": 5}, "ratio is 5"),
        (np.ones((20, 20)), {"noise": -1}, "noise is -1"),
        (np.full((20, 20), np.nan), {}, "NaN"),
        (np.ones(20), {}, "shape"),
    ],
)
def test_bad_input_names_its_cause(image, options, cause):
    with pytest.raises(dp.InputError, match=cause):
        dp.simulate(image, ARRAY, **options)


def test_scores_forgive_a_constant_phase_but_not_a_gain():
    truth = np.full((20, 20), 0.5)
    assert dp.score(truth * np.exp(2j), truth).psnr_db == pytest.approx(70)
    assert dp.score(truth * 1.2, truth).psnr_db == pytest.approx(20, abs=1e-3)
