"""The same instrument with its board turned, mirrored or lit in another order."""

from typing import Any

import numpy as np

from .aberrations import zernike_terms
from .instruments import Instrument, LedArray


def rearranged(
    optics: Instrument, *, matrix: np.ndarray | None = None, order: np.ndarray | None = None
) -> Instrument:
    """Move each pupil to ``matrix @ (row, column)``, and give frame l the one at ``order[l]``."""
    matrix = np.eye(2) if matrix is None else matrix
    rows = np.arange(len(optics)) if order is None else order
    if not isinstance(optics, LedArray):
        return moved(optics, centres_in_radii(optics)[rows] @ matrix.T)
    positions = optics.positions_mm
    if positions is not None:
        positions = np.column_stack([positions[rows, :2] @ matrix.T, positions[rows, 2]])
    sines = optics.illumination_na[rows] @ matrix.T
    return optics.replace(illumination_na=sines, positions_mm=positions)


def centres_in_radii(optics: Instrument) -> np.ndarray:
    """Each pupil's centre in pupil radii, which depends on neither wavelength nor frame size."""
    centres, radii = optics.pupils((1, 1))
    return np.asarray(centres / radii)


def moved(optics: Instrument, centres: np.ndarray, radius: float = 1.0) -> Instrument:
    """Put the pupils at `centres` and give them `radius`, both in the present radii."""
    if isinstance(optics, LedArray):
        return optics.replace(illumination_na=centres * optics.na, na=radius * optics.na)
    aperture = np.multiply(optics.aperture_px, radius).tolist()
    centres_px = centres * optics.pupils((1, 1)).radii
    return optics.replace(grid=None, centres_px=centres_px, aperture_px=aperture)


def placed_like(optics: Instrument, model: Instrument) -> Instrument:
    """Take the pupils' places from another instrument, and keep the rest."""
    places = {"illumination_na", "positions_mm", "na", "grid", "centres_px", "aperture_px"}
    return optics.replace(**{name: value for name, value in model if name in places})


def pose_moves(optics: Instrument) -> np.ndarray:
    """How each centre moves as the board does, in radii: (frames, 2, 6).

    The moves are two shifts, a change of scale, a turn and two shears.
    """
    centres = centres_in_radii(optics)
    rows, columns = centres.T
    one, zero = np.ones_like(rows), np.zeros_like(rows)
    moves = np.stack(
        [[one, zero, rows, columns, rows, columns], [zero, one, columns, -rows, -columns, rows]]
    ).transpose(2, 0, 1)
    if isinstance(optics, LedArray) and np.hypot(rows, columns).max() * optics.na < 0.95:
        # A flat board moves in tangents t, and ds = cos·(1 − s·sᵀ)·dt.
        sines = optics.illumination_na
        cosines = np.sqrt(1 - (sines**2).sum(1))[:, None, None]
        moves[..., :2] *= cosines
        moves = (np.eye(2) - sines[:, :, None] * sines[:, None]) @ moves
    return moves


def turned_half(optics: Instrument) -> Instrument:
    """The instrument that records the same frames of the conjugate object: P(k) → P*(−k)."""
    terms = twin_signs(len(optics.zernike_rad)) * optics.zernike_rad
    changes: dict[str, Any] = {"zernike_rad": tuple(terms)}
    if optics.pupil is not None:
        changes["pupil"] = mirrored_conjugate(optics.pupil)
    if isinstance(optics, LedArray):
        changes["defocus_um"] = -optics.defocus_um
    return rearranged(optics, matrix=-np.eye(2)).replace(**changes)


def twin_signs(count: int) -> np.ndarray:
    """What P(k) → P*(−k) does to Zernike terms: it negates the even ones."""
    there, opposite = zernike_terms(np.array([0.3, -0.3]), np.array([0.8, -0.8]), count).T
    return np.asarray(-np.sign(there * opposite))


def mirrored_conjugate(pupil: np.ndarray) -> np.ndarray:
    """Return P*(−k) for a pupil centred at ``n // 2``."""
    even = [1 - side % 2 for side in pupil.shape[-2:]]
    return np.roll(pupil[..., ::-1, ::-1], even, axis=(-2, -1)).conj()
