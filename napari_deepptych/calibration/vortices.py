"""Phase vortices, in which a fit of steep phase can get caught.

A thin specimen has none, except in pairs along its sharpest edges and where it is black. A descent
cannot remove a false one, since the phase all around it would have to turn.
"""

import numpy as np
import scipy.fft
from torch import Tensor

from ..forward.model import field_of, spectrum_of
from .estimate import Estimate


def unwound(estimate: Estimate) -> Tensor | None:
    """The spectrum with the vortices taken out of the field's interior; or None if it has none."""
    interior = estimate.interior().cpu().numpy()
    down = np.angle(interior[1:] * interior[:-1].conj())
    across = np.angle(interior[:, 1:] * interior[:, :-1].conj())
    if not (np.abs(np.diff(down, axis=1) - np.diff(across, axis=0)) > np.pi).any():
        return None
    turn = np.exp(1j * (_integrated(down, across) - np.angle(interior)))
    return spectrum_of(field_of(estimate.spectrum) * estimate.extended(turn))


def _integrated(down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The phase whose steps come closest to these, by least squares."""
    steps = enumerate((down, across))
    divergence = sum(np.diff(step, axis=axis, prepend=0, append=0) for axis, step in steps)
    rows, columns = (2 * np.cos(np.pi * np.arange(n) / n) - 2 for n in np.shape(divergence))
    laplacian = rows[:, None] + columns
    laplacian[0, 0] = np.inf
    return np.asarray(scipy.fft.idctn(scipy.fft.dctn(divergence) / laplacian))
