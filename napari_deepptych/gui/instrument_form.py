"""The form that describes an instrument, in any of the ways that the library can build one."""

from pathlib import Path
from typing import Any, NamedTuple

from magicgui.widgets import ComboBox
from psygnal import Signal

from ..declaration import Declaration, can_be_typed
from ..errors import InputError
from ..io.instruments import SUFFIX, read_optics
from ..io.tables import read_table
from ..optics.boards import Board, GridBoard, RingBoard, TableBoard
from ..optics.instruments import CameraArray, Instrument, LedArray, Shape
from ..optics.lenses import Lenses
from .controls import Rows, Text, column
from .forms import FoldedForm
from .script import Call


class Way(NamedTuple):
    """One way to describe an instrument: its fields, its builder, and the table that it needs."""

    declaration: type[Declaration]
    function: str
    table: str | None = None


WAYS = {
    "Camera grid": Way(CameraArray, "CameraArray"),
    "Camera lenses": Way(Lenses, "CameraArray.from_lenses"),
    "Camera table": Way(CameraArray, "CameraArray", "centres_px"),
    "LED grid": Way(GridBoard, "LedArray.from_grid"),
    "LED rings": Way(RingBoard, "LedArray.from_rings"),
    "LED positions": Way(TableBoard, "LedArray.from_positions", "positions_mm"),
    "LED angles": Way(LedArray, "LedArray", "illumination_na"),
}
# What a data sheet states. The other fields are folded away.
BASIC = (
    *("grid", "aperture_px", "overlap", "diameter_mm", "baseline_mm", "distance_m", "counts"),
    *("radii_mm", "pitch_mm", "order", "distance_mm", "wavelength_nm", "na", "pixel_um"),
    *("camera_pixel_um", "magnification", "frame_shape"),
)
EXAMPLES = {"grid": "like 15 15", "counts": "like 1 8 12", "radii_mm": "like 0 9 18"}
TABLES = {"illumination_na": "angles", "positions_mm": "positions", "centres_px": "centres"}
FILES = f"Instruments and tables (*{SUFFIX} *.csv *.tsv *.txt)"


class InstrumentForm:
    """A page of fields for each way. Tables are loaded from files and carried unseen."""

    changed = Signal()

    def __init__(self) -> None:
        self.way = ComboBox(
            choices=list(WAYS), label="instrument", tooltip="How the instrument is described."
        )
        self._pages: dict[str, FoldedForm] = {}
        self._tables: dict[str, Any] = {}
        self._carried = Text()
        self.native = column(Rows([self.way]), self._carried)
        self.page = self._page(self.way.value)
        self.way.changed.connect(self._turn_page)
        self.fill(self.way.value, {})

    def fill(self, way: str, values: dict[str, Any]) -> None:
        """Show these values on the page of `way`."""
        with self.changed.blocked(), self.way.changed.blocked():
            self.way.value = way
            self.page.native.hide()
            self.page = self._page(way)
            self.page.native.show()
            self.page.fill(values)
        fields = WAYS[way].declaration.model_fields
        self._tables = {
            n: v for n, v in values.items() if n in fields and not can_be_typed(fields[n])
        }
        self._carried.setText(f"From a file: {', '.join(TABLES.get(n, n) for n in self._tables)}")
        self._carried.setVisible(bool(self._tables))
        self.changed.emit()

    def show_optics(self, optics: Instrument) -> None:
        """Show a whole instrument, so that `call` makes an equal one."""
        way = "LED angles"
        if isinstance(optics, CameraArray):
            way = "Camera grid" if optics.grid else "Camera table"
        self.fill(way, optics.changed())

    def load(self, path: Path) -> None:
        """Show an instrument file, or put a table of positions beside what is typed."""
        if path.suffix.lower() == SUFFIX:
            return self.show_optics(read_optics(path))
        table = read_table(path)
        way = next(title for title, way in WAYS.items() if way.table in table)
        return self.fill(way, self.page.read() | table)

    def values(self, frame_shape: Shape = (1, 1)) -> dict[str, Any]:
        """Return the checked values that differ from their defaults, as plain data."""
        way, values = WAYS[self.way.value], self.page.read() | self._tables
        if way.table and way.table not in values:
            raise InputError("Press Load optics and choose a table with one row for each frame.")
        if way.declaration is Lenses:
            values["frame_shape"] = frame_shape
        if way.table == "centres_px":
            values.pop("grid", None)
        missing = [self.page[name].label for name in _needed(way) if name not in values]
        if issubclass(way.declaration, Board) and not values.keys() & {"pixel_um", "magnification"}:
            missing.append("and either pixel (µm) or sensor pixel (µm) and magnification")
        if missing:
            wanted = ", ".join(missing).removeprefix("and ")
            raise InputError(f"Describe the instrument: fill in {wanted}.")
        return way.declaration(**values).changed()

    def is_complete(self) -> bool:
        """Whether what is filled in describes an instrument."""
        try:
            self.values()
        except InputError:
            return False
        return True

    def call(self, frame_shape: Shape = (1, 1)) -> Call:
        """Return the call that builds the instrument. Only lenses need the frames' shape."""
        return Call(WAYS[self.way.value].function, **self.values(frame_shape))

    def _turn_page(self, way: str) -> None:
        self.fill(way, self.page.read())

    def _page(self, title: str) -> FoldedForm:
        if title not in self._pages:
            page = self._pages[title] = FoldedForm(
                WAYS[title].declaration, BASIC, "More optics", "none"
            )
            if WAYS[title].table == "centres_px":
                page["grid"].hide()
                page["overlap"].hide()
            if WAYS[title].declaration is Lenses:
                page["frame_shape"].hide()
            for name in set(_needed(WAYS[title])) & set(page.basic.fields):
                page[name].native.setPlaceholderText(EXAMPLES.get(name, ""))
            page.changed.connect(self.changed.emit)
            self.native.layout().insertWidget(1, page.native)  # type: ignore[union-attr]
        return self._pages[title]


def _needed(way: Way) -> list[str]:
    """The fields without which a page describes nothing, in the order in which it shows them."""
    fields = way.declaration.model_fields
    also = () if way.table else ("grid", "distance_mm")  # a table may stand in for these
    return [
        name for name in BASIC if name in fields and (fields[name].is_required() or name in also)
    ]
