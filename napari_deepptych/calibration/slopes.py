"""Phase from its slopes, and slopes from where each pixel's light goes.

A slope of phase deflects light as a prism does, so the frames that show a pixel bright tell its
slope: the centre of mass of scanning electron microscopy (Lazić, Bosch and Lazar 2016). That is
coarse, but knows nothing of 2π. From a blank start, a fit of steep phase can miss whole turns.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..forward.batch import Frames, blocks

# Deflections below this many pupil radii fade: they need no help, and vignetting mimics them.
SLIGHT_RADII = 0.2
# So does phase that is slower than this, in radii: there the slopes' errors add up, and would stay.
SLOWEST_RADII = 0.025
# Slopes fade where a pixel has less than this share of the mean light, since they are noise there.
DARK_SHARE = 0.05


def steep_phase(frames: Frames, centres: np.ndarray, radii: np.ndarray) -> Tensor:
    """(stacks, rows, columns): a rough phase of each specimen, without its tilt or gentle slopes.

    The pupils' `centres` are (stacks, frames, 2) in radii, and their `radii` in cycles per pixel.
    """
    amplitudes, kept, floors = frames
    levers = amplitudes.new_tensor(np.insert(centres, 2, 1, axis=2)).mT
    sums = amplitudes.new_zeros(len(levers), 3, amplitudes[0, 0].numel())
    for block in blocks(amplitudes.shape[1]):
        light = amplitudes[:, block].square().sub_(floors).flatten(2)
        if kept is not None:
            known = kept[:, block].flatten(2)
            means = (light * known).sum(2, keepdim=True) / known.sum(2, keepdim=True)
            light = light.where(known, means)
        sums.baddbmm_(levers[..., block], light)
    moments, light = sums.unflatten(2, amplitudes.shape[2:]).split(2, 1)
    mean = light.clamp_(min=0).mean((2, 3), keepdim=True) + 1e-12
    moments = moments - light * moments.mean((2, 3), keepdim=True) / mean
    deflections = moments / (light + DARK_SHARE * mean)
    sizes = deflections.square().sum(1, keepdim=True)
    down, across = (deflections * sizes / (sizes + SLIGHT_RADII**2)).unbind(1)
    return integrated(
        torch.pi * radii[0] * (down[:, 1:] + down[:, :-1]),
        torch.pi * radii[1] * (across[..., 1:] + across[..., :-1]),
        SLOWEST_RADII * float(radii.mean()),
    )


def integrated(down: Tensor, across: Tensor, slowest: float = 0.0) -> Tensor:
    """The (..., rows, columns) phase whose steps come closest to these, by least squares.

    Waves of fewer cycles per pixel than `slowest` fade.
    """
    divergence = pad(down, (0, 0, 1, 1)).diff(dim=-2) + pad(across, (1, 1)).diff()
    rows, columns = divergence.shape[-2:]
    mirrored = torch.cat([divergence, divergence.flip(-2)], -2)
    spectrum = torch.fft.rfft2(torch.cat([mirrored, mirrored.flip(-1)], -1))
    along_rows = torch.fft.fftfreq(2 * rows, 1 / torch.pi, device=down.device).sin()
    along_columns = torch.fft.rfftfreq(2 * columns, 1 / torch.pi, device=down.device).sin()
    laplacian = -4 * (along_rows[:, None].square() + along_columns.square())
    laplacian -= (2 * torch.pi * slowest) ** 2
    phase: Tensor = torch.fft.irfft2(spectrum / laplacian.where(laplacian < 0, torch.inf))
    return phase[..., :rows, :columns]
