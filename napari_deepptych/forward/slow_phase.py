"""Slowly varying phase as an unknown of its own.

The frames fix it so weakly that a descent on the spectrum alone needs hundreds of steps for it.
"""

import torch
from torch import Tensor

from ..optics.instruments import Shape
from .model import TINY_POWER, power

# Its cosines reach this many pupil radii into the spectrum. Faster phase needs no help.
SPAN = 0.4
# A cosine at f radii moves STRIDE / (f + SLOWEST) times as far as a sample of the spectrum does.
STRIDE, SLOWEST = 0.7, 0.05


class SlowPhase:
    """Cosines along rows and columns, scaled to the misfit's curvature along each."""

    def __init__(self, spectrum: Tensor, window: Shape) -> None:
        self.waves, frequencies = [], []
        for side, samples in zip(spectrum.shape[-2:], window, strict=True):
            orders = torch.arange(SPAN * samples, device=spectrum.device)
            places = torch.arange(side, device=spectrum.device)[:, None] + 0.5
            waves = torch.cos(torch.pi / side * places * orders)
            self.waves.append(waves / waves.norm(dim=0))
            frequencies.append(orders / samples)
        frequency = frequencies[0][:, None].hypot(frequencies[1])
        self.reach = STRIDE / (frequency + SLOWEST) * (power(spectrum).sum() + TINY_POWER).rsqrt()

    def applied(self, fields: Tensor, weights: Tensor) -> Tensor:
        """The fields with these cosines, shaped like `reach`, added to their phase."""
        phase = self.waves[0] @ (weights * self.reach) @ self.waves[1].T
        return fields * torch.complex(phase.cos(), phase.sin())
