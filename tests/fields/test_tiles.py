import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import napari_deepptych as dp
from napari_deepptych.fields.blending import blended
from napari_deepptych.fields.plan import Axis, Plan, middle, scaled
from napari_deepptych.fields.tiles import Tile, detail


@given(side=st.integers(1, 3000), size=st.integers(16, 300), overlap=st.integers(8, 150))
def test_tiles_cover_the_side_and_their_shares_add_up_to_one(side, size, overlap):
    overlap = min(overlap, size // 2)
    for axis in (Axis(side, size, overlap), Axis.fitted(side, size, overlap)):
        total = np.zeros(side)
        for index in range(len(axis.starts)):
            span = axis.span(index)
            total[span] += axis.weights(index, np.arange(side))[span]
            assert span.stop - span.start <= size
        np.testing.assert_allclose(total, 1, atol=1e-5)


def test_only_large_frames_are_tiled_unasked(stack):
    def count(side):
        frames = np.broadcast_to(np.uint8(1), (9, side, side))
        return len(Plan.of(stack.replace(frames=frames), dp.Settings()).places)

    assert [count(side) for side in (256, 257, 2048)] == [1, 4, 100]


def test_an_overlap_that_the_tiles_cannot_have_is_refused(stack):
    with pytest.raises(dp.InputError, match="overlap_px to 16 or less"):
        dp.reconstruct(stack, tile_px=32, overlap_px=17)


def test_error_along_seams_is_within_a_tenth_of_that_elsewhere(microscope):
    optics, field = microscope.board(5), microscope.specimen(360, 3)
    result = dp.reconstruct(dp.Acquisition(microscope.record(field, optics), optics), effort="fast")
    errors = microscope.seam_errors(result, microscope.visible(field, optics, result.upsample))
    assert "4 tiles" in result.report.reason
    assert result.report.trusted
    for name, most in (("amplitude", 0.04), ("phase", 0.07)):
        along, elsewhere = errors[name]
        assert along < 1.1 * elsewhere < 1.1 * most
    assert max(errors["all phase"]) < 0.2  # the light's own bowl is 1 rad at each tile's edge


@pytest.mark.parametrize("bowl", [0, 3])
def test_matching_undoes_gains_and_pistons_tilts_and_a_bowl_that_wrap(bowl):
    rng, plan = np.random.default_rng(0), Plan(Axis(250, 96, 32), Axis(200, 96, 32))
    truth = (1 + rng.random((500, 400))) * np.exp(0.5j * rng.standard_normal((500, 400)))
    tiles, offsets = {}, np.indices((192, 192)) / 96 - 1
    for place in plan.places:
        wrong = rng.uniform(-9, 9) + np.tensordot(rng.normal(0, 0.5, 2), offsets, 1)
        wrong += bowl * (offsets**2).sum(0)
        field = truth[scaled(plan.window(place), 2)] * np.exp(rng.uniform(-0.1, 0.1) + 1j * wrong)
        tiles[place] = Tile(field[None], None, None, None)
    ratio = np.zeros_like(truth)
    for window, part in blended(plan, tiles, 2, "curved"):
        ratio[window] = part[0] / truth[window]
    np.testing.assert_allclose(np.abs(ratio), 1, atol=0.06)
    assert np.abs(np.diff(np.abs(ratio))).max() < 1e-3
    steps = [np.angle(r[1:] * r[:-1].conj()) for r in (ratio, ratio.T)]
    assert max(np.abs(step - step.mean()).max() for step in steps) < 0.02


def test_a_crop_sees_the_leds_from_its_own_centre(stack):
    part = stack.crop(slice(0, 16), slice(40, None))
    offset_mm = 1e-3 * stack.optics.pixel_um * np.array([8 - 32, 52 - 32, 0])
    rays = stack.optics.positions_mm - offset_mm
    sines = rays[:, :2] / np.linalg.norm(rays, axis=1, keepdims=True)
    np.testing.assert_allclose(part.optics.illumination_na, sines, atol=1e-12)
    np.testing.assert_array_equal(part.frames, stack.frames[:, :16, 40:])


def test_a_crop_keeps_the_frequencies_of_a_camera_array():
    cameras = dp.Acquisition(np.ones((9, 40, 80)), dp.CameraArray(grid=(3, 3), aperture_px=20))
    whole = cameras.optics.pupils((40, 80))
    part = cameras.crop(slice(20), slice(20)).optics.pupils((20, 20))
    for ours, theirs in zip(part, whole, strict=True):
        np.testing.assert_allclose(ours / 20, theirs / (40, 80))


def test_a_crop_at_odd_pixels_keeps_mask_dark_frame_and_colours(stack):
    rng, window = np.random.default_rng(0), (slice(3, 20), slice(8, 31))
    raw = stack.replace(
        mask=rng.random(stack.frames.shape) > 0.2, dark=rng.random((64, 64)), bayer="RGGB"
    )
    np.testing.assert_array_equal(raw.crop(*window).amplitudes(), raw.amplitudes()[:, *window])


def test_a_region_outside_the_frames_is_refused(stack):
    with pytest.raises(dp.InputError, match="64 × 64"):
        stack.crop(slice(70, 90), slice(0, 10))


def test_each_tile_gets_its_own_angles_and_the_result_those_of_the_centre(stack, quick):
    run = dp.start_run(stack, dp.Settings(**quick))
    assert [step.fraction for step in run][-1] == pytest.approx(1)
    for place, tile in run.tiles.items():
        offset_um = (middle(run.plan.window(place)) - 32) * stack.optics.pixel_um
        np.testing.assert_allclose(tile.optics.illumination_na[4], -offset_um / 70e3, atol=1e-8)
    found = run.result().optics.illumination_na
    np.testing.assert_allclose(found, stack.optics.illumination_na, atol=1e-12)


def test_a_periodic_simulation_keeps_one_set_of_angles(microscope, stack, quick):
    simulated = dp.simulate(microscope.specimen(0, 0)[:128, :128], stack.optics, upsample=2)
    run = dp.start_run(simulated, dp.Settings(**quick))
    list(run)
    for tile in run.tiles.values():
        np.testing.assert_array_equal(tile.optics.illumination_na, stack.optics.illumination_na)


def test_a_flat_field_leaves_all_tiles_on_one_scale(stack, quick, in_memory):
    flat = np.broadcast_to(np.linspace(0.5, 1.5, 64), (64, 64))
    shaded = dp.reconstruct(stack.replace(frames=stack.frames * flat, flat=flat), **quick)
    np.testing.assert_allclose(shaded.amplitude, in_memory.amplitude, atol=0.5)


def test_a_tile_without_frames_is_black_and_reported(stack, quick):
    mask = np.ones((64, 64), bool)
    mask[:32, :32] = False
    result = dp.reconstruct(stack.replace(mask=mask), **quick)
    assert not result.report.trusted
    assert "(16, 16)" in str(result.report)
    assert not result.amplitude[: 16 * result.upsample, : 16 * result.upsample].any()
    assert result.amplitude[40 * result.upsample :].all()


@pytest.mark.parametrize(("contrast", "trusted"), [(0.001, True), (0.7, False)])
def test_a_tile_that_fits_no_model_is_excused_only_if_blank(microscope, contrast, trusted):
    optics, field = microscope.board(5), microscope.specimen(96, 0)
    frames = microscope.record(field, optics)[:, :48, :88].astype(float)
    fringes = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(25, 48, 48)), (0, 1, 1))
    levels = frames.mean((1, 2), keepdims=True)
    frames[..., 40:] = levels * np.abs(1 + contrast * fringes / fringes.std())
    stack = dp.Acquisition(frames, optics)
    report = dp.reconstruct(stack, "fp-tv", tile_px=48, overlap_px=8, upsample=2).report
    assert report.trusted == trusted
    assert any("Too blank" in note for note in report.notes) == trusted


def test_a_camera_s_noise_is_no_detail():
    noise = np.random.default_rng(0).normal(size=(2, 64, 64))
    grain = ndimage.gaussian_filter(noise[1], 1.5)
    assert detail(1 + 0.05 * noise[0]) < 0.2 * detail(1 + 0.05 * grain / grain.std())


def test_predicted_frames_cover_the_whole_field(stack, in_memory):
    assert np.corrcoef(in_memory.predicted[4].ravel(), stack.frames[4].ravel())[0, 1] > 0.9


def test_channels_are_tiled_together(stack, quick, in_memory):
    result = dp.reconstruct(stack.replace(frames=np.stack([stack.frames] * 2)), **quick)
    np.testing.assert_allclose(result.field, np.stack([in_memory.field] * 2), atol=0.1)


@pytest.mark.parametrize("tiles", [0, 2])
def test_a_stopped_run_keeps_its_finished_tiles(stack, quick, tiles):
    run = dp.start_run(stack, dp.Settings(**quick))
    next(step for step in run if len(run.tiles) == tiles)
    result = run.result()
    assert result.report.stopped
    assert not result.report.trusted
    assert result.field.any() == bool(tiles)
    assert not result.field.all()


def test_every_tile_refines_the_pupil_that_the_first_one_found(microscope):
    optics = microscope.board(5)
    frames = microscope.record(microscope.specimen(104, 0), optics, defocus_um=40)[:, :64]
    settings = dp.Settings(tile_px=64, overlap_px=24, steps=6)
    run = dp.start_run(dp.Acquisition(frames, optics), settings)
    searching = {step.stage[:6] for step in run if "geometry" in step.stage}
    assert searching == {"Tile 1"}
    first, second = (tile.optics.defocus_um for tile in run.tiles.values())
    assert first != second
    assert (first, second) == pytest.approx((40, 40), abs=4)


def test_a_periodic_simulation_of_modest_size_stays_in_one_piece(microscope, stack):
    simulated = dp.simulate(microscope.specimen(32, 0), stack.optics)
    assert isinstance(dp.start_run(simulated), dp.Run)
    assert not isinstance(dp.start_run(simulated.crop(slice(270), slice(270))), dp.Run)


def test_a_prior_of_one_size_takes_tiles_of_that_size():
    digit = dp.load_sample("digit").acquisition()
    twice = dp.Acquisition(
        np.tile(digit.frames, 2),
        digit.optics.replace(aperture_px=(15, 30)),
        np.tile(digit.measured, 2),
        digit.kind,
        digit.specimen,
    )
    with pytest.raises(dp.InputError, match="56 × 56"):
        dp.reconstruct(twice, prior="digits")
    result = dp.reconstruct(twice, prior="digits", tile_px=56, overlap_px=8, effort="fast", steps=9)
    assert result.field.shape == (56, 112)
    assert "in 3 tiles of 56 × 56" in str(result.report)
