import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

import napari_deepptych as dp
from napari_deepptych.io.stacks import is_stack, read_stack


def save_v73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            dataset = file.create_dataset(name, data=np.atleast_2d(value).T)
            dataset.attrs["MATLAB_class"] = np.bytes_("double")


def save_ptylab(path, frames, **changes):
    encoder = np.stack([np.arange(len(frames)) * 1e-3, np.full(len(frames), -3e-3)], axis=1)
    fields = {"ptychogram": frames, "encoder": encoder, "wavelength": 625e-9, "zled": [0.06]}
    fields |= {"dxd": 5e-6, "magnification": 4, "NA": 0.1} | changes
    with h5py.File(path, "w") as file:
        file.update({name: value for name, value in fields.items() if value is not None})
    return path


@pytest.mark.parametrize("save", [scipy.io.savemat, save_v73])
@pytest.mark.parametrize("size", [(12, 20), (12, 12), (15, 15), (15, 20)])
def test_matlab_frames_are_on_the_last_axis(tmp_path, optics, save, size):
    frames = np.random.default_rng(0).random((15, *size))
    save(tmp_path / "a.mat", {"I": np.moveaxis(frames, 0, -1), "led": np.ones((15, 2)), "z": 1.0})
    assert_array_equal(dp.read(tmp_path / "a.mat", optics).frames, frames)


def test_frames_are_found_in_structs_and_cells(tmp_path, frames, optics):
    cells = np.empty(15, object)
    cells[:] = list(frames)
    scipy.io.savemat(tmp_path / "a.mat", {"data": {"images": cells, "note": "text"}})
    assert_array_equal(dp.read(tmp_path / "a.mat", optics).frames, frames)


def test_numpy_files_open_with_their_mask(tmp_path, frames, optics):
    last = np.moveaxis(frames, 0, -1)
    np.save(tmp_path / "a.npy", frames.astype(">u2"))
    np.savez_compressed(tmp_path / "a.npz", stack=last, mask=last > 9)
    assert_array_equal(dp.read(tmp_path / "a.npy", optics).frames, frames)
    assert_array_equal(dp.read(tmp_path / "a.npz", optics).mask, frames > 9)


def test_two_candidates_are_named(tmp_path, frames):
    np.savez(tmp_path / "a.npz", before=frames, after=frames)
    with pytest.raises(dp.InputError, match="before, after"):
        read_stack(tmp_path / "a.npz")


@pytest.mark.parametrize(("save", "name"), [(np.save, "a.npy"), (np.savez, "a.npz")])
def test_pickles_are_never_loaded(tmp_path, save, name):
    save(tmp_path / name, np.array([{}], object))
    with pytest.raises(dp.InputError, match=r"(?i)object"):
        read_stack(tmp_path / name)


def test_ptylab_fields_become_an_instrument(tmp_path, frames):
    acquisition = dp.read(save_ptylab(tmp_path / "a.hdf5", frames))
    optics = acquisition.optics
    assert (optics.wavelength_nm, optics.pixel_um, optics.na) == pytest.approx((625, 1.25, 0.1))
    assert_allclose(optics.illumination_na[4], np.array([4, -3]) / np.hypot(5, 60))
    assert acquisition.kind == "intensity"
    assert is_stack(tmp_path / "a.hdf5")


@pytest.mark.parametrize("code", range(8))
def test_ptylab_orientation_transposes_and_then_flips(tmp_path, frames, code):
    turned = frames.swapaxes(1, 2) if code >= 4 else frames
    expected = [turned, turned[:, :, ::-1], turned[:, ::-1], turned[:, ::-1, ::-1]][code % 4]
    path = save_ptylab(tmp_path / "a.h5", frames, orientation=code)
    assert_array_equal(dp.read(path).frames, expected)


def test_a_guessed_na_is_pointed_out(tmp_path, frames):
    stack = read_stack(save_ptylab(tmp_path / "a.h5", frames, NA=None))
    assert stack.optics.na == pytest.approx(0.125)
    assert "no NA" in stack.notes[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"zled": None}, "zled is missing"),
        ({"zled": None, "zo": 0.1}, "conventional"),
        ({"wavelength": 625}, "wavelength_nm"),
        ({"orientation": 9}, "orientation"),
        ({"encoder": np.ones((4, 2))}, "4 LEDs"),
    ],
)
def test_a_faulty_ptylab_file_names_the_field(tmp_path, frames, changes, cause):
    with pytest.raises(dp.InputError, match=cause):
        dp.read(save_ptylab(tmp_path / "a.h5", frames, **changes))


@pytest.mark.parametrize("save", [scipy.io.savemat, save_v73])
def test_the_uconn_layout_brings_its_spiral(tmp_path, save):
    frames = np.random.default_rng(0).random((8, 6, 225))
    pupil = np.exp(1j * frames[..., 0])
    stated = {"wlength": 6.3e-7, "yint": 0.5, "z": -5e-5, "aberration": pupil}
    save(tmp_path / "a.mat", {"imlow_HDR": frames, **stated})
    acquisition = dp.read(tmp_path / "a.mat")
    assert_array_equal(acquisition.frames[7], frames[..., 7])
    assert_array_equal(acquisition.optics.pupil, pupil)
    assert_allclose(acquisition.optics.positions_mm[:3, :2], [[0.5, 0], [0.5, 4], [4.5, 4]])
    assert (acquisition.kind, acquisition.optics.defocus_um) == ("amplitude", pytest.approx(-50))


@pytest.mark.parametrize("name", ["bloodsmear_green", "bloodsmear_red", "blood_aberration"])
def test_real_smears_are_bright_where_their_geometry_says(real_data, name):
    acquisition = dp.read(real_data / f"blood-smear/{name}.mat")
    distances = acquisition.optics.pupils(acquisition.frame_shape).distances
    brightness = acquisition.frames.mean((1, 2))
    assert brightness[distances < 0.9].min() > 1.5 * brightness[distances > 1.1].max()


def test_matlab_s_text_and_empty_cells_are_not_frames(tmp_path, frames, optics):
    save_v73(path := tmp_path / "a.mat", {"I": np.moveaxis(frames, 0, -1)})
    with h5py.File(path, "a") as file:
        file["names"], file["nothing"] = np.full((2, 3, 4), 65, np.uint16), np.zeros(2, np.uint64)
        file["names"].attrs["MATLAB_class"] = np.bytes_("char")
        file["nothing"].attrs.update(MATLAB_class=np.bytes_("cell"), MATLAB_empty=1)
    assert_array_equal(dp.read(path, optics).frames, frames)
