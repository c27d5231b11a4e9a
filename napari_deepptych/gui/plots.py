"""Small plots, painted directly so that they can follow every keystroke and step."""

import numpy as np
from napari.utils.colormaps import ensure_colormap
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QPainter, QPaintEvent, QPen, QPixmap, QPolygonF
from qtpy.QtWidgets import QWidget

from ..optics.instruments import Pupils

KEPT, CENTRAL, DROPPED = QColor("#4aa3df"), QColor("#f2b134"), QColor("#e5534b")
MARGIN = 4


class Plot(QWidget):
    """A canvas of fixed height."""

    def __init__(self, height: int, tooltip: str) -> None:
        super().__init__()
        self.setFixedHeight(height)
        self.setToolTip(tooltip)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self.draw(painter, QRectF(self.rect()).adjusted(MARGIN, MARGIN, -MARGIN, -MARGIN))

    def draw(self, painter: QPainter, area: QRectF) -> None:
        """Paint inside `area`."""
        raise NotImplementedError


class PupilPlot(Plot):
    """Where each frame's pupil lies on the spectrum, with rows running down."""

    def __init__(self, side: int, tooltip: str) -> None:
        super().__init__(side, tooltip)
        self.setFixedWidth(side)
        self.show_pupils(None)

    def show_pupils(
        self,
        pupils: Pupils | None,
        *,
        kept: np.ndarray | None = None,
        shades: np.ndarray | None = None,
        before: np.ndarray | None = None,
    ) -> None:
        """Cross out frames not `kept`, colour each by `shades` in [0, 1], trace from `before`."""
        self.pupils, self.kept, self.shades, self.before = pupils, kept, shades, before
        self.update()

    def draw(self, painter: QPainter, area: QRectF) -> None:
        if self.pupils is None:
            return
        centres, radii = self.pupils.centres / self.pupils.radii, np.ones(2)
        zoom = area.width() / 2 / (np.abs(centres).max() + 1)
        middle = area.center()

        def place(table: np.ndarray) -> list[QPointF]:
            return [middle + QPointF(column, row) for row, column in (table * zoom).tolist()]

        points = place(centres)
        kept = np.ones(len(points), bool) if self.kept is None else self.kept
        # Dots grow until they nearly touch.
        dot = float(np.clip(0.8 * zoom * (1 - self.pupils.overlap), 1, 6))
        if self.shades is None:
            dot = max(1, dot / 2)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(KEPT.red(), KEPT.green(), KEPT.blue(), 16))
            for index in np.flatnonzero(kept):
                painter.drawEllipse(points[index], *(zoom * radii))
            colours = [KEPT] * len(points)
        else:
            rgba = ensure_colormap("viridis").map(self.shades)
            colours = [QColor.fromRgbF(*colour) for colour in rgba.tolist()]
        cross = min(2.5, dot)
        for point, colour, is_kept in zip(points, colours, kept, strict=True):
            painter.setPen(Qt.PenStyle.NoPen if is_kept else QPen(DROPPED, 1.2))
            painter.setBrush(colour)
            if is_kept:
                painter.drawEllipse(point, dot, dot)
            else:
                for arm in (QPointF(cross, cross), QPointF(cross, -cross)):
                    painter.drawLine(point - arm, point + arm)
        if self.before is not None:
            painter.setPen(QPen(DROPPED, 1.2))
            for start, end in zip(place(self.before / self.pupils.radii), points, strict=True):
                painter.drawLine(start, end)
        painter.setPen(QPen(CENTRAL, 1.2))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.drawEllipse(middle, zoom, zoom)


class Curve(Plot):
    """A quantity over the course of a job."""

    def __init__(self, caption: str, tooltip: str, *, logarithmic: bool = False) -> None:
        super().__init__(56, tooltip)
        self.caption, self.logarithmic = caption, logarithmic
        self.values: list[float] = []
        self.hide()

    def clear(self) -> None:
        """Start again."""
        self.values = []
        self.update()

    def extend(self, values: tuple[float, ...]) -> None:
        """Add the latest values."""
        self.values += [value for value in values if np.isfinite(value)]
        self.setVisible(len(self.values) > 1)
        self.update()

    def draw(self, painter: QPainter, area: QRectF) -> None:
        if not self.values:
            return
        values = np.array(self.values[:: 1 + len(self.values) // 500] + self.values[-1:])
        if self.logarithmic:
            values = np.log(np.maximum(values, 1e-12))
        heights = (values - values.min()) / (np.ptp(values) or 1) * area.height()
        steps = np.linspace(area.left(), area.right(), len(values))
        corner = Qt.AlignmentFlag.AlignTop if self.logarithmic else Qt.AlignmentFlag.AlignBottom
        caption = self.caption.format(self.values[-1])
        painter.drawText(area, corner | Qt.AlignmentFlag.AlignRight, caption)
        painter.setPen(QPen(KEPT, 1.5))
        painter.drawPolyline(
            QPolygonF(list(map(QPointF, steps, area.bottom() - heights, strict=True)))
        )


class Picture(Plot):
    """An array in a colormap, as large as fits."""

    def __init__(self, side: int, tooltip: str) -> None:
        super().__init__(side, tooltip)
        self.setFixedWidth(side)
        self.pixmap = QPixmap()

    def show_array(self, values: np.ndarray, colormap: str, opacity: np.ndarray) -> None:
        """Show `values` and `opacity`, both in [0, 1]."""
        rgba = ensure_colormap(colormap).map(values.ravel()).reshape(*values.shape, 4)
        rgba[..., 3] = opacity
        rows, columns = values.shape
        pixels = (255 * rgba).astype(np.uint8).tobytes()
        image = QImage(pixels, columns, rows, 4 * columns, QImage.Format.Format_RGBA8888)
        self.pixmap = QPixmap.fromImage(image)
        self.update()

    def draw(self, painter: QPainter, area: QRectF) -> None:
        painter.drawPixmap(area.toRect(), self.pixmap)
