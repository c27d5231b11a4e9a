"""What a pupil does to the light that passes it: Zernike terms, defocus and measured pupils."""

import math
from collections.abc import Sequence

import numpy as np

from .instruments import Instrument, LedArray, Shape

FIRST_TERM = 4  # Noll's index of defocus; piston and tilt cannot be told from the object


def zernike_terms(rows: np.ndarray, columns: np.ndarray, count: int) -> np.ndarray:
    """Evaluate `count` of Noll's terms from defocus on, at points given in pupil radii.

    Each has unit RMS over the disc. The angle runs from the column axis toward the row axis.
    """
    radius, angle = np.hypot(rows, columns), np.arctan2(rows, columns)
    terms = np.zeros((count, *radius.shape))
    for term, index in zip(terms, range(FIRST_TERM, FIRST_TERM + count), strict=True):
        n = (math.isqrt(8 * index - 7) - 1) // 2
        m = n % 2 + 2 * ((index - n * (n + 1) // 2 - n % 2) // 2)
        for k in range((n - m) // 2 + 1):
            weight = (-1) ** k * math.comb(n - k, k) * math.comb(n - 2 * k, (n - m) // 2 - k)
            term += weight * radius ** (n - 2 * k)
        around = math.sqrt(2) * (np.sin if index % 2 else np.cos)(m * angle) if m else 1
        term *= math.sqrt(n + 1) * around
    return terms


def defocus_phase(sines_squared: np.ndarray, defocus_um: float, wavelength_nm: float) -> np.ndarray:
    """The phase that plane waves gain over the axial one on travelling `defocus_um` in air."""
    cosines = np.sqrt(np.clip(1 - sines_squared, 0, None))
    return np.asarray(2e3 * np.pi * defocus_um / wavelength_nm * (cosines - 1))


def stated_phase(optics: Instrument, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """One channel's Zernike terms and defocus, at points given in pupil radii."""
    terms = zernike_terms(rows, columns, len(optics.zernike_rad))
    # Not a matrix product, after which BLAS's threads would spin beside torch's for a while.
    phase: np.ndarray = np.einsum("t,t...->...", optics.zernike_rad, terms)
    if isinstance(optics, LedArray) and optics.defocus_um:
        sines_squared = optics.na**2 * (rows**2 + columns**2)
        phase += defocus_phase(sines_squared, optics.defocus_um, np.min(optics.wavelength_nm))
    return phase


def with_terms_added(optics: Instrument, terms: np.ndarray) -> Instrument:
    """Add Zernike terms to one channel's pupil. A microscope takes defocus as a distance."""
    total = np.zeros(max(len(terms), len(optics.zernike_rad)))
    total[: len(terms)] += terms
    if isinstance(optics, LedArray) and optics.na < 1:
        # Z₄ = √3·(2ρ² − 1), and 1 µm puts this phase at the rim. The rest stays in the terms.
        rim = defocus_phase(np.array(optics.na**2), 1, np.min(optics.wavelength_nm))
        moved = optics.replace(defocus_um=optics.defocus_um + 2 * 3**0.5 * total[0] / float(rim))
        total -= stated_terms(moved, len(total)) - stated_terms(optics, len(total))
        optics = moved
    total[: len(optics.zernike_rad)] += optics.zernike_rad
    return optics.replace(zernike_rad=tuple(total.round(5)))


def stated_terms(optics: Instrument, count: int) -> np.ndarray:
    """The Zernike terms nearest to one channel's aberration and defocus together."""
    rows, columns = disc_points()
    design = np.vstack([zernike_terms(rows, columns, count), np.ones_like(rows)])
    return np.asarray(np.linalg.lstsq(design.T, stated_phase(optics, rows, columns))[0][:count])


def disc_points() -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of enough points in the unit disc to fit a smooth phase to."""
    rows, columns = np.mgrid[-1:1:25j, -1:1:25j]
    inside = rows**2 + columns**2 <= 1
    return rows[inside], columns[inside]


def transmission(
    optics: Instrument, frame_shape: Shape, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The stated pupil without its rim, at these spectrum samples from its centre.

    `optics` is that of one channel.
    """
    rows, columns = np.broadcast_arrays(rows, columns)
    radii = optics.pupils(frame_shape).radii
    phase = stated_phase(optics, rows / radii[0], columns / radii[1])
    return np.asarray(np.exp(1j * phase) * measured_pupil(optics, frame_shape, rows, columns))


def centred_pupils(channels: Sequence[Instrument], frame_shape: Shape) -> np.ndarray:
    """Each channel's whole pupil on the samples that the widest covers: (channels, K, K)."""
    radii = [optics.pupils(frame_shape).radii for optics in channels]
    reach = np.floor(np.max(radii, axis=0) + 1e-3)
    rows, columns = np.ogrid[-reach[0] : reach[0] + 1, -reach[1] : reach[1] + 1]
    pupils = [
        ((rows / r[0]) ** 2 + (columns / r[1]) ** 2 <= 1 + 1e-9)
        * (transmission(optics, frame_shape, rows, columns) if optics.aberrated else 1)
        for optics, r in zip(channels, radii, strict=True)
    ]
    return np.array(pupils, np.complex64)


def measured_pupil(
    optics: Instrument, frame_shape: Shape, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The measured pupil at these spectrum samples from its centre; 1 if there is none."""
    offsets = np.broadcast_arrays(rows, columns)
    if optics.pupil is None:
        return np.ones(offsets[0].shape, complex)
    from scipy.ndimage import map_coordinates  # slow to import, and rarely needed

    places = [
        offset * size / side + size // 2
        for offset, size, side in zip(offsets, optics.pupil.shape, frame_shape, strict=True)
    ]
    return np.asarray(map_coordinates(optics.pupil, places, order=1, mode="nearest"))
