import numpy as np
import pytest
import torch

import napari_deepptych as dp
from napari_deepptych.calibration import fit
from napari_deepptych.calibration.conclusions import held_out
from napari_deepptych.calibration.estimate import Estimate
from napari_deepptych.pipeline.prepare import calibrate, prepare


def test_rims_of_their_own_take_the_ripples_out_of_the_phase(bench, stack, monkeypatch):
    def error():
        return bench.error(dp.reconstruct(stack, "fp-tv", upsample=2).field)

    free = error()
    monkeypatch.setattr(Estimate, "free_rims", lambda estimate: None)
    assert free < 0.8 * error()


@pytest.mark.parametrize("offset_mm", [(0, 0), (0.3, -0.3)])
def test_a_rim_keeps_its_frequencies_when_its_window_moves(bench, stack, offset_mm):
    amplitudes, cpu = np.sqrt(stack.frames), torch.device("cpu")
    estimate = Estimate.blank(amplitudes, amplitudes >= 0, stack.optics, (60, 60), 2, cpu)
    estimate.free_rims()
    estimate.optics = bench.board(offset_mm=offset_mm)
    windows = estimate.resampled(3).windows(np.arange(49))
    index = windows.index.flatten(1).gather(1, estimate.rims.places(windows))
    right = index == estimate.rims.rows % 180 * 180 + estimate.rims.columns % 180
    assert right.float().mean() > (0.95 if any(offset_mm) else 0.999)


def test_frames_of_few_photons_keep_their_gain(bench, stack, monkeypatch):
    def outer_gain():
        prepared = prepare(dim, 2, torch.device("cpu"))
        list(calibrate(prepared, dp.Settings(search=False)))
        return np.median(prepared.estimates[0].gains[dim.optics.pupils((1, 1)).distances > 2.2])

    dim = bench.record(bench.board(pitch_mm=5), bench.board(pitch_mm=5), brightness=0.03)
    held = outer_gain()
    monkeypatch.setattr(fit, "FEW_PHOTONS", 0)
    assert abs(held - 1) < 0.05 < 1 - outer_gain()


def test_held_squares_find_a_sparse_specimen_but_leave_most_frames_to_see_it():
    frames = np.ones((200, 128, 128), np.float32)
    frames[:, 60:66, 30:36] = 2
    assert 0.05 < held_out(frames, frames > 0)[:, 62, 32].mean() < 0.3
