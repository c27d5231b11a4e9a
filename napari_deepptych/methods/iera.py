"""IERA (Holloway et al. 2016): impose the measured magnitudes, then solve for the spectrum.

With unmeasured pixels left free, v = u + M(y·u/|u| − u), and the least-squares spectrum is

    X ← X − Aᴴ(u − y·u/|u|) / (Σ|P|² + τ).

On a subsampled stack that step is too short by about the share kept, so it is stretched to the
longest stable length and given momentum.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..forward.model import Model, field_of, spectrum_of
from .problem import Problem, Step

AMPLE_STEPS, SCARCE_STEPS = 40, 200
TAU = 0.05  # as a share of the typical Σ|P|²
MOMENTUM = 0.9
POWER_ITERATIONS = 6


def solve(problem: Problem) -> Iterator[Step]:
    """Alternate the two projections, and the specimen's own, on a single channel."""
    (model,) = problem.models
    spectrum = problem.first_spectrum()

    def field() -> Tensor:
        return field_of(spectrum)

    yield from problem.sweeps(spectrum)
    stride = 1 / (problem.coverage + TAU * problem.density * spectrum.numel())
    stride /= max(1.0, 1.2 * _largest_gain(model, stride, problem.settings.seed))
    steps = problem.budget(AMPLE_STEPS if problem.ample else SCARCE_STEPS)
    previous = spectrum
    for step in range(steps):
        ahead = spectrum + min(MOMENTUM, step / (step + 3)) * (spectrum - previous)
        misfit, slope = model.misfit_and_slope(ahead)
        previous, spectrum = (
            spectrum,
            spectrum_of(problem.constrained(field_of(ahead - stride * slope))),
        )
        yield Step("Projecting", (step + 1) / steps, float(misfit), field)


def _largest_gain(model: Model, stride: Tensor, seed: int) -> float:
    """The largest eigenvalue of stride·AᴴA, by power iteration."""
    random = torch.Generator().manual_seed(seed)
    vector = torch.randn(stride.shape, dtype=torch.cfloat, generator=random).to(model.device)
    for _ in range(POWER_ITERATIONS):
        vector = stride * model.normal(vector / vector.norm())
    return float(vector.norm())
