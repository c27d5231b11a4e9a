import subprocess
import sys
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import tifffile
from napari.utils import progress
from npe2 import PluginManifest

import napari_deepptych as dp
from napari_deepptych.gui import reader
from napari_deepptych.gui.layers import adding
from napari_deepptych.gui.reader import get_reader
from napari_deepptych.samples import SAMPLES

pytestmark = pytest.mark.usefixtures("open_stack")
QUICK = {"method": "iera", "effort": "fast", "steps": 3}


def test_the_reader_and_the_samples_import_neither_torch_nor_qt():
    code = (
        "import sys; from napari_deepptych.gui import reader, samples; samples.digit();"
        "assert not {'torch', 'qtpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_manifest_lists_every_sample_with_the_digit_first():
    listed = PluginManifest.from_distribution("napari-deepptych").contributions.sample_data
    assert [(sample.key, sample.display_name) for sample in listed] == list(SAMPLES.items())


@pytest.mark.parametrize("plugin", ["napari-deepptych", "napari"])
@pytest.mark.parametrize("extra", ["none", "colour", "corrections", "bayer"])
def test_either_reader_gives_the_saved_acquisition(viewer, tmp_path, cameras, plugin, extra):
    changes = {
        "colour": {"frames": np.multiply.outer([1, 2, 3], cameras.frames)},
        "corrections": {"dark": np.tri(24) / 100, "exposure": np.linspace(1, 2, 25)},
        "bayer": {"bayer": "RGGB"},
    }
    cameras = cameras.replace(**changes.get(extra, {}))
    cameras.save(tmp_path / "stack.tif")
    acquisition = dp.from_layer(viewer.open(tmp_path / "stack.tif", plugin=plugin)[0])
    assert acquisition.optics == cameras.optics
    assert (acquisition.kind, acquisition.specimen) == ("amplitude", "amplitude")
    np.testing.assert_array_equal(acquisition.measured, cameras.measured)
    np.testing.assert_array_equal(acquisition.amplitudes(), cameras.amplitudes())


def test_a_gap_in_a_folder_is_not_closed_up_by_napari_s_reader(viewer, tmp_path, cameras):
    (tmp_path / "frames").mkdir()
    for index, frame in enumerate(cameras.frames):
        tifffile.imwrite(tmp_path / "frames" / f"frame{index + (index > 9)}.tif", frame)
    layer = viewer.open(tmp_path / "frames", plugin="napari")[0]
    with pytest.raises(dp.InputError, match="10"):
        dp.from_layer(layer, cameras.optics)


@pytest.mark.parametrize("name", ["col{1}_row{0}.tif", "row{0}_col{1}.tif"])
def test_a_folder_from_napari_s_reader_keeps_its_order_and_sheds_strays(
    viewer, tmp_path, cameras, name
):
    (folder := tmp_path / "frames").mkdir()
    for index, frame in enumerate(cameras.frames):
        tifffile.imwrite(folder / name.format(*divmod(index, 5)), frame)
    if name.startswith("row"):
        tifffile.imwrite(folder / "background.tif", np.ones_like(frame))
    layer = viewer.open(folder, plugin="napari")[0]
    np.testing.assert_array_equal(dp.from_layer(layer, cameras.optics).frames, cameras.frames)


def test_a_slow_read_updates_a_progress_bar_until_it_is_done(tmp_path, cameras, monkeypatch):
    cameras.save(path := str(tmp_path / "slow.tif"))
    updated, read = Event(), reader.read_stack
    monkeypatch.setattr(progress, "update", lambda bar, steps: updated.set())
    monkeypatch.setattr(reader, "read_stack", lambda path: updated.wait(10) and read(path))
    ((frames, _, _),) = reader.get_reader(path)(path)
    np.testing.assert_array_equal(frames, cameras.frames)


def test_a_stack_opens_in_micrometres(open_stack, cameras):
    layer = open_stack(cameras)
    assert tuple(layer.scale) == (1, 2.5, 2.5)
    assert str(layer.units[-1]) == "micrometer"


@pytest.mark.parametrize("plugin", ["napari-deepptych", "napari"])
@pytest.mark.parametrize("form", ["pages", "grid", "folder", "appended"])
def test_plain_files_give_the_same_frames(viewer, tmp_path, cameras, form, plugin):
    path = tmp_path / ("frames" if form == "folder" else "frames.tif")
    if form == "folder":
        path.mkdir()
        for index, frame in enumerate(cameras.frames):
            tifffile.imwrite(path / f"frame{index}.tif", frame)
    elif form == "appended":
        for frame in cameras.frames:
            tifffile.imwrite(path, frame, append=True)
    else:
        tifffile.imwrite(path, cameras.frames.reshape(*(5, 5) if form == "grid" else (25,), 24, 24))
    layer = viewer.open(path, plugin=plugin)[0]
    np.testing.assert_array_equal(dp.from_layer(layer, cameras.optics).frames, cameras.frames)


@pytest.mark.parametrize("shape", [(40, 40), (40, 40, 3), (12, 40, 40)])
def test_unrelated_tiffs_are_left_to_other_readers(tmp_path, shape):
    tifffile.imwrite(tmp_path / "other.tif", np.zeros(shape, np.uint8))
    assert get_reader(str(tmp_path / "other.tif")) is None


def test_an_archive_of_frames_opens_though_it_states_no_instrument(viewer, tmp_path, cameras):
    np.savez(tmp_path / "frames.npz", frames=cameras.frames)
    layer = viewer.open(tmp_path / "frames.npz", plugin="napari-deepptych")[0]
    with pytest.raises(dp.InputError, match="which instrument"):
        dp.from_layer(layer)


def test_a_given_mask_never_brings_back_what_the_file_left_out(viewer, open_stack, cameras):
    layer = open_stack(cameras)
    painted = np.zeros((24, 24), np.uint8)
    painted[:4], painted[4:8] = 1, 2
    labels, central = viewer.add_labels(painted), np.arange(25) == 12
    measured = dp.from_layer(layer, mask=central, exclude=labels).measured
    np.testing.assert_array_equal(measured, cameras.mask & central[:, None, None] & (painted == 0))


def test_a_cropped_layer_is_not_taken_for_the_file_s_camera_array(open_stack, cameras):
    layer = open_stack(cameras.replace(mask=None))
    layer.data = layer.data[:, :16, :16]
    with pytest.raises(dp.InputError, match="cropped"):
        dp.from_layer(layer)


def test_a_result_lies_over_its_input_however_that_is_placed(viewer, leds):
    affine = np.array([[1, 0, 0, 0], [0, 0, 1, 3], [0, 1, 0, 4], [0, 0, 0, 1]])
    place = {"scale": (1, 2, 3), "translate": (0, 10, -7), "rotate": 30, "affine": affine}
    layer = viewer.add_image(leds.frames, name="cells", **place)
    acquisition = dp.from_layer(layer, leds.optics, kind="amplitude").replace(specimen="complex")
    result = dp.reconstruct(acquisition, upsample=2, **QUICK)
    amplitude, phase = result.add_to(viewer)
    assert (amplitude.name, phase.name) == ("cells amplitude", "cells phase")
    for made in (amplitude, phase):
        for row, column in [(0, 0), (5, 31)]:
            over = made.data_to_world((2 * row, 2 * column))
            np.testing.assert_allclose(over, layer.data_to_world((0, row, column))[1:], atol=1e-6)
    np.testing.assert_array_equal(phase.data, result.phase)
    assert phase.colormap.name == "twilight_shifted"
    assert amplitude.metadata["settings"]["steps"] == 3


def test_an_acquisition_from_a_layer_saves_like_any_other(open_stack, tmp_path, cameras):
    dp.from_layer(open_stack(cameras)).save(tmp_path / "again.tif")
    np.testing.assert_array_equal(dp.read(tmp_path / "again.tif").frames, cameras.frames)


def test_a_saved_result_opens_as_the_same_layers(viewer, open_stack, tmp_path, leds):
    result = dp.reconstruct(dp.from_layer(open_stack(leds)), **QUICK)
    result.save(tmp_path / "saved.ome.tif")
    opened = viewer.open(tmp_path / "saved.ome.tif", plugin="napari-deepptych")
    assert [layer.name for layer in opened] == ["saved amplitude", "saved phase"]
    for made, read in zip(result.add_to(viewer), opened, strict=True):
        np.testing.assert_allclose(read.data, made.data, atol=1e-5)
        assert (tuple(read.scale), read.units) == (tuple(made.scale), made.units)
        assert read.colormap.name == made.colormap.name
        assert read.metadata["settings"] == made.metadata["settings"]


def test_colour_goes_from_an_rgb_stack_to_an_rgb_amplitude(viewer, open_stack, picture, cameras):
    colours = np.stack([picture, picture.T, 0.5 * picture])
    layer = open_stack(dp.simulate(colours, cameras.optics, ratio=0.8))
    amplitude, _ = dp.reconstruct(dp.from_layer(layer), effort="fast").add_to(viewer)
    assert layer.rgb
    assert amplitude.rgb
    np.testing.assert_allclose(amplitude.data, np.moveaxis(colours, 0, -1), atol=0.1)


def test_the_manual_s_example_runs_in_the_console(viewer):
    manual = (Path(__file__).parents[2] / "docs" / "napari.md").read_text(encoding="utf-8")
    viewer.open_sample("napari-deepptych", "digit")
    exec(manual.split("```python")[1].split("```")[0], {"viewer": viewer})
    assert "digit amplitude" in viewer.layers


@pytest.mark.parametrize("earlier", [0, 1, 2])
def test_the_selection_changes_once_and_after_all_layers_are_added(viewer, earlier):
    chosen = {viewer.add_image(np.eye(4)) for _ in range(earlier)}
    viewer.layers.select_all()
    activated = []
    viewer.layers.selection.events.active.connect(lambda event: activated.append(event.value))
    described = [(np.eye(4), {"name": name, "visible": name == "a"}, "image") for name in "ab"]
    turns = adding(viewer, described)
    for _ in described:
        next(turns)
        assert set(viewer.layers.selection) == chosen
        assert not activated
    assert len(list(turns)) == 1
    assert set(viewer.layers.selection) == {viewer.layers["a"]} == set(activated) - {None}
