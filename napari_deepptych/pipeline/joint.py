"""Several sparse stacks under one class prior, solved as one batch.

Alone, each spends its time on calls and not on arithmetic.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..acquisition import Acquisition
from ..devices import choose_device
from ..forward.model import Model
from ..methods.deep_ptych import count_starts
from ..methods.deep_ptych_plus import fall_back
from ..methods.problem import Problem, Step
from ..methods.table import SOLVERS
from ..priors.prior import ClassPrior, Prior
from ..progress import Progress, relayed
from ..settings import Settings
from .method_run import MethodRun
from .sizing import batch_size, choose_upsample

# Stacks that keep more of their samples than this gain nothing from a batch.
MOST_KEPT = 0.05


class _Member(NamedTuple):
    run: MethodRun
    place: int
    problem: Problem

    def joins(self, other: _Member) -> bool:
        ours, theirs = self.run.acquisition, other.run.acquisition
        return (
            other.problem.start is None
            and self.problem.start is None
            and (ours.frame_shape, ours.specimen) == (theirs.frame_shape, theirs.specimen)
            and self.problem.settings == other.problem.settings
            and self.run.optics_of(self.place) == other.run.optics_of(other.place)
            and len(self.problem.models) == len(other.problem.models)
            and all(map(Model.joins, self.problem.models, other.problem.models, strict=True))
        )


def joint_size(acquisition: Acquisition, settings: Settings, prior: Prior | None) -> int:
    """How many stacks like this one are best solved together."""
    if not (
        isinstance(prior, ClassPrior)
        and settings.chosen_method in ("deep-ptych", "deep-ptych+")
        and (settings.objective, settings.optimiser) == ("weighted", "lbfgs")
        and not (settings.white_level or settings.examine)
        and (acquisition.specimen != "complex" or prior.shape[0] == 2)
        and count_starts(settings, acquisition.specimen) == 1
        and np.count_nonzero(acquisition.measured) <= MOST_KEPT * acquisition.frames.size
    ):
        return 1
    frames, upsample = acquisition.frames, choose_upsample(acquisition, settings.upsample, prior)
    return batch_size(frames.shape, frames.itemsize, upsample, choose_device(settings.device))


def solve_jointly(runs: Sequence[MethodRun]) -> Generator[Progress]:
    """Solve what these runs have in common. Iterating each one then does what is left."""
    groups: list[list[_Member]] = []
    for run in runs:
        yield from relayed(run.calibrating(), lambda step: step._replace(fraction=0.0))
        for member in (_Member(run, *one) for one in enumerate(run.problems) if one[1].energy):
            group = next((group for group in groups if member.joins(group[0])), [])
            groups += [] if group else [group]
            group.append(member)
    for index, group in enumerate(groups):
        for step in _solve(group) if group[1:] else ():
            yield step._replace(fraction=(index + step.fraction) / len(groups))


def _solve(group: list[_Member]) -> Iterator[Progress]:
    """Those that the prior does not suit fall back together, or if they have a phase, alone."""
    first = group[0].problem
    method = first.settings.chosen_method
    fields, unsuited = (yield from _together(group, SOLVERS[method])), defaultdict(list)
    for member, field in zip(group, fields, strict=True):
        if member.problem.prior_fits or method == "deep-ptych":
            member.run.adopt(member.place, field)
        elif first.specimen == "amplitude":
            unsuited[member.problem.ample].append(member)
    for alike in unsuited.values():
        steps = relayed(_together(alike, fall_back), lambda step: step._replace(fraction=1.0))
        for member, field in zip(alike, (yield from steps), strict=True):
            member.run.adopt(member.place, field)


def _together(
    group: list[_Member], solve: Callable[[Problem], Iterator[Step]]
) -> Generator[Progress, None, Sequence[Tensor]]:
    joint = Problem.joined([member.problem for member in group])
    energy = sum(one.energy for one in joint.members)
    for step in solve(joint):
        yield Progress(step.stage, min(1, step.fraction), math.sqrt(step.misfit / energy))
    return step.field().chunk(len(group))
