"""The Compare methods dock widget."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox
from napari.layers import Image
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from ..errors import InputError
from ..io.contents import Stack
from ..settings import METHOD_TITLES, PRIOR_METHODS, Settings
from .comparison import Entry, Simulation, comparing, simulated, simulating
from .controls import Rows, column, row
from .dock import Dock, scrolling
from .forms import FoldedForm, Form
from .gallery import Gallery
from .jobs import Update
from .layers import adding, pixels_of
from .memory import recall, remember
from .stack_layers import show_bright_frame, stack_layer
from .worker import Turns

# Each score's heading and decimals.
COLUMNS = {"psnr_db": ("PSNR (dB)", 2), "ssim": ("SSIM", 3), "seconds": ("time (s)", 1)}


class CompareWidget(Dock):
    """From any image to a simulated stack, and to each method's attempt at it."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.image = self.layer_choice(
            lambda layer: isinstance(layer, Image) and "scores" not in layer.metadata,
            label="image",
            tooltip="The specimen's amplitude. Of a stack, the plane on show is taken.",
        )
        self.simulation = FoldedForm(Simulation, ("ratio", "noise", "size"), "Camera array")
        self.simulation.fill(recall("simulation"))
        self.settings = Form(Settings, only=("prior", "device", "effort"))
        self.methods = {
            method: CheckBox(
                text=title,
                value=True,
                tooltip=f"Include {title}."
                + " Needs a prior of its class." * (method == "deep-ptych"),
            )
            for method, title in METHOD_TITLES.items()
        }
        self.table = QTableWidget(0, len(COLUMNS))
        self.table.setHorizontalHeaderLabels([heading for heading, _ in COLUMNS.values()])
        self.table.setToolTip("Each method's scores against the image, and its time.")
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)  # type: ignore[union-attr]
        self.table.setMinimumHeight(230)
        self.table.hide()
        self.simulate_button = self.action(
            "Simulate", "Add the simulated stack as a layer, ready for Reconstruct.", self.simulate
        )
        self.run_button = self.action("Compare", "Run the ticked methods and score them.", self.run)
        boxes = [
            column(*(box for m, box in self.methods.items() if (m in PRIOR_METHODS) == needs_prior))
            for needs_prior in (False, True)
        ]
        body = scrolling(
            Rows([self.image]), self.simulation, self.settings, row(*boxes), self.table
        )
        buttons = row(self.simulate_button, self.run_button, self.stop_button)
        self.arrange(body, buttons, self.progress, self.message)
        self.settings["prior"].changed.connect(self._offer_latent_search)
        self._offer_latent_search()

    def simulate(self) -> None:
        """Add the simulated stack as a layer."""
        job = partial(simulating, self._simulator())
        self.worker.start(job, self._show_stack)

    def run(self) -> None:
        """Start the comparison."""
        methods = [method for method, box in self.methods.items() if box.value and box.enabled]
        if not methods:
            raise InputError("Tick at least one method.")
        job = partial(comparing, self._simulator(), methods, Settings(**self.settings.read()))
        self._gallery = Gallery(self.viewer, self.image.value)
        self.table.setRowCount(0)
        self.worker.start(job, lambda _: None)

    def advance(self, update: Update) -> None:
        super().advance(update)
        if isinstance(update, Entry):
            self.worker.in_turns(self._gallery.add(update))
            if update.scores:
                self._list(update)

    def _show_stack(self, stack: Stack) -> Turns:
        """Add one frame and then the rest: a layer and its slider at once would hold the window."""
        frames, options, kind = stack_layer(stack)
        options["contrast_limits"] = float(frames.min()), float(frames.max())
        (layer,) = yield from adding(self.viewer, [(frames[len(frames) // 2], options, kind)])
        layer.data = frames
        if layer in self.viewer.layers:
            show_bright_frame(self.viewer, layer)

    def _simulator(self) -> Callable[[], Stack]:
        layer, simulation = self.image.value, Simulation(**self.simulation.read())
        if layer is None:
            raise InputError("Open an image first.")
        remember("simulation", simulation.changed())
        pixels, place = pixels_of(layer), layer.world_to_data(self.viewer.dims.point)[:-2]
        index = tuple(
            int(np.clip(round(i), 0, n - 1)) for i, n in zip(place, pixels.shape, strict=False)
        )
        name, prior = layer.name, self.settings["prior"].value
        return lambda: simulated(np.asarray(pixels[index]), name, simulation, prior)

    def _offer_latent_search(self) -> None:
        self.methods["deep-ptych"].enabled = self.settings["prior"].value not in (None, "general")

    def _list(self, entry: Entry) -> None:
        index = self.table.rowCount()
        self.table.insertRow(index)
        self.table.setVerticalHeaderItem(index, QTableWidgetItem(entry.stage))
        for place, (key, (_, digits)) in enumerate(COLUMNS.items()):
            self.table.setItem(index, place, QTableWidgetItem(f"{entry.scores[key]:.{digits}f}"))
        self.table.show()
