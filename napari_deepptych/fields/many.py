"""Many stacks in memory, each reconstructed as if it were alone."""

import os
from collections import deque
from collections.abc import Iterable
from typing import Any

from ..acquisition import Acquisition
from ..errors import InputError
from ..pipeline.joint import joint_size
from ..pipeline.run import named_prior, prior_in_use
from ..priors.prior import Prior
from ..progress import finish
from ..result import Reconstruction
from .tiled import start_run
from .tiles import solving


def reconstruct_many(
    acquisitions: Iterable[Acquisition],
    method: str | None = None,
    prior: str | os.PathLike[str] | Prior | None = None,
    **settings: Any,
) -> list[Reconstruction]:
    """Do what `reconstruct` does for each stack. Sparse ones under a class prior go in batches."""
    chosen, prior = named_prior(prior, {"method": method, **settings})
    prior, results = prior_in_use(chosen, prior), list[Reconstruction]()
    stacks = list(acquisitions) if isinstance(acquisitions, Iterable) else [None]
    if not all(isinstance(stack, Acquisition) for stack in stacks):
        raise InputError("Give a list of Acquisitions. For a single one, use reconstruct.")
    while waiting := stacks[len(results) :]:
        try:
            batch = waiting[: joint_size(waiting[0], chosen, prior)]
            for outcome in finish(solving(batch, chosen, prior, False)) if batch[1:] else ():
                if isinstance(outcome, Exception):
                    raise outcome
                results.append(outcome)
            if not batch[1:]:
                run = start_run(batch[0], chosen, prior)
                deque(run, 0)
                results.append(run.result())
        except InputError as error:
            raise InputError(f"Stack {len(results)}: {error}") from None
    return results
