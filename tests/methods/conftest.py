import numpy as np
import pytest

import napari_deepptych as dp


@pytest.fixture(scope="session")
def digit():
    return np.abs(dp.load_sample("digit").truth)


@pytest.fixture(scope="session")
def array():
    return dp.CameraArray(grid=(9, 9), aperture_px=15, overlap=0.65)
