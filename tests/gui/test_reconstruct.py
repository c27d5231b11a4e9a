import gc
import re
import weakref

import napari
import numpy as np
import psutil
import pytest
import tifffile
from qtpy.QtCore import Qt, QThreadPool
from qtpy.QtWidgets import QApplication, QLabel

import napari_deepptych as dp
from napari_deepptych.gui.demo import open_sample
from napari_deepptych.gui.reconstruct import ReconstructWidget

QUICK = {"method": "iera", "effort": "fast", "steps": 3}
ENDLESS = {"method": "fp-tv", "effort": "fast", "optimiser": "adam", "steps": 1_000_000}


def names(viewer):
    return [layer.name for layer in viewer.layers]


def start_endless_run(widget, qtbot):
    widget.settings.fill(ENDLESS)
    widget.run_button.native.click()
    qtbot.waitUntil(lambda: names(widget.viewer)[-1].endswith("preview"), timeout=60_000)


def test_a_real_viewer_goes_from_each_sample_to_a_good_result(window, press):
    for key, least_db in (("digit", 35), ("amplitude-phase", 25), ("resolution-target", 18)):
        window.layers.clear()
        widget = open_sample(window, key)
        assert press(widget, "Reconstruct").startswith("Trusted")
        assert names(window) == [key, f"{key} amplitude", f"{key} phase"]
        _, amplitude, phase = window.layers
        field = amplitude.data * np.exp(1j * phase.data)
        assert dp.score(field, dp.load_sample(key).truth).psnr_db > least_db
        assert widget.curve.values[-1] < widget.curve.values[0]
    assert widget.minimumSizeHint().height() < 400
    assert widget.minimumSizeHint().width() < 400


def test_closing_the_dock_mid_run_ends_the_run_and_leaves_no_layer(window, qtbot):
    widget = open_sample(window, "digit")
    start_endless_run(widget, qtbot)
    window.window.remove_dock_widget(widget)
    qtbot.waitUntil(lambda: not widget.worker.busy, timeout=10_000)
    assert names(window) == ["digit"]


def test_closing_the_viewer_mid_run_ends_the_run(qtbot):
    viewer = napari.Viewer()
    start_endless_run(open_sample(viewer, "digit"), qtbot)
    viewer.close()
    qtbot.waitUntil(lambda: not QThreadPool.globalInstance().activeThreadCount(), timeout=10_000)


def test_a_spiral_of_leds_opens_on_its_bright_frame(viewer, widget, open_stack, leds, board):
    open_stack(leds.replace(optics=dp.LedArray.from_grid(**board, order="spiral")))
    assert viewer.dims.current_step[0] == 0


def test_a_stack_with_no_instrument_opens_on_a_bright_frame(viewer, widget, leds):
    viewer.add_image(np.roll(leds.frames, 20, axis=0))
    assert leds.frames[viewer.dims.current_step[0] - 20].mean() > 0.9 * leds.frames[24].mean()


def test_a_pixel_size_that_napari_s_reader_ignores_reaches_the_form(
    viewer, widget, cameras, tmp_path
):
    metadata = {"axes": "TYX", "PhysicalSizeX": 0.8}
    tifffile.imwrite(tmp_path / "frames.ome.tif", cameras.frames, metadata=metadata)
    viewer.open(tmp_path / "frames.ome.tif", plugin="napari")
    assert widget.acquisition.instrument.page["pixel_um"].value == "0.8"


def test_a_large_file_from_napari_s_reader_is_read_in_the_worker(
    viewer, widget, cameras, tmp_path, qtbot, monkeypatch
):
    monkeypatch.setattr("napari_deepptych.gui.stack_layers.MANY_SAMPLES", 100)
    cameras.save(tmp_path / "stack.tif")
    viewer.open(tmp_path / "stack.tif", plugin="napari")
    assert widget.worker.busy
    qtbot.waitUntil(lambda: not widget.worker.busy)
    assert widget.acquisition.optics() == cameras.optics


def test_the_copied_python_says_how_to_run_without_napari(widget, open_stack, cameras, press):
    open_stack(cameras)
    widget.settings.fill(QUICK)
    press(widget, "Copy Python")
    code = re.sub(r"(?s)acq = .*?without napari:\n", "", QApplication.clipboard().text())
    exec(code.replace("# ", "").replace("result.add_to(viewer)", ""), script := {})
    np.testing.assert_array_equal(script["result"].field, dp.reconstruct(cameras, **QUICK).field)


def test_stop_keeps_the_estimate_and_marks_it_untrusted(
    viewer, widget, open_stack, cameras, qtbot, press, picture
):
    open_stack(cameras)
    start_endless_run(widget, qtbot)
    assert not widget.run_button.enabled
    assert press(widget, "Stop").startswith("Not trusted")
    assert widget.message.styleSheet()
    assert names(viewer) == ["stack", "stack amplitude", "stack phase"]
    assert np.corrcoef(viewer.layers[1].data.ravel(), picture.ravel())[0, 1] > 0.9
    assert viewer.layers[1].metadata["report"]["stopped"]
    assert widget.run_button.enabled


def test_removing_every_layer_mid_run_is_harmless(
    viewer, widget, open_stack, cameras, qtbot, press
):
    open_stack(cameras)
    start_endless_run(widget, qtbot)
    viewer.layers.clear()
    press(widget, "Stop")
    assert names(viewer) == ["stack amplitude", "stack phase"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"device": "cuda:99"}, "not available"),
        ({"steps": "many"}, "steps is 'many'"),
        ({"method": "deep-ptych"}, "needs a prior"),
    ],
)
def test_a_failure_is_shown_in_words(viewer, widget, open_stack, cameras, press, change, words):
    open_stack(cameras)
    widget.settings.fill(change)
    assert words in press(widget, "Reconstruct")
    assert names(viewer) == ["stack"]
    assert widget.run_button.enabled


def test_the_widget_says_what_is_missing(viewer, widget, cameras, press):
    assert "Open a stack" in press(widget, "Reconstruct")
    viewer.add_image(cameras.frames)
    assert press(widget, "Reconstruct").endswith("fill in aperture (px).")
    widget.acquisition.instrument.fill("Camera grid", {"grid": (4, 5), "aperture_px": 12})
    assert "has 25 frames" in widget.acquisition.caption.text()


def test_the_pupils_follow_the_form(widget, open_stack, cameras):
    open_stack(cameras)
    form = widget.acquisition
    form.instrument.page["overlap"].value = "0.5"
    form.mask.value, form.thinning["ratio"].value = "random cameras", "0.2"
    assert form.caption.text() == "25 frames of 24 × 24, 20 dropped\nOverlap 50%"
    np.testing.assert_array_equal(form.plot.kept, form.call()().measured.any((1, 2)))
    dropped = form.plot.grab().toImage()
    form.mask.value = "from the file"
    assert form.plot.grab().toImage() != dropped


def test_the_best_frames_for_a_budget_are_drawn_and_listed(widget, open_stack, leds):
    open_stack(leds)
    form, chosen = widget.acquisition, dp.choose_frames(leds.optics, 16)
    form.mask.value, form.thinning["budget"].value = "best frames", "16"
    assert np.flatnonzero(form.plot.kept).tolist() == chosen
    assert form.proposal.text().endswith(" ".join(map(str, chosen)))


@pytest.mark.parametrize(
    "mask", ["random pixels", "random cameras", "listed frames", "best frames", "Labels layer"]
)
def test_the_copied_python_repeats_the_run(viewer, widget, open_stack, cameras, press, mask):
    layer = open_stack(cameras)
    layer.name = name = "<b>it's</b> \"a\" \\ '); raise SystemExit #"
    viewer.add_labels(np.tri(24, dtype=int), name="kept")
    viewer.add_image(np.full((24, 24), 0.01), name="dark")
    form = widget.acquisition
    form.mask.value, form.images["dark"].value = mask, viewer.layers["dark"]
    form.thinning.fill({"ratio": 0.4, "seed": 3, "frames": (7, 12, 13), "budget": 9})
    widget.settings.fill(QUICK)
    press(widget, "Reconstruct")
    press(widget, "Copy Python")
    console = {"viewer": viewer}
    exec(QApplication.clipboard().text(), console)
    assert 0 < console["acq"].measured.sum() < 0.6 * cameras.mask.sum()
    assert console["acq"].dark.mean() == pytest.approx(0.01)
    assert names(viewer)[-2:] == [f"{name} amplitude [1]", f"{name} phase [1]"]
    np.testing.assert_array_equal(viewer.layers[-2].data, viewer.layers[f"{name} amplitude"].data)
    quoting = [label for label in widget.findChildren(QLabel) if name in label.text()]
    assert all(label.textFormat() == Qt.TextFormat.PlainText for label in quoting)


def test_renaming_or_adding_a_picture_does_not_lose_the_form(viewer, widget, open_stack, cameras):
    layer = open_stack(cameras)
    widget.acquisition.instrument.page["overlap"].value = "0.5"
    viewer.add_image(np.ones((24, 24)))
    layer.name = "renamed"
    assert widget.stack.value is layer
    assert widget.acquisition.optics().overlap == 0.5


def test_one_stack_s_settings_do_not_follow_to_another(viewer, widget, open_stack, cameras):
    viewer.open_sample("napari-deepptych", "digit")
    assert widget.settings["prior"].value == "digits"
    widget.acquisition.camera["dark"].value = "3"
    open_stack(cameras)
    assert dp.Settings(**widget.settings.read()) == dp.Settings()
    assert widget.acquisition.call()().dark is None


def test_a_form_filled_in_before_the_stack_is_opened_is_kept(viewer, widget, leds, board):
    widget.acquisition.instrument.fill("LED grid", board)
    widget.settings.fill(QUICK)
    viewer.add_image(leds.frames)
    assert widget.acquisition.optics() == leds.optics
    assert dp.Settings(**widget.settings.read()) == dp.Settings(**QUICK)


def test_a_file_s_instrument_does_not_pass_to_a_plain_stack(
    viewer, widget, open_stack, cameras, press
):
    open_stack(cameras)
    viewer.add_image(cameras.frames)
    assert "fill in aperture" in press(widget, "Reconstruct")


def test_a_typed_instrument_is_remembered_but_never_overrides_a_file(
    viewer, widget, dock, open_stack, cameras, press
):
    viewer.add_image(cameras.frames)
    widget.acquisition.instrument.page["aperture_px"].value = "11.5"
    widget.settings.fill(QUICK)
    press(widget, "Reconstruct")
    viewer.layers.clear()

    viewer.add_image(cameras.frames + 1)
    later = dock(ReconstructWidget)
    assert later.acquisition.optics().aperture_px == 11.5
    assert dp.Settings(**later.settings.read()) == dp.Settings(method="iera", effort="fast")
    assert "last ran" in later.message.toPlainText()
    open_stack(cameras)
    assert later.acquisition.optics() == cameras.optics
    assert later.acquisition.recording["kind"].value == "amplitude"


def test_a_sample_ignores_what_is_remembered_for_its_shape(viewer, widget, open_stack, press):
    open_stack(dp.load_sample("amplitude-phase").acquisition())
    widget.settings.fill(QUICK)
    press(widget, "Reconstruct")
    viewer.open_sample("napari-deepptych", "amplitude-phase")
    assert widget.settings["method"].value is None


def test_twenty_runs_leak_neither_memory_nor_threads(
    viewer, widget, open_stack, cameras, press, monkeypatch
):
    runs, threads, start_run = [], [], dp.start_run

    def watched(acquisition, settings):
        run = start_run(acquisition, settings)
        runs.extend([weakref.ref(run), weakref.ref(acquisition)])
        return run

    monkeypatch.setattr(dp, "start_run", watched)
    open_stack(cameras)
    for index in range(20):
        widget.settings.fill(ENDLESS if index % 3 == 0 else QUICK)
        if index % 3 == 0:
            widget.run_button.native.click()
        press(widget, "Stop" if index % 3 == 0 else "Reconstruct")
        threads.append(psutil.Process().num_threads())
    QThreadPool.globalInstance().waitForDone()
    assert gc.get_freeze_count() < 1000
    assert (len(runs), len(viewer.layers)) == (40, 41)
    assert not any(run() for run in runs)
    assert threads[-1] <= threads[4] + 2
