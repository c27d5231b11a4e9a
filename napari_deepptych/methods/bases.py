"""Orthonormal bases in which an image may be sparse."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.fft
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ..forward.model import power

BLOCK = 4


class Basis(NamedTuple):
    """Coefficients from an image and back, chosen in squares of `group` × `group`."""

    analyse: Callable[[Tensor], Tensor]
    synthesise: Callable[[Tensor], Tensor]
    group: int = 1

    def largest(self, coefficients: Tensor, share: float) -> Tensor:
        """Mark the given share of (1, rows, columns) coefficients that holds the most energy."""
        energy = avg_pool2d(power(coefficients), self.group, ceil_mode=True)
        count = min(energy.numel(), max(1, round(share * energy.numel())))
        marks = torch.zeros_like(energy, dtype=torch.bool)
        marks.view(-1)[energy.flatten().topk(count, sorted=False).indices] = True
        marks = marks.repeat_interleave(self.group, 1).repeat_interleave(self.group, 2)
        return marks[:, : coefficients.shape[1], : coefficients.shape[2]]


def make_basis(name: str, shape: tuple[int, int], device: torch.device) -> Basis:
    """Build the pixel, block, fourier or dct basis for complex images."""
    if name == "fourier":
        return Basis(partial(torch.fft.fft2, norm="ortho"), partial(torch.fft.ifft2, norm="ortho"))
    if name == "dct":
        down, across = (
            torch.tensor(scipy.fft.dct(np.eye(n), axis=0, norm="ortho"), dtype=torch.cfloat).to(
                device
            )
            for n in shape
        )
        return Basis(lambda image: down @ image @ across.T, lambda terms: down.T @ terms @ across)
    return Basis(torch.clone, torch.clone, BLOCK if name == "block" else 1)
