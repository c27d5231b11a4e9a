"""A stack of frames, with what is known about how it was recorded."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np

from .atomic import PathLike
from .errors import InputError
from .optics.instruments import Instrument, LedArray, Optics, Shape
from .optics.masks import broadcastable

Kind = Literal["intensity", "amplitude"]
Specimen = Literal["complex", "amplitude", "phase"]


@dataclass(frozen=True, eq=False)
class Acquisition:
    """Frames and the instrument that took them.

    Parameters
    ----------
    frames : (frames, rows, columns) or (channels, frames, rows, columns) array
        Any real type, on any scale.
    optics : CameraArray or LedArray
    mask : bool array, optional
        True where measured: shaped like `frames`, like one frame, or one value per frame.
        What `frames` holds elsewhere never matters.
    kind : {"intensity", "amplitude"}
        What the frames hold. A camera records intensities.
    specimen : {"complex", "amplitude", "phase"}
        An ``"amplitude"`` specimen is real and non-negative; a ``"phase"`` one is clear.
    """

    frames: np.ndarray
    optics: Instrument
    mask: np.ndarray | None = None
    kind: Kind = "intensity"
    specimen: Specimen = "complex"

    def __post_init__(self) -> None:
        for name, choices in (("kind", get_args(Kind)), ("specimen", get_args(Specimen))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}. Use {' or '.join(choices)}.")
        if not isinstance(self.optics, Optics):
            raise InputError("optics must be a CameraArray or an LedArray.")
        object.__setattr__(self, "frames", np.asarray(self.frames))
        self._check_frames()
        if self.mask is not None:
            mask = broadcastable(self.mask, self.frames.shape)
            object.__setattr__(self, "mask", mask.ravel() if mask.shape[1:] == (1, 1) else mask)
        if self.frames.dtype.kind == "f" and not np.isfinite(self.frames).all(where=self.measured):
            raise InputError(
                "Some measured pixels are NaN or infinite. "
                "Leave them out with mask=np.isfinite(frames)."
            )

    def _check_frames(self) -> None:
        frames, optics = self.frames, self.optics
        if frames.dtype.kind not in "uif":
            raise InputError(f"The frames hold {frames.dtype} values. Give real numbers.")
        if frames.ndim not in (3, 4) or not frames.size:
            raise InputError(
                f"The stack has shape {frames.shape}. Give (frames, rows, columns), "
                "with channels in front for colour."
            )
        if frames.shape[-3] != len(optics):
            raise InputError(
                f"The stack has {frames.shape[-3]} frames but {optics.describe()} needs "
                f"{len(optics)}. Check the instrument, or add a blank for each missing frame "
                "and mark it in the mask."
            )
        wavelengths = optics.wavelength_nm if isinstance(optics, LedArray) else None
        if isinstance(wavelengths, tuple) and len(wavelengths) != self.channels:
            raise InputError(
                f"The stack has {self.channels} channels but the instrument has "
                f"{len(wavelengths)} wavelengths. Give one, or one for each channel."
            )

    @property
    def frame_shape(self) -> Shape:
        """Rows and columns of one frame."""
        return self.frames.shape[-2], self.frames.shape[-1]

    @property
    def channels(self) -> int:
        """The number of colour channels; 1 for a grey stack."""
        return len(self.frames) if self.frames.ndim == 4 else 1

    @property
    def measured(self) -> np.ndarray:
        """The mask, as a read-only view shaped like `frames`."""
        mask = np.True_ if self.mask is None else self.mask
        return np.broadcast_to(mask[:, None, None] if mask.ndim == 1 else mask, self.frames.shape)

    def amplitudes(self) -> np.ndarray:
        """Return the frames as float32 amplitudes, zero where not measured.

        Negative values, which noise makes, keep their sign: clipping would bias the fit.
        """
        values = np.zeros(self.frames.shape, np.float32)
        np.copyto(values, self.frames, where=self.measured, casting="unsafe")
        if self.kind == "intensity":
            np.copysign(np.sqrt(np.abs(values)), values, out=values)
        return values

    def in_frame_units(self, amplitudes: np.ndarray) -> np.ndarray:
        """Turn amplitudes back into what the camera would have recorded."""
        return np.square(amplitudes) if self.kind == "intensity" else amplitudes

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with some fields changed."""
        return replace(self, **changes)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write frames, optics and mask to one TIFF file that `read` opens."""
        from .io.stacks import write_stack

        write_stack(self, path, overwrite=overwrite)
