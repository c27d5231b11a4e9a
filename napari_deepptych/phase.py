"""What can be done with a recovered field afterwards: refocus it, and measure its phase."""

from dataclasses import replace

import numpy as np

from .errors import InputError
from .optics.aberrations import defocus_phase
from .optics.instruments import LedArray
from .optics.orientation import mirrored_conjugate, turned_half
from .result import Reconstruction

# Rounds of refitting the plane to the half of the pixels nearest to it.
_LEVELLING_ROUNDS = 8
# Pixels along each side that the plane is fitted to: more only cost time.
_LEVELLING_SIDE = 128


def polar(modulus: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """modulus·exp(i·angle) in single precision, many times quicker than a complex exponential."""
    values = np.empty(angle.shape, np.complex64)
    values.real, values.imag = modulus * np.cos(angle), modulus * np.sin(angle)
    return values


def refocus(result: Reconstruction, distance_um: float) -> Reconstruction:
    """Return the result as it is `distance_um` further along the light's path.

    The field is propagated by its angular spectrum, so nothing is reconstructed again.
    """
    wavelengths, pixel_um = _wavelengths_nm(result, "Refocusing"), result.pixel_um
    assert pixel_um is not None
    rows, columns = (np.fft.fftfreq(side, pixel_um) for side in result.field.shape[-2:])
    frequencies_squared = rows[:, None] ** 2 + columns**2
    phases = [
        defocus_phase(frequencies_squared * (1e-3 * wavelength) ** 2, distance_um, wavelength)
        for wavelength in wavelengths.ravel()
    ]
    kernel = np.exp(1j * np.squeeze(phases).astype(np.float32))
    return replace(result, field=np.fft.ifft2(np.fft.fft2(result.field) * kernel))


def unwrapped_phase(result: Reconstruction, *, level: bool = True) -> np.ndarray:
    """Return the phase in radians without its 2π jumps, shaped like the field.

    With `level`, the plane through the background is taken away, so that it reads zero.
    """
    from skimage.restoration import unwrap_phase  # slow to import

    planes = [
        unwrap_phase(phase, rng=0) for phase in result.phase.reshape(-1, *result.field.shape[-2:])
    ]
    if level:
        planes = [phase - _background(phase) for phase in planes]
    return np.array(planes, np.float32).reshape(result.field.shape)


def optical_path_nm(result: Reconstruction, *, level: bool = True) -> np.ndarray:
    """Return the unwrapped, levelled phase as optical path difference in nm."""
    wavelengths = _wavelengths_nm(result, "Optical path")
    return np.asarray(unwrapped_phase(result, level=level) * wavelengths / (2 * np.pi), np.float32)


def flip_phase(result: Reconstruction) -> Reconstruction:
    """Return the twin that explains the frames equally well: the conjugate field.

    Its instrument is turned by 180° and has the opposite defocus.
    """
    return replace(
        result,
        field=result.field.conj(),
        optics=turned_half(result.optics),
        pupil=mirrored_conjugate(result.pupil),
    )


def _wavelengths_nm(result: Reconstruction, purpose: str) -> np.ndarray:
    """One wavelength, or one per channel on axes that broadcast against the field."""
    if not isinstance(result.optics, LedArray):
        raise InputError(f"{purpose} needs a wavelength, which only an LedArray states.")
    wavelengths = np.asarray(result.optics.wavelength_nm)
    return wavelengths.reshape(-1, 1, 1) if wavelengths.size > 1 else wavelengths.reshape(())


def _background(phase: np.ndarray) -> np.ndarray:
    """Fit a plane by least trimmed squares, which cells and dust do not pull on."""
    terms = np.stack([np.ones(phase.shape), *np.indices(phase.shape)], axis=-1)
    every = max(1, min(phase.shape) // _LEVELLING_SIDE)
    design, values = terms[::every, ::every].reshape(-1, 3), phase[::every, ::every].ravel()
    near = np.ones(len(values), bool)
    for _ in range(_LEVELLING_ROUNDS):
        plane = np.linalg.lstsq(design[near], values[near])[0]
        gaps = np.abs(values - design @ plane)
        near = gaps <= np.median(gaps)
    return np.asarray(terms @ plane)
