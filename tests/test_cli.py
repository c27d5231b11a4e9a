import signal
import subprocess
import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

import napari_deepptych as dp
from napari_deepptych.cli import COMMANDS, main
from napari_deepptych.cli.inputs import chosen_optics
from napari_deepptych.io.contents import Stack

IMAGE = gaussian_filter(np.random.default_rng(0).random((32, 32)), 2, mode="wrap")
CAMERAS = dp.CameraArray(grid=(5, 5), aperture_px=12)
QUICK = "--method iera --effort fast"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder that holds stack.tif; return status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    dp.simulate(IMAGE, CAMERAS).save("stack.tif")

    def run(line):
        with pytest.raises(SystemExit) as leaving:
            main(line.split())
        return leaving.value.code, *capsys.readouterr()

    return run


def test_simulate_then_reconstruct_recovers_the_picture(run):
    iio.imwrite("image.png", (65535 * IMAGE).astype(np.uint16))
    assert run("simulate image.png -o half.tif --grid 7x7 --ratio 0.5")[0] == 0
    assert dp.read("half.tif").mask.sum() == 49 * 32 * 32 / 2
    assert run("reconstruct half.tif -o out.ome.tif --effort fast --seed 3")[0] == 0
    result = dp.read_result("out.ome.tif")
    assert dp.score(result, IMAGE).psnr_db > 40
    assert result.settings.seed == 3


def test_a_complex_field_is_simulated_under_leds(run):
    np.save("field.npy", np.exp(1j * IMAGE))
    board = "--grid 3 --pitch-mm 4 --distance-mm 70 --wavelength-nm 532 --na 0.1 --pixel-um 1.6"
    assert run(f"simulate field.npy -o leds.tif {board} --offset-mm -1,0.5 --upsample 2")[0] == 0
    stack = dp.read("leds.tif")
    assert (stack.frames.shape, stack.specimen) == ((9, 16, 16), "phase")
    assert stack.optics.positions_mm[4].tolist() == [-1, 0.5, 70]


def test_flags_and_an_instrument_file_give_what_python_gives(run):
    stack = dp.read("stack.tif")
    tifffile.imwrite("plain.tif", stack.frames.reshape(5, 5, 32, 32))
    common = f"reconstruct plain.tif {QUICK} --kind amplitude --specimen amplitude"
    assert run(f"{common} -o a.ome.tif --aperture-px 12 --save-instrument cameras.toml")[0] == 0
    assert run(f"{common} -o b.ome.tif --instrument cameras.toml")[0] == 0
    expected = dp.reconstruct(stack, method="iera", effort="fast").field
    for name in ("a.ome.tif", "b.ome.tif"):
        np.testing.assert_allclose(dp.read_result(name).field, expected, atol=1e-5)


def test_flags_complete_or_change_what_the_file_states(tmp_path):
    stated = Stack(IMAGE, CAMERAS)
    assert chosen_optics({"overlap": "0.5"}, stated) == CAMERAS.replace(overlap=0.5)
    (tmp_path / "leds.csv").write_text("na_y,na_x\n0,0.1\n")
    flags = {"table": tmp_path / "leds.csv", "na": "0.2", "wavelength_nm": ["630", "532"]}
    assert chosen_optics(flags, Stack(IMAGE, pixel_um=2)) == dp.LedArray(
        illumination_na=[[0, 0.1]], na=0.2, wavelength_nm=(630, 532), pixel_um=2
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("reconstruct absent.tif -o out.tif", "does not exist"),
        ("reconstruct stack.tif -o absent/out.tif", "missing or read-only"),
        ("reconstruct stack.tif -o stack.tif --overwrite", "is the input"),
        ("reconstruct stack.tif -o out.tif --grid 9x9", "needs 81"),
        ("reconstruct stack.tif -o out.tif --method best", "method is 'best'"),
        ("reconstruct stack.tif -o out.tif --method deep-ptych", "needs a prior"),
        ("reconstruct stack.tif -o out.tif --mask absent.png", "does not exist"),
        ("simulate stack.tif -o out.tif --ratio 5", "ratio"),
        ("train . -o out.tif", "image"),
        ("reconstruct stack.tif -o out.png", "End its name in .tif"),
        ("choose 9", "Describe the instrument"),
        ("choose 26 --grid 5 --aperture-px 12", "from 1 to 25"),
        ("demo zebra", "no sample"),
    ],
)
def test_unusable_input_is_one_line_and_leaves_nothing_behind(run, line, cause):
    status, _, errors = run(line)
    assert (status, errors.count("\n")) == (1, 1)
    assert cause in errors
    assert [path.name for path in Path().iterdir()] == ["stack.tif"]


def test_an_existing_output_is_refused_before_the_stack_is_read(run):
    Path("out.tif").write_text("earlier")
    assert "already exists" in run("reconstruct absent.tif -o out.tif")[2]
    assert run(f"reconstruct stack.tif -o out.tif {QUICK} --overwrite")[0] == 0
    assert dp.read_result("out.tif").settings.method == "iera"


def test_ctrl_c_saves_the_estimate_beside_an_earlier_result(run, monkeypatch):
    steps = dp.Run.__iter__

    def interrupted(self):
        for step in steps(self):
            signal.raise_signal(signal.SIGINT)
            yield step

    monkeypatch.setattr(dp.Run, "__iter__", interrupted)
    Path("out.ome.tif").write_text("earlier")
    assert run(f"reconstruct stack.tif -o out.ome.tif {QUICK} --overwrite")[0] == 130
    assert Path("out.ome.tif").read_text() == "earlier"
    assert dp.read_result("out-stopped.ome.tif").report.stopped


def test_check_fails_a_stack_whose_frames_are_out_of_order(run):
    assert run("check stack.tif")[0] == 0
    stack = dp.read("stack.tif")
    stack.replace(frames=np.roll(stack.frames, 12, axis=0)).save("shuffled.tif")
    status, findings, _ = run("check shuffled.tif")
    assert status == 1
    assert "bright" in findings.lower()


def test_the_chosen_frames_reconstruct_with_the_instrument_saved_for_them(run):
    status, printed, _ = run("choose 13 --grid 5x5 --aperture-px 12 -o few.toml")
    frames = list(map(int, printed.split()))
    assert (status, frames) == (0, dp.choose_frames(CAMERAS, 13))
    np.save("few.npy", dp.read("stack.tif").frames[frames] ** 2)
    assert run("reconstruct few.npy -o out.ome.tif --instrument few.toml --effort fast")[0] == 0
    assert dp.score(dp.read_result("out.ome.tif"), IMAGE).psnr_db > 35


def test_lenses_can_be_given_as_flags(run):
    lenses = "--diameter-mm 3 --baseline-mm 1 --distance-m 2 --wavelength-nm 600 --pixel-um 100"
    np.save("image.npy", IMAGE)
    assert run(f"simulate image.npy -o lenses.tif --grid 3 {lenses} --frame-shape 32")[0] == 0
    optics = dp.read("lenses.tif").optics
    assert (optics.aperture_px, optics.overlap) == pytest.approx((8, 2 / 3))


def test_train_saves_a_prior_that_loads(run):
    np.save("images.npy", np.random.default_rng(0).random((60, 16, 16), np.float32))
    assert run("train images.npy -o mine.safetensors --minutes 0.005 --width 4")[0] == 0
    assert dp.load_prior("mine.safetensors").shape == (1, 16, 16)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_demo_without_a_display_scores_the_digit_and_overwrites_nothing(run, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    Path("digit-result.ome.tif").write_text("earlier")
    status, printed, _ = run("demo")
    assert status == 0
    assert float(printed.split("PSNR")[1].split()[0]) > 35
    assert dp.read_result("digit-result-2.ome.tif").field.shape == (56, 56)


@pytest.mark.parametrize(
    ("command", "declared"), [("reconstruct", dp.Settings), ("train", dp.TrainingSettings)]
)
def test_every_setting_has_a_flag(run, monkeypatch, command, declared):
    monkeypatch.setenv("COLUMNS", "200")
    printed = run(f"{command} --help")[1]
    assert [name for name in declared.model_fields if name.replace("_", "-") not in printed] == []


def test_no_help_waits_for_torch_or_the_decoders():
    code = f"""
import contextlib, sys
from napari_deepptych.cli import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
slow = {{"torch", "napari", "scipy", "tifffile", "rich", "psutil", "charset_normalizer"}}
assert not slow & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
