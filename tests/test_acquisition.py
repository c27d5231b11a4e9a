import numpy as np
import pytest

import napari_deepptych as dp

CAMERAS = dp.CameraArray(grid=(1, 3), aperture_px=3)
LIGHT = np.random.default_rng(0).uniform(10, 100, (3, 4, 6))


def leds(wavelength_nm):
    sines = [(0, 0), (0, 0.05), (0.05, 0)]
    return dp.LedArray(illumination_na=sines, wavelength_nm=wavelength_nm, na=0.1, pixel_um=1)


@pytest.mark.parametrize("shape", [(3,), (4, 6), (3, 4, 6)])
def test_what_lies_under_the_mask_never_shows(shape):
    mask = np.arange(np.prod(shape)).reshape(shape) % 2 == 0
    stack = dp.Acquisition(LIGHT, CAMERAS, mask, dark=5.0)
    spoilt = stack.replace(frames=np.where(stack.measured, LIGHT, np.nan))
    expected = np.sqrt(LIGHT - 5) * stack.measured
    np.testing.assert_allclose(spoilt.amplitudes(), expected, rtol=1e-6)


def test_counts_below_the_dark_level_keep_their_sign():
    stack = dp.Acquisition(np.full((3, 4, 6), 96, np.uint8), CAMERAS, dark=100)
    assert (stack.amplitudes() == -2).all()


def test_dark_flat_and_exposure_are_undone_and_can_be_put_back():
    dark, response = np.arange(24.0).reshape(4, 6), np.linspace(0.5, 1.5, 24).reshape(4, 6)
    exposure = np.array([10, 20, 80])
    frames = LIGHT * response * (exposure / 10)[:, None, None] + dark
    stack = dp.Acquisition(
        frames, CAMERAS, dark=dark, flat=900 * response + dark, exposure=exposure
    )
    np.testing.assert_allclose(stack.amplitudes() ** 2, LIGHT, rtol=1e-5)
    np.testing.assert_allclose(stack.in_frame_units(stack.amplitudes()), frames, rtol=1e-5)


def test_amplitudes_grow_with_the_root_of_the_exposure():
    stack = dp.Acquisition(LIGHT, CAMERAS, kind="amplitude", exposure=[1, 4, 9])
    np.testing.assert_allclose(stack.amplitudes()[2], LIGHT[2] / 3, rtol=1e-6)


def test_a_pixel_that_is_dead_in_the_flat_field_is_left_out():
    flat = np.arange(24).reshape(4, 6)
    assert (dp.Acquisition(LIGHT, CAMERAS, flat=flat).measured == (flat > 0)).all()


def test_raw_colour_frames_become_channels_of_their_own_pixels():
    stack = dp.Acquisition(LIGHT, leds((470, 630)), bayer="GRBG").replace(kind="amplitude")
    blue, red = stack.amplitudes()
    np.testing.assert_allclose(red[:, ::2, 1::2], LIGHT[:, ::2, 1::2], rtol=1e-6)
    np.testing.assert_allclose(blue[:, 1::2, ::2], LIGHT[:, 1::2, ::2], rtol=1e-6)
    assert stack.measured.mean() == 0.25


def test_one_wavelength_uses_only_the_pixels_of_its_colour():
    stack = dp.Acquisition(LIGHT, leds(530), bayer="RGGB")
    np.testing.assert_array_equal(stack.measured[0, :2, :2], [[False, True], [True, False]])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"frames": LIGHT[:2]}, "2 frames but the 1 × 3 grid needs 3"),
        ({"frames": LIGHT[0]}, "shape"),
        ({"frames": LIGHT * 1j}, "real numbers"),
        ({"frames": LIGHT * np.inf}, "np.isfinite"),
        ({"mask": np.ones(5, bool)}, "mask has shape"),
        ({"mask": np.zeros(3, bool)}, "keeps nothing"),
        ({"mask": [0, 1, 2]}, "listed_frames"),
        ({"kind": "counts"}, "intensity or amplitude"),
        ({"optics": leds((630, 530))}, "2 wavelengths"),
        ({"dark": np.ones((6, 4))}, "dark has shape"),
        ({"dark": 9, "flat": np.ones((4, 6))}, "no brighter"),
        ({"exposure": [1, 0, 1]}, "positive"),
        ({"bayer": "RGB"}, "RGGB"),
    ],
)
def test_an_unusable_stack_names_the_cause(changes, cause):
    with pytest.raises(dp.InputError, match=cause):
        dp.Acquisition(**{"frames": LIGHT, "optics": CAMERAS} | changes)
