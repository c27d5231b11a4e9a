"""The napari layer: the only code that imports napari, magicgui or Qt."""
