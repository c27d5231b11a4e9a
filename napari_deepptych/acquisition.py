"""A stack of frames, with what is known about how it was recorded."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np

from .atomic import PathLike
from .errors import InputError
from .mapped import all_finite
from .optics.instruments import Instrument, LedArray, Optics, Shape
from .optics.masks import broadcastable

Kind = Literal["intensity", "amplitude"]
Specimen = Literal["complex", "amplitude", "phase"]
Bayer = Literal["RGGB", "BGGR", "GRBG", "GBRG"]

# Where a colour camera's blue, green and red filters cross.
_FILTER_EDGES_NM = (490, 585)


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
    dark : float or array, optional
        What the camera records without light: a level, a dark frame, or one level per frame.
    flat : (rows, columns) array, optional
        A frame of the empty field, as recorded. Pixels that it shows dead are left out.
    exposure : (frames,) array, optional
        Exposure times, in any unit. Results are on the scale of the shortest.
    bayer : {"RGGB", "BGGR", "GRBG", "GBRG"}, optional
        The filters over the top left 2 × 2 pixels of raw colour frames. Each channel is fitted
        to its own pixels, never interpolated. Frames become red, green and blue channels, unless
        the LEDs have a single wavelength: then only the pixels of that colour count.
    """

    frames: np.ndarray
    optics: Instrument
    mask: np.ndarray | None = None
    kind: Kind = "intensity"
    specimen: Specimen = "complex"
    dark: float | np.ndarray | None = None
    flat: np.ndarray | None = None
    exposure: np.ndarray | None = None
    bayer: Bayer | None = None

    def __post_init__(self) -> None:
        for name, choices in (("kind", get_args(Kind)), ("specimen", get_args(Specimen))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}. Use {' or '.join(choices)}.")
        if not isinstance(self.optics, Optics):
            raise InputError("optics must be a CameraArray or an LedArray.")
        object.__setattr__(self, "frames", np.asarray(self.frames))
        self._spread_mosaic()
        self._check_frames()
        self._check_corrections()
        if self.mask is not None:
            mask = broadcastable(self.mask, self.frames.shape)
            object.__setattr__(self, "mask", mask.ravel() if mask.shape[1:] == (1, 1) else mask)
        if self.frames.dtype.kind == "f" and not all_finite(self.frames, self.measured):
            raise InputError(
                "Some measured pixels are NaN or infinite. "
                "Leave them out with mask=np.isfinite(frames)."
            )

    def _spread_mosaic(self) -> None:
        if self.bayer is None:
            return
        if self.bayer not in get_args(Bayer):
            raise InputError(f"bayer is {self.bayer!r}. Use {' or '.join(get_args(Bayer))}.")
        if self.frames.ndim == 3 and len(self._colours) > 1:
            shape = (len(self._colours), *self.frames.shape)
            object.__setattr__(self, "frames", np.broadcast_to(self.frames, shape))
        if self.channels != len(self._colours):
            raise InputError(
                f"These raw frames have {self.channels} channels. Give them as recorded, "
                "or with one channel for each wavelength."
            )

    @property
    def _colours(self) -> str:
        """The filter through which each channel is seen."""
        if not isinstance(self.optics, LedArray):
            return "RGB"
        bands = np.searchsorted(_FILTER_EDGES_NM, np.atleast_1d(self.optics.wavelength_nm))
        return "".join("BGR"[band] for band in bands)

    def _check_corrections(self) -> None:
        whole, count = self.frames.shape, self.frames.shape[-3:-2]
        images = [self.frame_shape, (*whole[:-3], 1, *self.frame_shape)]
        for name, shapes in (
            ("dark", [(), count, *images, whole]),
            ("flat", images),
            ("exposure", [count, whole[:-2]]),
        ):
            if getattr(self, name) is None:
                continue
            values = np.asarray(getattr(self, name))
            if values.dtype.kind not in "uif" or not np.isfinite(values).all():
                raise InputError(f"{name} must hold finite, real numbers.")
            if values.shape not in shapes:
                choices = " or ".join(map(str, dict.fromkeys(shapes)))
                raise InputError(f"{name} has shape {values.shape}. Give {choices}.")
            object.__setattr__(self, name, values if values.ndim else float(values))
        if self.exposure is not None and self.exposure.min() <= 0:
            raise InputError("Every exposure must be positive. Leave out a frame with the mask.")
        if self.flat is not None and not (self._flat_signal > 0).any():
            raise InputError("The flat field is no brighter than the dark level. Check both.")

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
        """The samples that count, as a read-only view shaped like `frames`."""
        mask = np.array(True) if self.mask is None else self.mask
        mask = mask[:, None, None] if mask.ndim == 1 else mask
        if self.flat is not None:
            mask = mask & (self._flat_signal > 0)
        if self.bayer is not None:
            rows, columns = np.indices(self.frame_shape) % 2
            filters = np.array(list(self.bayer))[2 * rows + columns]
            sites = np.stack([filters == colour for colour in self._colours])
            mask = mask & (sites[:, None] if self.frames.ndim == 4 else sites)
        return np.broadcast_to(mask, self.frames.shape)

    def amplitudes(self) -> np.ndarray:
        """Return the corrected frames as float32 amplitudes, zero where not measured.

        Negative values, which noise makes, keep their sign: clipping would bias the fit.
        """
        values = self.corrected()
        if self.kind == "intensity":
            np.copysign(np.sqrt(np.abs(values)), values, out=values)
        return values

    def corrected(self) -> np.ndarray:
        """Return the frames less dark level, flat field and exposure; zero where not measured."""
        values = np.empty(self.frames.shape, np.float32)
        measured: np.ndarray | bool = True
        if not (self.mask is None and self.flat is None and self.bayer is None):
            values[...], measured = 0, self.measured
        np.copyto(values, self.frames, where=measured, casting="unsafe")
        if self.dark is not None:
            np.subtract(values, self._dark, out=values, where=measured)
        if self.flat is not None or self.exposure is not None:
            values /= self._response
        return values

    def like_frames(self, channels: np.ndarray) -> np.ndarray:
        """Drop the leading channel axis of a result, unless the frames have one."""
        return channels if self.frames.ndim == 4 else np.asarray(channels[0])

    def in_frame_units(self, amplitudes: np.ndarray) -> np.ndarray:
        """Turn amplitudes back into what the camera would have recorded."""
        values = np.square(amplitudes) if self.kind == "intensity" else amplitudes
        if self.flat is not None or self.exposure is not None:
            values = values * self._response
        return values if self.dark is None else np.asarray(values + self._dark)

    @property
    def _dark(self) -> np.ndarray:
        dark = np.asarray(0 if self.dark is None else self.dark, np.float32)
        return dark[:, None, None] if dark.ndim == 1 else dark

    @property
    def _flat_signal(self) -> np.ndarray:
        assert self.flat is not None
        dark = self._dark
        return np.asarray(self.flat - (dark.mean(-3, keepdims=True) if dark.ndim > 2 else dark))

    @property
    def _response(self) -> np.ndarray:
        """What flat field and exposure multiply the frames by."""
        response = np.ones((), np.float32)
        if self.flat is not None:
            signal = self._flat_signal
            response = np.where(signal > 0, signal / signal[signal > 0].mean(), 1)
        if self.exposure is not None:
            longer = (self.exposure / self.exposure.min())[..., None, None]
            response = response * (longer if self.kind == "intensity" else np.sqrt(longer))
        return response.astype(np.float32)

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with some fields changed."""
        return replace(self, **changes)

    def crop(self, rows: slice, columns: slice) -> Acquisition:
        """Return one window of the frames, with the instrument as that window sees it."""
        from .fields.regions import crop

        return crop(self, rows, columns)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write frames, optics and mask to one TIFF file that `read` opens."""
        from .io.stack_format import write_stack

        write_stack(self, path, overwrite=overwrite)
