"""Forms generated from the fields of a `Declaration`."""

from collections.abc import Mapping, Sequence
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, LineEdit
from psygnal import Signal
from pydantic.fields import FieldInfo

from ..declaration import Declaration, can_be_typed, leaves, typed
from ..settings import METHOD_TITLES, SHIPPED_PRIORS
from .controls import Fold, Rows, ask_to_open, column

AUTO, BROWSE = "auto", "from a file…"
UNITS = {"um": "µm", "deg": "°", "px": "px", "nm": "nm", "mm": "mm", "m": "m", "rad": "rad"}
LABELS = {"na": "NA", "tv_weight": "TV weight", "camera_pixel_um": "sensor pixel (µm)"}
LABELS |= {"counts": "LEDs per ring"}
# Text fields with well-known values. Any other text is kept as a further choice.
OFFERS: dict[str, tuple[str, ...]] = {
    "prior": (*SHIPPED_PRIORS, BROWSE),
    "device": (AUTO, "cpu", "cuda", "mps"),
}


class Offer(ComboBox):
    """A choice among well-known texts, to which others can be added."""

    def __init__(self, default: str | None, *, name: str, **options: Any) -> None:
        self._offered = dict.fromkeys([default, *OFFERS[name]])
        super().__init__(choices=self._titled, name=name, **options)
        self.changed.connect(self._browse)

    def offer(self, value: str | None) -> None:
        """Make `value` one of the choices."""
        if value not in self._offered:
            self._offered[value] = None
            self.reset_choices()

    def _titled(self, _: Any) -> list[tuple[str, Any]]:
        return [(value or AUTO, value) for value in self._offered]

    def _browse(self, value: str | None) -> None:
        if value == BROWSE:
            path = ask_to_open(self.native, "Priors (*.safetensors)")
            chosen = None if path is None else str(path)
            self.offer(chosen)
            self.value = chosen


class Form(Rows):
    """A control for each field of a declaration, with its help as the tooltip.

    Numbers are typed as text and parsed by the declaration, so none is ever rounded.
    `blank` is the word shown for a field that is left at None.
    """

    def __init__(
        self,
        declaration: type[Declaration],
        *,
        only: Sequence[str] | None = None,
        blank: str = AUTO,
    ) -> None:
        names = declaration.model_fields if only is None else only
        self.fields = {name: declaration.model_fields[name] for name in names}
        super().__init__([_control(name, field, blank) for name, field in self.fields.items()])
        self.fill({})

    def read(self) -> dict[str, Any]:
        """Return what is filled in, as keyword arguments of the declaration."""
        values = {}
        for name, field in self.fields.items():
            control = self[name]
            value = (
                _parsed(control.value, field) if isinstance(control, LineEdit) else control.value
            )
            if value not in (None, ""):
                values[name] = value
        return values

    def fill(self, values: Mapping[str, Any]) -> None:
        """Show these values, and the default of every other field."""
        with self.changed.blocked():
            for name, field in self.fields.items():
                value = values.get(name, None if field.is_required() else field.default)
                control = self[name]
                if isinstance(control, LineEdit):
                    value = _text(value)
                elif isinstance(control, Offer):
                    control.offer(value)
                control.value = value
        self.changed.emit(self)


class FoldedForm:
    """A form with its `basic` fields in sight, and the rest under a title that counts changes."""

    changed = Signal()

    def __init__(
        self,
        declaration: type[Declaration],
        basic: Sequence[str],
        title: str = "Expert settings",
        blank: str = AUTO,
    ) -> None:
        self.declaration, self._title = declaration, title
        names = [name for name, field in declaration.model_fields.items() if can_be_typed(field)]
        self.basic = Form(declaration, only=[name for name in basic if name in names], blank=blank)
        self.expert = Form(
            declaration, only=[name for name in names if name not in basic], blank=blank
        )
        self.fold = Fold(title, self.expert)
        self.native = column(self.basic, *[self.fold] * bool(self.expert.fields))
        self._defaults = self.expert.read()
        self.basic.changed.connect(self._announce)
        self.expert.changed.connect(self._announce)

    def __getitem__(self, name: str) -> Any:
        return (self.basic if name in self.basic.fields else self.expert)[name]

    def read(self) -> dict[str, Any]:
        """Return what is filled in, as keyword arguments of the declaration."""
        return self.basic.read() | self.expert.read()

    def fill(self, values: Mapping[str, Any]) -> None:
        """Show these values, and the default of every other field."""
        with self.changed.blocked():
            self.basic.fill(values)
            self.expert.fill(values)
        self.changed.emit()

    def _announce(self) -> None:
        count = sum(self._defaults.get(name) != v for name, v in self.expert.read().items())
        self.fold.set_title(f"{self._title} ({count} changed)" if count else self._title)
        self.changed.emit()


def _control(name: str, field: FieldInfo, blank: str) -> Any:
    *words, last = name.split("_")
    label = " ".join([*words, f"({UNITS[last]})" if words and last in UNITS else last])
    options: dict[str, Any] = {"name": name, "label": field.title or LABELS.get(name, label)}
    options["tooltip"] = field.description
    kinds = list(leaves(field.annotation))
    if name in OFFERS:
        return Offer(field.default, **options)
    if bool in kinds and type(None) not in kinds:
        return CheckBox(**options)
    if not {int, float, str} & set(kinds):
        values = [None] * (type(None) in kinds) + [True, False] * (bool in kinds)
        values += [leaf for leaf in kinds if not isinstance(leaf, type)]
        titles: dict[Any, str] = {None: blank, True: "yes", False: "no", **METHOD_TITLES}
        return ComboBox(choices=[(titles.get(v, str(v)), v) for v in values], **options)
    control = LineEdit(**options)
    if field.default is None:
        control.native.setPlaceholderText("none" if str in kinds else blank)
    return control


def _parsed(text: str, field: FieldInfo) -> Any:
    # "15,5" may be one decimal number, so a bare comma separates only whole numbers.
    is_decimal = float in leaves(field.annotation)
    return typed(text, field, r",\s+|[\s×x;]+" if is_decimal else r"[,\s×x;]+")


def _text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(map(_text, value))
    return "" if value is None else str(value).removesuffix(".0" * isinstance(value, float))
