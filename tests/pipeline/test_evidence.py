import numpy as np
import pytest
from skimage import data, transform

import napari_deepptych as dp

ARRAY = dp.CameraArray(grid=(9, 9), aperture_px=15, pixel_um=2)
COINS = transform.resize(data.coins()[:150, :150], (56, 56))


def examined(image, ratio, noise, **settings):
    return dp.reconstruct(dp.simulate(image, ARRAY, ratio, noise), examine=True, **settings)


def test_held_out_samples_show_the_noise_and_noise_costs_resolution(tmp_path):
    clean, noisy = examined(COINS, 0.5, 0.002), examined(COINS, 0.5, 0.2)
    stack, evidence = clean.source, clean.report.evidence
    noise = 0.002 / np.sqrt(np.mean(stack.frames[stack.mask] ** 2))
    assert evidence.noise == pytest.approx(noise, rel=0.15)
    assert evidence.fitted_misfit < evidence.held_out_misfit < 1.2 * noise
    assert evidence.lens_limit_px == pytest.approx(56 / 7.5)
    assert evidence.resolution_px == pytest.approx(2)
    assert noisy.report.evidence.resolution_px > 3
    assert "a period of 4 µm" in str(clean.report)

    clean.save(tmp_path / "result.ome.tif")
    saved = dp.read_result(tmp_path / "result.ome.tif")
    assert saved.report == clean.report
    np.testing.assert_allclose(saved.reliance, clean.reliance)


def test_reliance_marks_where_the_prior_overrode_the_data():
    digit = np.abs(dp.load_sample("digit").truth)
    digit[2:7, 2:7] = 1  # the generator cannot draw in a corner
    reliance = examined(digit, 0.2, 0, method="deep-ptych", prior="digits").reliance
    assert reliance[4, 4] > 5 * reliance[20:40, 20:40].mean()


def test_the_misfit_of_each_frame_singles_out_a_spoilt_one():
    stack = dp.simulate(COINS, ARRAY, 0.2)
    stack.frames[13] *= 3
    stack.mask[7] = False
    misfits = dp.reconstruct(stack).report.frame_misfits
    assert misfits[7] is None
    assert np.nanargmax(np.array(misfits, float)) == 13


def test_a_tiled_field_is_not_examined_in_silence():
    board = dp.LedArray(illumination_na=[[0, 0]], wavelength_nm=500, na=0.1, pixel_um=1)
    with pytest.raises(dp.InputError, match="crop"):
        dp.reconstruct(dp.Acquisition(np.ones((1, 600, 600)), board), examine=True)
