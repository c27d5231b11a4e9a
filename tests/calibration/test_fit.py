from collections import deque
from itertools import product

import numpy as np
import pytest
import torch

import napari_deepptych as dp
from napari_deepptych.calibration.estimate import Estimate
from napari_deepptych.calibration.fit import Fit
from napari_deepptych.calibration.stages import Stages
from napari_deepptych.forward.model import spectrum_of

FRAMES = np.arange(9)
PUPIL_PARTS = ["terms", "radius", "pose", "moves", "shifts", "table"]


@pytest.fixture
def estimate(bench):
    """A camera array's estimate, with every part away from its neutral value."""
    rng = np.random.default_rng(0)
    optics = dp.CameraArray(
        grid=(3, 3), aperture_px=13, zernike_rad=(0.2, -0.1), shifts_px=rng.normal(0, 0.3, (9, 2))
    )
    amplitudes = rng.uniform(0.2, 0.8, (9, 24, 24)).astype(np.float32)
    mask = rng.random(amplitudes.shape) < 0.9
    estimate = Estimate.blank(amplitudes * mask, mask, optics, (32, 32), 1, torch.device("cpu"))
    estimate.spectrum = spectrum_of(
        torch.tensor(bench.field[None, :128:4, :128:4], dtype=torch.cfloat)
    )
    estimate.gains, estimate.weights = rng.uniform(0.5, 1.5, (2, 9))
    estimate.shaded[:], estimate.shading = True, rng.normal(0, 0.1, estimate.shading.shape)
    estimate.free_rims()
    estimate.rims.changes.copy_(torch.tensor(rng.normal(0, 0.2, estimate.rims.changes.shape)))
    return estimate


@pytest.mark.parametrize(
    ("part", "shot_variance"),
    [
        ("shading", 0),
        *product(["spectrum", "gains", "backgrounds", "rims", "slow", *PUPIL_PARTS], [0, 1e-3]),
    ],
)
def test_the_hand_written_gradient_matches_finite_differences(estimate, part, shot_variance):
    estimate.shot_variance = shot_variance
    fit = Fit(estimate, FRAMES, PUPIL_PARTS)
    value = torch.zeros_like(fit.unchanged[part], requires_grad=True)
    (slope,) = torch.autograd.grad(fit.loss({part: value}), value)
    step = 0.02 * slope / slope.norm()
    difference = (fit.loss({part: step}) - fit.loss({part: -step})) / 2
    assert float(difference) == pytest.approx(float((slope * step).sum()), rel=0.05)


def test_the_model_that_methods_get_has_the_misfit_that_the_fit_reached(estimate):
    fit = Fit(estimate, FRAMES, ["terms", "pose", "moves", "shifts"])
    before = float(estimate.model().misfit(estimate.spectrum))
    least = min(misfit**2 * fit.energy for misfit in fit.run(8))
    assert least < 0.5 * before
    assert float(estimate.model().misfit(estimate.spectrum)) == pytest.approx(least, rel=0.02)


def test_soft_pupils_render_what_the_stated_hard_ones_do(bench):
    optics = bench.board(defocus_um=30).replace(zernike_rad=(0, 0.3, 0, 0.2))
    frames = dp.simulate(bench.field, optics, upsample=2).frames
    estimate = Estimate.blank(frames, frames > -1, optics, (72, 72), 2, torch.device("cpu"))
    estimate.backgrounds[:] = estimate.pedestal
    rendered = estimate.render(spectrum_of(torch.tensor(bench.field, dtype=torch.cfloat)))
    assert np.linalg.norm(rendered - frames) < 0.02 * np.linalg.norm(frames)


def test_frames_are_not_judged_by_a_step_that_was_taken_back(estimate, monkeypatch):
    def overshooting(loss, unknowns, steps, watched):
        for change in (0, 1000):
            loss({name: value + change for name, value in unknowns.items() if name == "spectrum"})
            yield watched().numpy()

    fit = Fit(estimate, FRAMES)
    fit.loss({})
    before = fit.residuals.clone()
    monkeypatch.setattr("napari_deepptych.calibration.fit.lbfgs", overshooting)
    list(fit.run(2))
    torch.testing.assert_close(fit.residuals, before)


def test_one_bright_frame_is_left_unshaded_to_hold_the_slow_amplitude(bench, stack):
    slopes = np.random.default_rng(0).normal(0, 0.3, (49, 2))
    light = 1 + np.tensordot(slopes, np.indices((48, 48)) / 47 - 0.5, 1)
    amplitudes = (stack.amplitudes() * light / 200).astype("f")
    blank = Estimate.blank(
        amplitudes, stack.measured, stack.optics, (72, 72), 2, torch.device("cpu")
    )
    stages = Stages(blank, stack.optics, effort=1, free_pupil=False)
    deque(stages.first_round(stages.order[:9], []), 0)
    assert blank.shaded[stages.order[:9]].sum() == 8
