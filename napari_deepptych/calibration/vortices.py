"""Phase vortices, in which a fit of steep phase can get caught.

A thin specimen has none, except in pairs along its sharpest edges and where it is black. A descent
cannot remove a false one, since the phase all around it would have to turn.
"""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from ..forward.model import field_of, spectrum_of
from .estimate import Estimate
from .slopes import integrated

# The ground is the amplitude blurred over so many frame pixels. It is bright above this share of
# its high values, which the edges of a black bar stay below.
GROUND_PX, BRIGHT_GROUND = 2, 0.6


def unwound(estimate: Estimate) -> Tensor | None:
    """The spectrum with the vortices taken out of the field's interior; or None if it has none."""
    interior = estimate.interior().cpu().numpy()
    down, across, vortices = _steps(interior)
    if not vortices.any():
        return None
    phase = integrated(torch.from_numpy(down), torch.from_numpy(across)).numpy()
    turn = np.exp(1j * (phase - np.angle(interior)))
    return spectrum_of(field_of(estimate.spectrum) * estimate.extended(turn))


def vortex_density(estimate: Estimate) -> float:
    """The vortices on a bright ground, for each pixel of a frame."""
    interior, upsample = estimate.interior().cpu().numpy(), estimate.upsample
    ground = gaussian_filter(np.abs(interior), GROUND_PX * upsample)[1:, 1:]
    bright = ground > BRIGHT_GROUND * np.percentile(ground, 90)
    return float(_steps(interior)[2][bright].sum() * upsample**2 / interior.size)


def _steps(field: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The steps of phase down and across, and the squares of pixels around which they wind."""
    down = np.angle(field[1:] * field[:-1].conj())
    across = np.angle(field[:, 1:] * field[:, :-1].conj())
    return down, across, np.abs(np.diff(down, axis=1) - np.diff(across, axis=0)) > np.pi
