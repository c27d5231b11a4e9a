import numpy as np
import pytest
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QApplication, QComboBox, QLineEdit, QPushButton

import napari_deepptych as dp
from napari_deepptych.gui.compare import CompareWidget
from napari_deepptych.gui.forms import FoldedForm, Form
from napari_deepptych.gui.instrument_form import WAYS, InstrumentForm
from napari_deepptych.gui.reconstruct import ReconstructWidget
from napari_deepptych.gui.train import TrainWidget
from napari_deepptych.gui.whole_field import WholeFieldWidget

pytestmark = pytest.mark.usefixtures("qapp")


def other_values(declaration, name, base):
    """Valid values of one field that are not its default, awkward numbers among them."""
    schema = declaration.model_json_schema()["properties"][name]
    named = [v for option in schema.get("anyOf", [schema]) for v in option.get("enum", [])]
    for value in named or [True, False, 1.2345678e-7, 0.532, 17, 1024, "a 'b' <i>"]:
        try:
            made = declaration(**base | {name: value})
        except dp.InputError:
            continue
        if getattr(made, name) != declaration.model_fields[name].default:
            yield made


@pytest.mark.parametrize(
    ("declaration", "base"), [(dp.Settings, {"prior": "digits"}), (dp.TrainingSettings, {})]
)
def test_every_setting_survives_the_form(declaration, base):
    form = FoldedForm(declaration, ["device"])
    assert declaration(**form.read()) == declaration()
    for name in declaration.model_fields:
        cases = list(other_values(declaration, name, base))
        assert cases, f"no value was tried for {name}"
        for settings in cases:
            form.fill(settings.changed())
            assert declaration(**form.read()) == settings


def test_a_folded_setting_cannot_be_changed_unseen():
    form = FoldedForm(dp.Settings, ["method"])
    form["steps"].value = "5"
    assert "1 changed" in form.fold.title
    form.fill({})
    assert "changed" not in form.fold.title


def test_scrolling_past_a_choice_leaves_it_alone():
    form = Form(dp.Settings, only=["effort"])
    buttons, keys = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier
    phase, down = Qt.ScrollPhase.NoScrollPhase, QPoint(0, -120)
    wheel = QWheelEvent(QPointF(), QPointF(), QPoint(), down, buttons, keys, phase, False)
    QApplication.sendEvent(form["effort"].native, wheel)
    assert form.read() == {"effort": "standard"}


def test_a_prior_can_be_chosen_from_a_file(choose_file, tmp_path):
    form = Form(dp.Settings, only=["prior"])
    choose_file(tmp_path / "mine.safetensors")
    form["prior"].native.setCurrentText("from a file…")
    assert form.read() == {"prior": str(tmp_path / "mine.safetensors")}


@pytest.mark.parametrize("grid", ["9, 7", "9,7", "9 × 7", "9x7", " 9 7 "])
def test_a_grid_can_be_typed_as_people_write_it(grid):
    form = InstrumentForm()
    form.fill("Camera grid", {"grid": grid, "aperture_px": "15.5"})
    assert form.call()() == dp.CameraArray(grid=(9, 7), aperture_px=15.5)


def test_an_empty_page_names_all_that_it_needs():
    form = InstrumentForm()
    form.fill("LED rings", {"na": 0.1})
    with pytest.raises(dp.InputError, match=r"ring, radii.*distance.*wavelength.*either pixel"):
        form.call()


def test_a_decimal_comma_is_refused_and_not_read_as_two_numbers():
    form = InstrumentForm()
    form.fill("Camera grid", {"grid": "9 9", "aperture_px": "15,5"})
    with pytest.raises(dp.InputError, match="aperture_px"):
        form.call()


@pytest.mark.parametrize(
    "optics",
    [
        dp.CameraArray(grid=(3, 4), aperture_px=(7.25, 9), overlap=1 / 3, zernike_rad=(0.1,)),
        dp.CameraArray(centres_px=[[0, 0], [1.5, 2]], shifts_px=[[0, 0], [1, 0]], aperture_px=8),
        dp.LedArray.from_rings(
            counts=(1, 6), radii_mm=(0, 4), distance_mm=60, na=0.1, pixel_um=1,
            wavelength_nm=(630, 532.1, 470), slide_mm=1, defocus_um=-55,
        ).replace(pupil=np.full((4, 4), 1j)),
    ],
)  # fmt: skip
def test_every_instrument_survives_the_form_and_its_file(optics, tmp_path):
    form = InstrumentForm()
    dp.save_optics(optics, tmp_path / "instrument.toml")
    form.load(tmp_path / "instrument.toml")
    assert form.call()() == optics


def test_a_board_typed_from_its_data_sheet_is_the_library_s(board):
    form = InstrumentForm()
    form.way.value = "LED grid"
    typed = board | {"order": "spiral", "flip_rows": True, "offset_mm": (0.5, -1)}
    for name, value in typed.items():
        as_is = isinstance(value, bool | str)
        form.page[name].value = value if as_is else str(value).strip("()")
    assert form.call()() == dp.LedArray.from_grid(**typed)


def test_a_table_of_positions_joins_what_is_already_typed(tmp_path, board):
    form = InstrumentForm()
    form.fill("LED grid", board)
    (tmp_path / "leds.csv").write_text("row_mm,column_mm\n0,0\n4,-2\n")
    form.load(tmp_path / "leds.csv")
    del (rest := dict(board))["grid"], rest["pitch_mm"]
    assert form.call()() == dp.LedArray.from_positions([[0, 0], [4, -2]], **rest)


@pytest.mark.parametrize(
    "widget_class", [ReconstructWidget, WholeFieldWidget, TrainWidget, CompareWidget]
)
def test_every_control_has_a_tooltip(dock, widget_class):
    widget = dock(widget_class)
    if widget_class is ReconstructWidget:
        for way in WAYS:
            widget.acquisition.instrument.way.value = way

    def explained(control):
        return control is not widget and bool(control.toolTip() or explained(control.parent()))

    controls = widget.findChildren((QComboBox, QLineEdit, QPushButton))
    assert len(controls) > 10
    assert [control for control in controls if not explained(control)] == []
