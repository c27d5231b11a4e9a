from itertools import islice

import numpy as np
import pytest

import napari_deepptych as dp


@pytest.fixture(scope="session")
def blobs():
    """300 pictures of one soft spot, 32² each."""
    row, column = np.random.default_rng(0).uniform(9, 23, (2, 300, 1, 1))
    axis = np.arange(32)
    return np.exp(-((axis[:, None] - row) ** 2 + (axis - column) ** 2) / 40).astype(np.float32)


@pytest.fixture(scope="session")
def trained():
    """Train for a number of steps, so that the outcome does not hang on the machine's speed."""

    def train(images, steps, **settings):
        training = dp.Training(images, dp.TrainingSettings(minutes=1e4, device="cpu", **settings))
        list(islice(training, steps))
        return training

    return train
