"""How sharply the misfit answers to each part of the instrument.

L-BFGS converges only as fast as its unknowns are alike, so each is measured in units of one over
the root of its Gauss-Newton curvature. Estimates within a factor of two are enough.
"""

import numpy as np
import torch
from torch import Tensor

from ..forward.descent import Unknowns
from ..forward.model import TINY_POWER, power
from ..forward.windows import Windows
from ..optics.aberrations import zernike_terms
from .pupils import TERMS, SoftPupils


def pupil_curvatures(
    pupils: SoftPupils, windows: Windows, samples: Tensor, pose: Tensor
) -> Unknowns:
    """The curvatures along everything that changes a pupil.

    Parameters
    ----------
    samples : (frames, K, K)
        The energy that each sample of a window would put into its frame through an open pupil.
    pose : (frames, 2, 6)
        How the pupils move with the board.
    """
    light = samples * power(windows.pupils)
    energies = light.sum((1, 2)) + TINY_POWER

    def spread(phases: Tensor) -> Tensor:  # a phase common to a whole frame changes nothing
        flat, phases = light.flatten(1), phases.flatten(1).T
        return flat @ phases.square() - (flat @ phases).square() / energies[:, None]

    def moving(direction: Tensor) -> Tensor:
        step = 0.5 / float(pupils.radii.mean())
        there = pupils.windows(step * direction.expand(len(light), 2)).pupils
        common = (samples * there * windows.pupils.conj()).sum((1, 2), keepdim=True).sgn()
        return (samples * power(there - common * windows.pupils)).sum((1, 2)) / step**2

    moves = torch.stack([moving(axis) for axis in torch.eye(2, device=light.device)], 1)
    rows, columns = torch.meshgrid(pupils.rows.mean(0), pupils.columns.mean(0), indexing="ij")
    zernike = zernike_terms(rows.cpu().numpy(), columns.cpu().numpy(), TERMS).astype(np.float32)
    ramps = torch.stack([pupils.ramps[0, 1, 0] * rows, pupils.ramps[1, 0, 1] * columns])
    table = samples.sum(0)[..., None]
    return {
        "terms": spread(torch.from_numpy(zernike).to(light.device)).sum(0),
        "radius": moves.sum(),
        "pose": (moves[..., None] * pose.square()).sum((0, 1)),
        "moves": moves,
        "shifts": spread(ramps),
        "table": table + table.mean(),
    }
