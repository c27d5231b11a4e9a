import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import napari_deepptych as dp
from napari_deepptych.io.tables import read_table

POSITIONS = [[0, 4.5], [-1.25, 2]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "row_mm,column_mm\n0,4.5\n-1.25,2\n",
        "X (mm);Y (mm)\r\n4,5;0\r\n2;-1,25\r\n",
        "Board n° 3, as measured\n\nLED\tROW [µm]\tCol [µm]\n1\t0\t4500\n\t\t\n2\t-1250\t2000\n\n",
        'sep=,\r"y mm","x mm",note\r"0","4,5","a, b"\r"-1,25",2,\r',
        "Frame, y_m, x_m\n2, -1.25E-3, 0.002\n1, 0, 0.0045",
    ],
)
def test_every_dialect_gives_the_same_positions(tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert_allclose(read_table(tmp_path / "a.csv")["positions_mm"], POSITIONS)


@pytest.mark.parametrize(
    ("text", "key", "row"),
    [
        ("NAx,NAy\n0.1,0.2", "illumination_na", [0.2, 0.1]),
        ("row (deg),column (deg)\n30,0", "illumination_na", [0.5, 0]),
        ("row_px,column_px\n3,4", "centres_px", [3, 4]),
        ("z_cm,x_mm,y_mm\n7,1,2", "positions_mm", [2, 1, 70]),
    ],
)
def test_the_unit_says_what_the_table_is(tmp_path, text, key, row):
    (tmp_path / "a.csv").write_text(text)
    assert_allclose(read_table(tmp_path / "a.csv")[key], [row])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,4\n4,4", "No header"),
        ("x,y\n0,4", "with their unit"),
        ("x_mm,y_mm\n", "no rows"),
        ("x_mm,y_mm\n1,2\n\n3,n/a", "Line 4, column y_mm: 'n/a'"),
        ("x_mm,y_mm\n1,5,2,5", "Line 2 has more cells"),
        ("x_mm;y_mm\n1.000;2,5", "thousands"),
        ("x_um;y_um\n4,000;0", "thousands"),
        ("x_mm,y_deg\n1,2", "mix"),
        ("x_mm,y_mm,z\n1,2,3", "no unit"),
        ("x_mm,y_mm,x_na\n1,2,3", "twice"),
        ("frame,x_mm,y_mm\n1,0,0\n3,0,4", "skips"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(dp.InputError, match=cause):
        read_table(tmp_path / "a.csv")


@given(st.text('0123456789,;.\t\n"-enaif#'))
def test_any_rows_give_finite_numbers_or_a_message_of_ours(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_text("x_mm;y_mm\n1;2\n" + rows)
    try:
        outcome = read_table(path)["positions_mm"]
    except dp.InputError as error:
        outcome = error
    assert "Line" in str(outcome) or np.isfinite(outcome).all()


def test_the_pathware_table_has_a_row_for_each_frame(real_data):
    sines = read_table(real_data / "pathware-smear/illumination.csv")["illumination_na"]
    assert sines.shape == (289, 2)
    assert_allclose(sines[1], [0.001532, -0.041608])


def test_a_spreadsheet_s_error_is_not_taken_for_a_comment(tmp_path):
    (tmp_path / "a.csv").write_text("y_mm,x_mm\n# the middle\n0,0\n#DIV/0!,4\n")
    with pytest.raises(dp.InputError, match="Line 4"):
        read_table(tmp_path / "a.csv")
