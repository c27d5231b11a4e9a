"""Small controls that the dock widgets share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from magicgui.widgets import ComboBox, Container, PushButton
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QBoxLayout,
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

LABEL_WIDTH = 112
SPACING = 3


class Rows(Container):
    """Labelled controls that line up with those of every other `Rows`, in a narrow dock."""

    def __init__(self, widgets: Sequence[Any]) -> None:
        super().__init__(widgets=widgets)
        self.margins = (0, 0, 0, 0)
        self.native.layout().setSpacing(SPACING)
        for label in self.native.findChildren(QLabel):
            label.setFixedWidth(LABEL_WIDTH)
        for widget in widgets:  # a long layer or file name must not widen the dock
            widget.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)


class Text(QLabel):
    """Wrapped words that are never read as markup, whatever names they quote."""

    def __init__(self, text: str = "", *, bold: bool = False) -> None:
        super().__init__(text)
        self.setStyleSheet("font-weight: bold;" if bold else "")
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.setMinimumWidth(1)


class LayerChoice(ComboBox):
    """The viewer's layers that pass a test. The choice survives renaming and reordering."""

    def __init__(
        self, viewer: Any, accepts: Callable[[Any], bool], *, optional: bool = False, **options: Any
    ) -> None:
        def choices(_: Any) -> list[tuple[str, Any]]:
            layers = [(layer.name, layer) for layer in reversed(viewer.layers) if accepts(layer)]
            return [("(none)", None), *layers] if optional else layers

        super().__init__(choices=choices, **options)

    def reset_choices(self, *_: Any) -> None:
        chosen = self.value
        with self.changed.blocked():
            super().reset_choices()
            if chosen in self.choices:
                self.value = chosen
        if self.value != chosen:
            self.changed.emit(self.value)


def button(text: str, tooltip: str, action: Callable[[], Any]) -> PushButton:
    """Make a push button that calls `action`."""
    control = PushButton(text=text, tooltip=tooltip)
    control.clicked.connect(action, max_args=0)
    return control


def column(*parts: Any) -> QWidget:
    """Stack Qt and magicgui widgets from the top down."""
    return _holder(QVBoxLayout(), parts)


def row(*parts: Any) -> QWidget:
    """Put Qt and magicgui widgets side by side."""
    return _holder(QHBoxLayout(), parts)


def _holder(layout: QBoxLayout, parts: Sequence[Any]) -> QWidget:
    holder = QWidget()
    holder.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(SPACING)
    for part in parts:
        layout.addWidget(getattr(part, "native", part))
    return holder


def fold(title: str, *parts: Any) -> QCollapsible:
    """Hide widgets behind a title until it is clicked."""
    folded = QCollapsible(title)
    folded.setDuration(0)
    folded.layout().setContentsMargins(0, 0, 0, 0)
    folded.content().layout().setContentsMargins(0, 0, 0, 0)
    folded.toggleButton().setToolTip("Show or hide these settings.")
    folded.addWidget(column(*parts))
    return folded


def ask_to_open(parent: QWidget, pattern: str) -> Path | None:
    """Ask for an existing file."""
    name, _ = QFileDialog.getOpenFileName(parent, "Open", "", pattern)
    return Path(name) if name else None


def ask_to_save(parent: QWidget, suggestion: str, pattern: str) -> Path | None:
    """Ask where to write. The dialog itself asks before an existing file is chosen."""
    name, _ = QFileDialog.getSaveFileName(parent, "Save", suggestion, pattern)
    return Path(name) if name else None
