"""FP + (TV): the misfit plus total variation, with no class of images assumed."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..forward.descent import Unknowns
from ..forward.model import field_of, spectrum_of
from .objective import Objective
from .problem import Problem, Step

STAGES = 6
# Steps in all for a stack with samples to spare, and for one that only just fixes the image.
AMPLE_STEPS, SCARCE_STEPS, AMPLE_REDUNDANCY = 90, 420, 4.0
# Frequencies that few samples see move as if this share of the typical number saw them.
DAMPING = 0.2
SOFTNESS = 1.0


def solve(problem: Problem) -> Iterator[Step]:
    """Descend in stages, each weighted by the noise that the one before has left."""
    spectrum = problem.first_spectrum()
    for _ in problem.sweeps(spectrum):
        yield Step("First estimate", 0.0, problem.energy, lambda: field_of(spectrum))

    pixels = spectrum[0].numel()
    reach = (problem.coverage + DAMPING * problem.density * pixels).rsqrt()
    if problem.specimen == "complex":  # claim no detail beyond the synthetic aperture
        windows = [model.all_windows for model in problem.models]
        reach *= torch.stack([w.coverage(reach.new_ones(len(w.index))) > 0 for w in windows])
    # In these units a step of Adam moves a pixel by about its learning rate.
    reach = (reach * problem.density**0.5).cfloat()
    objective = Objective(problem, tv_share=0.0 if problem.settings.tv_weight == 0 else 1.0)
    unknowns = {"change": torch.view_as_real(torch.zeros_like(spectrum[None]))}

    def estimate(values: Unknowns) -> tuple[Tensor, Tensor]:
        spectra = torch.addcmul(spectrum, reach, torch.view_as_complex(values["change"]))
        fields = field_of(spectra)
        if problem.specimen == "amplitude":
            return fields.real, spectrum_of(fields.real)
        return fields, spectra

    def loss(values: Unknowns) -> Tensor:
        fields, spectra = estimate(values)
        total = objective(fields, spectra)
        if problem.specimen != "complex" or problem.white:
            total = total + objective.trespass(fields)
        return total * (objective.variance / problem.density)

    steps = problem.budget(AMPLE_STEPS if problem.redundancy > AMPLE_REDUNDANCY else SCARCE_STEPS)
    stages = 1 if objective.poster else min(STAGES, steps)
    for stage in range(stages):
        objective.softness = SOFTNESS if stage < stages // 2 and problem.redundancy < 4 else 0.0
        misfit = float(problem.misfit(estimate(unknowns)[1]))
        objective.learn_noise(misfit, problem.samples / problem.redundancy if stage else 0)
        for step, _ in enumerate(objective.minimise(loss, unknowns, steps // stages)):
            fraction = stage / stages + (step + 1) / steps
            yield Step(
                "Fitting", fraction, float(objective.misfits), lambda: estimate(unknowns)[0][0]
            )
