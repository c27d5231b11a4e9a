"""What an estimate leaves of each frame, and how much of that is noise."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

# Picking the dimmest frames picks those whose noise came out low, by up to this factor.
NOISE_MARGIN = 1.1
# The root of a count varies most at about one photon: this many times more than in good light.
SHOT_PEAK = 1.5


class Residuals(NamedTuple):
    """Sums over the measured pixels of each frame that has any."""

    squares: np.ndarray  # Σ (prediction − y)²
    energies: np.ndarray  # Σ y²
    counts: np.ndarray
    shot_variance: float = 0.0  # that of a bright sample, where photons are counted

    @classmethod
    def read(cls, squares: Tensor, energies: Tensor, counts: Tensor, shot: float = 0.0) -> Self:
        """Fetch the three from their device at once."""
        sums = torch.stack([squares, energies, counts]).cpu().double().numpy()
        return cls(sums[0], sums[1], sums[2], shot)

    def noise_variance(self, stated: float | None) -> float:
        """The noise's variance, unless its deviation is stated."""
        return self._noise(stated)[0]

    def unexplained(self, stated_noise: float | None) -> float:
        """The misfit that noise cannot account for."""
        variance, margin = self._noise(stated_noise)
        return max(0.0, float(self.squares.sum() - margin * variance * self.counts.sum()))

    def _noise(self, stated: float | None) -> tuple[float, float]:
        """The noise's variance, and the factor by which chance may have lowered it.

        Noise is alike in all frames, whereas a wrong image shows most in the bright ones. So
        the dimmest frames' residual is taken for the noise. Counted photons are the exception:
        there, it is whatever part of each frame's residual shot noise can explain.
        """
        dim = (self.energies / self.counts).argsort(stable=True)[: len(self.counts) // 2]
        if stated is not None or not len(dim):
            return (stated or 0.0) ** 2, 1.0
        samples = float(self.counts[dim].sum())
        shot = np.minimum(self.squares, SHOT_PEAK * self.shot_variance * self.counts)
        variance = float(max(self.squares[dim].sum() / samples, shot.sum() / self.counts.sum()))
        return variance, NOISE_MARGIN + 4 * samples**-0.5
