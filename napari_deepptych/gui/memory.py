"""What the widgets remember from one start of napari to the next."""

import json
from typing import Any

from qtpy.QtCore import QSettings


def remember(key: str, values: dict[str, Any]) -> None:
    """Store plain data."""
    _store().setValue(key, json.dumps(values))


def recall(key: str) -> dict[str, Any]:
    """Return what was stored, or nothing."""
    return dict(json.loads(_store().value(key, "{}")))


def _store() -> QSettings:
    return QSettings(
        QSettings.Format.IniFormat, QSettings.Scope.UserScope, "napari-deepptych", "v1"
    )
