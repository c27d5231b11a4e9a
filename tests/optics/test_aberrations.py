import numpy as np
import pytest

import napari_deepptych as dp
from napari_deepptych.optics.aberrations import (
    disc_points,
    stated_phase,
    transmission,
    with_terms_added,
    zernike_terms,
)
from napari_deepptych.optics.orientation import centres_in_radii, pose_moves

SHEET = {"grid": (5, 5), "pitch_mm": 9, "distance_mm": 40, "wavelength_nm": 500, "pixel_um": 0.4}
LEDS = dp.LedArray.from_grid(na=0.4, **SHEET)


def test_zernike_terms_are_orthonormal_over_the_disc():
    rows, columns = np.mgrid[-1:1:301j, -1:1:301j]
    terms = zernike_terms(rows, columns, 19)[:, rows**2 + columns**2 < 1]
    np.testing.assert_allclose(terms @ terms.T / terms.shape[1], np.eye(19), atol=0.02)


def test_zernike_terms_follow_nolls_numbering():
    y, x = 0.3, 0.5
    r2 = x * x + y * y
    noll = [3**0.5 * (2 * r2 - 1), 6**0.5 * 2 * x * y, 6**0.5 * (x * x - y * y)]
    noll += [8**0.5 * (3 * r2 - 2) * y, 8**0.5 * (3 * r2 - 2) * x]
    np.testing.assert_allclose(zernike_terms(np.array([y]), np.array([x]), 5)[:, 0], noll)


def test_added_defocus_becomes_a_distance_and_the_phase_stays_the_same():
    terms, points = np.array([1.5, 0.2, 0, 0.1, 0, 0, 0, 0]), disc_points()
    optics = with_terms_added(LEDS, terms)
    assert optics.defocus_um == pytest.approx(-5, abs=0.2)
    assert np.ptp(stated_phase(optics, *points) - terms @ zernike_terms(*points, 8)) < 0.01


def test_a_measured_pupil_keeps_its_frequencies_on_a_cropped_frame():
    pupil = np.exp(0.1j * np.arange(-16, 16)) * np.ones((32, 1))
    value = transmission(LEDS.replace(pupil=pupil), (16, 16), np.array([0]), np.array([3]))
    assert np.angle(value[0]) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("move", "changes"),
    [
        (1, {"offset_mm": (0, 40 * 0.4 * 1e-4)}),
        (2, {"distance_mm": 40 / (1 + 1e-4)}),
        (3, {"rotation_deg": np.degrees(1e-4)}),
    ],
)
def test_pose_moves_are_the_slopes_of_a_real_board(move, changes):
    there = dp.LedArray.from_grid(na=0.4, **SHEET | changes)
    slope = (centres_in_radii(there) - centres_in_radii(LEDS)) / 1e-4
    np.testing.assert_allclose(pose_moves(LEDS)[..., move], slope, atol=1e-3)


def test_a_cameras_shift_moves_its_image_by_that_many_pixels():
    image, optics = (
        np.random.default_rng(0).random((24, 24)),
        dp.CameraArray(grid=(1, 2), aperture_px=9),
    )
    still = dp.simulate(image, optics).frames
    shifted = dp.simulate(image, optics.replace(shifts_px=[(0, 0), (2, -1)])).frames
    np.testing.assert_allclose(shifted, [still[0], np.roll(still[1], (2, -1), (0, 1))], atol=1e-5)
