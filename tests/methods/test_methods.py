import copy

import numpy as np
import pytest
from skimage import data, transform

import napari_deepptych as dp
from napari_deepptych.devices import available_devices

# PSNR in dB at 1% kept. A black image scores 11.
FLOORS = {
    "deep-ptych": 30,
    "deep-ptych+": 45,
    "deep-ptych+tv": 45,
    "fp-tv": 30,
    "iera": 20,
    "copram": 18,
}
PRIOR_FREE = ("fp-tv", "iera", "copram")


def psnr(stack, truth, method, **settings):
    return dp.score(dp.reconstruct(stack, method, "digits", **settings), truth).psnr_db


@pytest.mark.parametrize("device", available_devices())
@pytest.mark.parametrize("method", FLOORS)
def test_a_digit_is_recovered_from_one_percent(method, device, digit, array):
    assert psnr(dp.simulate(digit, array, 0.01), digit, method, device=device) > FLOORS[method]


@pytest.mark.parametrize("method", FLOORS)
@pytest.mark.parametrize("specimen", ["phase", "complex"])
def test_every_method_recovers_phase(method, specimen, digit, array):
    truth = np.exp(-1.2j * digit) * (1 if specimen == "phase" else 0.3 + 0.7 * digit)
    stack = dp.simulate(truth, array, 0.04)
    assert stack.specimen == specimen
    blank = dp.score(np.full_like(truth, truth.mean()), truth).psnr_db
    assert psnr(stack, truth, method, effort="fast" if "deep" in method else "standard") > blank + 7


@pytest.mark.parametrize("method", FLOORS)
def test_camera_counts_do_as_well_as_amplitudes(method, digit, array):
    stack = dp.simulate(digit, array, 0.01)
    counts = stack.replace(
        frames=np.rint(40_000 * stack.frames**2).astype(np.uint16), kind="intensity"
    )
    result = dp.reconstruct(counts, method, "digits")
    assert dp.score(result.field / 200, digit).psnr_db > min(35, FLOORS[method])


def test_the_prior_helps_most_under_heavy_noise(digit, array):
    stack = dp.simulate(digit, array, 0.1, noise=0.1)
    free = max(psnr(stack, digit, method) for method in PRIOR_FREE)
    assert psnr(stack, digit, "deep-ptych+") > max(27.5, free + 3)


@pytest.mark.parametrize("basis", ["pixel", "fourier", "block", "dct"])
def test_copram_works_in_each_basis(basis, digit, array):
    assert psnr(dp.simulate(digit, array, 0.03), digit, "copram", basis=basis) > 22


def test_copram_keeps_no_more_than_its_sparsity(digit, array):
    result = dp.reconstruct(dp.simulate(digit, array, 0.03), "copram", basis="pixel", sparsity=0.05)
    assert 0 < np.count_nonzero(result.amplitude) <= round(0.05 * digit.size)


@pytest.mark.parametrize("method", ["deep-ptych", "deep-ptych+", "deep-ptych+tv", "fp-tv"])
def test_the_posters_own_recipe_can_be_had(method, digit, array):
    stack = dp.simulate(digit, array, 0.03)
    assert psnr(stack, digit, method, objective="poster", optimiser="adam", steps=250) > 20


@pytest.mark.parametrize("objective", ["weighted", "poster"])
def test_stated_weights_take_effect(objective, digit, array):
    stack = dp.simulate(digit, array, 0.03)

    def misfit(method, **weights):
        return dp.reconstruct(
            stack, method, "digits", objective=objective, steps=80, **weights
        ).report.misfit

    assert misfit("deep-ptych+", prior_weight=100) > 2 * misfit("deep-ptych+", prior_weight=1e-4)
    assert misfit("fp-tv", tv_weight=0.05) > 2 * misfit("fp-tv", tv_weight=0)


def test_a_white_level_bounds_the_amplitude(digit, array):
    stack = dp.simulate(digit, array, 0.1, noise=0.1)
    assert dp.reconstruct(stack, "iera").amplitude.max() > 1.1
    assert dp.reconstruct(stack, "iera", white_level=1).amplitude.max() == pytest.approx(1)


def test_a_foreign_prior_leaves_no_mark(array):
    coins = transform.resize(data.coins()[:150, :150], (56, 56))
    stack = dp.simulate(coins, array, 0.03, noise=0.005)
    report = dp.reconstruct(stack, "deep-ptych", "digits").report
    assert not report.trusted
    assert "prior does not suit" in report.reason
    assert psnr(stack, coins, "deep-ptych+") > psnr(stack, coins, "fp-tv") - 1


def test_a_matching_prior_is_trusted_where_none_is_not(digit, array):
    stack = dp.simulate(digit, array, 0.01)
    assert dp.reconstruct(stack, "deep-ptych", "digits").report.trusted
    assert not dp.reconstruct(stack).report.trusted


@pytest.mark.parametrize("prior", ["digits", "general"])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_dot_unlike_any_digit_survives(prior, noise, digit, array):
    dot = np.zeros(digit.shape, bool)
    dot[46:50, 46:50] = True
    result = dp.reconstruct(dp.simulate(digit + 0.5 * dot, array, 0.03, noise), prior=prior)
    assert result.amplitude[dot].mean() > 0.7 * 0.5


def test_the_general_prior_helps_on_few_noisy_samples_of_a_photograph():
    truth = transform.resize(data.chelsea()[60:200, 120:280, 1], (45, 51))
    stack = dp.simulate(truth, dp.CameraArray(grid=(7, 7), aperture_px=14), 0.04, 0.01)
    general, plain = dp.reconstruct(stack), dp.reconstruct(stack, "fp-tv")
    assert general.settings.prior == "general"
    assert dp.score(general, truth).psnr_db > dp.score(plain, truth).psnr_db + 0.5
    with pytest.raises(dp.InputError, match="no latent"):
        dp.reconstruct(stack, "deep-ptych", "general")


def test_the_general_prior_stays_stable_where_all_samples_lie_together():
    truth = transform.resize(data.chelsea()[60:200, 120:280, 1], (64, 64))
    stack = dp.simulate(truth, dp.CameraArray(grid=(9, 9), aperture_px=18), noise=0.02)
    mask = np.zeros(truth.shape, bool)
    mask[20:44, 20:44] = True
    stack = stack.replace(mask=mask)
    results = (dp.reconstruct(stack, method, upsample=1) for method in ("deep-ptych+", "fp-tv"))
    general, plain = ((result.amplitude - truth)[24:40, 24:40].std() for result in results)
    assert general < 1.1 * plain


@pytest.mark.parametrize("growth", [3.0, np.nan])
def test_a_network_that_runs_away_in_one_spot_leaves_no_mark(growth):
    truth = transform.resize(data.chelsea()[60:200, 120:280, 1], (64, 64))
    stack = dp.simulate(truth, dp.CameraArray(grid=(5, 5), aperture_px=18), noise=0.02)
    prior, heights = copy.deepcopy(dp.load_prior("general")), (0.01 * growth**n for n in range(9))

    def spoil(network, question, answer):
        answer[0][:, 28:36, 28:36] += next(heights)

    prior.restorer.register_forward_hook(spoil)
    result = dp.reconstruct(stack, prior=prior, effort="fast")
    assert "drew away from the data" in result.report.notes[-1]
    plain = dp.reconstruct(stack, "fp-tv", effort="fast")
    assert dp.score(result, truth).psnr_db > dp.score(plain, truth).psnr_db - 0.1


def test_fast_effort_keeps_a_matching_prior(digit, array):
    for seed in range(4):
        stack = dp.simulate(np.roll(digit, seed, 1), array, 0.01, seed=seed)
        assert not dp.reconstruct(stack, prior="digits", effort="fast").report.notes


def test_the_general_prior_leaves_alone_what_the_samples_fix_exactly(digit, array):
    stack = dp.simulate(digit, array, 0.2)
    np.testing.assert_array_equal(dp.reconstruct(stack).field, dp.reconstruct(stack, "fp-tv").field)


@pytest.mark.parametrize("asked", [{"effort": "fast"}, {"tv_weight": 0}, {"objective": "poster"}])
def test_asking_for_speed_or_total_variation_leaves_the_prior_out(asked, digit, array):
    settings = dp.Run(dp.simulate(digit, array, 0.03), dp.Settings(**asked)).settings
    assert (settings.method, settings.prior) == ("fp-tv", None)


def test_points_on_black_keep_their_height_by_default():
    truth = np.zeros((48, 48))
    truth[20, 20] = 1
    result = dp.reconstruct(
        dp.simulate(truth, dp.CameraArray(grid=(5, 5), aperture_px=14), 0.1, 1e-3)
    )
    assert result.amplitude[20, 20] > 0.9
    assert "nearly all black" in result.report.notes[0]


def test_a_stack_without_a_bright_field_comes_back_untrusted(digit):
    optics = dp.CameraArray(centres_px=[[12, 0], [12, 5], [-12, 0]], aperture_px=12)
    result = dp.reconstruct(dp.simulate(np.exp(1j * digit), optics, noise=1e-3))
    assert np.isfinite(result.field).all()
    assert not result.report.trusted
