"""The project's own stack and result files, and what every stored format promises."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

import napari_deepptych as dp
from napari_deepptych.io.instruments import read_optics
from napari_deepptych.io.results import is_result, read_result
from napari_deepptych.io.stacks import is_stack, read_stack
from napari_deepptych.result import Report

FORMATS = Path(__file__).parent / "formats"
READERS = {
    "stack-1.tif": dp.read,
    "result-1.ome.tif": read_result,
    "instrument-1.toml": read_optics,
}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")


def make_result(shape=(6, 8), note="A note."):
    random = np.random.default_rng(0)
    field = (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(np.complex64)
    return dp.Reconstruction(
        field=field,
        optics=dp.CameraArray(grid=(3, 3), aperture_px=2, pixel_um=3),
        pupil=field[..., :3, :4],
        settings=dp.Settings(method="iera", upsample=2),
        report=Report(trusted=False, reason="Why.", misfit=0.25, seconds=1, notes=(note,)),
    )


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@st.composite
def acquisitions(draw):
    grid = draw(st.tuples(st.integers(1, 4), st.integers(1, 4)))
    frame = draw(st.tuples(st.integers(1, 6), st.integers(1, 6)))
    shape = (*draw(st.sampled_from([(), (1,), (3,)])), grid[0] * grid[1], *frame)
    dtype = np.dtype(draw(st.sampled_from(["u1", "u2", "i4", "f2", "f4", "f8"])))
    frames = draw(arrays.arrays(dtype, shape, elements=st.integers(0, 255)))
    masks = st.sampled_from([shape, shape[-2:], shape[-3:-2]]).flatmap(
        lambda size: arrays.arrays(bool, size).map(lambda mask: mask | ~mask.any())
    )
    return dp.Acquisition(
        frames,
        dp.CameraArray(grid=grid, aperture_px=draw(st.floats(0.5, 99))),
        mask=draw(st.none() | masks),
        kind=draw(st.sampled_from(["intensity", "amplitude"])),
        specimen=draw(st.sampled_from(["complex", "amplitude", "phase"])),
        dark=draw(st.sampled_from([None, 2.5, np.ones(frame)])),
        flat=draw(st.sampled_from([None, np.full(frame, 9, np.uint8)])),
        exposure=draw(st.sampled_from([None, 1.0 + np.arange(shape[-3])])),
    )


@given(acquisitions())
def test_save_then_read_returns_the_same_acquisition(tmp_path_factory, acquisition):
    path = tmp_path_factory.getbasetemp() / "round-trip.tif"
    acquisition.save(path, overwrite=True)
    read = dp.read(path)
    assert read.optics == acquisition.optics
    for name in {field.name for field in dataclasses.fields(read)} - {"optics"}:
        assert_array_equal(getattr(read, name), getattr(acquisition, name), strict=True)


def test_other_programs_see_a_saved_stack_as_its_frames(tmp_path, frames, optics):
    dp.Acquisition(frames, optics, frames > 9).save(tmp_path / "a.tif")
    assert_array_equal(tifffile.imread(tmp_path / "a.tif"), frames)
    assert is_stack(tmp_path / "a.tif")
    assert not is_result(tmp_path / "a.tif")


def test_arguments_take_precedence_over_the_file(tmp_path, frames, optics):
    dp.Acquisition(frames, optics, frames > 9).save(tmp_path / "a.tif")
    other = optics.replace(aperture_px=8)
    read = dp.read(tmp_path / "a.tif", other, mask=None, kind="amplitude")
    assert (read.optics, read.mask, read.kind) == (other, None, "amplitude")


@pytest.mark.parametrize("shape", [(6, 8), (3, 6, 8), (1, 6, 8), (2, 3, 6, 8)])
def test_a_result_comes_back_with_its_text_intact(tmp_path, shape):
    result = make_result(shape, note='</OME> &amp; "µ" \\ ]]> \x01\n')
    result.save(tmp_path / "a.ome.tif")
    read = read_result(tmp_path / "a.ome.tif")
    assert_allclose(read.field, result.field, atol=1e-6, strict=True)
    assert_allclose(read.pupil, result.pupil, atol=1e-6, strict=True)
    assert (read.optics, read.settings) == (result.optics, result.settings)
    assert read.report == result.report


def test_other_programs_see_amplitude_phase_and_pixel_size(tmp_path):
    result = make_result()
    result.save(tmp_path / "a.ome.tif")
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as tiff:
        assert_array_equal(tiff.asarray(), [result.amplitude, result.phase])
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"][0]["Pixels"]
    assert pixels["PhysicalSizeX"] == 1.5
    assert [channel["Name"] for channel in pixels["Channel"]] == ["amplitude", "phase"]


def test_version_1_files_always_open():
    stack, result, optics = (read(FORMATS / name) for name, read in READERS.items())
    assert_array_equal(stack.frames, np.arange(24).reshape(2, 3, 4))
    assert (stack.mask.tolist(), stack.dark, stack.optics.grid) == ([True, False], 2, (1, 2))
    assert_allclose(result.field, [[1, 2j], [-3, 4]], atol=1e-6)
    assert (result.settings.method, result.pixel_um) == ("iera", 1.5)
    assert (len(optics), optics.wavelength_nm) == (2, 532)


@pytest.mark.parametrize("name", READERS)
def test_a_newer_version_is_refused_in_words(tmp_path, name):
    newer = re.sub(rb'(version(?:":|&quot;:| =)) 1', rb"\1 2", (FORMATS / name).read_bytes())
    (tmp_path / name).write_bytes(newer)
    with pytest.raises(dp.InputError, match=r"version 2.*Update"):
        READERS[name](tmp_path / name)


@pytest.mark.parametrize("name", ["stack-1.tif", "result-1.ome.tif"])
def test_a_truncated_file_never_opens(tmp_path, name):
    whole = (FORMATS / name).read_bytes()
    for length in range(0, len(whole), 23):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(dp.InputError):
            READERS[name](tmp_path / name)


@pytest.mark.parametrize("suffix", [".tif", ".png", ".mat", ".npy", ".npz", ".h5", ".xyz"])
@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"Notes\n" * 40, "cannot be read")]
)
def test_empty_and_mislabelled_files_are_named(tmp_path, suffix, content, cause):
    path = tmp_path / f"wrong{suffix}"
    path.write_bytes(content)
    assert not is_stack(path)
    with pytest.raises(dp.InputError, match=f"wrong{suffix}.*{cause}"):
        read_stack(path)


def test_stacks_and_results_are_not_taken_for_each_other():
    with pytest.raises(dp.InputError, match="It is a result"):
        dp.read(FORMATS / "result-1.ome.tif")
    with pytest.raises(dp.InputError, match="not a result"):
        read_result(FORMATS / "stack-1.tif")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(dp.InputError, match=r"absent\.tif does not exist"):
        dp.read(tmp_path / "absent.tif")


def test_nothing_is_overwritten_unasked(tmp_path, frames, optics):
    (tmp_path / "a.tif").write_text("earlier")
    for thing in (dp.Acquisition(frames, optics), make_result()):
        with pytest.raises(dp.InputError, match="already exists"):
            thing.save(tmp_path / "a.tif")
    assert (tmp_path / "a.tif").read_text() == "earlier"


@linux_only
def test_a_write_that_runs_out_of_room_keeps_the_earlier_file(tmp_path):
    (tmp_path / "a.tif").write_text("earlier")
    code = """
import resource, sys
from napari_deepptych.io.results import read_result
result = read_result(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
result.save(sys.argv[2], overwrite=True)"""
    stderr = python(code, FORMATS / "result-1.ome.tif", tmp_path / "a.tif").stderr
    assert "could not be written" in stderr.splitlines()[-1]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_kill_while_saving_keeps_the_earlier_file(tmp_path):
    (tmp_path / "a.tif").write_text("earlier")
    code = """
import os, sys, tifffile
from napari_deepptych.io.results import read_result
tifffile.TiffWriter.close = lambda _: os._exit(9)
read_result(sys.argv[1]).save(sys.argv[2], overwrite=True)"""
    assert python(code, FORMATS / "result-1.ome.tif", tmp_path / "a.tif").returncode == 9
    assert [path.read_text() for path in tmp_path.glob("[!.]*")] == ["earlier"]


def test_ctrl_c_while_saving_keeps_the_earlier_file(tmp_path, monkeypatch):
    (tmp_path / "a.tif").write_text("earlier")
    write = tifffile.TiffWriter.write

    def write_then_interrupt(*arguments, **options):
        write(*arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(tifffile.TiffWriter, "write", write_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        make_result().save(tmp_path / "a.tif", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@linux_only
def test_a_stack_past_a_memory_cap_is_refused_before_it_is_decoded(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", shape=(225, 1024, 1024), dtype=np.uint8)  # a sparse file
    code = """
import psutil, resource, sys
from napari_deepptych.io.stacks import read_stack
cap = psutil.Process().memory_info().vms + 100_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
read_stack(sys.argv[1])"""
    assert "there is room for" in python(code, tmp_path / "a.tif").stderr.splitlines()[-1]
