import numpy as np
import pytest
from scipy import ndimage

import napari_deepptych as dp


def only(report, words):
    (finding,) = (finding for finding in report.findings if words in finding.message)
    return finding


def test_a_well_described_stack_has_nothing_to_fix(stack):
    report = dp.check(stack)
    assert report.ok
    assert not report.findings
    assert "49 frames, 9 of them bright field" in str(report)
    assert ((report.brightness > 0.5) == (np.hypot(*report.centres.T) < 1)).all()


@pytest.mark.parametrize(
    ("true", "cause"),
    [
        ({"swap_axes": True}, "rows and columns swapped"),
        ({"flip_columns": True}, "one axis flipped"),
        ({"rotation_deg": 90}, "turned by 90°"),
        ({"order": "serpentine"}, "serpentine"),
        ({"order": "spiral", "start": "up", "turn": "anticlockwise"}, "spiral"),
    ],
)
def test_a_wrong_geometry_is_named_and_its_fix_is_right_up_to_a_half_turn(bench, true, cause):
    board = bench.board(**true)
    stack = bench.record(board)
    report = dp.check(stack)
    assert not report.ok
    sines = only(report, cause).apply(stack).optics.illumination_na
    assert any(np.allclose(sines, sign * board.illumination_na) for sign in (1, -1))


def test_files_sorted_as_text_are_put_back_in_order(stack):
    order = sorted(range(49), key=lambda index: str(index + 1))
    muddled = stack.replace(frames=stack.frames[order])
    sines = only(dp.check(muddled), "sorted as text").apply(muddled).optics.illumination_na
    np.testing.assert_allclose(sines, stack.optics.illumination_na[order])


def test_frames_in_no_known_order_are_serious_and_have_no_fix(stack):
    report = dp.check(stack.replace(frames=np.random.default_rng(1).permutation(stack.frames)))
    assert not report.ok
    assert only(report, "do not fall where").fix is None


def test_a_longer_exposure_of_the_dark_field_is_no_wrong_geometry(stack):
    even = stack.frames / stack.frames.mean((1, 2), keepdims=True)
    report = dp.check(stack.replace(frames=even))
    assert not any("geometry" in finding.message for finding in report.findings)


@pytest.mark.parametrize("defocus_um", [-250, 90])
def test_defocus_is_found_with_its_sign(bench, defocus_um):
    stack = bench.record(bench.board(defocus_um=defocus_um))
    report = dp.check(stack)
    assert report.ok
    fixed = only(report, "out of focus").apply(stack)
    assert fixed.optics.defocus_um == pytest.approx(defocus_um, rel=0.08)


def test_an_offset_board_is_moved_to_where_it_is(bench):
    board = bench.board(offset_mm=(1.5, -1))
    stack = bench.record(board)
    moved = only(dp.check(stack), "from where they are stated").apply(stack).optics
    assert np.abs(moved.illumination_na - board.illumination_na)[16:33].max() < 0.008


@pytest.mark.parametrize(("kind", "power"), [("intensity", 0.5), ("amplitude", 1)])
def test_amplitudes_and_intensities_are_told_apart(stack, kind, power):
    mistaken = stack.replace(frames=stack.frames**power, kind=kind)
    assert only(dp.check(mistaken), "seem to hold").apply(mistaken).kind != kind


def test_a_longer_exposure_of_the_dark_field_is_no_wrong_kind(stack):
    longer = np.where(stack.optics.pupils((1, 1)).distances > 1, 30, 1)[:, None, None]
    assert "seem to hold" not in str(dp.check(stack.replace(frames=stack.frames * longer)))


def test_spikes_are_masked_but_not_the_images_of_points(bench):
    beads = np.ones_like(bench.field)
    beads[10::17, 10::23] = -1
    stack = bench.record(field=beads)
    assert "Spikes" not in str(dp.check(stack))
    struck = np.zeros(stack.frames.shape, bool)
    struck[[0, 5, 40], [7, 30, 22], [9, 14, 40]] = True
    spoilt = stack.replace(frames=stack.frames + 5000 * struck)
    finding = only(dp.check(spoilt), "frames 0, 5, 40")
    np.testing.assert_array_equal(finding.apply(spoilt).measured, ~struck)


@pytest.mark.parametrize("brightness", [1e-4, 3e-4, 1e-3])
def test_single_photons_are_no_spikes(bench, brightness):
    stack = bench.record(brightness=brightness, field=bench.field**0.1)
    assert "Spikes" not in str(dp.check(stack))


def test_a_swapped_board_is_found_on_a_black_ground(bench):
    noise = np.random.default_rng(0).normal(size=bench.field.shape)
    holes = ndimage.gaussian_filter(noise, 2.5, mode="wrap") > 0.12
    true = bench.board(swap_axes=True)
    stack = bench.record(true, field=ndimage.gaussian_filter(1.0 * holes, 0.6) + 0j)
    (finding,) = dp.check(stack).findings
    np.testing.assert_allclose(finding.apply(stack).optics.illumination_na, true.illumination_na)


def test_saturated_hot_and_empty_are_masked_and_nothing_else(stack):
    frames = np.minimum(stack.frames, 30_000)
    frames[:, 7, 9] += np.where(frames.mean((1, 2)) < 5000, 900, 0)
    frames[[0, 25]] = 0
    spoilt = stack.replace(frames=frames)
    for finding in dp.check(spoilt).findings:
        spoilt = finding.apply(spoilt)
    bad = frames == 30_000
    bad[:, 7, 9] = bad[[0, 25]] = True
    np.testing.assert_array_equal(spoilt.measured, ~bad)


@pytest.mark.parametrize(
    ("changes", "cause"), [({"pixel_um": 4}, "too coarse"), ({"pitch_mm": 11}, "overlap by only")]
)
def test_too_little_sampling_or_overlap_is_serious(bench, stack, changes, cause):
    assert only(dp.check(stack.replace(optics=bench.board(**changes))), cause).serious


def test_frames_of_noise_confirm_nothing_and_change_nothing(stack):
    level = stack.frames.mean((1, 2), keepdims=True)
    report = dp.check(
        stack.replace(frames=np.random.default_rng(0).poisson(level, stack.frames.shape))
    )
    assert not any("geometry" in finding.message for finding in report.findings)
    assert "fit the data" not in str(report)


@pytest.mark.parametrize("ratio", [1, 0.05])
def test_an_ideal_simulation_of_a_strong_specimen_has_nothing_to_fix(ratio):
    ring = np.abs(np.hypot(*np.indices((56, 56)) - 26) - 10) < 3
    optics = dp.CameraArray(grid=(9, 9), aperture_px=15)
    assert not dp.check(dp.simulate(ring, optics, ratio)).findings


def test_wide_frames_are_judged_by_their_middle_and_fixed_as_a_whole(bench, monkeypatch):
    monkeypatch.setattr("napari_deepptych.calibration.check.SIDE", 48)
    board = bench.board(swap_axes=True)
    stack = bench.record(board)
    stack = stack.replace(frames=np.pad(stack.frames, [(0, 0), (30, 30), (30, 30)]))
    sines = only(dp.check(stack), "swapped").apply(stack).optics.illumination_na
    assert any(np.allclose(sines, sign * board.illumination_na) for sign in (1, -1))
