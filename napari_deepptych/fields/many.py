"""Many stacks in memory, each reconstructed as if it were alone."""

import os
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..acquisition import Acquisition
from ..errors import InputError
from ..pipeline.joint import joint_size
from ..pipeline.run import named_prior, prior_in_use
from ..priors.prior import Prior
from ..progress import finish
from ..result import Reconstruction
from ..settings import Settings
from .tiled import needs_tiles, start_run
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
    try:
        while len(results) < len(stacks):
            batch = _first_batch(stacks[len(results) :], chosen, prior)
            for outcome in finish(solving(batch, chosen, prior, False)) if batch else ():
                if isinstance(outcome, Exception):
                    raise outcome
                results.append(outcome)
            if not batch:
                run = start_run(stacks[len(results)], chosen, prior)
                deque(run, 0)
                results.append(run.result())
    except InputError as error:
        raise InputError(f"Stack {len(results)}: {error}") from None
    return results


def _first_batch(
    stacks: list[Acquisition], settings: Settings, prior: Prior | None
) -> list[Acquisition]:
    """The leading stacks that are solved together; none if the first goes alone."""
    batch: list[Acquisition] = []
    with suppress(InputError):  # such a stack is refused when its own turn comes
        for stack in stacks:
            size = 1 if needs_tiles(stack, settings, prior) else joint_size(stack, settings, prior)
            if size <= max(1, len(batch)):
                break
            batch.append(stack)
    return batch
