"""The Compare methods dock widget."""

from collections.abc import Callable
from functools import partial
from threading import Event
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, Table
from napari.layers import Image

from ..errors import InputError
from ..io.contents import Stack
from ..settings import METHOD_TITLES, PRIOR_METHODS, Method, Settings
from .comparison import Entry, Simulation, comparing, simulated
from .controls import Rows, column, row
from .dock import Dock, scrolling
from .forms import FoldedForm, Form
from .jobs import Steps, Update, single_step
from .layers import add_layers, image_layers, pixels_of, stack_layer
from .memory import recall, remember

COLUMNS = ("PSNR (dB)", "SSIM", "time (s)")
PER_ROW = 4
# From one picture to the next, in sides: the gap holds the caption.
PITCH = 1.05, 1.2


class CompareWidget(Dock):
    """From any image to a simulated stack, and to each method's attempt at it."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.image = self.layer_choice(
            lambda layer: isinstance(layer, Image) and "scores" not in layer.metadata,
            label="image",
            tooltip="The specimen's amplitude. Of a stack, the plane on show is taken.",
        )
        self.simulation = FoldedForm(Simulation, ("ratio", "noise", "size"), "Camera array")
        self.simulation.fill(recall("simulation"))
        self.settings = Form(Settings, only=("prior", "device", "effort"))
        self.methods = {
            method: CheckBox(
                text=title,
                value=True,
                tooltip=f"Include {title}." + " Needs a prior." * (method in PRIOR_METHODS),
            )
            for method, title in METHOD_TITLES.items()
        }
        self.table = Table(tooltip="Each method's scores against the image, and its time.")
        self.table.read_only = True
        self.table.min_height = 200
        self.table.hide()
        self.simulate_button = self.action(
            "Simulate", "Add the simulated stack as a layer, ready for Reconstruct.", self.simulate
        )
        self.run_button = self.action("Compare", "Run the ticked methods and score them.", self.run)
        boxes = [
            column(*(box for m, box in self.methods.items() if (m in PRIOR_METHODS) == needs_prior))
            for needs_prior in (False, True)
        ]
        body = scrolling(
            Rows([self.image]), self.simulation, self.settings, row(*boxes), self.table
        )
        buttons = row(self.simulate_button, self.run_button, self.stop_button)
        self.arrange(body, buttons, self.progress, self.message)
        self.settings["prior"].changed.connect(self._offer_prior_methods)
        self._offer_prior_methods()

    def simulate(self) -> None:
        """Add the simulated stack as a layer."""
        job = single_step("Simulating", self._simulator())
        self.worker.start(job, lambda stack: add_layers(self.viewer, [stack_layer(stack)]))

    def run(self) -> None:
        """Start the comparison."""
        methods = [method for method, box in self.methods.items() if box.value and box.enabled]
        if not methods:
            raise InputError("Tick at least one method.")
        job = partial(_job, self._simulator(), methods, Settings(**self.settings.read()))
        self.worker.start(job, partial(self._show, self.image.value))

    def _simulator(self) -> Callable[[], Stack]:
        layer, simulation = self.image.value, Simulation(**self.simulation.read())
        if layer is None:
            raise InputError("Open an image first.")
        remember("simulation", simulation.changed())
        pixels, place = pixels_of(layer), layer.world_to_data(self.viewer.dims.point)[:-2]
        index = tuple(
            int(np.clip(round(i), 0, n - 1)) for i, n in zip(place, pixels.shape, strict=False)
        )
        name, prior = layer.name, self.settings["prior"].value
        return lambda: simulated(np.asarray(pixels[index]), name, simulation, prior)

    def _offer_prior_methods(self) -> None:
        for method in PRIOR_METHODS:
            self.methods[method].enabled = self.settings["prior"].value is not None

    def _show(self, source: Any, outcome: tuple[np.ndarray, list[Entry]]) -> None:
        """Lay the truth and the results out in rows below everything else, with captions."""
        truth, entries = outcome
        titles = [METHOD_TITLES[entry.method] for entry in entries]
        pictures = [("truth", truth, {})] + [
            (title, entry.result.amplitude, {"psnr_db": entry.psnr_db, "ssim": entry.ssim})
            for title, entry in zip(titles, entries, strict=True)
        ]
        (_, left), (bottom, right) = self.viewer.layers.extent.world[:, -2:]
        scale = (right - left) / truth.shape[-1]
        step = scale * np.array(truth.shape[-2:]) * PITCH[::-1]
        first = np.array([bottom + step[0] / 4, left])
        corners = [first + step * divmod(index, PER_ROW) for index in range(len(pictures))]
        shared = {"scale": (scale, scale), "units": tuple(map(str, source.units[-2:]))}
        for (title, picture, scores), corner in zip(pictures, corners, strict=True):
            options = {"name": f"{source.name} {title}", "metadata": {"scores": scores}}
            options |= {"translate": corner, "contrast_limits": (0, 1), **shared}
            add_layers(self.viewer, image_layers(picture, options, "gray"))
        captions = ["truth"] + [
            f"{t}  {e.psnr_db:.1f} dB" for t, e in zip(titles, entries, strict=True)
        ]
        self.viewer.add_points(
            corners,
            name=f"{source.name} scores",
            size=0,
            units=shared["units"],
            text={"string": captions, "anchor": "upper_left", "size": 9, "color": "white"},
        )
        self.viewer.reset_view()
        cells = [
            [f"{e.psnr_db:.2f}", f"{e.ssim:.3f}", f"{e.result.report.seconds:.1f}"] for e in entries
        ]
        self.table.value = {"data": cells, "index": titles, "columns": COLUMNS}
        self.table.native.resizeColumnsToContents()
        self.table.show()


def _job(
    simulate: Callable[[], Stack], methods: list[Method], settings: Settings, stop: Event
) -> Steps[tuple[np.ndarray | None, list[Entry]]]:
    yield Update("Simulating", 0)
    stack = simulate()
    return stack.truth, (yield from comparing(stack, methods, settings, stop))
