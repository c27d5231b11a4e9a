"""What every method is given, and how each one reports back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..acquisition import Specimen
from ..forward.model import TINY_POWER, Model, Numbers, field_of, power, spectrum_of
from ..forward.residuals import Residuals
from ..forward.sweeps import flat_spectrum, sweep
from ..priors.prior import Prior
from ..settings import Settings

EFFORT = {"fast": 0.4, "standard": 1.0, "thorough": 4.0}
SWEEPS = 2
AMPLE_REDUNDANCY = 3.0


def constrained(fields: Tensor, specimen: Specimen, white: float | None = None) -> Tensor:
    """The nearest fields that a specimen and a white level allow."""
    if specimen == "amplitude":
        return fields.real.clamp(0, white)
    if specimen == "complex" and white is None:
        return fields
    modulus = (power(fields) + TINY_POWER).sqrt()
    wanted = modulus.mean((-2, -1), keepdim=True) if specimen == "phase" else modulus
    return fields * (wanted.clamp(max=white or torch.inf) / modulus)


class Step(NamedTuple):
    """One step of a method. `field` gives the estimate so far, (channels, rows, columns).

    The channels of a problem's members lie end to end.
    """

    stage: str
    fraction: float
    misfit: float  # summed squared residual
    field: Callable[[], Tensor]


@dataclass
class Problem:
    """Channels that are solved together, on amplitudes of order 1."""

    models: list[Model]
    specimen: Specimen
    settings: Settings
    prior: Prior | None = None
    start: Tensor | None = None  # (channels, rows, columns)
    interior: tuple[slice, slice] = (slice(None), slice(None))
    white: float | None = None
    noise: float | None = None
    # Problems solved as one. Each has its own row of the batch, and its own noise and verdict.
    members: Sequence[Problem] = ()
    # Filled in by the method, which may also refit the backgrounds of the models:
    notes: list[str] = field(default_factory=list)
    prior_fits: bool | None = None  # None if no prior shaped the estimate

    @staticmethod
    def joined(members: Sequence[Problem]) -> Problem:
        """One problem of several that differ only in their samples, and whose models join."""
        channels = zip(*(member.models for member in members), strict=True)
        models = [channel[0].joined(channel) for channel in channels]
        return replace(members[0], models=models, members=members)

    @property
    def each(self) -> Sequence[Problem]:
        """The members, or else this problem alone."""
        return self.members or (self,)

    def for_batch(self, values: np.ndarray) -> Numbers:
        """One number for each member, in the form that a batch is multiplied by."""
        if not self.members:
            return float(values.item())
        return torch.tensor(values, dtype=torch.float32, device=self.models[0].device)

    def least(self, values: Tensor) -> np.ndarray:
        """Each member's lowest, of one value for each of a batch."""
        return np.asarray(values.cpu().numpy().reshape(len(self.each), -1).min(1), float)

    @property
    def samples(self) -> int:
        """The number of measured samples."""
        return sum(model.samples for model in self.models)

    @property
    def shot_variance(self) -> float:
        """The noise of a bright sample, where photons are counted; otherwise 0."""
        return max(model.shot_variance for model in self.models)

    @property
    def least_variance(self) -> float:
        """The noise that a sample is known to have at least."""
        return max(model.least_variance for model in self.models)

    @cached_property
    def energy(self) -> float:
        """Σ y²."""
        return sum(float(model.energies.sum()) for model in self.models)

    @cached_property
    def coverage(self) -> Tensor:
        """(channels, rows, columns): how many measured samples see each frequency.

        They are counted as if the guard band were measured like the interior.
        """
        return torch.stack([model.coverage for model in self.models]) / self.filled

    @cached_property
    def filled(self) -> float:
        """The share of the field that is its interior."""
        whole = self.models[0].coverage
        return whole[self.interior].numel() / whole.numel()

    @cached_property
    def density(self) -> float:
        """How much the misfit grows, per squared error of a pixel, at a typical seen frequency."""
        return float(self.coverage.sum() / self.coverage.count_nonzero()) / self.coverage[0].numel()

    @property
    def densities(self) -> np.ndarray:
        """The `density` of each member."""
        return np.array([one.density for one in self.each])

    @cached_property
    def redundancy(self) -> float:
        """Measured samples per real unknown inside the synthetic aperture."""
        unknowns = int(self.coverage.count_nonzero()) * (2 if self.specimen == "complex" else 1)
        return self.samples / max(1, unknowns * self.filled)

    @property
    def ample(self) -> bool:
        """Whether there are samples to spare, so that few steps are needed."""
        return self.redundancy > AMPLE_REDUNDANCY

    def budget(self, standard: int) -> int:
        """The steps to take in all, where standard effort takes `standard`."""
        return self.settings.steps or round(standard * EFFORT[self.settings.effort])

    def misfit(self, spectra: Tensor, softness: Numbers = 0.0) -> Tensor:
        """(batch, channels, rows, columns) to one summed squared residual each."""
        if len(self.models) == 1:
            return self.models[0].misfit(spectra.squeeze(1), softness)
        channels = zip(self.models, spectra.unbind(1), strict=True)
        return torch.stack([model.misfit(one, softness) for model, one in channels]).sum(0)

    def refit_backgrounds(self, spectrum: Tensor) -> None:
        """Give the frames back the stray light that calibration took for fine detail.

        Calibration has no prior. From this (channels, rows, columns) `spectrum`, a prior has
        removed that detail.
        """
        channels = zip(self.models, spectrum.split(1), strict=True)
        self.models = [model.with_backgrounds_for(one, model) for model, one in channels]

    def moments(self, fields: Tensor) -> Tensor:
        """`Model.moments` with the channels' frames end to end: (3, batch, frames)."""
        channels = zip(self.models, spectrum_of(fields).unbind(1), strict=True)
        return torch.cat([torch.stack(model.moments(one)) for model, one in channels], 2)

    def residuals(self, fields: Tensor) -> Residuals:
        """What one (1, channels, rows, columns) field leaves of each frame."""
        return self._residuals(self.moments(fields)[2, 0])

    def _residuals(self, squares: Tensor) -> Residuals:
        energies = torch.cat([model.energies for model in self.models])
        counts = torch.cat([model.counts for model in self.models])
        return Residuals.read(squares, energies, counts, self.shot_variance)

    def noise_variance(self, fields: Tensor) -> float:
        """The noise that the residual of such a field shows."""
        return self.residuals(fields).noise_variance(self.noise)

    def unexplained(self, fields: Tensor) -> np.ndarray:
        """The misfit of each member's field that noise cannot account for."""
        pairs = zip(self.each, self.moments(fields)[2], strict=True)
        return np.array([one._residuals(squares).unexplained(one.noise) for one, squares in pairs])

    def constrained(self, fields: Tensor) -> Tensor:
        """The nearest fields that the specimen and the white level allow."""
        return constrained(fields, self.specimen, self.white)

    def allowed_field(self, estimate: Tensor) -> Tensor:
        """A method's estimate, real or complex, as a complex field that meets the constraints."""
        return self.constrained(estimate.detach().to(torch.cfloat)).to(torch.cfloat)

    def first_spectrum(self) -> Tensor:
        """(channels, rows, columns): that of the start, or of a blank specimen."""
        if self.start is not None:
            return spectrum_of(self.start)
        return torch.cat([flat_spectrum(model) for one in self.each for model in one.models])

    def sweeps(self, spectrum: Tensor) -> Iterator[Step]:
        """Improve a blank `spectrum` in place, where whole frames were measured."""
        if self.start is None and not self.members:
            for model, channel in zip(self.models, spectrum.split(1), strict=True):
                for _ in range(SWEEPS):
                    for _ in sweep(model, channel):
                        yield Step("First estimate", 0.0, self.energy, lambda: field_of(spectrum))
