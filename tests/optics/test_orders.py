import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_deepptych.optics.orders import grid_steps, ring_positions

STARTS = st.sampled_from(["right", "down", "left", "up"])
TURNS = st.sampled_from(["clockwise", "anticlockwise"])
SIDES = st.integers(1, 8)


@given(SIDES, SIDES, st.sampled_from(["rows", "serpentine", "spiral"]), STARTS, TURNS)
def test_every_order_lights_each_led_once(rows, columns, order, start, turn):
    cells = grid_steps((rows, columns), order, start, turn) + (np.array([rows, columns]) - 1) / 2
    assert sorted(map(tuple, cells)) == list(np.ndindex(rows, columns))


@given(st.integers(2, 9), st.sampled_from(["serpentine", "spiral"]), STARTS, TURNS)
def test_serpentines_and_spirals_only_step_to_neighbours(side, order, start, turn):
    steps = np.diff(grid_steps((side, side), order, start, turn), axis=0)
    assert (np.abs(steps).sum(1) == 1).all()


@pytest.mark.parametrize(
    ("start", "turn", "path"),
    [
        ("right", "clockwise", [(0, 0), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]),
        ("right", "anticlockwise", [(0, 0), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1)]),
        ("up", "clockwise", [(0, 0), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0)]),
    ],
)
def test_a_spiral_leaves_the_middle_by_its_start_and_turn(start, turn, path):
    np.testing.assert_array_equal(grid_steps((5, 5), "spiral", start, turn)[:6], path)


def test_down_and_anticlockwise_goes_column_by_column():
    steps = grid_steps((3, 2), "rows", "down", "anticlockwise")
    np.testing.assert_array_equal(steps[:4], [(-1, -0.5), (0, -0.5), (1, -0.5), (-1, 0.5)])


def test_rings_begin_on_their_start_side_and_follow_their_turn():
    points = ring_positions([1, 4], [0, 2], "down", "clockwise")
    np.testing.assert_allclose(points, [(0, 0), (2, 0), (0, -2), (-2, 0), (0, 2)], atol=1e-12)
