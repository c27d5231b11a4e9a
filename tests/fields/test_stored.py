import subprocess
import sys

import numpy as np
import pytest
import tifffile
import zarr

import napari_deepptych as dp
from napari_deepptych.cli import main
from napari_deepptych.io.ome_zarr import WholeField

KILLED = """
import os, sys
import napari_deepptych as dp
run = dp.FieldRun(dp.read(sys.argv[1]), sys.argv[2], dp.Settings(**{quick}))
for step in run:
    if len(run.tiles) == 4:
        os._exit(9)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "field.ome.zarr"


def stop_after(tiles, stack, path, quick):
    run = dp.FieldRun(stack, path, dp.Settings(**quick))
    next(step for step in run if len(run.tiles) == tiles)
    return run.result()


def assert_same(field, result):
    np.testing.assert_allclose(field.field, result.field, atol=1e-3 * result.amplitude.max())


def test_a_killed_run_resumes_with_its_finished_tiles(stack, quick, in_memory, path, tmp_path):
    stack.save(tmp_path / "stack.tif")
    command = [sys.executable, "-c", KILLED.format(quick=quick), tmp_path / "stack.tif", path]
    assert subprocess.run(command, check=False).returncode == 9
    assert dp.read_field(path).report.stopped
    run = dp.FieldRun(stack, path, dp.Settings(**quick))
    solved = {step.stage[:6] for step in run} - {"Blendi"}
    assert solved == {f"Tile {number}" for number in range(5, 10)}
    field = run.result()
    assert_same(field, in_memory)
    assert not field.report.stopped
    assert field.settings == in_memory.settings
    # The killed process may have had another number of threads, and so rounded differently.
    found = {name: getattr(in_memory.optics, name) for name in ("defocus_um", "zernike_rad")}
    for name, value in found.items():
        assert getattr(field.optics, name) == pytest.approx(value, abs=1e-4)
    assert field.optics.replace(**found) == in_memory.optics
    assert not list(dp.FieldRun(stack, path, dp.Settings(**quick)))


def test_a_run_stopped_while_blending_resumes(stack, quick, in_memory, path):
    next(s for s in dp.FieldRun(stack, path, dp.Settings(**quick)) if s.stage == "Blending")
    assert_same(dp.reconstruct_field(stack, path, **quick), in_memory)


def test_a_run_never_resumes_onto_other_data_or_settings(stack, quick, path):
    assert "after 1 of 9" in stop_after(1, stack, path, quick).report.reason
    frames = stack.frames.copy()
    frames[-1, -1, -1] += 1
    for other, changes in [
        (stack.replace(frames=frames), {}),
        (stack.replace(dark=1), {}),
        (stack.replace(mask=np.arange(9) > 0), {}),
        (stack.replace(optics=stack.optics.replace(defocus_um=1)), {}),
        (stack, {"steps": 3}),
    ]:
        with pytest.raises(dp.InputError, match="cannot be resumed"):
            dp.reconstruct_field(other, path, **quick | changes)
    assert len(dp.FieldRun(stack, path, dp.Settings(**quick)).tiles) == 1
    assert not dp.FieldRun(stack, path, dp.Settings(**quick), overwrite=True).tiles


def test_a_folder_that_is_not_a_field_is_never_replaced(stack, quick, path):
    zarr.create_group(path, attributes={"mine": 1})
    with pytest.raises(dp.InputError, match="not a field"):
        dp.reconstruct_field(stack, path, overwrite=True, **quick)
    assert zarr.open_group(path).attrs["mine"] == 1


def test_an_unfinished_field_is_not_exported(stack, quick, path, tmp_path):
    with pytest.raises(dp.InputError, match="unfinished"):
        stop_after(1, stack, path, quick).save(tmp_path / "field.ome.tif")


def test_levels_are_means_however_the_field_was_written(path, tmp_path):
    rng = np.random.default_rng(0)
    amplitude = 1 + rng.random((1, 1030, 45))
    values = amplitude * np.exp(1j * (np.pi + 0.1 * rng.standard_normal(amplitude.shape)))
    report = {"trusted": True, "reason": "A & B", "misfit": 0, "seconds": 0}
    field = WholeField.create(path, values.shape, 0.5, report=report)
    for rows in (slice(333, 1030), slice(0, 333)):
        field.write((rows, slice(0, 45)), values[:, rows])
    group = zarr.open_group(path, mode="r")
    datasets = group.attrs["multiscales"][0]["datasets"]
    assert [d["coordinateTransformations"][0]["scale"][1] for d in datasets] == [0.5, 1, 2]
    levels = [group[d["path"]][:] for d in datasets]
    means = amplitude[0, :1028, :44].reshape(257, 4, 11, 4).mean((1, 3))
    np.testing.assert_allclose(levels[2][0, :257, :11], means, rtol=1e-5)
    assert np.abs(levels[2][1]).min() > 2.8  # a plain mean of phases near ±π is near 0

    field.save(tmp_path / "field.ome.tif")
    with tifffile.TiffFile(tmp_path / "field.ome.tif") as tiff:
        assert 'PhysicalSizeX="0.5"' in tiff.ome_metadata
        assert tiff.series[0].kind == "ome"
        for ours, level in zip(levels, tiff.series[0].levels, strict=True):
            np.testing.assert_array_equal(level.asarray(), ours)


def test_the_commands_make_and_export_the_same_field(stack, quick, in_memory, path, tmp_path):
    stack.save(tmp_path / "stack.tif")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in quick.items()]
    for arguments in (
        ["field", tmp_path / "stack.tif", "-o", path, *flags],
        ["export", path, "-o", tmp_path / "field.ome.tif"],
        ["reconstruct", tmp_path / "stack.tif", "-o", tmp_path / "result.ome.tif", *flags],
    ):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(list(map(str, arguments)))
    for name in ("field.ome.tif", "result.ome.tif"):
        amplitude = tifffile.imread(tmp_path / name)[0]
        np.testing.assert_allclose(amplitude, in_memory.amplitude, atol=0.1)
