import numpy as np
import torch
from scipy import ndimage

import napari_deepptych as dp
from napari_deepptych.methods import fp_tv
from napari_deepptych.methods.problem import Problem
from napari_deepptych.pipeline.prepare import prepare


def test_a_slow_error_of_phase_is_undone_within_the_usual_steps():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(96, 96)), 2, mode="wrap")
    truth = np.exp(noise * (1 + 3j))
    stack = dp.simulate(truth, dp.CameraArray(grid=(5, 5), aperture_px=30, overlap=0.7), upsample=2)
    prepared = prepare(stack, 2, torch.device("cpu"))
    wave = 0.5 * np.sin(2 * np.pi * np.arange(96) / 96)
    start = torch.tensor(truth * np.exp(1j * wave) / prepared.scale, dtype=torch.cfloat)
    *_, last = fp_tv.solve(Problem(prepared.models, "complex", dp.Settings(), start=start[None]))
    left = last.field()[0].numpy() / truth
    assert np.angle(left / left.mean()).std() < 0.2 * wave.std()
