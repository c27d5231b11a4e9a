import numpy as np
import pytest
import torch

from napari_deepptych.calibration.slopes import integrated, steep_phase
from napari_deepptych.forward.batch import Frames
from napari_deepptych.optics.orientation import centres_in_radii


def phase_of(stack, kept=None):
    amplitudes = torch.from_numpy(stack.amplitudes())[None]
    frames = Frames(amplitudes, kept, torch.zeros(1, 1, 1, 1))
    radii = stack.optics.pupils(stack.frame_shape).radii / stack.frame_shape
    return steep_phase(frames, centres_in_radii(stack.optics)[None], radii)[0].numpy()


def test_steps_are_summed_back_to_their_phase():
    phase = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 9, 14))).float()
    found = integrated(phase.diff(dim=1), phase.diff(dim=2))
    torch.testing.assert_close(found, phase - phase.mean((1, 2), keepdim=True), atol=1e-4, rtol=0)


@pytest.mark.parametrize("height", [9, -9])
def test_a_dome_is_found_to_half_a_turn_whatever_the_board_s_offset(bench, height):
    dome = (1 - np.square(np.indices(bench.field.shape) - 72).sum(0) / 20**2).clip(0)
    true = bench.board(offset_mm=(1.5, -1))
    phase = phase_of(bench.record(true, field=np.exp(1j * height * dome)))
    assert phase[24, 24] - np.median(phase) == pytest.approx(height, abs=np.pi)


def test_a_gap_in_a_bright_frame_is_no_slope(bench):
    stack = bench.record(field=np.ones(bench.field.shape))
    mask = np.ones(stack.frames.shape, bool)
    mask[[18, 25, 32], 10:30, 10:30] = False
    assert np.ptp(phase_of(stack.replace(mask=mask), torch.from_numpy(mask)[None])) < 0.05
