import importlib.util
from pathlib import Path

import pytest

import napari_deepptych as dp


@pytest.fixture(scope="session")
def microscope():
    """The benchmark's simulator of spherical waves, which shares no code with the product."""
    path = Path(__file__).parents[2] / "benchmarks/whole_field.py"
    spec = importlib.util.spec_from_file_location("whole_field", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def stack(microscope):
    """9 frames of 64²."""
    optics = microscope.board(3)
    return dp.Acquisition(microscope.record(microscope.specimen(64, 0), optics), optics)


@pytest.fixture(scope="session")
def quick():
    """Settings that cut `stack` into 3 × 3 tiles, and spend little on each."""
    return {"effort": "fast", "steps": 2, "tile_px": 32, "overlap_px": 16, "device": "cpu"}


@pytest.fixture(scope="session")
def in_memory(stack, quick):
    return dp.reconstruct(stack, **quick)
