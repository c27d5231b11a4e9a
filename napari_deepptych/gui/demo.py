"""napari, opened on a sample with the Reconstruct widget beside it."""

from typing import Any

import napari

PLUGIN = "napari-deepptych"


def open_sample(viewer: Any, key: str) -> Any:
    """Open a sample, and return the Reconstruct widget that is ready to run it."""
    viewer.open_sample(PLUGIN, key)
    return viewer.window.add_plugin_dock_widget(PLUGIN, "Reconstruct")[1]


def show_sample(key: str) -> None:
    """Start napari on a sample, and return when its window is closed."""
    open_sample(napari.Viewer(), key)
    napari.run()
