import numpy as np
import pytest
from scipy import ndimage
from skimage import data, transform

import napari_deepptych as dp
from napari_deepptych.methods import fp_tv
from napari_deepptych.pipeline import joint


@pytest.fixture(scope="module")
def truths(digit):
    photograph = transform.resize(data.coins(), digit.shape)
    return [digit, 40 * ndimage.shift(digit, (2, -1), order=1), photograph, digit / 2]


@pytest.fixture(scope="module")
def stacks(truths, array):
    """Unlike in brightness, in the number of samples, in noise and in their class."""
    recipes = zip(truths, (0.01, 0.02, 0.02, 0.03), (0, 0, 0, 0.01), strict=True)
    return [dp.simulate(x, array, ratio=ratio, noise=noise) for x, ratio, noise in recipes]


@pytest.fixture
def sizes(monkeypatch):
    """How many members each joint problem had."""
    seen, solve = [], joint._solve
    monkeypatch.setattr(joint, "_solve", lambda group: seen.append(len(group)) or solve(group))
    return seen


@pytest.mark.parametrize("method", ["deep-ptych", "deep-ptych+"])
def test_a_stack_in_a_batch_does_as_well_as_alone(method, stacks, truths, sizes):
    results = dp.reconstruct_many(stacks, method, "digits")
    assert sizes == [4]
    for result, stack, truth in zip(results, stacks, truths, strict=True):
        alone = dp.reconstruct(stack, method, "digits")
        errors = [np.linalg.norm(one.amplitude - truth) for one in (result, alone)]
        assert errors[0] < 1.2 * errors[1] + 1e-3 * np.linalg.norm(truth)
        assert result.report.trusted == alone.report.trusted
        assert result.report.notes == alone.report.notes
    assert [result.report.trusted for result in results] == [True, True, False, True]


def test_stacks_that_the_prior_does_not_suit_fall_back_together(stacks, array, monkeypatch):
    pictures = [transform.resize(x, (56, 56)) for x in (data.coins(), data.chelsea()[..., 0])]
    foreign = [stacks[2], dp.simulate(9 * pictures[1], array, ratio=0.015, noise=0.2)]
    alone = [dp.reconstruct(stack, "fp-tv").amplitude for stack in foreign]
    sizes, solve = [], fp_tv.solve
    monkeypatch.setattr(fp_tv, "solve", lambda one: sizes.append(len(one.each)) or solve(one))
    results = dp.reconstruct_many([stacks[0], *foreign], prior="digits")
    assert sizes == [2]
    for result, own, truth in zip(results[1:], alone, (pictures[0], 9 * pictures[1]), strict=True):
        assert "does not suit" in result.report.notes[0]
        assert np.linalg.norm(result.amplitude - own) < 0.2 * np.linalg.norm(own - truth)


def test_only_stacks_of_one_instrument_share_a_problem(stacks, digit, array, sizes):
    other = dp.simulate(digit, array.replace(overlap=0.6), ratio=0.02)
    results = dp.reconstruct_many([stacks[0], other, stacks[3]], "deep-ptych", "digits")
    assert sizes == [2]
    assert np.abs(results[1].amplitude - digit).mean() < 0.02


def test_stacks_that_need_several_starts_or_tiles_stay_out_of_the_batch(
    stacks, digit, array, sizes
):
    phase = dp.simulate(np.exp(1j * digit), array, ratio=0.02).replace(specimen="phase")
    wide = dp.simulate(np.tile(digit, (1, 2)), array.replace(aperture_px=(15, 30)), ratio=0.02)
    mixed = [*stacks[:2], phase, phase, wide]
    results = dp.reconstruct_many(mixed, "deep-ptych", "digits", steps=6, tile_px=56, overlap_px=8)
    assert sizes == [2]
    assert [result.field.shape[1] for result in results] == [56, 56, 56, 56, 112]


def test_colours_stay_with_their_stack(sizes, monkeypatch):
    monkeypatch.setattr(joint, "batch_size", lambda *sizes: 2)  # a CPU would take these one by one
    picture = np.moveaxis(transform.resize(data.coffee(), (128, 128)), -1, 0)
    optics = dp.CameraArray(grid=(3, 3), aperture_px=32, overlap=0.65)
    pair = [dp.simulate(x, optics, ratio=0.005) for x in (picture, picture[::-1])]
    results = dp.reconstruct_many(pair, "deep-ptych", "blood-cells", steps=4)
    alone = dp.reconstruct(pair[1], "deep-ptych", "blood-cells", steps=4)
    assert sizes == [2]
    np.testing.assert_allclose(results[1].field, alone.field, atol=1e-3)


def test_without_a_class_prior_each_stack_is_solved_alone(stacks, sizes):
    results = dp.reconstruct_many(iter(stacks[:2]), "iera", steps=3)
    assert not sizes
    np.testing.assert_array_equal(
        results[1].field, dp.reconstruct(stacks[1], "iera", steps=3).field
    )


def test_an_unusable_stack_is_named(stacks):
    black = stacks[0].replace(frames=0 * stacks[0].frames)
    with pytest.raises(dp.InputError, match=r"Stack 1: .*black"):
        dp.reconstruct_many([stacks[0], black, stacks[1]], prior="digits", steps=8)
    with pytest.raises(dp.InputError, match="list of Acquisitions"):
        dp.reconstruct_many(stacks[0])


def test_a_series_goes_on_in_batches_past_a_bad_stack(stacks, truths, sizes, tmp_path):
    black = stacks[0].replace(frames=0 * stacks[0].frames)
    series = [stacks[0], black, stacks[0], stacks[1], stacks[3]]
    run = dp.SeriesRun(series, tmp_path, dp.Settings(method="deep-ptych", prior="digits"))
    fractions = [progress.fraction for progress in run]
    assert sizes == [2]
    assert [entry.error is None for entry in run.entries] == [True, False, True, True, True]
    assert fractions == sorted(fractions)
    assert np.abs(run.entries[3].load().amplitude - truths[1]).mean() < 0.02 * truths[1].max()
