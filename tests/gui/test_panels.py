import time

import numpy as np
import pytest
from qtpy.QtWidgets import QApplication, QWidget

import napari_deepptych as dp
from napari_deepptych.gui import worker


@pytest.fixture
def result(viewer, widget, open_stack, leds):
    made = dp.reconstruct(dp.from_layer(open_stack(leds)), effort="fast", steps=10)
    made.add_to(viewer)
    return made


def test_one_click_mends_a_board_whose_axes_are_swapped(viewer, widget, leds, board, press):
    viewer.add_image(leds.frames**2)
    widget.acquisition.instrument.fill("LED grid", board | {"swap_axes": True})
    press(widget, "Check")
    assert widget.message.styleSheet()
    assert widget.check.plot.shades[24] > 0.9 > widget.check.plot.shades[0]
    assert press(widget, "Use the geometry that fits") == "Nothing found stands in the way."
    mended, true = widget.acquisition.optics().illumination_na, leds.optics.illumination_na
    assert min(np.abs(mended - sign * true).max() for sign in (1, -1)) < 0.01


def test_frames_that_a_fix_leaves_out_become_a_labels_layer(
    viewer, widget, open_stack, leds, press
):
    frames = leds.frames.copy()
    frames[25] = 0
    layer = open_stack(leds.replace(frames=frames))
    press(widget, "Check")
    press(widget, "Leave them out")
    assert tuple(viewer.layers["stack left out"].scale) == tuple(layer.scale)
    measured = widget.acquisition.call()().measured
    assert np.flatnonzero(~measured.any((1, 2))).tolist() == [25]


def test_findings_go_when_the_form_changes(widget, open_stack, leds, press):
    open_stack(leds)
    press(widget, "Check")
    assert "49 frames" in widget.check.summary.text()
    widget.acquisition.instrument.page["na"].value = "0.2"
    assert "49 frames" not in widget.check.summary.text()


def test_the_slider_refocuses_what_is_shown_and_saved(
    viewer, widget, result, qtbot, press, choose_file, tmp_path
):
    def shows(expected):
        return np.array_equal(viewer.layers["stack amplitude"].data, expected.amplitude)

    for distance_um in (10, -80, 35):
        widget.result.distance.value = distance_um
    refocused = dp.refocus(result, 35)
    qtbot.waitUntil(lambda: shows(refocused))
    choose_file(tmp_path / "result.ome.tif")
    press(widget, "Save result")
    saved = dp.read_result(tmp_path / "result.ome.tif")
    np.testing.assert_allclose(saved.field, refocused.field, atol=1e-5)
    assert "35 µm" in str(saved.report)
    widget.result.distance.value = 0
    qtbot.waitUntil(lambda: shows(result))


def test_a_name_without_its_suffix_gets_one_and_replaces_nothing(
    widget, result, press, choose_file, tmp_path
):
    choose_file(tmp_path / "slide 1.5")
    press(widget, "Save result")
    press(widget, "Save instrument")
    assert dp.read_result(tmp_path / "slide 1.5.ome.tif").optics == result.optics
    assert dp.read_optics(tmp_path / "slide 1.5.toml") == result.optics
    assert "already exists" in press(widget, "Save result")


def test_the_optical_path_lies_over_the_result_in_nanometres(viewer, widget, result, press):
    press(widget, "Optical path")
    layer = viewer.layers["stack optical path (nm)"]
    np.testing.assert_array_equal(layer.data, dp.optical_path_nm(result))
    assert tuple(layer.scale) == tuple(viewer.layers["stack phase"].scale)


def test_flipping_the_phase_turns_the_saved_instrument_too(
    viewer, widget, result, qtbot, press, choose_file, tmp_path
):
    press(widget, "Flip phase")
    qtbot.waitUntil(lambda: np.allclose(viewer.layers["stack phase"].data, -result.phase))
    choose_file(tmp_path / "calibrated.toml")
    press(widget, "Save instrument")
    saved = dp.read_optics(tmp_path / "calibrated.toml")
    np.testing.assert_allclose(saved.illumination_na, -result.optics.illumination_na)


def test_examining_adds_layers_over_the_stack_that_refocusing_leaves_alone(
    viewer, widget, open_stack, leds, press, qtbot
):
    stack = open_stack(leds)
    widget.settings.fill({"examine": True, "effort": "fast"})
    assert "one lens resolves" in press(widget, "Reconstruct")
    predicted, amplitude = viewer.layers["stack predicted"], viewer.layers["stack amplitude"]
    np.testing.assert_allclose(predicted.data, stack.data, atol=0.03)
    np.testing.assert_allclose(predicted.extent.world, stack.extent.world)
    np.testing.assert_allclose(viewer.layers["stack reliance on the prior"].scale, amplitude.scale)
    assert widget.stack.value is stack
    before = amplitude.data
    widget.result.distance.value = 30
    qtbot.waitUntil(lambda: amplitude.data is not before)
    assert predicted.data.shape == stack.data.shape


def test_a_long_turn_is_painted_apart_even_if_its_widget_is_gone(qtbot):
    window = QWidget()
    qtbot.addWidget(window)
    widget, painting = QWidget(window), []

    def turns():
        for _ in range(2):
            painting.append(window.updatesEnabled())
            time.sleep(2 * worker.LONG_TURN)
            yield

    taker = worker.Worker(widget)
    taker.in_turns(turns())
    while len(painting) < 2:
        QApplication.processEvents()
    assert painting == [True, True]
    assert not window.updatesEnabled()
    widget.deleteLater()
    qtbot.waitUntil(window.updatesEnabled)
