"""What a file's variables mean: PtyLab's fields, the UConn microscope's, or one array of frames."""

import numpy as np

from ..errors import InputError
from ..optics.instruments import LedArray
from .contents import Stack

Variables = dict[str, np.ndarray]

# The variables by which the layouts are known.
SIGNATURES = ("ptychogram", "imlow_HDR")
# What the UConn lab's files leave unsaid about the microscope that recorded them.
UCONN_BOARD = {"grid": (15, 15), "pitch_mm": 4, "distance_mm": 90.88, "order": "spiral"}
UCONN_BOARD |= {"slide_mm": 1, "na": 0.1, "pixel_um": 1.845}


def interpret(variables: Variables, *, matlab: bool) -> Stack:
    """Find the frames among a file's variables, and the instrument if the layout is known."""
    if "ptychogram" in variables:
        return _ptylab(variables)
    if "imlow_HDR" in variables:
        return _uconn(variables)
    numeric = {name: array for name, array in variables.items() if array.dtype.kind in "buifc"}
    mask = numeric.pop("mask", None) if len(numeric) > 1 else None
    stacks = [name for name, array in numeric.items() if array.squeeze().ndim > 2]
    images = [name for name, array in numeric.items() if array.squeeze().ndim == 2]
    names = ["frames"] if "frames" in numeric else stacks or images
    if len(names) != 1:
        found = f"several arrays that could be the frames ({', '.join(names)})"
        raise InputError(
            f"It holds {found if names else 'no array of frames'}. Save the stack as 'frames'."
        )
    frames = numeric[names[0]]
    if matlab and frames.ndim == 3 and len(frames) in frames.shape[1:]:  # MATLAB's frames are last
        if mask is not None and mask.shape == frames.shape:
            mask = np.moveaxis(mask, -1, 0)
        frames = np.moveaxis(frames, -1, 0)
    return Stack(frames, mask=None if mask is None else mask.squeeze())


def _scalar(variables: Variables, name: str, default: float | None = None) -> float:
    if name not in variables and default is not None:
        return default
    if name not in variables or variables[name].size != 1:
        raise InputError(f"{name} is missing, or is not one number. Add it to the file.")
    return float(variables[name].item())


def _ptylab(variables: Variables) -> Stack:
    if "zled" not in variables and "zo" in variables:
        raise InputError(
            "It holds conventional ptychography (zo, no zled), not Fourier ptychography."
        )
    frames, encoder = variables["ptychogram"], variables.get("encoder", np.empty((0, 2)))
    if encoder.shape[0] == 2 != encoder.shape[1]:
        encoder = encoder.T
    if len(frames) != len(encoder) == frames.shape[-1]:  # written by MATLAB, for PtyLab to read
        frames = frames.T
    if len(frames) != len(encoder):
        raise InputError(
            f"ptychogram has {len(frames)} frames but encoder has {len(encoder)} LEDs."
        )
    orientation = _scalar(variables, "orientation", 0)
    if orientation not in range(8):
        raise InputError(f"orientation is {orientation:g}. PtyLab's codes run from 0 to 7.")
    code = int(orientation)
    frames = frames.swapaxes(-1, -2) if code & 4 else frames
    frames = np.flip(frames, tuple(axis for bit, axis in ((1, -1), (2, -2)) if code & bit))

    pixel_um = 1e6 * _scalar(variables, "dxd") / _scalar(variables, "magnification")
    wavelength_nm = 1e9 * _scalar(variables, "wavelength")
    # Without NA, PtyLab takes a pupil half as wide as the frame's spectrum.
    na = _scalar(variables, "NA", 1e-3 * wavelength_nm / (4 * pixel_um))
    optics = LedArray.from_positions(
        1e3 * encoder,
        distance_mm=1e3 * _scalar(variables, "zled"),
        wavelength_nm=wavelength_nm,
        na=na,
        pixel_um=pixel_um,
    )
    guess = f"The file states no NA, so {na:.3g} is assumed. Enter the objective's."
    return Stack(frames, optics, kind="intensity", notes=() if "NA" in variables else (guess,))


def _uconn(variables: Variables) -> Stack:
    frames = np.moveaxis(variables["imlow_HDR"], -1, 0)
    if len(frames) != 225:
        return Stack(frames, kind="amplitude")
    optics = LedArray.from_grid(
        **UCONN_BOARD,
        wavelength_nm=1e9 * _scalar(variables, "wlength"),
        offset_mm=(_scalar(variables, "yint", 0), _scalar(variables, "xint", 0)),
        rotation_deg=_scalar(variables, "theta", 0),
        defocus_um=1e6 * _scalar(variables, "z", 0),
    )
    if np.size(variables.get("aberration", 0)) > 1:  # otherwise a lone 0
        optics = optics.replace(pupil=variables["aberration"])
    note = "The UConn microscope is assumed: 15 × 15 LEDs in a spiral, NA 0.1, 1.845 µm pixels."
    return Stack(frames, optics, kind="amplitude", notes=(note,))
