"""Time every feature through Python, the command line and the widget. It needs a display."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

os.environ["NAPARI_CONFIG"] = ""  # leave the user's settings alone

import microscope_simulator as leds
import napari
import numpy as np
import scipy.io
import tifffile
import typer
from PIL import Image, ImageDraw
from poster_simulator import DIGIT_ARRAY, Array
from qtpy.QtCore import QEventLoop, QSettings, Qt, QTimer
from qtpy.QtWidgets import QApplication, QFileDialog, QPushButton
from skimage import data, transform

import napari_deepptych as dp
from napari_deepptych.io.stacks import read_stack
from napari_deepptych.settings import METHOD_TITLES, PRIOR_METHODS

PLUGIN = "napari-deepptych"
BOARD = {"grid": (11, 11), "pitch_mm": 4.5, "distance_mm": 85}
BOARD |= {"wavelength_nm": 630, "na": 0.1, "pixel_um": 1.625}
TRAINING_MINUTES = 0.04
# Anything is run three times, and up to five until it has taken this many seconds.
ENOUGH = 1.5
# The share that the widget adds is given for reconstructions, and whatever else takes this long.
LONG = 1
ONCE = Qt.ConnectionType.SingleShotConnection
clock = time.perf_counter


@dataclass
class Case:
    """One feature on one input. `widget` sets the window up, and returns what is timed there."""

    title: str
    python: Callable[[], Any] | None = None
    command: str | None = None
    widget: Callable[[], Callable[[], Any]] | None = None
    once: bool = False


class Window:
    """napari with one of the widgets, and a 10 ms timer that notices when it is blocked."""

    def __init__(self) -> None:
        self.viewer, self.dock = napari.Viewer(), None

    def show(self, name: str, path: str | None = None) -> Any:
        """Start afresh with this widget, and perhaps a file."""
        self.viewer.layers.clear()
        self.settle()  # napari 0.10 can crash in Mesa if a layer is added before the next repaint
        if self.dock is None or self.name != name:
            if self.dock is not None:
                self.viewer.window.remove_dock_widget(self.dock)
            self.name, (_, self.dock) = (
                name,
                self.viewer.window.add_plugin_dock_widget(PLUGIN, name),
            )
        if path:
            self.viewer.open(path, plugin=PLUGIN)
        return self.dock

    def button(self, text: str) -> Callable[[], None]:
        return next(b for b in self.dock.findChildren(QPushButton) if b.text() == text).click

    def watch(self, action: Callable[[], Any], *, probing: bool = True) -> tuple[float, float]:
        """Return the seconds until the action is done and painted, and the longest stall.

        The timer itself slows a job down. Unless it is `probing` for stalls, it rests meanwhile.
        """
        loop, timer, ticks, idle = QEventLoop(), QTimer(), [clock()], []
        done = []

        def tick() -> None:
            ticks.append(clock())
            if len(ticks) == 2:
                # Not from this slot, which Qt would not enter again until the action is over.
                QTimer.singleShot(0, lambda: done.append(action()))
            elif done and not (self.dock and self.dock.worker.busy):
                idle.append(None)
            elif done and not probing:
                timer.stop()
                self.dock.worker.busy_changed.connect(lambda _: timer.start(), ONCE)
            if len(idle) > 1:  # the repaint is done by then
                loop.quit()

        timer.timeout.connect(tick)
        timer.start(10)
        loop.exec()
        timer.stop()
        return ticks[-1] - ticks[1], float(np.diff(ticks[1:]).max())

    def settle(self) -> None:
        for _ in range(3):
            self.watch(QApplication.processEvents)


def write_inputs() -> None:
    """Pictures, a board and sizes that no other benchmark or setting was tuned on."""
    digit = Image.new("L", (224, 224))
    stroke = [(156, 44), (88, 48), (76, 104), (128, 100), (152, 136), (124, 180), (68, 172)]
    ImageDraw.Draw(digit).line(stroke, 255, 22, "curve")
    digit = digit.reduce(8).resize((56, 56), Image.Resampling.BILINEAR)
    DIGIT_ARRAY.record(np.array(digit) / 255, 0.02, 0.002, 0).save("digit.tif")
    colour = np.moveaxis(transform.resize(data.rocket()[:, 100:527], (128, 128)), -1, 0)
    Array(32, 11.2).record(colour, 0.05, 0.002, 0).save("colour.tif")
    optics = dp.LedArray.from_grid(**BOARD)
    for side in (64, 160):
        scope = leds.Microscope(11, 4.5, 85, 630, side=side, upsample=2)
        frames = leds.record(scope, leds.specimen(scope, "moon", "gravel"))[0].astype(np.uint16)
        dp.Acquisition(frames, optics).save(f"leds-{side}.tif")
    for side in (64, 512, 1024):  # mirrored copies: not a real field, but as much work as one
        wide = np.pad(frames, [(0, 0), *2 * [(0, max(0, side - 160))]], "reflect")[:, :side, :side]
        dp.Acquisition(wide, optics).save(f"wide-{side}.tif")
        if side != 512:
            tifffile.imwrite(f"plain-{side}.tif", wide)
            scipy.io.savemat(f"plain-{side}.mat", {"frames": np.moveaxis(wide, 0, -1)})
            Path(f"plain-{side}").mkdir()
            for index, frame in enumerate(wide):
                tifffile.imwrite(f"plain-{side}/frame{index}.tif", frame)
    Path("series").mkdir()
    for index in range(4):
        os.link("leds-64.tif", f"series/t{index}.tif")
    Path("digits").mkdir()
    for index in range(21):
        os.link("digit.tif", f"digits/t{index}.tif")
    random = np.random.default_rng(0)
    for count, side in ((200, 32), (2000, 64)):
        corners = random.integers(0, 512 - side, (count, 2))
        grass = data.grass()
        np.save(f"images-{count}.npy", [grass[y : y + side, x : x + side] for y, x in corners])


def cases(window: Window) -> Iterator[Case]:
    def pressing(
        text: str, path: str, name: str = "Reconstruct", stacks: str = "series", **settings: Any
    ) -> Callable:
        dock = window.show(name, path)
        dock.settings.fill(settings)
        if name == "Whole field":
            dock.destination.fill({"overwrite": True, "stacks": stacks})
        return window.button(text)

    def reconstruction(title: str, path: str, **settings: Any) -> Case:
        flags = " ".join(f"--{name} {value}" for name, value in settings.items())
        return Case(
            title,
            lambda: dp.reconstruct(dp.read(path), **settings),
            f"reconstruct {path} -o out.ome.tif --overwrite {flags}",
            partial(pressing, "Reconstruct", path, **settings),
        )

    def napari_alone(shape: tuple[int, ...]) -> Callable:
        window.show("Reconstruct")
        image = np.random.default_rng(0).random(shape, np.float32)
        return partial(window.viewer.add_image, image, contrast_limits=(0, 1))

    def opening(path: str) -> Callable:
        window.show("Reconstruct")
        return partial(window.viewer.open, path, plugin=PLUGIN)

    def comparing(text: str, side: int) -> Callable:
        window.show("Compare methods").simulation.fill({"size": side})
        window.viewer.add_image(data.moon())
        return window.button(text)

    def trying_region() -> Callable:
        press = pressing("Try region", "wide-512.tif", "Whole field", effort="fast")
        window.watch(window.dock.draw)
        window.dock.region.value.add_rectangles([[100, 100], [360, 360]])
        return press

    def training(path: str) -> Callable:
        Path("mine.safetensors").unlink(missing_ok=True)
        dock = window.show("Train prior")
        dock.images.value = window.viewer.add_image(np.load(path))
        dock.destination.value = Path("mine.safetensors").absolute()
        dock.settings.fill({"minutes": TRAINING_MINUTES})
        return window.button("Train")

    for title, shape in (("an image of 2048²", (2048, 2048)), ("a stack of 64²", (121, 64, 64))):
        yield Case(f"napari alone adds {title}", widget=partial(napari_alone, shape))
    first = partial(pressing, "Reconstruct", "digit.tif", prior="digits")
    yield Case("the first run, which imports torch", widget=first, once=True)
    dp.reconstruct(dp.read("leds-64.tif"))  # no later row should pay for an import
    dp.train_prior(np.load("images-200.npy"), minutes=0.001)
    for side in (64, 1024):
        for kind, path in (
            ("own TIFF", f"wide-{side}.tif"),
            ("plain TIFF", f"plain-{side}.tif"),
            ("folder", f"plain-{side}"),
            ("MATLAB", f"plain-{side}.mat"),
        ):
            title = f"read 121 × {side}², {kind}"
            yield Case(title, partial(read_stack, path), widget=partial(opening, path))
    for side, path in ((64, "leds-64.tif"), (1024, "wide-1024.tif")):
        yield Case(
            f"check 121 × {side}²",
            lambda path=path: dp.check(dp.read(path)),
            f"check {path}",
            partial(pressing, "Check", path),
        )
    for name, path, prior in (
        ("56²", "digit.tif", "digits"),
        ("3 × 128²", "colour.tif", "blood-cells"),
    ):
        for method, title in METHOD_TITLES.items():
            uses = {"prior": prior} if method in PRIOR_METHODS else {}
            yield reconstruction(f"{title}, 81 × {name}", path, method=method, **uses)
    for side in (64, 160):
        for effort in ("fast", "standard"):
            yield reconstruction(
                f"LEDs, 121 × {side}², {effort}", f"leds-{side}.tif", effort=effort
            )
    examined = reconstruction("LEDs, 121 × 64², examined", "leds-64.tif", examine=True)
    yield replace(examined, command=examined.command.removesuffix(" True"))
    yield Case(
        "draw a region", widget=partial(pressing, "Draw region", "wide-512.tif", "Whole field")
    )
    yield Case(
        "try a region of 160², fast",
        lambda: dp.reconstruct(dp.read("wide-512.tif").crop(*2 * [slice(62, 222)]), effort="fast"),
        widget=trying_region,
    )
    yield Case(
        "whole field, 121 × 512², fast",
        lambda: dp.reconstruct_field(
            dp.read("wide-512.tif"), "wide-512.ome.zarr", effort="fast", overwrite=True
        ),
        "field wide-512.tif -o wide-512.ome.zarr --effort fast --overwrite",
        partial(pressing, "Whole field", "wide-512.tif", "Whole field", effort="fast"),
    )
    yield Case(
        "export that field",
        lambda: dp.read_field("wide-512.ome.zarr").save("out.ome.tif", overwrite=True),
        "export wide-512.ome.zarr -o out.ome.tif --overwrite",
        partial(pressing, "Export", "wide-512.ome.zarr", "Whole field"),
    )
    yield Case(
        "series of 4 × 121 × 64², fast",
        lambda: dp.reconstruct_series("series", "results", effort="fast", overwrite=True),
        "series series -o results --effort fast --overwrite",
        partial(pressing, "Series", "leds-64.tif", "Whole field", effort="fast"),
    )
    yield Case(
        "series of 21 × 81 × 56², Deep Ptych+",
        lambda: dp.reconstruct_series("digits", "results", prior="digits", overwrite=True),
        "series digits -o results --prior digits --overwrite",
        partial(pressing, "Series", "digit.tif", "Whole field", "digits", prior="digits"),
    )
    small = dp.reconstruct(dp.read("leds-64.tif"), effort="fast")
    for copies in (1, 32):
        result = type(small)(**vars(small) | {"field": np.tile(small.field, (copies, copies))})
        result.save("saved.ome.tif", overwrite=True)
        yield Case(
            f"save a result of {len(result.field)}²",
            partial(result.save, "out.ome.tif", overwrite=True),
            widget=partial(pressing, "Save result", "saved.ome.tif"),
        )
        yield Case(
            f"optical path of {len(result.field)}²",
            partial(dp.optical_path_nm, result),
            widget=partial(pressing, "Optical path", "saved.ome.tif"),
        )
    for side in (32, 256):
        cameras = dp.CameraArray(grid=(9, 9), aperture_px=side * 15 / 56)
        np.save("moon.npy", moon := transform.resize(data.moon(), (side, side)))
        yield Case(
            f"simulate 81 × {side}²",
            partial(dp.simulate, moon, cameras, 0.03),
            "simulate moon.npy -o out.tif --ratio 0.03 --overwrite",
            partial(comparing, "Simulate", side),
        )
    yield Case("compare five methods at 32²", widget=partial(comparing, "Compare", 32))
    for count, side in ((200, 32), (2000, 64)):
        path = f"images-{count}.npy"
        yield Case(
            f"train for {60 * TRAINING_MINUTES:g} s on {count} × {side}²",
            lambda path=path: dp.train_prior(np.load(path), minutes=TRAINING_MINUTES),
            f"train {path} -o mine.safetensors --overwrite --minutes {TRAINING_MINUTES}",
            partial(training, path),
        )


def repeated(measure: Callable[[], tuple[float, ...]], *, once: bool = False) -> list[float]:
    """The median of each figure. The first is seconds."""
    runs = [measure() for _ in range(1 if once else 3)]
    while not once and len(runs) < 5 and sum(run[0] for run in runs) < ENOUGH:
        runs.append(measure())
    return [median(figures) for figures in zip(*runs, strict=True)]


def process_seconds(*arguments: str) -> tuple[float]:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.stderr.startswith(("Error", "Traceback", "Usage")):
        raise RuntimeError(done.stderr)
    return (time.perf_counter() - began,)


def row(window: Window, case: Case) -> str:
    def in_python() -> tuple[float, float]:
        """The call's seconds, and those that `add_to` then takes to show a result or a field."""
        began = clock()
        outcome = case.python()
        seconds = clock() - began
        if not hasattr(outcome, "add_to"):
            return seconds, 0
        window.viewer.layers.clear()
        window.settle()
        return seconds, window.watch(partial(outcome.add_to, window.viewer))[0]

    def in_widget(*, probing: bool = True) -> tuple[float, float]:
        action = case.widget()
        window.settle()
        figures = window.watch(action, probing=probing)
        if (said := window.dock.message.toPlainText()).startswith(("Failed", "Open a", "There is")):
            raise RuntimeError(said)
        return figures

    def in_both() -> tuple[float, ...]:
        """One right after the other, so that a drift in the machine's speed cancels."""
        python, layers = in_python()
        widget = in_widget(probing=False)[0]
        return widget, python, layers, widget / (python + layers)

    widget, stall = repeated(in_widget, once=case.once)
    widget, python, layers, ratio = repeated(in_both) if case.python else (widget, 0, 0, 1)
    line = case.command and process_seconds("-m", "napari_deepptych", *case.command.split())[0]
    seconds = [f"{value:.2f}" if value else "" for value in (python, layers, line, widget)]
    added = f"{ratio - 1:+.0%}" if layers or python >= LONG else ""
    return " | ".join(["", case.title, *seconds, added, f"{1e3 * stall:.0f}", ""]).strip()


def main(only: str = "") -> None:
    """Print a table of seconds, for the rows whose titles contain ONLY."""
    starts = {"import napari_deepptych": ["-c", "import napari_deepptych"]}
    for command in ("", "reconstruct "):
        starts[f"{command}--help"] = ["-m", "napari_deepptych", *command.split(), "--help"]
    for title, arguments in starts.items():
        print(f"`{title}`: {repeated(partial(process_seconds, *arguments))[0]:.2f} s")
    print("\n| feature | Python | add_to | command | widget | it adds | stall (ms) |")
    print("| --- " * 7 + "|")
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch.object(QFileDialog, "getSaveFileName", return_value=("out.ome.tif", "")),
    ):
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, folder)
        write_inputs()
        window = Window()
        for case in cases(window):
            if only in case.title:
                print(row(window, case), flush=True)


if __name__ == "__main__":
    typer.run(main)
