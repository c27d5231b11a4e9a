import os

import numpy as np
import pytest
from qtpy.QtCore import QSettings
from skimage import data, transform

import napari_deepptych as dp

os.environ["NAPARI_CONFIG"] = ""  # napari then neither reads nor writes the user's settings


@pytest.fixture(autouse=True)
def private_memory(tmp_path):
    """What the widgets remember goes to a folder of this test's own."""
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path / "ini"))


@pytest.fixture
def viewer():
    """napari's model, which needs no window."""
    from napari.components import ViewerModel

    return ViewerModel()


@pytest.fixture
def window(qtbot):
    """A real viewer."""
    import napari

    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def dock(viewer, qtbot):
    """Make a widget that follows the model's layers, as it does when napari docks it."""

    def make(widget_class):
        widget = widget_class(viewer)
        qtbot.addWidget(widget)
        for name in ("inserted", "removed", "reordered", "renamed"):
            viewer.layers.events[name].connect(widget.reset_choices)
        return widget

    return make


@pytest.fixture
def widget(dock):
    from napari_deepptych.gui.reconstruct import ReconstructWidget

    return dock(ReconstructWidget)


@pytest.fixture
def press(qtbot):
    """Click a widget's button, wait for the job that it starts, and return the message."""
    from qtpy.QtWidgets import QPushButton

    def click(widget, text):
        next(b for b in widget.findChildren(QPushButton) if b.text() == text).click()
        qtbot.waitUntil(lambda: not widget.worker.busy, timeout=120_000)
        return widget.message.toPlainText()

    return click


@pytest.fixture
def choose_file(monkeypatch):
    """Answer the next file dialogs with a path."""
    from qtpy.QtWidgets import QFileDialog

    def answer(path):
        for dialog in ("getOpenFileName", "getSaveFileName"):
            monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(path), ""))

    return answer


@pytest.fixture(scope="session")
def picture():
    return transform.resize(data.camera(), (24, 24)).astype(np.float32)


@pytest.fixture(scope="session")
def cameras(picture):
    """25 frames of 24², half of their pixels kept."""
    optics = dp.CameraArray(grid=(5, 5), aperture_px=10, overlap=0.6, pixel_um=2.5)
    return dp.simulate(picture, optics, ratio=0.5)


@pytest.fixture(scope="session")
def board():
    return {
        "grid": (7, 7),
        "pitch_mm": 4,
        "distance_mm": 70,
        "wavelength_nm": 532,
        "na": 0.1,
        "pixel_um": 1.6,
    }


@pytest.fixture(scope="session")
def leds(board):
    """49 frames of 32², from a specimen of 64² with amplitude and phase."""
    amplitude, phase = (
        transform.resize(image, (64, 64)) for image in (data.camera(), data.coins())
    )
    field = (0.4 + 0.6 * amplitude) * np.exp(1j * phase)
    return dp.simulate(field, dp.LedArray.from_grid(**board), upsample=2)


@pytest.fixture
def open_stack(viewer, tmp_path):
    """Save an acquisition, and open its file with the plugin's reader."""

    def open_(acquisition, name="stack"):
        acquisition.save(tmp_path / f"{name}.tif")
        return viewer.open(tmp_path / f"{name}.tif", plugin="napari-deepptych")[0]

    import npe2

    npe2.PluginManager.instance().discover()
    return open_
