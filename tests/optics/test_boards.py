import numpy as np
import pytest

import napari_deepptych as dp

SCOPE = {"wavelength_nm": 500, "na": 0.1, "pixel_um": 1.5}
GRID = SCOPE | {"grid": (3, 3), "pitch_mm": 4, "distance_mm": 50}


def test_an_led_toward_increasing_rows_has_a_positive_first_sine():
    sines = dp.LedArray.from_grid(**GRID).illumination_na
    np.testing.assert_allclose(sines[7], [4 / np.hypot(4, 50), 0])


def test_a_ray_through_the_slide_obeys_snell_and_lands_on_its_led():
    optics = dp.LedArray.from_positions([(30, 0)], distance_mm=40, slide_mm=3, **SCOPE)
    in_air = np.arcsin(optics.illumination_na[0, 0])
    in_glass = np.arcsin(np.sin(in_air) / 1.52)
    assert 40 * np.tan(in_air) + 3 * np.tan(in_glass) == pytest.approx(30)


@pytest.mark.parametrize(
    ("mounting", "expected"),
    [
        ({"flip_rows": True}, (-1, 2)),
        ({"flip_columns": True}, (1, -2)),
        ({"swap_axes": True}, (2, 1)),
        ({"rotation_deg": 90}, (2, -1)),
        ({"swap_axes": True, "flip_rows": True, "offset_mm": (10, 20)}, (8, 21)),
    ],
)
def test_a_board_is_swapped_flipped_turned_and_then_moved(mounting, expected):
    optics = dp.LedArray.from_positions([(1, 2)], distance_mm=50, **SCOPE, **mounting)
    np.testing.assert_allclose(optics.positions_mm, [(*expected, 50)], atol=1e-12)


def test_a_dome_gives_each_led_its_own_distance():
    angles = np.radians([0, 20, 60])
    points = 50 * np.stack([0 * angles, np.sin(angles), np.cos(angles)], axis=1)
    sines = dp.LedArray.from_positions(points, **SCOPE).illumination_na
    np.testing.assert_allclose(sines[:, 1], np.sin(angles))


def test_a_circle_keeps_the_leds_on_its_edge_in_their_order():
    optics = dp.LedArray.from_grid(**GRID, radius_mm=4)
    np.testing.assert_allclose(
        optics.positions_mm[:, :2], [(-4, 0), (0, -4), (0, 0), (0, 4), (4, 0)]
    )


def test_the_pixel_follows_from_camera_and_magnification():
    sheet = GRID | {"pixel_um": None, "camera_pixel_um": 6.5, "magnification": 4}
    assert dp.LedArray.from_grid(**sheet).pixel_um == 1.625


def test_a_tile_sees_the_board_as_if_it_were_moved_the_other_way():
    tile = dp.LedArray.from_grid(**GRID).seen_from((500, -250))
    moved = dp.LedArray.from_grid(**GRID, offset_mm=(-0.5, 0.25))
    np.testing.assert_allclose(tile.illumination_na, moved.illumination_na, atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"pixel_um": None, "magnification": 4}, "camera_pixel_um and magnification"),
        ({"magnification": 4}, "either pixel_um"),
        ({"distance_mm": None}, "distance"),
        ({"pitch": 4}, "Did you mean pitch_mm"),
        ({"order": "zigzag"}, "serpentine"),
        ({"grid": (2, 2), "radius_mm": 1}, "No LED"),
    ],
)
def test_a_board_that_cannot_be_built_names_the_cause(changes, cause):
    with pytest.raises(dp.InputError, match=cause):
        dp.LedArray.from_grid(**GRID | changes)
