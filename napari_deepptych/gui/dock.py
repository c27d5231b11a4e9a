"""What every dock widget has: scrolling settings above fixed buttons, progress and a message."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from magicgui.widgets import PushButton
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtWidgets import (
    QFrame,
    QPlainTextEdit,
    QProgressBar,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from ..errors import InputError
from .controls import SPACING, LayerChoice, ask_to_save, button, column
from .jobs import Update, saving
from .layers import adding, refill
from .worker import Turns, Worker

WIDTH = 350
MESSAGE_HEIGHT = 64
ALARM = "background: #8c2f2f; color: white; font-weight: bold;"
PREVIEW = "deepptych-preview"


class Dock(QWidget):
    """A dock widget that runs jobs. Closing it abandons the one that is running."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer
        self.worker = Worker(self)
        self.stop_button = button("Stop", "Stop now, and keep what there is.", self.stop)
        self.stop_button.enabled = False
        self.progress = QProgressBar()
        self.progress.setRange(0, 1000)
        self.progress.hide()
        self.message = QPlainTextEdit()
        self.message.setReadOnly(True)
        self.message.setFixedHeight(MESSAGE_HEIGHT)
        self.message.hide()
        self._starters: list[PushButton] = []
        self._layer_choices: list[LayerChoice] = []
        self._preview: Any = None
        self.worker.advanced.connect(self.advance)
        self.worker.failed.connect(self.alarm)
        self.worker.busy_changed.connect(self._set_busy)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.setMinimumWidth(WIDTH)

    def arrange(self, body: QWidget, *footer: Any) -> None:
        """Give `body` all the height that the footer leaves."""
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 2, 4, 2)
        layout.setSpacing(SPACING)
        layout.addWidget(body, 1)
        layout.addWidget(column(*footer))

    def action(self, text: str, tooltip: str, act: Callable[[], Any]) -> PushButton:
        """Make a button that rests while a job runs, and that shows bad input in words."""

        def act_or_explain() -> None:
            with self.explaining():
                act()

        self._starters.append(button(text, tooltip, act_or_explain))
        return self._starters[-1]

    def layer_choice(self, accepts: Callable[[Any], bool], **options: Any) -> LayerChoice:
        """Make a choice among layers that follows the viewer."""
        self._layer_choices.append(
            LayerChoice(
                self.viewer,
                lambda layer: PREVIEW not in layer.metadata and accepts(layer),
                **options,
            )
        )
        return self._layer_choices[-1]

    def reset_choices(self, event: Any = None) -> None:
        """Follow the layer list. napari calls this whenever it changes."""
        for choice in self._layer_choices:
            choice.reset_choices()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Show an `InputError` instead of raising it."""
        try:
            yield
        except InputError as error:
            self.alarm(str(error))

    def say(self, text: str, *, alarm: bool = False) -> None:
        """Replace the message."""
        self.message.setPlainText(text)
        self.message.setVisible(bool(text))
        self.message.setStyleSheet(f"QPlainTextEdit {{{ALARM}}}" if alarm else "")

    def alarm(self, text: str) -> None:
        """Replace the message with one that must not be missed."""
        self.say(text, alarm=True)

    def save(self, outcome: Callable[[], Any], suggestion: str) -> None:
        """Ask for a file, and write a result or a field to it."""
        if path := ask_to_save(self, suggestion, "OME-TIFF", ".ome.tif"):
            self.worker.start(partial(saving, outcome, path), self.say, outlasts=True)

    def stop(self) -> None:
        """Ask the running job to return what it has."""
        self.worker.stop()

    def advance(self, update: Update) -> None:
        """Show how far the job has come."""
        # The bar would repaint at once, and then again with the rest. Each redraws napari's window.
        self.progress.setUpdatesEnabled(False)
        self.progress.setValue(round(update.fraction * self.progress.maximum()))
        self.progress.setFormat(f"{update.stage}  %p%")
        self.progress.setUpdatesEnabled(True)
        if update.preview is not None:
            self.worker.in_turns(self._show_preview(*update.preview[:2]))

    def _show_preview(self, data: Any, options: dict[str, Any]) -> Turns:
        """Show a picture in one layer that lasts as long as the job."""
        if self._preview is None:
            described = data, options | {"metadata": {PREVIEW: True}}, "image"
            (self._preview,) = yield from adding(self.viewer, [described])
        else:
            refill(self._preview, data, options["contrast_limits"])

    def keep_preview(self) -> Any:
        """Let the preview's layer outlive the job. Removing a layer stalls napari's window."""
        preview, self._preview = self._preview, None
        if preview is None or preview not in self.viewer.layers:
            return None
        preview.metadata = {}
        return preview

    def _set_busy(self, busy: bool) -> None:
        for starter in self._starters:
            starter.enabled = not busy
        self.stop_button.enabled = busy
        self.progress.setVisible(busy)
        self.advance(Update("Starting", 0))
        if busy:
            self.say("")
        self._drop_preview()

    def _drop_preview(self) -> None:
        preview, self._preview = self._preview, None
        if preview is not None and preview in self.viewer.layers:
            self.viewer.layers.remove(preview)

    def sizeHint(self) -> QSize:
        return QSize(WIDTH, 700)

    def event(self, event: QEvent) -> bool:  # type: ignore[override]
        # napari closes a dock by taking the widget out of it.
        orphaned = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if orphaned or event.type() == QEvent.Type.Close:
            self.worker.abandon()
            self._drop_preview()
        return bool(super().event(event))


def scrolling(*parts: Any) -> QScrollArea:
    """Stack widgets in an area that scrolls when the screen is too low for them."""
    content = column(*parts)
    content.layout().addStretch()  # type: ignore[union-attr]
    content.setContentsMargins(2, 4, 4, 2)
    area = QScrollArea()
    area.setWidget(content)
    area.setWidgetResizable(True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    return area
