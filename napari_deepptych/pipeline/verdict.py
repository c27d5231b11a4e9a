"""Whether a result can be relied on, and why."""

import math

from torch import Tensor

from ..methods.problem import Problem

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
    if problem.prior_fits:
        return True, "The prior suits the specimen, and the result explains the frames."
    if problem.redundancy < MIN_REDUNDANCY:
        return False, (
            f"There are only {problem.redundancy:.1f} samples for each unknown, so other images "
            "fit them as well. Keep more samples, or use a prior."
        )
    return True, (
        f"The result explains the frames, with {problem.redundancy:.0f} samples for each unknown."
    )
