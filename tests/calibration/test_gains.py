import numpy as np

from napari_deepptych.calibration.gains import pooled

DISTANCES = np.array([1.2, 1.3, 2.0, 3.0])


def test_frames_that_are_free_keep_their_gains():
    gains = np.array([0.5, 0.2, 0.9, 0.4])
    np.testing.assert_allclose(pooled(gains, np.ones(4), DISTANCES), gains)


def test_held_frames_take_the_gain_of_free_ones_further_in():
    found = pooled(np.array([0.4, 0.4, 1, 1]), np.array([1, 1, 0.3, 0.1]), DISTANCES)
    np.testing.assert_allclose(found, 0.4, rtol=0.01)


def test_no_gain_is_inherited_from_further_out():
    found = pooled(np.array([0.4, 0.4, 1, 3]), np.array([1, 1, 0.3, 1]), DISTANCES)
    np.testing.assert_allclose(found, [0.4, 0.4, 0.4, 3], rtol=0.01)
