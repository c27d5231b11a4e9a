from pathlib import Path

import imagecodecs
import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import napari_deepptych as dp
from napari_deepptych.io.numbering import number_files
from napari_deepptych.io.stacks import is_stack, read_stack


def write(folder, frames, name):
    folder.mkdir(exist_ok=True)
    for index, frame in enumerate(frames):
        row, column = divmod(index, 5)
        path = folder / name.format(n=index + 1, r=row, c=column, y=row - 1, x=column - 2)
        iio.imwrite(path, frame, extension=path.suffix.lower())
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "{n}.tif",
        "225.000_{n}.TIF",
        "IMG-{n:04}.PNG",
        "led {n}0.bmp",
        "cam_r{r}_c{c}.png",
        "col{c}-row{r}.tiff",
        "X{x}Y{y}.png",
        "led-{y}-{x}.png",
        "c{c}_r{r}_frame{n}.png",
        "{n}_{c}0ms.png",
        "r{r}_c{c}_{c}0ms.png",
        "t17{c}31{r}7_r{r}_c{c}.png",
    ],
)
def test_frames_are_ordered_by_the_numbers_in_their_names(tmp_path, frames, optics, name):
    folder = write(tmp_path / "données [2] *.v1", frames, name)
    assert_array_equal(dp.read(folder, optics).frames, frames)
    assert is_stack(folder)


def test_rows_and_columns_in_names_suggest_the_grid(tmp_path, frames):
    assert read_stack(write(tmp_path, frames, "r{r}c{c}.png")).grid == (3, 5)


def test_stray_files_are_ignored_and_stray_images_are_named(tmp_path, frames, optics):
    write(tmp_path, frames, "f{n}.png")
    for name in ("Thumbs.db", "._f1.png", "notes.txt", "dark.png"):
        (tmp_path / name).write_text("not a frame")
    assert_array_equal(dp.read(tmp_path, optics).frames, frames)
    assert "dark.png" in read_stack(tmp_path).notes[0]


@pytest.mark.parametrize(
    ("name", "removed", "named"),
    [("f{n}.png", "f7.png", "skips 7"), ("r{r}c{c}.png", "r0c4.png", "skips 0 4")],
)
def test_a_gap_is_reported(tmp_path, frames, name, removed, named):
    (write(tmp_path, frames, name) / removed).unlink()
    with pytest.raises(dp.InputError, match=named):
        read_stack(tmp_path)


def test_a_grid_cut_to_a_circle_has_no_gaps():
    cells = [(r, c) for r in range(5) for c in range(5) if (r - 2) ** 2 + (c - 2) ** 2 <= 5]
    paths = [Path(f"r{r}c{c}.png") for r, c in cells]
    assert number_files(paths[::-1]).files == paths


def test_time_stamps_are_not_gaps():
    paths = [Path(f"{time}.png") for time in (1700000013, 1700000520, 1700001001)]
    assert number_files(paths[::-1]).files == paths


@pytest.mark.parametrize(
    ("names", "cause"),
    [("f1 f01 f2", "same number"), ("f1 f01", "same number"), ("a1 a2 b1 b2", "two sets")],
)
def test_ambiguous_names_are_refused(names, cause):
    with pytest.raises(dp.InputError, match=cause):
        number_files([Path(f"{name}.png") for name in names.split()])


@given(
    st.sets(st.from_regex(r"r-?[0-9]{1,2}_c[0-9]{1,12}|[a0-9.-]{1,4}", fullmatch=True), min_size=1)
)
def test_any_names_are_ordered_or_refused(names):
    try:
        numbering = number_files([Path(f"{name}.png") for name in names])
    except dp.InputError:
        return
    assert len(set(numbering.files)) == np.prod(numbering.shape)


def test_a_frame_of_another_size_is_named(tmp_path, frames):
    iio.imwrite(write(tmp_path, frames, "f{n}.png") / "f9.png", frames[0, 1:])
    with pytest.raises(dp.InputError, match=r"f9\.png holds 11 × 20"):
        read_stack(tmp_path)


def test_a_truncated_frame_is_named(tmp_path, frames):
    path = write(tmp_path, frames, "f{n}.png") / "f9.png"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(dp.InputError, match=r"f9\.png"):
        read_stack(tmp_path)


def test_colour_keeps_16_bits_and_survives_a_black_frame(tmp_path, colour, optics):
    colour = colour.astype(np.uint16) * 251
    colour[:, 0] = 0
    for index, frame in enumerate(np.moveaxis(colour, 0, -1)):
        (tmp_path / f"{index}.png").write_bytes(imagecodecs.png_encode(frame.copy()))
    assert_array_equal(dp.read(tmp_path, optics).frames, colour)


@pytest.mark.parametrize("names", ["s_8 s_9 s_10", "s s_1 s_2"])
def test_a_stack_split_over_files_is_joined(tmp_path, frames, optics, names):
    names = names.split()
    for name, part in zip(names, np.split(frames, [7, 14]), strict=True):
        tifffile.imwrite(tmp_path / f"{name}.tif", part)
    assert_array_equal(dp.read(tmp_path, optics).frames, frames)
    assert_array_equal(dp.read(sorted(tmp_path.iterdir()), optics).frames, frames)


def test_an_empty_folder_is_refused(tmp_path):
    assert not is_stack(tmp_path)
    with pytest.raises(dp.InputError, match="no TIFF, PNG or BMP"):
        read_stack(tmp_path)


def test_the_phase_target_opens_in_natural_order(real_data):
    frames = read_stack(real_data / "phase-target").frames
    assert frames.shape == (93, 256, 256)
    assert_array_equal(frames[9], tifffile.imread(real_data / "phase-target/225.000_10.TIF"))
