"""CoPRAM (Jagatap et al. 2018): fix the phases, then find a sparse image by CoSaMP."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..forward.model import field_of, spectrum_of
from .bases import make_basis
from .problem import Problem, Step

# Fresh phases help more than further CoSaMP rounds on stale ones.
PHASE_UPDATES, COSAMP_ROUNDS, CG_STEPS = 20, 2, 5


def solve(problem: Problem) -> Iterator[Step]:
    """Alternate phases and sparse least squares on a single channel."""
    (model,) = problem.models
    spectrum = problem.first_spectrum()
    yield from problem.sweeps(spectrum)
    basis = make_basis(problem.settings.basis or "dct", model.shape, model.device)
    sparsity = problem.settings.sparsity
    terms = basis.analyse(field_of(spectrum))

    def pulled_back(spectrum: Tensor) -> Tensor:
        image = field_of(spectrum)
        return basis.analyse(
            image.real.to(torch.cfloat) if problem.specimen == "amplitude" else image
        )

    def normal(terms: Tensor) -> Tensor:
        return pulled_back(model.normal(spectrum_of(basis.synthesise(terms))))

    updates = problem.budget(PHASE_UPDATES)
    for update in range(updates):
        field = problem.allowed_field(basis.synthesise(terms))
        terms = basis.analyse(field)
        misfit, slope = model.misfit_and_slope(spectrum_of(field))
        step = Step("Sparse fitting", update / updates, float(misfit), field.clone)
        # Aᴴ(y·phase), less AᴴA of the estimate: the correlations of what is left to explain.
        left, linearised = pulled_back(-slope), terms
        for _ in range(COSAMP_ROUNDS):
            support = basis.largest(terms, sparsity)
            terms = terms * support
            correlations = left - normal(terms - linearised)
            support = support | basis.largest(correlations, 2 * sparsity)
            for change in _conjugate_gradients(normal, correlations, support):
                terms = terms + change
                yield step
    terms = terms * basis.largest(terms, sparsity)
    yield step._replace(fraction=1.0, field=lambda: basis.synthesise(terms))


def _conjugate_gradients(
    normal: Callable[[Tensor], Tensor], target: Tensor, support: Tensor
) -> Iterator[Tensor]:
    """Yield the increments that solve normal(x) = target within the support."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return torch.vdot(a.flatten(), b.flatten()).real + 1e-30

    direction = residual = target * support
    energy = dot(residual, residual)
    for _ in range(CG_STEPS):
        image = normal(direction) * support
        length = energy / dot(direction, image)
        yield length * direction
        residual = residual - length * image
        previous, energy = energy, dot(residual, residual)
        direction = residual + energy / previous * direction
