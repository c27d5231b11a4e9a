import numpy as np
import pytest
import tifffile

import napari_deepptych as dp
from napari_deepptych.cli import main

QUICK = {"effort": "fast", "steps": 2}


@pytest.fixture
def folder(stack, tmp_path):
    """Three good stacks, after one that is damaged and around one that is black."""
    (folder := tmp_path / "stacks").mkdir()
    (folder / "t0.tif").write_bytes(b"II*\0 and no more")
    for name, gain in (("t1", 1), ("t2", 4), ("t3", 0), ("t10", 9)):
        stack.replace(frames=stack.frames * float(gain)).save(folder / f"{name}.tif")
    return folder


def brightness(entries):
    means = np.array([np.mean(entry.load().amplitude) for entry in entries if not entry.error])
    return means / means[0]


def test_bad_stacks_are_reported_and_do_not_stop_the_rest(folder, tmp_path):
    entries = dp.reconstruct_series(folder, tmp_path / "out", **QUICK)
    assert [entry.name for entry in entries] == ["t0", "t1", "t2", "t3", "t10"]
    assert "t0.tif" in entries[0].error
    assert "black" in entries[3].error
    np.testing.assert_allclose(brightness(entries), [1, 2, 3], rtol=1e-3)


def test_results_are_replaced_only_when_asked(stack, tmp_path):
    first = dp.reconstruct_series([stack], tmp_path / "out", **QUICK)[0].path.read_bytes()
    (entry,) = dp.reconstruct_series([stack], tmp_path / "out", **QUICK)
    assert "already exists" in entry.error
    assert (tmp_path / "out/stack-000.ome.tif").read_bytes() == first
    assert not dp.reconstruct_series([stack], tmp_path / "out", overwrite=True, **QUICK)[0].error


def test_results_never_go_among_the_stacks(folder):
    with pytest.raises(dp.InputError, match="holds stacks"):
        dp.reconstruct_series(folder, folder, overwrite=True)


def test_stacks_of_one_name_get_a_result_each(folder, tmp_path):
    entries = dp.reconstruct_series([folder / "t1.tif"] * 2, tmp_path / "out", **QUICK)
    assert [entry.path.name for entry in entries] == ["t1.ome.tif", "t1 (2).ome.tif"]


@pytest.mark.parametrize(("leading", "last"), [((2, 2, 9), "run-001-001"), ((36,), "run-003")])
def test_time_points_and_positions_in_one_file_are_split(stack, tmp_path, leading, last):
    frames = np.multiply.outer([1.0, 4, 9, 16], stack.frames).reshape(*leading, 64, 64)
    tifffile.imwrite(tmp_path / "run.tif", frames, photometric="minisblack")
    entries = dp.reconstruct_series(
        tmp_path / "run.tif", tmp_path / "out", optics=stack.optics, **QUICK
    )
    assert entries[-1].name == last
    np.testing.assert_allclose(brightness(entries), [1, 2, 3, 4], rtol=1e-3)


def test_channels_with_a_wavelength_each_stay_together(stack, tmp_path):
    optics = stack.optics.replace(wavelength_nm=(532, 540))
    frames = np.broadcast_to(stack.frames, (3, 2, 9, 64, 64))
    entries = dp.reconstruct_series(frames, tmp_path / "out", optics=optics, **QUICK)
    assert [len(entry.load().field) for entry in entries] == [2, 2, 2]


def test_a_stack_that_needs_tiles_becomes_a_field(stack, quick, in_memory, tmp_path):
    (entry,) = dp.reconstruct_series(stack, tmp_path / "out", **quick)
    assert entry.path.name == "stack-000.ome.zarr"
    np.testing.assert_allclose(entry.load().amplitude, in_memory.amplitude, atol=0.1)


def test_later_stacks_start_from_the_calibration_of_the_first(microscope, tmp_path):
    optics = microscope.board(5)
    frames = microscope.record(microscope.specimen(64, 0), optics, defocus_um=40)
    run = dp.SeriesRun([frames, frames], tmp_path / "out", dp.Settings(steps=6), optics=optics)
    assert {step.stage.split(":")[0] for step in run if "geometry" in step.stage} == {"stack"}
    assert run.entries[1].load().optics.defocus_um == pytest.approx(40, abs=4)


def test_the_command_prints_every_stack_and_fails_at_the_end(folder, tmp_path, capsys):
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["series", str(folder), "-o", str(tmp_path / "out"), "--effort=fast", "--steps=2"])
    printed = capsys.readouterr()
    assert printed.out.count("Failed") == 2
    assert "3 of 5 stacks were saved" in printed.err
    assert (tmp_path / "out/t10.ome.tif").exists()


def test_frames_on_the_last_axis_are_one_stack(stack, tmp_path):
    frames = np.moveaxis(stack.frames[:, :63, :63], 0, -1)
    (entry,) = dp.reconstruct_series(frames, tmp_path / "out", optics=stack.optics, **QUICK)
    assert entry.report.trusted
