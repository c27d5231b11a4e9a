"""The form that makes an acquisition of a layer: instrument, frames, mask and camera."""

import math
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox
from napari.layers import Image, Labels
from psygnal import Signal
from pydantic import Field, NonNegativeInt, PositiveInt

from ..acquisition import Kind
from ..declaration import Declaration
from ..errors import InputError
from ..io.arrangement import likely_grid
from ..io.instruments import SUFFIX, save_optics
from ..optics.instruments import Instrument
from ..optics.masks import broadcastable
from ..recording import Recording
from .controls import Fold, Rows, Text, ask_to_open, ask_to_save, column, row
from .dock import Dock
from .forms import Form
from .instrument_form import FILES, InstrumentForm
from .plots import PupilPlot
from .script import Call
from .stack_layers import description_of, known_of, stack_shape


class Thinning(Declaration):
    """The arguments of the masks."""

    ratio: float = Field(default=0.1, gt=0, le=1, description="The share kept: 1% is 0.01.")
    seed: int = Field(default=0, ge=0, title="mask seed", description="Chooses the random mask.")
    frames: tuple[NonNegativeInt, ...] = Field(
        default=(), description="The frames to keep, counted from 0 and separated by spaces."
    )
    budget: PositiveInt = Field(
        default=25, title="how many", description="The number of frames that there is time for."
    )


TRANSFORMS = ("scale", "translate", "rotate", "shear", "affine", "units")
AS_FILED = "from the file"
# Each mask, and the controls that it needs.
MASKS = {
    AS_FILED: (),
    "random pixels": ("ratio", "seed"),
    "random cameras": ("ratio", "seed"),
    "listed frames": ("frames",),
    "best frames": ("budget",),
    "Labels layer": ("labels",),
}


class AcquisitionForm:
    """Everything that `from_layer` takes, with the pupils drawn as they are typed."""

    changed = Signal()

    def __init__(self, dock: Dock) -> None:
        self._dock = dock
        self.edits = 0
        self._filed = False  # whether the instrument on show belongs to one file
        self.layer: Any = None
        self.instrument = InstrumentForm()
        self.recording = Form(Recording, only=("kind", "specimen"))
        self.camera = Form(Recording, only=("dark", "exposure", "bayer"), blank="none")
        self.images = {
            name: dock.layer_choice(accepts, optional=True, label=label, tooltip=tooltip)
            for name, accepts, label, tooltip in (
                ("dark", _is_picture, "dark frame", "A frame without light, in place of a level."),
                ("flat", _is_picture, "flat field", "A frame of the empty field, as recorded."),
                ("exclude", _is_labels, "leave out", "A Labels layer painted over bad samples."),
            )
        }
        self.mask = ComboBox(
            choices=list(MASKS),
            label="mask",
            tooltip="The samples to use. What the file marks as not measured always stays out.",
        )
        self.thinning = Form(Thinning)
        self.labels = dock.layer_choice(
            _is_labels,
            label="labels",
            tooltip="Painted where samples are kept; shaped like the stack or like one frame.",
        )
        self.plot = PupilPlot(
            124,
            "Each frame's pupil on the spectrum. The central one is yellow; dropped ones are red.",
        )
        self.caption, self.proposal = Text(), Text()
        files = row(
            dock.action(
                "Load optics", "Open an instrument file, or a table of positions.", self._load
            ),
            dock.action("Save optics", "Write the instrument, as typed, to a file.", self._save),
        )
        self.native = column(
            self.instrument,
            row(self.plot, column(self.caption, files)),
            self.recording,
            Rows([self.mask, self.labels]),
            self.thinning,
            self.proposal,
        )
        images = Rows(list(self.images.values()))
        self.corrections = Fold("Camera corrections", self.camera, images)
        self.mask.changed.connect(self._show_mask_controls)
        self.thinning.changed.connect(self._redraw)
        self.instrument.changed.connect(self._redraw)
        self.instrument.changed.connect(self._count_edit)
        for part in (self.recording, self.camera, images):
            part.changed.connect(self._count_edit)
        self._show_mask_controls()

    def show_layer(self, layer: Any, remembered: dict[str, Any]) -> None:
        """Fill in what the layer's file states; else what is `remembered`, or already typed."""
        self.layer = layer
        stack = known_of(layer)
        self.mask.value = AS_FILED
        self.camera.fill({})
        for choice in self.images.values():
            choice.value = None
        stated = {"kind": stack.kind, "specimen": stack.specimen}
        stated = {name: value for name, value in stated.items() if value}
        self.recording.fill(remembered.get("recording", {}) | stated)
        if stack.optics is not None:
            self.instrument.show_optics(stack.optics)
        elif "instrument" in remembered:
            way, values = remembered["instrument"]
            pixel = {"pixel_um": stack.pixel_um} if stack.pixel_um and "pixel_um" in values else {}
            self.instrument.fill(way, values | pixel)
        elif self._filed or not self.instrument.is_complete():
            grid = stack.grid or _suggested_grid(layer.data.shape)
            self.instrument.fill("Camera grid", {"grid": grid, "pixel_um": stack.pixel_um})
        self._filed = stack.optics is not None
        self._redraw()

    def clear(self) -> None:
        """Let go of the layer."""
        self.layer = None
        self._redraw()
        self._count_edit()

    def adopt(self, optics: Instrument | None, kind: Kind, bad: np.ndarray | None) -> None:
        """Take over a fix: a new instrument, what the frames hold, and samples to leave out."""
        if optics is not None:
            self.instrument.show_optics(optics)
        self.recording["kind"].value = kind
        earlier = self.images["exclude"].value
        if bad is not None and earlier is not None:
            earlier.data = (bad | (earlier.data != 0)).view(np.uint8)
        elif bad is not None:
            same_axes = self.layer.ndim == bad.ndim
            place = {name: getattr(self.layer, name) for name in TRANSFORMS if same_axes}
            name = f"{self.layer.name} left out"
            labels = self._dock.viewer.add_labels(bad.view(np.uint8), name=name, **place)
            self.images["exclude"].reset_choices()
            self.images["exclude"].value = labels

    def worth_remembering(self) -> dict[str, Any]:
        """What the next stack of this shape can start from, as plain data."""
        instrument = [self.instrument.way.value, self.instrument.values()]
        return {"instrument": instrument, "recording": self.recording.read()}

    def optics(self) -> Instrument:
        """Return the instrument as it is described."""
        return self._optics()[0]()  # type: ignore[no-any-return]

    def call(self, *, thinned: bool = True) -> Call:
        """Return the call that makes the acquisition."""
        optics, shape = self._optics()
        fields = Recording(**self.camera.read()).changed() | self.recording.read()
        fields |= {name: c.value for name, c in self.images.items() if c.value is not None}
        mask = self._mask(optics, shape) if thinned else {}
        return Call("from_layer", self.layer, optics=optics, **mask, **fields)

    def _optics(self) -> tuple[Call, tuple[int, ...]]:
        if self.layer is None:
            raise InputError("Open a stack of frames first, or try File > Open Sample.")
        shape = stack_shape(self.layer, self.instrument.call()())
        return self.instrument.call((shape[1], shape[2])), shape

    def _mask(self, optics: Call, shape: tuple[int, ...]) -> dict[str, Any]:
        choice, typed = self.mask.value, self.thinning.read()
        chosen = Thinning(**{name: typed[name] for name in MASKS[choice] if name in typed})
        if choice == "random pixels":
            return {"mask": Call("random_pixels", shape, chosen.ratio, seed=chosen.seed)}
        if choice == "random cameras":
            return {"mask": Call("random_cameras", optics, chosen.ratio, seed=chosen.seed)}
        if choice == "listed frames":
            return {"mask": Call("listed_frames", optics, list(chosen.frames))}
        if choice == "best frames":
            frames = Call("choose_frames", optics, chosen.budget)
            return {"mask": Call("listed_frames", optics, frames)}
        if choice == AS_FILED:
            return {}
        if self.labels.value is None:
            raise InputError("Add a Labels layer and paint on it, or choose another mask.")
        return {"mask": self.labels.value}

    def _show_mask_controls(self) -> None:
        needed = MASKS[self.mask.value]
        for name in self.thinning.fields:
            self.thinning[name].visible = name in needed
        self.labels.visible = "labels" in needed
        self._redraw()

    def _count_edit(self) -> None:
        self.edits += 1
        self.changed.emit()

    def _redraw(self) -> None:
        self.proposal.hide()
        try:
            call, shape = self._optics()
            pupils = call().pupils(shape[1:])
            kept = self._kept_frames(call, shape)
        except InputError as error:
            self.plot.show_pupils(None)
            self.caption.setText(str(error))
            return
        self.plot.show_pupils(pupils, kept=kept)
        if self.mask.value == "best frames":
            self.proposal.setText(f"Frames, from 0: {' '.join(map(str, np.flatnonzero(kept)))}")
            self.proposal.show()
        dropped = f", {np.count_nonzero(~kept)} dropped" if not kept.all() else ""
        self.caption.setText(
            f"{shape[0]} frames of {shape[1]} × {shape[2]}{dropped}\nOverlap {pupils.overlap:.0%}"
        )

    def _kept_frames(self, optics: Call, shape: tuple[int, ...]) -> np.ndarray:
        kept = np.ones(shape[0], bool)
        stack = description_of(self.layer)
        if stack and stack.mask is not None and stack.mask.shape in (shape[:1], shape):
            kept &= broadcastable(stack.mask, shape).any((1, 2))
        if self.mask.value in ("random cameras", "listed frames", "best frames"):
            kept &= self._mask(optics, shape)["mask"]()
        return kept

    def _load(self) -> None:
        if path := ask_to_open(self._dock, FILES):
            self.instrument.load(path)

    def _save(self) -> None:
        save_instrument(self._dock, self.optics())


def save_instrument(dock: Dock, optics: Instrument) -> None:
    """Ask for a file, and write the instrument to it."""
    if path := ask_to_save(dock, f"instrument{SUFFIX}", "Instruments", SUFFIX):
        save_optics(optics, path, overwrite=True)
        dock.say(f"Saved {path}.")


def _suggested_grid(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """The camera grid that an array's leading axes suggest."""
    side = math.isqrt(shape[0])
    return likely_grid(shape) or ((side, side) if len(shape) > 2 and side**2 == shape[0] else None)


def _is_labels(layer: Any) -> bool:
    return isinstance(layer, Labels)


def _is_picture(layer: Any) -> bool:
    return isinstance(layer, Image) and layer.ndim == 2
