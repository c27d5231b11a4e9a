"""Whether a result can be relied on, and why."""

import math

from torch import Tensor

from ..methods.problem import Problem
from ..priors.prior import ClassPrior

# Beyond the noise, a residual of this share of the signal means the model is wrong.
MAX_UNEXPLAINED = 0.25
# Fewer samples per unknown than this can be fitted by many different images.
MIN_REDUNDANCY = 2.0


def judge(problem: Problem, field: Tensor) -> tuple[bool, str]:
    """Return the verdict on a finished (channels, rows, columns) field, and its reason."""
    if problem.prior_fits is False:
        return False, (
            "The prior does not suit this specimen, so the picture shows the prior and not the "
            "data. Use deep-ptych+, fp-tv or another prior."
        )
    unexplained = math.sqrt(problem.unexplained(field[None]) / problem.energy)
    if unexplained > MAX_UNEXPLAINED:
        return False, (
            f"The result leaves {unexplained:.0%} of the signal unexplained, beyond the noise. "
            "Check the instrument, the kind of specimen, and whether the frames are intensities."
        )
    redundancy, suits = problem.redundancy, ""
    if problem.prior_fits and isinstance(problem.prior, ClassPrior):
        redundancy = problem.samples / problem.prior.starts.shape[1]  # the latent is the unknown
        suits = "The prior suits the specimen. "
    if redundancy < MIN_REDUNDANCY:
        return False, (
            f"There are only {redundancy:.1f} samples for each unknown, so other images fit them "
            "as well. Keep more samples, or use a prior of the specimen's class."
        )
    support = f"{redundancy:.0f} samples for each unknown"
    return True, f"{suits}The result explains the frames, with {support}."
