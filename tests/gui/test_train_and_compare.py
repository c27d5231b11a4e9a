from itertools import combinations

import numpy as np
import pytest
from skimage import data

import napari_deepptych as dp
from napari_deepptych.gui.compare import CompareWidget
from napari_deepptych.gui.train import TrainWidget


def test_stopping_training_saves_the_best_prior_so_far(viewer, dock, qtbot, press, tmp_path):
    widget = dock(TrainWidget)
    widget.images.value = viewer.add_image(data.camera()[:160, 160:320])
    widget.destination.value = tmp_path / "patches"
    widget.settings.fill({"size": 16, "patches": True, "width": 4, "minutes": 60})
    widget.run_button.native.click()
    qtbot.waitUntil(lambda: "prior samples" in viewer.layers, timeout=60_000)
    message = press(widget, "Stop")
    prior = dp.load_prior(tmp_path / "patches.safetensors")
    assert prior.shape == (1, 16, 16)
    assert prior.summary in message
    assert viewer.layers["prior samples"].data.shape == (64, 64)


def test_training_refuses_an_existing_file_before_it_starts(dock, press, tmp_path):
    widget = dock(TrainWidget)
    (tmp_path / "mine.safetensors").write_text("kept")
    widget.folder.value, widget.destination.value = tmp_path, tmp_path / "mine.safetensors"
    assert "already exists" in press(widget, "Train")
    assert (tmp_path / "mine.safetensors").read_text() == "kept"


def test_the_plane_on_show_becomes_a_stack_ready_to_reconstruct(
    viewer, dock, widget, picture, press
):
    simulator = dock(CompareWidget)
    viewer.add_image(
        np.stack([picture.T, picture.T, 4000 * picture]).astype(np.float32), name="cell"
    )
    viewer.dims.set_current_step(0, 2)
    simulator.simulation.fill({"ratio": 0.5})
    press(simulator, "Simulate")
    assert widget.stack.value.name == "cell stack"
    assert widget.stack.value.data.shape[:-2] == (81,)
    assert viewer.dims.point[0] == 40
    assert widget.acquisition.call()().measured.mean() == 0.5
    press(widget, "Reconstruct")
    assert (
        dp.score(viewer.layers["cell stack amplitude"].data, picture / picture.max()).psnr_db > 30
    )


def test_methods_are_shown_side_by_side_with_their_scores(viewer, dock, press):
    widget = dock(CompareWidget)
    viewer.add_image(data.astronaut()[:300], name="photo")
    widget.simulation.fill({"size": 16, "ratio": 0.1})
    widget.settings["effort"].value = "fast"
    widget.methods["copram"].value = False
    press(widget, "Compare")
    titles = [widget.table.verticalHeaderItem(i).text() for i in range(widget.table.rowCount())]
    assert titles == ["FP + (TV)", "Deep Ptych+", "Deep Ptych+ (TV)", "IERA"]
    truth, *results = (viewer.layers[f"photo {n}"] for n in ("truth", *titles))
    for index, layer in enumerate(results):
        psnr_db = -10 * np.log10(np.mean((layer.data - truth.data) ** 2))
        assert float(widget.table.item(index, 0).text()) == pytest.approx(psnr_db, abs=0.01)
    for one, other in combinations([layer.extent.world for layer in (truth, *results)], 2):
        assert (other[0] > one[1]).any()  # to the right of it, or below
    captions = viewer.layers["photo scores"]
    ink = np.argwhere(captions.data[..., 3]) * captions.scale + captions.translate
    for first, last in (layer.extent.world for layer in (truth, *results)):
        above = first - [0.3 * (last - first)[1], 0]
        assert ((above < ink) & (ink < [first[0], last[1]])).all(1).any()
        assert not ((first < ink) & (ink < last)).all(1).any()
