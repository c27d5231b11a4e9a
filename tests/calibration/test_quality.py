import numpy as np
import pytest
import torch

import napari_deepptych as dp
from napari_deepptych.calibration.blemishes import saturated
from napari_deepptych.calibration.estimate import Estimate
from napari_deepptych.calibration.quality import (
    noise_variances,
    photon_size,
    rounding_step,
    structure,
    wraps_around,
)


def test_noise_is_read_beside_the_signal_and_around_gaps(bench):
    frames = dp.simulate(bench.field, bench.board(), upsample=2).frames[23:26] ** 2
    rng = np.random.default_rng(0)
    noisy, mask = frames + rng.normal(0, 0.01, frames.shape), rng.random(frames.shape) < 0.99
    assert frames.std() > 0.1
    assert noise_variances(noisy * mask, mask).mean() == pytest.approx(1e-4, rel=0.2)


def test_noise_adds_nothing_to_structure():
    wave = np.sin(np.arange(100) / 5) * np.ones((1, 100, 1))
    noisy = wave + np.random.default_rng(0).normal(size=wave.shape)
    assert structure(noisy, wave < 2) == pytest.approx(structure(wave, wave < 2), rel=0.1)


def test_whole_simulated_frames_wrap_around_and_cut_ones_do_not(bench):
    whole = dp.simulate(bench.field, bench.board(), upsample=2).frames
    assert [wraps_around(frames, frames > -1) for frames in (whole, bench.middle(whole))] == [
        True,
        False,
    ]


def test_a_twelve_bit_ceiling_is_found_but_a_blank_simulation_is_not_saturated(bench, stack):
    counts = np.minimum(stack.frames / 7, 4095).astype(np.uint16)
    np.testing.assert_array_equal(saturated(stack.replace(frames=counts)), counts == 4095)
    assert not saturated(dp.simulate(np.ones((32, 32)), bench.board(), upsample=2)).any()


@pytest.mark.parametrize(
    ("brightness", "offset", "read_noise", "expected"),
    [(0.003, 0, 0, 3), (0.003, 0, 2, 0), (0.003, 100, 2, 0), (10, 0, 0, 0)],
    ids=["few photons", "dark level removed", "black level", "many photons"],
)
def test_photons_are_counted_only_where_few_show_shot_noise_alone(
    bench, brightness, offset, read_noise, expected
):
    frames = 3 * bench.record(brightness=brightness).frames
    frames += np.random.default_rng(0).normal(offset, read_noise, frames.shape)
    assert photon_size(frames, np.isfinite(frames)) == pytest.approx(expected, rel=0.25)


def test_photons_are_counted_although_the_darkest_frames_hold_only_stray_counts():
    light = np.r_[np.full(20, 3e-3), np.geomspace(0.1, 3, 20)][:, None, None]
    sizes = np.repeat([1.0, 3.0], 20)[:, None, None]
    frames = sizes * np.random.default_rng(0).poisson(light, (40, 48, 48))
    assert photon_size(frames, np.isfinite(frames)) == pytest.approx(3, rel=0.25)


def test_read_noise_does_not_hide_the_border_of_faint_frames(bench):
    counts = bench.record(brightness=0.005, field=bench.field**0.5).frames
    frames = counts + np.random.default_rng(0).normal(0, 2, counts.shape)
    stack = dp.Acquisition(frames, bench.board())
    assert not wraps_around(stack.amplitudes(), stack.measured)


def test_photons_are_counted_where_their_light_lies_along_the_border():
    random, light = np.random.default_rng(0), np.full((30, 48, 48), 0.3)
    light[::2, :4] = 6
    frames = 3.0 * random.poisson(light)
    assert photon_size(frames, np.isfinite(frames)) == pytest.approx(3, rel=0.25)


def test_rounding_shows_in_a_black_dark_field_and_not_in_a_black_border(stack):
    mask = np.ones(stack.frames.shape, bool)
    assert rounding_step(4 * (stack.frames / 400).round(), mask) == 4
    assert rounding_step((stack.frames + 100) * (np.arange(48) < 24), mask) == 0


@pytest.mark.parametrize("rounded", [False, True])
def test_a_black_dark_field_is_either_counted_or_rounded_and_never_exact(bench, stack, rounded):
    frames = (stack.frames / 2000).round() if rounded else bench.record(brightness=0.001).frames
    mask, cpu = np.ones(frames.shape, bool), torch.device("cpu")
    estimate = Estimate.blank(frames**0.5, mask, stack.optics, (48, 48), 2, cpu)
    assert estimate.pedestal > 0.25
    assert estimate.photon == pytest.approx(0 if rounded else 1, rel=0.2)
    assert (estimate.model().least_variance > 0.01) == rounded
