"""A field with no generator behind it, moved through its spectrum."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..forward.descent import Unknowns
from ..forward.model import field_of, spectrum_of
from ..forward.slow_phase import SlowPhase
from .objective import Objective, squared_norm

# Frequencies that few samples see move as if this share of the typical number saw them.
DAMPING = 0.2


class FreeField:
    """The estimate of a method that assumes no class of images.

    The channels of a problem's members lie end to end. Members must have no phase.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective, problem = objective, objective.problem
        self.spectrum = problem.first_spectrum()
        self.unknowns: Unknowns = {}
        self.passband = torch.ones_like(self.spectrum.real)
        if problem.specimen == "complex":  # claim no detail beyond the synthetic aperture
            every = [model.all_windows for model in problem.models]
            ones = self.passband.new_ones(len(every[0].index))
            self.passband *= torch.stack([windows.coverage(ones) > 0 for windows in every])
        self.slow = None
        if problem.specimen != "amplitude":
            self.slow = SlowPhase(self.spectrum, problem.models[0].windows.size)

    def field(self) -> Tensor:
        """(channels, rows, columns): the estimate so far."""
        return self._estimate(self.unknowns)[0].flatten(0, 1)

    def misfits(self) -> np.ndarray:
        """The summed squared residual of each member."""
        problem = self.objective.problem
        return problem.least(problem.misfit(self._estimate(self.unknowns)[1]))

    def restart(self, field: Tensor) -> None:
        """Go on from another field."""
        self.spectrum = spectrum_of(field) * self.passband

    def descend(
        self, steps: int, anchor: Tensor | None = None, pull: float = 0.0
    ) -> Iterator[float]:
        """Minimise the objective plus pull·‖x − anchor‖², yielding the misfit after each step."""
        objective, problem = self.objective, self.objective.problem
        pixels = self.spectrum[0].numel()
        # In these units a step of Adam moves a pixel by about its learning rate.
        shares = torch.cat([one.coverage / one.density for one in problem.each])
        curvature = shares + (DAMPING + pull / problem.density) * pixels
        self.reach = (self.passband * curvature.rsqrt()).to(torch.cfloat)
        self.unknowns = {"change": torch.view_as_real(torch.zeros_like(self.spectrum))}
        unit = problem.for_batch(objective.variances / problem.densities)
        if self.slow and anchor is None:
            self.unknowns["slow"] = torch.zeros_like(self.slow.reach)
        target = None if anchor is None else spectrum_of(anchor) * self.passband

        def loss(values: Unknowns) -> Tensor:
            fields, spectra = self._estimate(values)
            total = objective(fields, spectra)
            if problem.specimen != "complex" or problem.white:
                total = total + objective.trespass(fields)
            if target is not None:
                total = total + squared_norm(spectra - target) * (
                    pull * pixels / 2 / objective.variance
                )
            return total * unit

        for _ in objective.minimise(loss, self.unknowns, steps):
            yield objective.misfit
        self.spectrum, self.unknowns = self._estimate(self.unknowns)[1].flatten(0, 1), {}

    def _estimate(self, values: Unknowns) -> tuple[Tensor, Tensor]:
        spectra = self.spectrum
        if values:
            spectra = torch.addcmul(spectra, self.reach, torch.view_as_complex(values["change"]))
        if self.slow and "slow" in values:
            turned = self.slow.applied(field_of(spectra), values["slow"])
            spectra = spectrum_of(turned) * self.passband
        spectra = spectra.view(-1, len(self.objective.problem.models), *spectra.shape[1:])
        fields = field_of(spectra)
        if self.objective.problem.specimen == "amplitude":
            return fields.real, spectrum_of(fields.real)
        return fields, spectra
