"""The Whole field dock widget: the Reconstruct form, for regions, large fields and series."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Shapes
from pydantic import Field
from qtpy.QtWidgets import QFileDialog

import napari_deepptych as dp

from ..declaration import Declaration
from ..errors import InputError
from ..io.contents import Stack
from ..io.ome_zarr import SUFFIX, read_field
from ..io.spooling import loaded
from ..recording import Recording
from ..result import Report
from .acquisition_form import AS_FILED
from .controls import Rows, Text, row
from .dock import scrolling
from .field_jobs import Filled, filling, running_series
from .field_layers import FIELD
from .forms import Form
from .jobs import Update, reconstructing, single_step
from .layers import LayerData, adding, pixels_of
from .reconstruct import ReconstructWidget
from .script import script
from .stack_layers import description_of
from .worker import Turns


class Destination(Declaration):
    """Where the work is done and kept."""

    folder: str | None = Field(
        default=None,
        title="save in",
        description="The folder for results. By default the one that holds the stack.",
    )
    overwrite: bool = Field(
        default=False,
        title="start afresh",
        description="Replace earlier results. Otherwise an unfinished field is resumed.",
    )
    cluster: str | None = Field(
        default=None, description="A dask scheduler, like tcp://host:8786, to work on."
    )
    stacks: str | None = Field(
        default=None,
        title="series folder",
        description="A folder of stacks. Without one, the series is the layer's leading axes.",
    )


class WholeFieldWidget(ReconstructWidget):
    """Try a region; then fill in the whole field on disk, or work through a series."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.region = self.layer_choice(
            lambda layer: isinstance(layer, Shapes),
            label="region",
            tooltip="A Shapes layer. Try region reconstructs the box around its last shape.",
        )
        self.destination = Form(Destination)
        browse = row(
            self.action("Save in…", "Choose the folder for results.", self._browser("folder")),
            self.action("Series from…", "Choose a folder of stacks.", self._browser("stacks")),
        )
        draw = self.action("Draw region", "Add a layer, and drag a rectangle on it.", self.draw)
        advice = Text("Describe the stack under Set-up. A stopped field resumes where it left off.")
        page = scrolling(Rows([self.region]), draw, self.destination, browse, advice)
        self.tabs.insertTab(1, page, "Field")
        self.run_button.text = "Try region"
        self.run_button.tooltip = "Reconstruct the drawn region only."
        self.copy_button.visible = False
        buttons = row(
            self.action("Whole field", "Reconstruct every tile, to OME-Zarr.", self.run_field),
            self.action(
                "Series", "Reconstruct many stacks, with one calibration.", self.run_series
            ),
            self.action("Export", "Write the whole field as pyramidal OME-TIFF.", self.export),
        )
        self.layout().insertWidget(1, buttons)  # type: ignore[union-attr]
        self._filling: list[Any] = []

    def draw(self) -> None:
        """Add a layer on which dragging draws a rectangle."""
        units = self.stack.value.units[-2:] if self.stack.value else None
        # In the worker, since napari's first Shapes layer takes half a second to import pandas.
        make = partial(Shapes, name="region", ndim=2, face_color="transparent", units=units)
        self.worker.start(single_step("Loading", make), self._show_region)

    def run(self) -> None:
        """Start reconstructing the drawn region."""
        acquire, settings = self.described()
        rows, columns = self._window()
        cropped = f"\nacq = acq.crop({rows}, {columns})\nresult = "
        code = script(acquire, settings).replace("\nresult = ", cropped)
        job = partial(reconstructing, lambda: acquire().crop(rows, columns), settings)
        self.worker.start(job, partial(self._show_result, code))

    def run_field(self) -> None:
        """Start or resume the whole field."""
        acquire, settings = self.described()
        path, self._filling = self._output(SUFFIX), []
        job = partial(filling, acquire, path, settings, self._options())
        self.worker.start(job, partial(self._conclude, path))

    def run_series(self) -> None:
        """Start on the folder of stacks, or on those that the layer holds."""
        form, layer = self.acquisition, self._layer()
        if form.mask.value != AS_FILED or form.images["exclude"].value is not None:
            raise InputError("A series takes its masks from its files. Remove the mask first.")
        recording = Recording(**form.camera.read()).changed() | form.recording.read()
        recording |= {n: np.asarray(c.value.data) for n, c in form.images.items() if c.value}
        optics = form.instrument.call(layer.data.shape[: layer.ndim][-2:])()
        settings, options = dp.Settings(**self.settings.read()), self._options()
        folder, output = self.destination.read().get("stacks"), self._output(" results")

        def begin() -> Any:
            stacks = folder or description_of(layer)
            stacks = stacks or Stack(loaded(pixels_of(layer)), name=layer.name)
            return dp.SeriesRun(
                stacks, output, settings, optics=optics, recording=recording, **options
            )

        self.curve.clear()
        self.worker.start(
            partial(running_series, begin), lambda end: self.say(end[0], alarm=end[1])
        )

    def export(self) -> None:
        """Ask for a file, and write the selected field to it, or else the topmost."""
        layers = [*self.viewer.layers.selection, *reversed(self.viewer.layers)]
        fields = [layer.metadata[FIELD].path for layer in layers if FIELD in layer.metadata]
        if not fields:
            raise InputError("There is no field yet. Press Whole field, or open a saved one.")
        self.save(partial(read_field, fields[0]), str(fields[0].with_suffix(".tif")))

    def advance(self, update: Update) -> None:
        super().advance(update)
        if isinstance(update, Filled):
            self.worker.in_turns(self._fill(update.layers))

    def _show_region(self, shapes: Any) -> Turns:
        self.viewer.add_layer(shapes)
        yield
        shapes.current_edge_color, shapes.mode = "yellow", "add_rectangle"
        self.region.reset_choices()
        if shapes in self.region.choices:
            self.region.value = shapes

    def _fill(self, described: tuple[LayerData, ...]) -> Turns:
        if not self._filling:
            path = described[0][1]["metadata"][FIELD].path
            for layer in list(self.viewer.layers):  # they show what is being rewritten
                if FIELD in layer.metadata and layer.metadata[FIELD].path == path:
                    self.viewer.layers.remove(layer)
                    yield
            self._filling = yield from adding(self.viewer, described)
            return
        for layer, (data, options, _) in zip(self._filling, described, strict=True):
            layer.metadata.update(options["metadata"])
            layer.contrast_limits = options["contrast_limits"]
            layer.data = data  # a refresh would keep napari's copy of the coarsest level
            yield

    def _conclude(self, path: Path, report: Report) -> Turns:
        yield  # behind the last tiles
        self._filling = []
        self.destination["overwrite"].value = False  # the next press resumes
        ending = "Press Whole field to resume." if report.stopped else f"Saved as {path}."
        self.say(f"{report}\n{ending}", alarm=not report.trusted)

    def _layer(self) -> Any:
        if self.stack.value is None:
            raise InputError("Open a stack of frames first, to describe the instrument with.")
        return self.stack.value

    def _window(self) -> tuple[slice, slice]:
        """The frame pixels whose centres lie in the box around the last shape."""
        shapes, layer = self.region.value, self._layer()
        if shapes is None or not shapes.data:
            raise InputError("Press Draw region on the Field tab, and drag a rectangle first.")
        leading = layer.data_to_world((0,) * layer.ndim)[:-2]
        world = [(*leading, *shapes.data_to_world(corner)[-2:]) for corner in shapes.data[-1]]
        corners = np.array([layer.world_to_data(point)[-2:] for point in world]).round(3)
        first, last = np.ceil(corners.min(0)).clip(0), (np.floor(corners.max(0)) + 1).clip(0)
        return slice(int(first[0]), int(last[0])), slice(int(first[1]), int(last[1]))

    def _output(self, ending: str) -> Path:
        layer, folder = self._layer(), self.destination.read().get("folder")
        if not folder and not layer.source.path:
            raise InputError(
                "This stack has no file. On the Field tab, choose a folder to save in."
            )
        folder = Path(folder).expanduser() if folder else Path(layer.source.path).parent
        return folder / f"{Path(layer.name).name}{ending}"

    def _options(self) -> dict[str, Any]:
        return Destination(**self.destination.read()).model_dump(include={"cluster", "overwrite"})

    def _browser(self, name: str) -> Any:
        def browse() -> None:
            if folder := QFileDialog.getExistingDirectory(self, "Choose a folder"):
                self.destination[name].value = folder

        return browse
