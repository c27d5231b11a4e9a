import numpy as np
import pytest

import napari_deepptych as dp


@pytest.fixture
def optics():
    return dp.CameraArray(grid=(3, 5), aperture_px=6)


@pytest.fixture
def frames():
    """No two axes are equally long, so that any mix-up shows."""
    return np.random.default_rng(0).integers(0, 256, (15, 12, 20), np.uint8)


@pytest.fixture
def colour(frames):
    return np.stack([frames, frames // 2, ~frames])
