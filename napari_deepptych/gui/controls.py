"""Small controls that the dock widgets share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from magicgui.widgets import ComboBox, Container, PushButton
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import (
    QBoxLayout,
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from ..errors import InputError

LABEL_WIDTH = 124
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
            widget.native.installEventFilter(WheelGuard(widget.native))


class WheelGuard(QObject):
    """Scrolling past a choice scrolls the form, and does not change the choice unnoticed."""

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event is None or event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True


class Text(QLabel):
    """Wrapped words that are never read as markup, whatever names they quote."""

    def __init__(self, text: str = "", *, bold: bool = False) -> None:
        super().__init__(text)
        self.setStyleSheet("font-weight: bold;" if bold else "")
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.setMinimumWidth(1)


class Fold(QWidget):
    """Widgets that are hidden until their title is clicked."""

    def __init__(self, title: str, *parts: Any) -> None:
        super().__init__()
        self.toggle, content = QPushButton(), column(*parts)
        self.toggle.setCheckable(True)
        self.toggle.setToolTip("Show or hide these settings.")
        self.toggle.setStyleSheet("text-align: left; background: transparent; padding: 2px;")
        self.toggle.toggled.connect(content.setVisible)
        self.toggle.toggled.connect(self._write_title)
        content.hide()
        _fill(self, QVBoxLayout(), [self.toggle, content])
        self.set_title(title)

    def set_title(self, title: str) -> None:
        """Change the words beside the arrow."""
        self.title = title
        self._write_title()

    def _write_title(self) -> None:
        self.toggle.setText(f"{'▾' if self.toggle.isChecked() else '▸'} {self.title}")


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
    return _fill(QWidget(), QVBoxLayout(), parts)


def row(*parts: Any) -> QWidget:
    """Put Qt and magicgui widgets side by side."""
    return _fill(QWidget(), QHBoxLayout(), parts)


def _fill(holder: QWidget, layout: QBoxLayout, parts: Sequence[Any]) -> QWidget:
    holder.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(SPACING)
    for part in parts:
        layout.addWidget(getattr(part, "native", part))
    return holder


def ask_to_open(parent: QWidget, pattern: str) -> Path | None:
    """Ask for an existing file."""
    name, _ = QFileDialog.getOpenFileName(parent, "Open", "", pattern)
    return Path(name) if name else None


def ask_to_save(parent: QWidget, suggestion: str, kind: str, suffix: str) -> Path | None:
    """Ask where to write. The dialog itself asks before an existing file is chosen."""
    name, _ = QFileDialog.getSaveFileName(parent, "Save", suggestion, f"{kind} (*{suffix})")
    if not name:
        return None
    if Path(name).suffix.lower().startswith(Path(f"file{suffix}").suffix):
        return Path(name)
    # Not every dialog adds the suffix, without which the file would not open again.
    if (path := Path(name + suffix)).exists():
        raise InputError(f"{path} already exists. To replace it, choose it by its full name.")
    return path
