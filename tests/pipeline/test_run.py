import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import napari_deepptych as dp
from napari_deepptych.devices import available_devices
from napari_deepptych.settings import METHOD_TITLES

ARRAY = dp.CameraArray(grid=(5, 5), aperture_px=11, overlap=0.6)


def smooth(shape, seed=0):
    image = gaussian_filter(
        np.random.default_rng(seed).random(shape), 2, mode="wrap", axes=(-2, -1)
    )
    return 0.2 + 0.8 * (image - image.min()) / np.ptp(image)


@pytest.fixture(scope="module")
def digit_stack():
    sample = dp.load_sample("digit")
    return dp.simulate(sample.truth, sample.optics, 0.02, noise=0.005)


@pytest.mark.parametrize("device", available_devices())
@pytest.mark.parametrize("method", METHOD_TITLES)
def test_masked_values_never_matter_and_runs_repeat(method, device, digit_stack):
    spoilt = digit_stack.replace(frames=np.where(digit_stack.mask, digit_stack.frames, np.nan))
    first, second = (
        dp.reconstruct(stack, method, "digits", steps=12, device=device)
        for stack in (digit_stack, spoilt)
    )
    np.testing.assert_array_equal(first.field, second.field)


@pytest.mark.parametrize("method", METHOD_TITLES)
@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_scaling_the_frames_scales_the_result(method, scale, digit_stack):
    scaled = digit_stack.replace(frames=scale * digit_stack.frames)
    first, second = (dp.reconstruct(s, method, "digits", steps=12) for s in (digit_stack, scaled))
    np.testing.assert_allclose(second.field / scale, first.field, atol=1e-5)


@settings(max_examples=15)
@given(
    shape=st.tuples(st.integers(9, 30), st.integers(9, 30)),
    grid=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    ratio=st.sampled_from([0.05, 0.3, 1.0]),
    method=st.sampled_from(["fp-tv", "iera", "copram"]),
)
def test_any_shape_and_grid_is_fitted(shape, grid, ratio, method):
    stack = dp.simulate(smooth(shape), dp.CameraArray(grid=grid, aperture_px=7), ratio)
    result = dp.reconstruct(stack, method, upsample=1, effort="fast")
    assert result.field.shape == shape
    assert result.report.misfit < 0.1


def test_predicted_frames_fill_in_the_mask_in_the_frames_units():
    full = dp.simulate(smooth((28, 28)), ARRAY).frames ** 2 * 900
    stack = dp.Acquisition(full, ARRAY, dp.random_pixels(full.shape, 0.3), specimen="amplitude")
    np.testing.assert_allclose(dp.reconstruct(stack).predicted, full, atol=0.01 * full.max())


def test_dropped_cameras_are_left_out():
    truth = smooth((28, 28))
    stack = dp.simulate(truth, ARRAY, mask=dp.random_cameras(ARRAY, 0.5))
    assert dp.score(dp.reconstruct(stack), truth).psnr_db > 35


def test_an_led_stack_gets_the_pixels_that_its_aperture_needs():
    optics = dp.LedArray.from_grid(
        grid=(5, 5), pitch_mm=4, distance_mm=60, wavelength_nm=530, na=0.1, pixel_um=2
    )
    truth = smooth((64, 64)) * np.exp(1j * smooth((64, 64), 1))
    result = dp.reconstruct(dp.simulate(truth, optics, upsample=2))
    assert (result.settings.method, result.upsample, result.pixel_um) == ("deep-ptych+", 2, 1)
    assert dp.score(result, truth).psnr_db > 35
    assert result.report.trusted


def test_colour_is_solved_channel_by_channel_without_a_colour_prior():
    truth = smooth((3, 28, 28))
    result = dp.reconstruct(dp.simulate(truth, ARRAY, 0.3))
    assert result.predicted.shape == (3, 25, 28, 28)
    assert dp.score(result, truth).psnr_db > 35


@pytest.mark.parametrize("method", METHOD_TITLES)
def test_a_run_can_be_stopped_anywhere(method, digit_stack):
    run = dp.Run(digit_stack, dp.Settings(method=method, prior="digits", steps=20))
    assert run.result().report.stopped
    fractions = []
    for progress in islice(run, 15):
        fractions.append(progress.fraction)
        assert np.isfinite(run.preview()).all()
    assert fractions == sorted(fractions)
    stopped = run.result()
    assert stopped.report.stopped
    assert not stopped.report.trusted
    list(run)
    assert not run.result().report.stopped


def test_global_state_is_left_alone(digit_stack):
    before = torch.get_rng_state()
    with torch.no_grad():
        assert dp.reconstruct(digit_stack, prior="digits", effort="fast").report.misfit < 0.1
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prior": "digits", "upsample": 1}, "56 × 56"),
        ({"prior": "nonesuch"}, "no prior nonesuch"),
        ({"method": "deep-ptych"}, "needs a prior"),
        ({"method": "magic"}, "method is 'magic'"),
        ({"device": "cuda:99"}, "not available"),
        ({"efort": "fast"}, "Did you mean effort"),
    ],
)
def test_bad_settings_name_their_cause(options, cause):
    with pytest.raises(dp.InputError, match=cause):
        dp.reconstruct(dp.simulate(smooth((28, 28)), ARRAY), **options)


def test_a_black_channel_stays_black():
    truth = smooth((3, 28, 28)) * [[[1]], [[0]], [[1]]]
    for ratio in (0.3, 1):
        result = dp.reconstruct(dp.simulate(truth, ARRAY, ratio), examine=True)
        assert dp.score(result, truth).psnr_db > 35
        assert not result.field[1].any()


def test_a_prior_earns_no_trust_from_a_handful_of_samples():
    sample = dp.load_sample("digit")
    stack = dp.simulate(sample.truth, sample.optics, 2e-4)
    assert not dp.reconstruct(stack, "deep-ptych", "digits").report.trusted


def test_black_frames_are_refused():
    with pytest.raises(dp.InputError, match="black"):
        dp.reconstruct(dp.Acquisition(np.zeros((25, 28, 28)), ARRAY))


def test_the_core_imports_neither_torch_nor_qt_until_needed():
    code = (
        "import sys, napari_deepptych as dp; dp.CameraArray, dp.Acquisition;"
        "assert 'torch' not in sys.modules; dp.reconstruct;"
        "assert not {'napari', 'qtpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
