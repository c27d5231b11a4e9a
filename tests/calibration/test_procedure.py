import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

import napari_deepptych as dp
from napari_deepptych.calibration import quality, review
from napari_deepptych.calibration.quality import wraps_around
from napari_deepptych.calibration.survey import Survey
from napari_deepptych.progress import finish

GOOD = 0.03  # the bench's uncalibrated errors are 0.1 and more


def reconstruct(stack, **settings):
    return dp.reconstruct(stack, **{"upsample": 2, "device": "cpu"} | settings)


@pytest.fixture(scope="module")
def plain(stack):
    return reconstruct(stack)


@pytest.fixture(scope="module")
def askew(bench):
    """A stack from an instrument that differs from its data sheet in every way at once."""
    true = bench.board(offset_mm=(1, -0.7), rotation_deg=3, distance_mm=72, defocus_um=-70)
    true = true.replace(zernike_rad=(0, 0.3, -0.2, 0.25))
    rng = np.random.default_rng(1)
    stack = bench.record(true, brightness=rng.uniform(0.7, 1.3, 49))
    return stack.replace(frames=stack.frames + rng.uniform(50, 150, (49, 1, 1))), true


@pytest.fixture(scope="module")
def calibrated(askew):
    return reconstruct(askew[0])


def test_amplitudes_taken_for_intensities_are_not_trusted(stack):
    report = reconstruct(stack.replace(frames=stack.frames**0.5), method="fp-tv").report
    assert not report.trusted
    assert "Set kind to amplitude" in report.reason


def test_a_correct_geometry_comes_back_unchanged(bench, stack, plain):
    np.testing.assert_array_equal(plain.optics.illumination_na, stack.optics.illumination_na)
    assert plain.optics.na == stack.optics.na
    assert plain.report.trusted
    assert bench.error(plain.field) < GOOD
    assert plain.amplitude.mean() == pytest.approx(200 * np.abs(bench.truth).mean(), rel=0.02)


def test_pose_focus_aberration_gains_and_stray_light_are_found_together(bench, askew, calibrated):
    (stack, true), found = askew, calibrated.optics
    assert bench.error(calibrated.field) < GOOD
    assert bench.error(reconstruct(stack, calibrate=False).field) > 4 * GOOD
    assert found.defocus_um == pytest.approx(-70, abs=3)
    np.testing.assert_allclose(found.zernike_rad[:4], true.zernike_rad, atol=0.03)
    assert np.abs(found.illumination_na - true.illumination_na).max() < 0.004


def test_predicted_frames_include_gains_and_stray_light(askew, calibrated):
    means = [frames.mean((1, 2)) for frames in (calibrated.predicted, askew[0].frames)]
    np.testing.assert_allclose(*means, rtol=0.05)


def test_the_calibrated_instrument_serves_the_next_stack(bench, askew, calibrated):
    again = bench.record(askew[1], calibrated.optics)
    assert bench.error(reconstruct(again, search=False).field) < GOOD


@pytest.mark.parametrize("method", ["iera", "copram"])
def test_other_methods_run_on_the_calibrated_model(bench, askew, method):
    assert bench.error(reconstruct(askew[0], method=method, steps=4).field) < 2 * GOOD


def test_focus_is_found_far_away(bench):
    result = reconstruct(bench.record(bench.board(defocus_um=210)))
    assert result.optics.defocus_um == pytest.approx(210, abs=5)
    assert bench.error(result.field) < GOOD


def test_focus_is_found_with_a_single_bright_frame(bench):
    board = bench.board(grid=(5, 5), distance_mm=38)
    result = reconstruct(bench.record(board.replace(defocus_um=120), board))
    assert result.optics.defocus_um == pytest.approx(120, abs=8)


def test_a_focus_that_the_survey_mistook_is_not_started_from(bench, stack, monkeypatch):
    def misled(amplitudes, mask, optics, rivals):
        yield
        return Survey(optics, optics.replace(defocus_um=250))

    monkeypatch.setattr(review, "survey", misled)
    assert bench.error(reconstruct(stack, method="fp-tv").field) < GOOD


def test_steps_of_nearly_half_a_wave_leave_no_vortices(bench):
    noise = np.random.default_rng(3).normal(size=bench.field.shape)
    raised = ndimage.gaussian_filter(noise, 6, mode="wrap") > 0.02
    field = np.exp(3j * ndimage.gaussian_filter(1.0 * raised, 0.6))
    result = reconstruct(bench.record(field=field), method="fp-tv")
    assert bench.error(result.field, bench.middle(field)) < 0.12  # 0.08 is beyond the aperture


def rough_phase(bench, seed, sigma_px, rms_rad):
    noise = np.random.default_rng(seed).normal(size=bench.field.shape)
    heights = ndimage.gaussian_filter(noise, sigma_px, mode="wrap")
    return np.exp(1j * rms_rad * heights / heights.std())


def test_a_board_off_its_axis_is_found_under_a_strong_specimen(bench):
    true, field = bench.board(offset_mm=(1.4, -1.2)), rough_phase(bench, 2, 3, 1)
    result = reconstruct(bench.record(true, field=field), method="fp-tv")
    assert np.abs(result.optics.illumination_na - true.illumination_na).max() < 0.005
    assert bench.error(result.field, bench.middle(field)) < GOOD / 2


def beads(bench, seed, height_rad, count):
    places = np.random.default_rng(seed).integers(30, 114, (count, 2, 1, 1))
    squares = np.square(np.indices(bench.field.shape) - places).sum(1).min(0)
    return np.exp(1j * height_rad * (1 - squares / 11**2).clip(0))


def test_a_board_s_offset_is_searched_for_under_a_few_beads(bench):
    true = bench.board(offset_mm=(1.5, -1))
    stack = bench.record(true, field=beads(bench, 3, 5, 4))
    found = finish(review.reviewed_survey(stack.amplitudes() / 200, stack.measured, stack.optics))
    assert np.abs(found.closest.illumination_na - true.illumination_na).mean() < 0.02 * true.na


@pytest.fixture
def sweeps_that_favour_an_offset(monkeypatch):
    def tried(amplitudes, mask, guess, optics):
        yield
        left = 0.1 * np.exp(-100 * optics.illumination_na[:, 1].mean())
        return review._Trial(left, replace(guess, tuned=optics))

    monkeypatch.setattr(review, "_tried", tried)


@pytest.mark.usefixtures("sweeps_that_favour_an_offset")
def test_sweeps_do_not_overrule_a_settled_survey(stack, monkeypatch):
    def undecided(amplitudes, mask, optics):  # so that no short fit can save the survey
        yield
        return 1.0

    monkeypatch.setattr(review, "_left_by_fit", undecided)
    arguments = stack.amplitudes() / 200, stack.measured, stack.optics
    assert finish(review.reviewed_survey(*arguments)) == finish(review.survey(*arguments))


@pytest.mark.usefixtures("sweeps_that_favour_an_offset")
def test_a_short_fit_upholds_an_unsettled_survey_against_misled_sweeps(stack, monkeypatch):
    def unsettled(amplitudes, mask, optics, rivals):
        yield
        return Survey(optics, confirmed=True)

    monkeypatch.setattr(review, "survey", unsettled)
    arguments = stack.amplitudes() / 200, stack.measured, stack.optics
    swept = finish(review._second_opinion(*arguments, Survey(stack.optics), rivals=True))
    assert swept.closest != stack.optics
    assert finish(review.reviewed_survey(*arguments)).closest == stack.optics


@pytest.mark.usefixtures("sweeps_that_favour_an_offset")
def test_the_offset_search_puts_no_dark_frame_into_the_bright_field(stack):
    def tried(guess, optics):
        return review._tried(None, None, guess, optics)

    dark = np.hypot(*stack.optics.illumination_na.T) > stack.optics.na
    start = review._Trial(0.1, Survey(stack.optics))
    sines = finish(review._placed(start, tried, dark)).survey.closest.illumination_na
    assert sines[:, 1].mean() > 0.01
    assert np.hypot(*sines[dark].T).min() > 0.085


def test_a_frame_that_leaves_the_rim_does_not_start_like_the_dim_dark_field(bench):
    stated = bench.board(distance_mm=58.5)
    true = stated.replace(na=0.104)
    brightness = np.where(np.hypot(*true.illumination_na.T) < true.na, 1, 0.1)
    result = reconstruct(bench.record(true, stated, brightness), method="fp-tv", search=False)
    assert bench.error(result.field) < 0.021  # 0.027 if it does


def test_a_faint_dark_field_that_falls_outward_is_followed(bench):
    distances = np.hypot(*bench.board().illumination_na.T) / 0.1
    brightness = 0.1 * np.where(distances < 1, 1, 0.2 * np.exp(1 - distances))
    result = reconstruct(bench.record(brightness=brightness), method="fp-tv")
    assert bench.error(result.field) < 0.033  # 0.037 if each gain is on its own


def test_even_fast_effort_misses_no_turn_of_steep_phase(bench):
    field = rough_phase(bench, 1, 5, 3)
    result = reconstruct(bench.record(field=field), effort="fast")
    assert bench.error(result.field, bench.middle(field)) < 0.08  # 0.37 from a blank start


def test_a_field_full_of_false_vortices_is_not_trusted(bench):
    stack = bench.record(bench.board(flip_rows=True), field=beads(bench, 0, 4, 7))
    report = reconstruct(stack, method="fp-tv", search=False).report
    assert not report.trusted
    assert "vortices" in report.reason


def test_nearly_empty_frames_keep_their_gain(bench):
    note = reconstruct(bench.record(brightness=0.001), method="fp-tv").report.notes[-1]
    assert float(re.search(r"gains of frames (\S+) to", note)[1]) > 0.85


def test_clear_cells_more_than_a_wave_high_come_back(bench):
    centres = np.zeros(bench.field.shape)
    centres[*np.random.default_rng(1).integers(20, 124, (2, 10))] = 1
    heights = ndimage.gaussian_filter(centres, 7)
    field = np.exp(8j * heights / heights.max())
    result = reconstruct(bench.record(field=field), method="fp-tv")
    assert bench.error(result.field, bench.middle(field)) < GOOD


def test_smooth_clear_cells_are_trusted_and_their_black_frames_kept(bench):
    centres = np.zeros(bench.field.shape)
    centres[*np.random.default_rng(0).integers(20, 124, (2, 10))] = 1
    heights = ndimage.gaussian_filter(centres, 6)
    stack = bench.record(field=np.exp(3j * heights / heights.max()), brightness=0.03)
    assert not stack.frames.any((1, 2)).all()
    report = reconstruct(stack, method="fp-tv").report
    assert report.trusted, report.reason
    assert None not in report.frame_misfits


def test_single_leds_are_put_in_their_places(bench):
    errors = np.random.default_rng(1).normal(0, 0.004, (49, 2))
    sines = bench.board().illumination_na + errors
    result = reconstruct(bench.record(bench.board().replace(illumination_na=sines)))
    assert (result.optics.illumination_na - sines).std(0).max() < 0.6 * errors.std()


def test_a_free_pupil_takes_what_zernike_terms_cannot(bench):
    stack = bench.record(bench.board().replace(zernike_rad=(0,) * 14 + (0.3,)))
    free, smooth = (reconstruct(stack, free_pupil=choice) for choice in (True, False))
    assert bench.error(free.field) < 0.7 * bench.error(smooth.field)
    assert free.optics.pupil is not None


def test_vignetted_frames_leave_little_mark(bench, stack):
    frames = stack.frames.copy()
    frames[[16, 18, 30, 32]] *= np.linspace(0.4, 1, 48)
    assert bench.error(reconstruct(stack.replace(frames=frames)).field) < 1.5 * GOOD


def test_saturated_pixels_are_left_out_and_reported(bench, stack):
    result = reconstruct(stack.replace(frames=np.minimum(stack.frames, 28_000)))
    assert bench.error(result.field) < GOOD
    assert "saturated" in str(result.report)


def test_each_colour_is_calibrated(bench):
    board = bench.board(wavelength_nm=(630, 530))
    stack = bench.record(board.replace(defocus_um=50), board, field=np.stack(2 * [bench.field]))
    result = reconstruct(stack)
    assert max(map(bench.error, result.field)) < GOOD
    assert result.optics.wavelength_nm == board.wavelength_nm


def test_a_raw_mosaic_is_calibrated_from_its_green_pixels(bench):
    stack = bench.record(bench.board(defocus_um=80)).replace(bayer="RGGB")
    assert bench.error(reconstruct(stack, steps=20).field) < GOOD


def test_cameras_are_found_in_their_places_with_their_shifts(bench):
    stated = dp.CameraArray(grid=(5, 5), aperture_px=20, overlap=0.7)
    moves, shifts = np.random.default_rng(2).normal(0, 0.5, (2, 25, 2))
    centres = stated.pupils((1, 1)).centres + moves
    true = stated.replace(grid=None, centres_px=centres, shifts_px=shifts - shifts[12])
    stack = dp.simulate(bench.field[::2, ::2], true).replace(optics=stated)
    found = reconstruct(stack, upsample=1).optics
    assert (found.shifts_px - true.shifts_px).std() < 0.4 * shifts.std()
    assert (found.centres_px - centres).std(0).max() < 0.6 * moves.std()


def test_swapped_axes_are_corrected_and_the_report_says_so(bench):
    result = reconstruct(bench.record(bench.board(swap_axes=True)))
    assert bench.error(result.field) < GOOD
    assert "swapped" in str(result.report)
    assert "flip the phase" in str(result.report)


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_frames_in_no_known_order_are_refused(stack, effort):
    shuffled = stack.replace(frames=np.random.default_rng(1).permutation(stack.frames))
    with pytest.raises(dp.InputError, match="frame order"):
        reconstruct(shuffled, effort=effort)


def test_a_muddled_dark_field_is_not_trusted(stack):
    frames, dark = stack.frames.copy(), np.hypot(*stack.optics.illumination_na.T) > 0.1
    frames[dark] = np.random.default_rng(1).permutation(frames[dark])
    report = reconstruct(stack.replace(frames=frames)).report
    assert not report.trusted
    assert "frame order" in report.reason


@pytest.mark.parametrize(("ratio", "noise"), [(1, 0), (1, 0.05), (0.1, 0)])
def test_an_ideal_simulation_is_solved_as_if_there_were_no_calibration(bench, ratio, noise):
    optics = dp.CameraArray(grid=(5, 5), aperture_px=15)
    stack = dp.simulate(np.abs(bench.field[::4, ::4]), optics, ratio, noise)
    on, off = (reconstruct(stack, upsample=1, steps=12, calibrate=c) for c in (True, False))
    np.testing.assert_array_equal(on.field, off.field)


def test_a_sharp_simulation_with_a_step_at_its_border_is_still_taken_as_stated(bench):
    image = np.abs(bench.field[:48, :48]) * np.linspace(0.2, 1, 48)
    stack = dp.simulate(image, dp.CameraArray(grid=(3, 3), aperture_px=42))
    assert not wraps_around(stack.frames, stack.measured)
    assert reconstruct(stack, upsample=1, steps=6).optics == stack.optics


def test_masked_values_never_matter_and_scale_carries_through(stack):
    mask = np.random.default_rng(0).random(stack.frames.shape) < 0.9
    first = reconstruct(stack.replace(frames=stack.frames * mask, mask=mask))
    second = reconstruct(stack.replace(frames=np.where(mask, 16 * stack.frames, np.nan), mask=mask))
    np.testing.assert_allclose(second.field, 4 * first.field, rtol=1e-4)


def test_a_run_stopped_while_calibrating_keeps_its_estimate(bench, stack):
    run = dp.Run(stack, dp.Settings(upsample=2, device="cpu"))
    fractions = []
    for progress in run:
        fractions.append(progress.fraction)
        if progress.stage == "Calibrating the board":
            break
    result = run.result()
    assert result.report.stopped
    assert bench.error(result.field) < 2 * GOOD
    assert fractions == sorted(fractions)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_calibrates_as_the_cpu_does(bench, askew, calibrated):
    result = reconstruct(askew[0], device="cuda")
    assert bench.error(result.field, calibrated.field) < GOOD / 2


@pytest.fixture(scope="module")
def dim(bench):
    """About 60 photons per pixel in the bright field, and less than one in the dark field."""
    return bench.record(brightness=0.003)


def test_counting_photons_lowers_the_error_in_dim_light(bench, dim, monkeypatch):
    counted = reconstruct(dim, method="fp-tv")
    monkeypatch.setattr(quality, "FEW_PHOTONS", 0)
    assert counted.report.trusted
    assert bench.error(counted.field) < 0.95 * bench.error(reconstruct(dim, method="fp-tv").field)


def test_the_general_prior_beats_total_variation_in_dim_light(bench, dim):
    plain, general = reconstruct(dim, method="fp-tv"), reconstruct(dim, prior="general")
    assert general.report.trusted
    assert bench.error(general.field) < 0.95 * bench.error(plain.field)


def test_stating_the_dark_level_does_no_harm(bench):
    counts = bench.record(brightness=0.005, field=(field := bench.field**0.5)).frames
    frames = 2 * counts + np.random.default_rng(0).normal(100, 4, counts.shape)
    stated, unstated = (
        bench.error(
            reconstruct(dp.Acquisition(frames, bench.board(), dark=dark)).field, bench.middle(field)
        )
        for dark in (100, None)
    )
    assert stated < unstated


def test_total_variation_gives_stray_light_back(bench):
    clean = bench.record(brightness=0.1, field=bench.field**0.3)
    stack = clean.replace(frames=clean.frames + np.random.default_rng(1).poisson(30, (49, 48, 48)))
    darkest = stack.frames.mean((1, 2)).argsort()[:12]
    predicted = reconstruct(stack, method="fp-tv").predicted
    assert predicted[darkest].mean() == pytest.approx(stack.frames[darkest].mean(), abs=1)


def test_the_general_prior_tells_stray_light_from_detail(bench):
    clean = bench.record(brightness=0.1)
    stray = np.random.default_rng(1).poisson(30, clean.frames.shape)
    stack = clean.replace(frames=clean.frames + stray)
    plain, general = reconstruct(stack, method="fp-tv"), reconstruct(stack)
    assert bench.error(general.field) < 0.9 * bench.error(plain.field)
    darkest = stack.frames.mean((1, 2)).argsort()[:12]
    assert general.predicted[darkest].mean() == pytest.approx(stack.frames[darkest].mean(), abs=0.5)


@pytest.mark.parametrize("method", ["iera", "copram"])
def test_projections_stay_stable_on_counted_photons(bench, dim, method):
    assert bench.error(reconstruct(dim, method=method).field) < 0.25


def test_in_dim_light_held_out_samples_miss_by_about_the_noise(dim):
    evidence = reconstruct(dim, method="fp-tv", examine=True).report.evidence
    assert evidence.held_out_misfit == pytest.approx(evidence.noise, rel=0.15)
