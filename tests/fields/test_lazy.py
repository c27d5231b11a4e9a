import sys

import numpy as np
import psutil
import pytest
import tifffile

import napari_deepptych as dp
from napari_deepptych.io import spooling
from napari_deepptych.mapped import cut


@pytest.fixture(autouse=True)
def every_stack_is_large(monkeypatch, tmp_path):
    monkeypatch.setattr(spooling, "LAZY_BYTES", 20_000)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write(form, stack, folder):
    path = folder / "stack.tif"
    if form == "ours":
        stack.save(path)
    elif form == "npy":
        np.save(path := folder / "stack.npy", stack.frames)
    elif form == "folder":
        (path := folder / "frames").mkdir()
        for number, frame in enumerate(stack.frames):
            tifffile.imwrite(path / f"{number}.tif", frame)
    elif form == "appended":
        for frame in stack.frames:
            tifffile.imwrite(path, frame, append=True)
    else:
        options = {
            "plain": {},
            "lzw": {"compression": "lzw"},
            "big-endian": {"byteorder": ">"},
            "imagej": {"imagej": True, "truncate": True, "byteorder": ">"},
        }
        tifffile.imwrite(path, stack.frames, **options[form])
    return path


@pytest.mark.parametrize(
    "form", ["ours", "npy", "folder", "appended", "plain", "lzw", "big-endian", "imagej"]
)
def test_a_large_stack_stays_on_disk_and_reads_the_same(form, stack, tmp_path):
    frames = dp.read(write(form, stack, tmp_path), stack.optics).frames
    np.testing.assert_array_equal(frames, stack.frames)
    while isinstance(frames.base, np.ndarray):
        frames = frames.base
    assert isinstance(frames, np.memmap)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count mapped pages otherwise")
def test_reading_all_of_a_mapped_stack_leaves_none_of_it_in_memory(stack, tmp_path):
    np.save(tmp_path / "stack.npy", np.ones((9, 1024, 1024), np.float32))  # 38 MB
    process = psutil.Process()
    before = process.memory_info().shared
    frames = dp.read(tmp_path / "stack.npy", stack.optics).frames
    assert cut(frames, slice(None), slice(8)).all()
    assert process.memory_info().shared - before < 10e6


def test_a_large_lazy_layer_is_unpacked_to_disk(stack):
    import dask.array
    from napari.layers import Image

    frames = dp.from_layer(Image(dask.array.from_array(stack.frames)), stack.optics).frames
    np.testing.assert_array_equal(frames, stack.frames)
    assert not frames.flags.writeable
