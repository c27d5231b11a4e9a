"""The tab that shows a result's calibration, and refocuses, measures and saves it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import FloatSlider

from ..errors import InputError
from ..optics.instruments import LedArray
from ..phase import flip_phase, optical_path_nm, refocus
from ..result import Reconstruction
from .acquisition_form import save_instrument
from .controls import Rows, Text, column, row
from .dock import Dock, scrolling
from .jobs import single_step
from .layers import LayerData, adding, image_layers
from .placement import Placement
from .plots import Picture, PupilPlot
from .result_layers import PART, RESULT, STATED, amplitude_and_phase
from .worker import Turns, Worker

REFOCUS = "refocus_um"
REFOCUS_RANGE_UM = 200


class ResultPanel:
    """Works on any result in the viewer, whether just made or opened from a file."""

    def __init__(self, dock: Dock) -> None:
        self._dock = dock
        self.layer = dock.layer_choice(
            lambda layer: RESULT in layer.metadata and layer.metadata[PART] == 0,
            label="result",
            tooltip="A result, by the name of its amplitude layer.",
        )
        self.distance = FloatSlider(
            min=-REFOCUS_RANGE_UM,
            max=REFOCUS_RANGE_UM,
            value=0,
            step=0.5,
            label="refocus (µm)",
            tooltip="Move the result along the light's path, in µm. Needs an LED instrument.",
        )
        self.distance.native.setToolTip(self.distance.tooltip)  # for its number too
        self.pupil = Picture(150, "The recovered pupil's phase, from −π to π radians.")
        self.positions = PupilPlot(
            150, "The recovered positions. Red lines lead from the stated ones."
        )
        self.report = Text()
        self._refocuser = Worker(dock)
        self._refocuser.failed.connect(dock.alarm)
        self._refocuser.busy_changed.connect(self._refocus)
        self.native = scrolling(
            Rows([self.layer, self.distance]),
            row(column(Text("Pupil phase"), self.pupil), column(Text("Positions"), self.positions)),
            row(
                dock.action(
                    "Optical path",
                    "Add the unwrapped, levelled phase as optical path difference, in nm.",
                    self.add_optical_path,
                ),
                dock.action(
                    "Flip phase",
                    "The frames cannot tell a phase from its negative. Show the other one.",
                    self.flip,
                ),
            ),
            row(
                dock.action("Save result", "Write what is shown to an OME-TIFF file.", self.save),
                dock.action(
                    "Save instrument",
                    "Write the instrument as calibrated, for the next stack.",
                    lambda: save_instrument(dock, self._result().optics),
                ),
            ),
            self.report,
        )
        self.layer.changed.connect(self._show)
        self.distance.changed.connect(self._refocus)
        self._show()

    def choose(self, layer: Any) -> None:
        """Turn to the result that this amplitude layer shows, if it is still in the viewer."""
        self.layer.reset_choices()
        if layer in self.layer.choices:
            self.layer.value = layer

    def add_optical_path(self) -> None:
        """Add a layer of optical path in nm, over the result."""
        result, distance_um = self._result(), self.distance.value
        placement = Placement.of(self.layer.value)
        placement = replace(placement, name=self._name())

        def measure() -> list[LayerData]:
            path = optical_path_nm(_refocused(result, distance_um))
            return image_layers(path, placement.keywords("optical path (nm)"), "viridis")

        then = partial(adding, self._dock.viewer)
        self._dock.worker.start(single_step("Unwrapping", measure), then)

    def flip(self) -> None:
        """Replace the result with its conjugate twin."""
        twin = flip_phase(self._result())
        for layer in self._siblings(self.layer.value):
            layer.metadata.update({RESULT: twin, STATED: None, REFOCUS: None})
        self.distance.value = -self.distance.value
        self._draw(twin)
        self._refocus()

    def save(self) -> None:
        """Ask for a file, and write the result as it is shown."""
        result, distance_um = self._result(), self.distance.value
        shown = partial(_refocused, result, distance_um)
        self._dock.save(shown, f"{self._name()} result.ome.tif")

    def _result(self) -> Reconstruction:
        if self.layer.value is None:
            raise InputError("There is no result yet. Press Reconstruct, or open a saved result.")
        return self.layer.value.metadata[RESULT]  # type: ignore[no-any-return]

    def _name(self) -> str:
        return str(self.layer.value.name.replace(" amplitude", ""))

    def _siblings(self, chosen: Any) -> list[Any]:
        result = chosen.metadata[RESULT]
        return [layer for layer in self._dock.viewer.layers if layer.metadata.get(RESULT) is result]

    def _show(self) -> None:
        layer = self.layer.value
        self.native.widget().setEnabled(layer is not None)  # type: ignore[union-attr]
        if layer is None:
            self.report.setText("")
            return
        result = self._result()
        self.distance.enabled = isinstance(result.optics, LedArray)
        with self.distance.changed.blocked():
            self.distance.value = layer.metadata.get(REFOCUS) or 0
        self.report.setText(str(result.report))
        self._draw(result)

    def _draw(self, result: Reconstruction) -> None:
        pupil = result.pupil.reshape(-1, *result.pupil.shape[-2:])[0]
        pupil = pupil[np.ix_(np.any(pupil, axis=1), np.any(pupil, axis=0))]
        phase, modulus = np.angle(pupil) / (2 * np.pi) + 0.5, np.abs(pupil)
        self.pupil.show_array(phase, "twilight_shifted", modulus / modulus.max())
        rows, columns = (side // result.upsample for side in result.field.shape[-2:])
        stated = self.layer.value.metadata[STATED]
        before = None if stated is None else stated.pupils((rows, columns)).centres
        self.positions.show_pupils(result.optics.pupils((rows, columns)), before=before)

    def _refocus(self) -> None:
        """Catch the layers up with the slider, skipping the places that it has already left."""
        chosen, distance_um = self.layer.value, self.distance.value
        if self._refocuser.busy or chosen is None or chosen.metadata.get(REFOCUS, 0) == distance_um:
            return
        result, layers = self._result(), self._siblings(chosen)
        for layer in layers:
            layer.metadata[REFOCUS] = distance_um

        def propagate() -> list[LayerData]:
            return amplitude_and_phase(_refocused(result, distance_um).field, Placement(""), 1)

        def show(parts: list[LayerData]) -> Turns:
            for layer in layers:
                if layer.metadata[PART] is not None:  # evidence stays as it was measured
                    layer.data = parts[layer.metadata[PART]][0]
                    yield

        self._refocuser.start(single_step("Refocusing", propagate), show)


def _refocused(result: Reconstruction, distance_um: float) -> Reconstruction:
    if not distance_um:
        return result
    notes = (*result.report.notes, f"Refocused by {distance_um:g} µm afterwards.")
    return replace(
        refocus(result, distance_um), report=result.report.model_copy(update={"notes": notes})
    )
