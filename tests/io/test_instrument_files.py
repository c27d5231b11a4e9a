import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_deepptych as dp
from napari_deepptych.io.instruments import read_optics, save_optics

MICROSCOPE = {"wavelength_nm": 532, "na": 0.1, "pixel_um": 1.625, "distance_mm": 70}
TYPED = "wavelength_nm = 532\nna = 0.1\npixel_um = 1.625  # µm\ndistance_mm = 70\n"
BOARD = TYPED + 'grid = [3, 5]\npitch_mm = 4\norder = "spiral"\n'


@pytest.mark.parametrize(
    "optics",
    [
        dp.CameraArray(grid=(3, 5), aperture_px=(6, 7.5), overlap=0.5, zernike_rad=(0.1, -1e-7)),
        dp.CameraArray(centres_px=[[0, 1 / 3]], aperture_px=6, pupil=[[1, 2j], [0, -1]]),
        dp.LedArray(illumination_na=[[0, 0.1]], wavelength_nm=(630, 532), na=0.1, pixel_um=2),
        dp.LedArray.from_grid(grid=(3, 3), pitch_mm=4, slide_mm=1, defocus_um=-9, **MICROSCOPE),
    ],
)
def test_a_saved_instrument_comes_back_exactly(tmp_path, optics):
    save_optics(optics, tmp_path / "a.toml")
    assert read_optics(tmp_path / "a.toml") == optics


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_board_can_be_typed_from_its_data_sheet(tmp_path, encoding):
    (tmp_path / "a.toml").write_text(BOARD, encoding, newline="\r\n")
    expected = dp.LedArray.from_grid(grid=(3, 5), pitch_mm=4, order="spiral", **MICROSCOPE)
    assert read_optics(tmp_path / "a.toml") == expected


def test_rings_and_tables_can_be_typed(tmp_path):
    (tmp_path / "leds.csv").write_text("row_mm,column_mm\n0,0\n0,9\n")
    (tmp_path / "table.toml").write_text(TYPED + 'table = "leds.csv"')
    (tmp_path / "rings.toml").write_text(TYPED + "counts = [1, 1]\nradii_mm = [0, 9]")
    expected = dp.LedArray.from_positions([[0, 0], [0, 9]], **MICROSCOPE)
    assert read_optics(tmp_path / "table.toml") == expected == read_optics(tmp_path / "rings.toml")


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("pitch_mm", "pich_mm", "pich_mm is not known. Did you mean pitch_mm"),
        ("order", "ordre", "Did you mean order"),
        ("= 532", "= 0.532", "wavelength_nm is 0.532"),
        ("= 532", "= 5.32e-7", "wavelength_nm"),
        ("na = 0.1", "na = 0,1", "line 2"),
        ("na = 0.1", "na = 0.1\nna = 0.2", "line 3"),
        ("na = 0.1", "", "na is missing"),
        ("[3, 5]", "[100000, 100000]", "past the limit"),
    ],
)
def test_a_slip_of_the_hand_is_named(tmp_path, right, wrong, named):
    (tmp_path / "a.toml").write_text(BOARD.replace(right, wrong), "utf-8")
    with pytest.raises(dp.InputError, match=named):
        read_optics(tmp_path / "a.toml")


@given(
    st.sampled_from(["grid", "na", "pitch_mm", "offset_mm", "version", "order", "x", "counts"]),
    st.sampled_from(["[]", "[1]", "[[1, 2]]", "-1", "nan", "true", '""', "{a = 1}", "1979-05-27"]),
)
def test_any_value_is_used_or_its_key_is_named(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    lines = [line for line in BOARD.splitlines() if not line.startswith(key)]
    path.write_text("\n".join([*lines, f"{key} = {value}"]), "utf-8")
    try:
        outcome = read_optics(path)
    except dp.InputError as error:
        outcome = str(error)
    assert isinstance(outcome, dp.LedArray) or key in outcome
