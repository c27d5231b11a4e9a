"""What a reconstruction hands back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from threading import Event
from typing import Any

import numpy as np
from pydantic import BaseModel

from .acquisition import Acquisition
from .atomic import PathLike
from .errors import InputError
from .optics.instruments import Instrument
from .settings import Settings


class Evidence(BaseModel, frozen=True, defer_build=True):
    """What further reconstructions showed.

    Misfits and noise are RMS values over the amplitudes' RMS. Resolutions are the finest period,
    in pixels of the field.
    """

    fitted_misfit: float
    held_out_misfit: float
    noise: float
    resolution_px: float
    lens_limit_px: float
    pixel_um: float | None = None

    def __str__(self) -> str:
        size, unit = (self.pixel_um, "µm") if self.pixel_um else (1, "pixels")
        return (
            f"Misfit {self.fitted_misfit:.2%} on fitted samples and {self.held_out_misfit:.2%} on "
            f"held-out ones, with noise of about {self.noise:.2%}. Without a prior, the data "
            f"resolve a period of {size * self.resolution_px:.3g} {unit}; one lens resolves "
            f"{size * self.lens_limit_px:.3g} {unit}."
        )


class Report(BaseModel, frozen=True, defer_build=True):
    """How a run went. `misfit` is the residual's norm over the measured amplitudes' norm.

    `frame_misfits` has that ratio for each frame, channel after channel, and None for a frame
    that was left out. `evidence` is there if the run was asked to `examine` its result.
    """

    trusted: bool
    reason: str
    misfit: float
    seconds: float
    stopped: bool = False
    notes: tuple[str, ...] = ()
    frame_misfits: tuple[float | None, ...] = ()
    evidence: Evidence | None = None

    def __str__(self) -> str:
        verdict = "Trusted" if self.trusted else "Not trusted"
        findings = [self.evidence] if self.evidence else []
        return "\n".join([f"{verdict}. {self.reason}", *self.notes, *map(str, findings)])


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """The recovered field, with the instrument and settings behind it.

    Attributes
    ----------
    field : (rows, columns) or (channels, rows, columns) complex64 array
        On the scale of the frames' amplitude. Its pixel (0, 0) is centred on theirs.
    optics : CameraArray or LedArray
        As calibrated; it can be handed to the next `Acquisition`.
    pupil : (rows, columns) complex64 array
        The centred pupil, on the spectrum's samples; colour adds a leading axis.
    settings : Settings
        As run, with `method`, `prior` and `upsample` filled in.
    source : Acquisition or None
        What it was made from; None if it was read from a file.
    reliance : array shaped like `field`, or None
        With `examine`: how far the field is, locally, from what the data give without a prior,
        as a share of its RMS amplitude.
    """

    field: np.ndarray
    optics: Instrument
    pupil: np.ndarray
    settings: Settings
    report: Report
    render: Callable[[], np.ndarray] | None = None
    source: Acquisition | None = None
    reliance: np.ndarray | None = None

    @property
    def amplitude(self) -> np.ndarray:
        """The field's modulus."""
        return np.asarray(np.abs(self.field))

    @property
    def phase(self) -> np.ndarray:
        """The field's angle in radians, wrapped to [-π, π]."""
        return np.asarray(np.angle(self.field))

    @property
    def upsample(self) -> int:
        """Object pixels per frame pixel."""
        return self.settings.upsample or 1

    @property
    def pixel_um(self) -> float | None:
        """One pixel of the field at the specimen, if the instrument states its own."""
        return self.optics.pixel_um and self.optics.pixel_um / self.upsample

    @cached_property
    def predicted(self) -> np.ndarray:
        """Every frame as the fitted model renders it, in the units of the measured frames."""
        if self.render is None:
            raise InputError("A saved result holds no frames. Reconstruct again to predict them.")
        return self.render()

    def save(self, path: PathLike, *, overwrite: bool = False, stop: Event | None = None) -> None:
        """Write amplitude and phase as OME-TIFF, with pixel size, settings and report.

        Setting `stop` from another thread gives the file up, with an `InputError`.
        """
        from .io.results import write_result

        write_result(self, path, overwrite=overwrite, stop=stop)

    def add_to(self, viewer: Any, name: str | None = None) -> list[Any]:
        """Add the layers that the widget would make to a napari viewer, and return them."""
        from .gui.result_layers import add_result

        return add_result(viewer, self, name)
