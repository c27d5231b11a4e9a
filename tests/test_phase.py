from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import napari_deepptych as dp
from napari_deepptych.phase import flip_phase, optical_path_nm, refocus
from napari_deepptych.result import Report

LEDS = dp.LedArray.from_grid(
    grid=(3, 3), pitch_mm=4, distance_mm=60, offset_mm=(1, 0), wavelength_nm=500, na=0.1, pixel_um=1
)
ROWS, COLUMNS = np.indices((64, 64)) - 32
TEXTURE = np.exp(
    ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 1) * (1 + 2j)
)


def result_of(field, optics=LEDS):
    report = Report(trusted=True, reason="", misfit=0, seconds=0)
    return dp.Reconstruction(field, optics, np.ones((3, 3)), dp.Settings(upsample=1), report)


def test_a_gaussian_beam_widens_by_root_two_over_its_rayleigh_range():
    waist_um = 4
    beam = result_of(np.exp(-(ROWS**2 + COLUMNS**2) / waist_um**2 + 0j))
    there = refocus(beam, np.pi * waist_um**2 / 0.5).field[32, 32]
    assert (abs(there), np.angle(there)) == pytest.approx((0.5**0.5, -np.pi / 4), abs=0.01)


def test_refocusing_by_a_distance_is_what_that_defocus_does_on_axis():
    on_axis = LEDS.replace(illumination_na=[(0, 0)], positions_mm=None)
    blurred = dp.simulate(TEXTURE, on_axis.replace(defocus_um=40)).frames
    moved = dp.simulate(refocus(result_of(TEXTURE), 40).field, on_axis).frames
    np.testing.assert_allclose(moved, blurred, atol=1e-4)


def test_optical_path_is_unwrapped_and_reads_zero_on_the_background():
    cell = 7 * np.clip(1 - (ROWS**2 + (COLUMNS - 10) ** 2) / 15**2, 0, None)
    field = np.exp(1j * (cell + 0.2 * ROWS - 0.1 * COLUMNS + 1))
    colour = result_of(np.stack([field, field]), LEDS.replace(wavelength_nm=(600, 400)))
    expected = [cell * wavelength / (2 * np.pi) for wavelength in (600, 400)]
    np.testing.assert_allclose(optical_path_nm(colour), expected, atol=1)


def test_the_flipped_twin_gives_the_same_frames():
    table = np.exp(1j * np.random.default_rng(1).random((64, 64)))
    optics = LEDS.replace(defocus_um=20, zernike_rad=(0.1, 0.2, 0.3, 0.4, 0.5), pupil=table)
    twin = flip_phase(result_of(TEXTURE, optics))
    np.testing.assert_allclose(twin.phase, -np.angle(TEXTURE))
    frames = dp.simulate(twin.field, twin.optics).frames
    np.testing.assert_allclose(frames, dp.simulate(TEXTURE, optics).frames, atol=1e-4)


def test_a_camera_array_has_no_wavelength_to_measure_with():
    result = replace(result_of(TEXTURE), optics=dp.CameraArray(grid=(1, 1), aperture_px=4))
    with pytest.raises(dp.InputError, match="wavelength"):
        optical_path_nm(result)
