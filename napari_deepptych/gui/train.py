"""The Train prior dock widget."""

from functools import partial
from typing import Any

from magicgui.types import FileDialogMode
from magicgui.widgets import FileEdit
from napari.layers import Image

from ..atomic import require_writable
from ..errors import InputError
from ..settings import TrainingSettings
from .controls import Rows, row
from .dock import Dock, scrolling
from .forms import FoldedForm
from .jobs import Update, training
from .layers import pixels_of
from .memory import recall, remember
from .plots import Curve
from .worker import Turns

BASIC = ("kind", "minutes", "size", "patches", "device")


class TrainWidget(Dock):
    """From a folder or a layer of images to a prior's file."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.images = self.layer_choice(
            lambda layer: isinstance(layer, Image),
            optional=True,
            label="layer",
            tooltip="A stack of images to learn from, or one large image to cut patches from.",
        )
        self.folder = FileEdit(
            mode=FileDialogMode.EXISTING_DIRECTORY,
            nullable=True,
            label="or folder",
            tooltip="A folder of images to learn from.",
        )
        self.destination = FileEdit(
            mode=FileDialogMode.OPTIONAL_FILE,
            filter="*.safetensors",
            nullable=True,
            label="save as",
            tooltip="A new file for the prior. It is written when training ends or is stopped.",
        )
        self.settings = FoldedForm(TrainingSettings, BASIC)
        self.settings.fill(recall("training"))
        self.curve = Curve(
            "unseen images {:.1f} dB",
            "On images left out of training: PSNR, or for a general prior its gain over TV, in dB.",
        )
        self.run_button = self.action("Train", "Learn a prior and save it.", self.run)
        body = scrolling(Rows([self.images, self.folder, self.destination]), self.settings)
        self.message.setFixedHeight(2 * self.message.height())
        buttons = row(self.run_button, self.stop_button)
        self.arrange(body, buttons, self.progress, self.curve, self.message)
        self.images.changed.connect(lambda layer: setattr(self.folder, "enabled", layer is None))

    def run(self) -> None:
        """Start training."""
        settings, layer = TrainingSettings(**self.settings.read()), self.images.value
        if layer is None and self.folder.value is None:
            raise InputError("Choose a layer or a folder of images to learn from.")
        if self.destination.value is None:
            raise InputError("Say where to save the prior, under save as.")
        name = str(self.destination.value).removesuffix(".safetensors")
        path = require_writable(f"{name}.safetensors", overwrite=False)
        remember("training", {name: self.settings[name].value for name in BASIC})
        self.curve.clear()
        images = self.folder.value if layer is None else pixels_of(layer)
        self.worker.start(partial(training, images, settings, path), self._finish)

    def _finish(self, summary: str) -> Turns:
        yield  # behind any preview that is still on its way
        self.keep_preview()
        self.say(summary)

    def advance(self, update: Update) -> None:
        super().advance(update)
        self.curve.extend(update.values)
