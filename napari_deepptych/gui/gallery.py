"""Captioned pictures, side by side in the viewer."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from .comparison import Entry
from .layers import adding, image_layers
from .worker import Turns

PER_ROW = 4
# The room above and beside each picture, and the height of a line of text, over its width.
CAPTION_SHARE, GAP_SHARE, TEXT_SHARE = 0.3, 0.05, 0.1
# Captions are drawn with this many pixels across a picture.
CAPTION_PX = 256


class Gallery:
    """Pictures in rows below everything else, each as wide as their source.

    The captions are one transparent image, since a Points layer with text would hold the window.
    """

    def __init__(self, viewer: Any, source: Any) -> None:
        self._viewer, self._name = viewer, source.name
        self._units = tuple(map(str, source.units[-2:]))
        self._width = float(np.ptp(source.extent.world[:, -1])) or 1.0
        (_, left), (bottom, _) = viewer.layers.extent.world[:, -2:]
        self._origin = np.array([bottom, left])
        self._captions: dict[str, np.ndarray] = {}  # and their corners, in widths of a picture
        self._caption_layer: Any = None

    def add(self, entry: Entry) -> Turns:
        """Show one more picture."""
        rows, columns = entry.picture.shape[-2:]
        step = np.array([rows / columns + CAPTION_SHARE, 1 + GAP_SHARE])
        corner = step * divmod(len(self._captions), PER_ROW)
        below = np.add(corner, (CAPTION_SHARE, 0))
        options = self._placed(entry.stage, below, columns, entry.scores)
        yield from adding(self._viewer, image_layers(entry.picture, options, "gray"))
        score = f"\n{entry.scores['psnr_db']:.1f} dB" if entry.scores else ""
        self._captions[entry.stage + score] = corner
        sheet = _lettered(self._captions)
        if self._caption_layer is None:
            options = self._placed("scores", np.zeros(2), CAPTION_PX, {})
            options |= {"rgb": True, "contrast_limits": (0, 255), "interpolation2d": "linear"}
            (self._caption_layer,) = yield from adding(self._viewer, [(sheet, options, "image")])
        else:
            self._caption_layer.data = sheet
        self._viewer.reset_view()

    def _placed(
        self, title: str, corner: np.ndarray, columns: int, scores: dict[str, float]
    ) -> dict[str, Any]:
        pixel = self._width / columns
        return {
            "name": f"{self._name} {title}",
            "metadata": {"scores": scores},
            "scale": (pixel, pixel),
            "translate": self._origin + self._width * corner + pixel / 2,
            "units": self._units,
            "contrast_limits": (0, 1),
        }


def _lettered(captions: dict[str, np.ndarray]) -> np.ndarray:
    """Write grey captions, each in the room below its corner, on a transparent RGBA sheet."""
    room = CAPTION_PX * np.array([CAPTION_SHARE, 1])
    rows, columns = np.ceil(CAPTION_PX * np.max([*captions.values()], 0) + room).astype(int)
    sheet = Image.new("RGBA", (columns, rows), "#80808000")
    pen = ImageDraw.Draw(sheet)
    for text, corner in captions.items():
        top, left = CAPTION_PX * corner
        pen.text(
            (left, top + room[0]), text, "gray", anchor="ld", font_size=TEXT_SHARE * CAPTION_PX
        )
    return np.array(sheet)
