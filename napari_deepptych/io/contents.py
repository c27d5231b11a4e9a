"""What a file holds, before it is known to be a whole acquisition."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..acquisition import Acquisition, Kind, Specimen
from ..errors import InputError
from ..optics.instruments import CameraArray, Instrument, Shape
from .arrangement import arrange


@dataclass(frozen=True, eq=False)
class Stack:
    """Frames, and whatever else their file says. None means that it does not say.

    Attributes
    ----------
    frames : array
        With `optics`, (frames, rows, columns) with channels in front for colour. Without, in the
        file's own layout, colour samples moved to the front: `arrange` finds the frames in it.
    grid : (int, int)
        The camera grid that the array's shape or the files' names suggest.
    settings : dict
        Suggested keywords for `reconstruct`.
    fields : dict
        Further keywords for `Acquisition`, such as exposures.
    truth : array
        The specimen, if the stack is a simulated sample.
    notes : tuple of str
        What the reader left out or assumed.
    reordered : bool
        Whether the frames differ from all of their folder's images in natural order.
    """

    frames: np.ndarray
    optics: Instrument | None = None
    mask: np.ndarray | None = None
    kind: Kind | None = None
    specimen: Specimen | None = None
    pixel_um: float | None = None
    grid: Shape | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    name: str = "stack"
    fields: dict[str, Any] = field(default_factory=dict)
    truth: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    reordered: bool = False

    def acquisition(self, optics: Instrument | None = None, **fields: Any) -> Acquisition:
        """Join the frames to an instrument. Arguments take precedence over the file."""
        optics = self.optics if optics is None else optics
        if optics is None:
            raise InputError(
                f"{self.name} does not say which instrument took it. Describe one: optics= in "
                "Python; --instrument FILE, or --grid and its fellows, on the command line."
            )
        if isinstance(optics, CameraArray) and optics.pixel_um is None:
            optics = optics.replace(pixel_um=self.pixel_um)
        stated = {"mask": self.mask, "kind": self.kind, "specimen": self.specimen, **self.fields}
        values = {name: value for name, value in stated.items() if value is not None} | fields
        frames = self.frames
        if self.optics is None or len(self.optics) != len(optics):
            try:
                frames = arrange(frames, optics)
            except InputError as error:
                raise InputError(" ".join([str(error), *self.notes])) from None
            if np.shape(values.get("mask", ())) == self.frames.shape:
                values["mask"] = arrange(values["mask"], optics)
            if frames.ndim == 4 and np.shape(values.get("exposure", ())) == (
                frames[..., 0, 0].size,
            ):
                planes = np.reshape(values["exposure"], (*self.frames.shape[:-2], 1, 1))
                values["exposure"] = arrange(planes, optics)[..., 0, 0]
        return Acquisition(frames, optics, **values)
