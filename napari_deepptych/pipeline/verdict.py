"""Whether a result can be relied on, and why."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..forward.residuals import Residuals
from ..methods.problem import Problem
from ..priors.prior import ClassPrior
from ..result import Report

Verdict = tuple[bool, str]

# Beyond the noise, a residual of this share of the signal means the model is wrong.
MAX_UNEXPLAINED = 0.25
# Fewer samples per unknown than this can be fitted by many different images.
MIN_REDUNDANCY = 2.0


def judge(residuals: Residuals, redundancy: float, noise: float | None = None) -> Verdict:
    """The verdict on a finished field, from the samples that it had for each unknown."""
    unexplained = math.sqrt(residuals.unexplained(noise) / residuals.energies.sum())
    if not unexplained <= MAX_UNEXPLAINED:
        return False, (
            f"The result leaves {unexplained:.0%} of the signal unexplained, beyond the noise. "
            "Check the instrument, the kind of specimen, and whether the frames are intensities."
        )
    if redundancy < MIN_REDUNDANCY:
        return False, (
            f"There are only {redundancy:.1f} samples for each unknown, so other images fit them "
            "as well. Keep more samples, or use a prior of the specimen's class."
        )
    return True, f"The result explains the frames, with {redundancy:.0f} samples for each unknown."


def judge_problem(problem: Problem, residuals: Residuals) -> Verdict:
    """The verdict on a method's result, which a prior may have shaped."""
    if problem.prior_fits is False:
        return False, (
            "The prior does not suit this specimen, so the picture shows the prior and not the "
            "data. Use deep-ptych+, fp-tv or another prior."
        )
    if not (problem.prior_fits and isinstance(problem.prior, ClassPrior)):
        return judge(residuals, problem.redundancy, problem.noise)
    redundancy = problem.samples / problem.prior.starts.shape[1]  # the latent is the unknown
    trusted, reason = judge(residuals, redundancy, problem.noise)
    return trusted, "The prior suits the specimen. " * trusted + reason


def report_on(
    residuals: Sequence[Residuals],
    used: Sequence[np.ndarray],
    count: int,
    verdicts: Sequence[Verdict],
    **others: Any,
) -> Report:
    """Report the worst verdict; a run that has none was stopped.

    `residuals`, end to end, are those of the frames that `used` lists for each channel of `count`.
    """
    squares, energies, _ = np.concatenate([one[:3] for one in residuals], axis=1)
    misfits = np.full(len(used) * count, None)
    places = np.concatenate([frames + channel * count for channel, frames in enumerate(used)])
    misfits[places] = np.sqrt(squares / np.maximum(energies, 1e-12)).tolist()
    trusted, reason = min(verdicts, default=(False, "The run was stopped before it had finished."))
    return Report(
        trusted=trusted,
        reason=reason,
        misfit=math.sqrt(squares.sum() / energies.sum()),
        stopped=not verdicts,
        frame_misfits=tuple(misfits),
        **others,
    )
