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
        centres, radii = optics.pupils((1, 1))
        return optics.replace(grid=None, centres_px=(centres / radii)[rows] @ matrix.T * radii)
    positions = optics.positions_mm
    if positions is not None:
        positions = np.column_stack([positions[rows, :2] @ matrix.T, positions[rows, 2]])
    sines = optics.illumination_na[rows] @ matrix.T
    return optics.replace(illumination_na=sines, positions_mm=positions)


def turned_half(optics: Instrument) -> Instrument:
    """The instrument that records the same frames of the conjugate object: P(k) → P*(−k)."""
    there, opposite = (
        zernike_terms(sign * np.array([0.3]), sign * np.array([0.8]), len(optics.zernike_rad))[:, 0]
        for sign in (1, -1)
    )
    changes: dict[str, Any] = {
        "zernike_rad": tuple(-np.sign(there * opposite) * optics.zernike_rad)
    }
    if optics.pupil is not None:
        changes["pupil"] = mirrored_conjugate(optics.pupil)
    if isinstance(optics, LedArray):
        changes["defocus_um"] = -optics.defocus_um
    return rearranged(optics, matrix=-np.eye(2)).replace(**changes)


def mirrored_conjugate(pupil: np.ndarray) -> np.ndarray:
    """Return P*(−k) for a pupil centred at ``n // 2``."""
    even = [1 - side % 2 for side in pupil.shape[-2:]]
    return np.roll(pupil[..., ::-1, ::-1], even, axis=(-2, -1)).conj()
