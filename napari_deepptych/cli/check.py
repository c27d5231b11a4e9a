"""`napari-deepptych check`."""

from typing import Any

import typer

import napari_deepptych as dp

from .inputs import StackPath, open_acquisition, with_stack_flags


@with_stack_flags
def check(stack: StackPath, *, recording: dict[str, Any], instrument_flags: dict[str, Any]) -> None:
    """Print the findings, and exit with status 1 if the stack does not pass."""
    checked = dp.check(open_acquisition(stack, instrument_flags, recording))
    typer.echo(checked)
    if not checked.ok:
        raise typer.Exit(1)
