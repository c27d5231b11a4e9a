import numpy as np
import pytest
import tifffile

import napari_deepptych as dp
from napari_deepptych.gui.jobs import Update
from napari_deepptych.gui.whole_field import WholeFieldWidget

# 2 × 2 tiles, and enough pixels for two levels.
QUICK = {"effort": "fast", "steps": 1, "tile_px": 24, "overlap_px": 8, "upsample": 17}


@pytest.fixture
def small(board, picture):
    optics = dp.LedArray.from_grid(**board | {"grid": (3, 3)})
    return dp.simulate(np.pad(picture, 4, "reflect"), optics).replace(specimen="complex")


@pytest.fixture
def whole(dock, open_stack, small):
    open_stack(small)
    widget = dock(WholeFieldWidget)
    widget.settings.fill(QUICK)
    return widget


def test_a_drawn_region_is_reconstructed_where_it_lies(whole, viewer, press, small):
    assert "Draw region" in press(whole, "Try region")
    viewer.layers["stack"].translate = (0, 100, 50)
    press(whole, "Draw region")
    corners = np.array([[4, 10], [23, 40]]) * 1.6 + (100, 50)
    viewer.layers["region"].add_rectangles([corners])
    whole.settings.fill({"effort": "fast", "steps": 1, "upsample": 2})
    press(whole, "Try region")
    layer = viewer.layers["stack region amplitude"]
    np.testing.assert_allclose(layer.data_to_world((0, 0)), corners[0])
    part = small.crop(slice(4, 24), slice(10, 32))
    expected = dp.reconstruct(part, effort="fast", steps=1, upsample=2)
    np.testing.assert_allclose(layer.data, expected.amplitude, atol=1e-4)


def test_the_field_fills_in_stops_resumes_and_exports(
    whole, viewer, press, small, tmp_path, choose_file, monkeypatch
):
    def paced(run, quantity, preview, stop):  # every step is reported, and Stop comes on cue
        for step in run:
            yield Update(step.stage, step.fraction)
            if len(run.tiles) == 1:
                return

    with monkeypatch.context() as patch:
        patch.setattr("napari_deepptych.gui.field_jobs.paced", paced)
        assert "after 1 of 4 tiles" in press(whole, "Whole field")
    layer = viewer.layers["stack amplitude"]
    assert layer.multiscale
    assert 0.2 < np.mean(np.asarray(layer.data[1]) > 0) < 0.3

    assert "Saved as" in press(whole, "Whole field")
    assert [layer.name for layer in viewer.layers] == ["stack", "stack amplitude", "stack phase"]
    expected = dp.reconstruct(small, **QUICK).amplitude
    np.testing.assert_allclose(viewer.layers["stack amplitude"].data[0], expected, atol=1e-4)
    np.testing.assert_allclose(viewer.layers["stack amplitude"].scale, 1.6 / 17)

    choose_file(tmp_path / "field.ome.tif")
    press(whole, "Export")
    np.testing.assert_allclose(tifffile.imread(tmp_path / "field.ome.tif")[0], expected, atol=1e-4)


def test_later_tiles_show_at_the_coarsest_level(whole, viewer, press, monkeypatch):
    def paced(run, quantity, preview, stop):
        return (Update(step.stage, step.fraction) for step in run)

    monkeypatch.setattr("napari_deepptych.gui.field_jobs.paced", paced)
    press(whole, "Whole field")
    assert np.mean(viewer.layers["stack amplitude"].thumbnail[..., 0] > 0) > 0.9


def test_the_reader_opens_a_field_as_its_layers(small, tmp_path, viewer):
    from napari_deepptych.gui.reader import get_reader

    path = str(tmp_path / "slide.ome.zarr")
    field = dp.reconstruct_field(small, path, **QUICK | {"upsample": 2})
    layers = field.add_to(viewer)
    assert [layer.name for layer in layers] == ["slide amplitude", "slide phase"]
    for layer, (data, _, _) in zip(layers, get_reader(path)(path), strict=True):
        np.testing.assert_array_equal(layer.data, data)


def test_a_series_names_the_stack_that_failed(whole, press, small, tmp_path):
    (folder := tmp_path / "stacks").mkdir()
    (folder / "a.tif").write_text("not a picture")
    small.save(folder / "b.tif")
    whole.settings.fill({"effort": "fast", "steps": 1})
    whole.destination["stacks"].value = str(folder)
    message = press(whole, "Series")
    assert "1 of 2 stacks were saved" in message
    assert "a: Failed" in message
    assert dp.read_result(tmp_path / "stack results/b.ome.tif").amplitude.any()
