"""`napari-deepptych series`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import InputError
from ..settings import Settings
from .field import Address, Afresh
from .inputs import chosen_optics, recording_fields, with_run_flags
from .running import INTERRUPTED, follow


@with_run_flags
def series(
    stacks: Annotated[
        list[Path],
        typer.Argument(help="Several stacks, one folder of stacks, or one file that holds many."),
    ],
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    cluster: Address = None,
    overwrite: Afresh = False,
    settings: dict[str, Any],
    recording: dict[str, Any],
    instrument_flags: dict[str, Any],
) -> None:
    """Reconstruct every stack, print a line on each, and fail at the end if any did."""
    from ..fields.series import SeriesRun

    run = SeriesRun(
        stacks if stacks[1:] else stacks[0],
        output,
        Settings(**settings),
        optics=partial(chosen_optics, instrument_flags),
        recording=recording_fields(recording),
        cluster=cluster,
        overwrite=overwrite,
    )
    finished = follow(run, lambda step: step.stage)
    run.close()
    for entry in run.entries:
        typer.echo(entry)
    if not finished:
        raise typer.Exit(INTERRUPTED)
    if any(entry.error for entry in run.entries):
        raise InputError(run.summary())
    typer.echo(run.summary())
