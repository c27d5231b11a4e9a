import numpy as np
import pytest
import torch

import napari_deepptych as dp
from napari_deepptych.calibration.recording import Recording
from napari_deepptych.calibration.sweeping import Sweeps
from napari_deepptych.optics.aberrations import stated_terms

GOOD = 0.04
BLURRED = {"defocus_um": 20, "zernike_rad": (0, 0.2, -0.15, 0.1)}


def fast(stack, **settings):
    return dp.reconstruct(stack, **{"effort": "fast", "upsample": 2, "device": "cpu"} | settings)


def recording(stack, device="cpu"):
    return Recording.of(stack.corrected(), stack.measured, stack.optics, torch.device(device))


@pytest.fixture(scope="module")
def blurred(bench):
    return bench.record(bench.board().replace(**BLURRED))


@pytest.fixture(scope="module")
def found(blurred):
    return fast(blurred)


def test_an_unstated_pupil_is_found_with_the_field(bench, blurred, found):
    true = bench.board().replace(**BLURRED)
    assert bench.error(found.field) < GOOD < bench.error(fast(blurred, calibrate=False).field)
    np.testing.assert_allclose(stated_terms(found.optics, 8), stated_terms(true, 8), atol=0.05)
    stated = fast(blurred.replace(optics=true), calibrate=False)
    assert np.abs(found.pupil - stated.pupil).mean() < 0.06
    assert bench.error(stated.field) < GOOD
    assert found.report.trusted


def test_predictions_and_misfits_are_those_of_the_field_and_its_pupil(blurred, found):
    measured = np.sqrt(blurred.frames)
    left = np.sqrt(found.predicted) - measured
    each = np.linalg.norm(left, axis=(1, 2)) / np.linalg.norm(measured, axis=(1, 2))
    assert np.linalg.norm(left) / np.linalg.norm(measured) < 0.03
    assert found.report.misfit == pytest.approx(
        np.linalg.norm(left) / np.linalg.norm(measured), 0.2
    )
    np.testing.assert_allclose(found.report.frame_misfits, each, rtol=0.35)


def test_a_descent_at_fast_effort_gets_the_pupil_too(bench, blurred):
    result = fast(blurred, steps=12)
    assert result.optics.defocus_um == pytest.approx(20, abs=4)
    assert bench.error(result.field) < 2 * GOOD


def test_masked_values_and_the_scale_never_matter(bench, blurred):
    mask = np.random.default_rng(0).random(blurred.frames.shape) < 0.9
    mask[[0, 23]] = False
    plain = fast(blurred.replace(mask=mask))
    spoilt = fast(blurred.replace(frames=np.where(mask, blurred.frames / 2**40, np.nan), mask=mask))
    np.testing.assert_allclose(spoilt.field * 2**20, plain.field, rtol=1e-4)
    assert bench.error(plain.field) < 1.5 * GOOD
    assert plain.report.frame_misfits[23] is None
    assert np.corrcoef(plain.predicted[23].ravel(), blurred.frames[23].ravel())[0, 1] > 0.95


def test_each_colour_gets_its_own_pupil_and_a_black_one_stays_black(bench):
    boards = [bench.board(wavelength_nm=nm) for nm in (620, 530)]
    red, green = (
        bench.record(b.replace(defocus_um=z)).frames for b, z in zip(boards, (20, 0), strict=True)
    )
    optics = bench.board(wavelength_nm=(620, 530, 470))
    result = fast(dp.Acquisition(np.stack([red, green, 0 * green]), optics))
    assert max(map(bench.error, result.field[:2])) < 1.5 * GOOD
    assert not result.field[2].any()
    spread = [np.angle(pupil[pupil != 0]).std() for pupil in result.pupil]
    assert spread[0] > 0.2 > 0.1 > spread[1]
    assert result.optics.wavelength_nm == optics.wavelength_nm
    assert result.report.trusted


@pytest.mark.parametrize("specimen", ["amplitude", "phase"])
def test_the_kind_of_specimen_is_imposed(bench, specimen):
    field = np.abs(bench.field) + 0j if specimen == "amplitude" else np.sign(bench.field)
    result = fast(bench.record(field=field).replace(specimen=specimen))
    assert bench.error(result.field, bench.middle(field)) < GOOD
    assert np.ptp(result.phase if specimen == "amplitude" else result.amplitude) < 1e-3


def test_the_wrong_kind_of_specimen_is_not_trusted(bench):
    stack = bench.record(field=np.sign(bench.field) ** 3).replace(specimen="amplitude")
    assert not fast(stack).report.trusted


def test_a_focus_that_is_out_of_reach_is_not_trusted(bench, found):
    report = fast(bench.record(bench.board(defocus_um=-250))).report
    assert found.report.trusted
    assert not report.trusted
    assert "Use standard effort" in report.reason


def test_unevenly_lit_blank_glass_is_trusted(bench):
    blank = bench.record(field=np.ones_like(bench.field))
    slopes = np.random.default_rng(0).uniform(-0.02, 0.02, (49, 1, 1))
    lit = blank.replace(frames=blank.frames * (1 + slopes * np.linspace(-1, 1, 48)))
    assert fast(lit).report.trusted


def test_frames_on_the_rim_do_not_count_against_the_result(bench):
    board = bench.board(pitch_mm=3.4)
    assert fast(bench.record(board, board)).report.trusted


@pytest.mark.parametrize("share", [0.02, 0.3], ids=["haze", "a camera's offset in dim light"])
def test_stray_light_is_not_taken_for_detail(bench, stack, share):
    hazy = fast(stack.replace(frames=stack.frames + share * stack.frames[24].mean()))
    assert bench.error(hazy.field) < 1.5 * GOOD


def test_a_vignetted_frame_is_set_aside(bench, stack):
    frames = stack.frames.copy()
    frames[16] *= np.linspace(-1, 2, 48).clip(0, 1)
    assert bench.error(fast(stack.replace(frames=frames)).field) < GOOD


@pytest.mark.parametrize("aperture_px", [13, 30])  # the second is wider than the frames
def test_a_camera_array_with_shifted_images_is_solved(bench, aperture_px):
    shifts = np.random.default_rng(0).normal(size=(25, 2))
    optics = dp.CameraArray(grid=(5, 5), aperture_px=aperture_px, overlap=0.7, shifts_px=shifts)
    stack = dp.simulate(bench.field[:72, :72], optics, upsample=3)
    result = fast(stack, upsample=3)
    assert np.linalg.norm(result.predicted - stack.frames) < 0.02 * np.linalg.norm(stack.frames)


def test_a_stopped_run_keeps_its_estimate_while_the_run_goes_on(bench, blurred, found):
    run = dp.Run(blurred, dp.Settings(effort="fast", upsample=2, device="cpu"))
    blank = run.result()
    next(step for step in run if step.fraction > 0.7)
    assert bench.error(run.preview()) < bench.error(blank.field) / 2
    assert run.result().report.stopped
    assert [step.fraction for step in run][-1] == 1
    np.testing.assert_array_equal(run.result().field, found.field)
    assert blank.predicted[24].std() < 1e-3 * blank.predicted[24].mean()


def test_a_stack_in_a_batch_gets_what_it_gets_alone(blurred, stack):
    tilted = stack.replace(optics=stack.optics.seen_from((900, -400)))
    recordings = [recording(one) for one in (blurred, tilted)]
    batches = [
        Sweeps(part, fit_pupil=True) for part in (recordings, recordings[:1], recordings[1:])
    ]
    for sweeps in batches:
        list(sweeps)
    together, *alone = (sweeps.batch.fields(2) for sweeps in batches)
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-3, rtol=0)


def test_sweeps_stay_on_their_device_and_read_nothing_back(blurred, transfers):
    """The meta device holds no values: a read raises, as does mixing it with the host."""
    masked = blurred.replace(mask=np.eye(48) == 0)
    sweeps = Sweeps([recording(masked, "meta")], fit_pupil=True, curved=True)
    with transfers:
        assert list(sweeps)[-1] == 1
    assert transfers.reads == transfers.uploads == 0
    assert sweeps.batch.fields(2).is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_sweeps_as_the_cpu_does_and_repeats(bench, blurred, found):
    first, second = (fast(blurred, device="cuda").field for _ in range(2))
    assert bench.error(first, found.field) < 1e-3
    np.testing.assert_array_equal(first, second)
