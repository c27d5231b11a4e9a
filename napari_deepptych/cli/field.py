"""`napari-deepptych field`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..io.instruments import save_optics
from ..settings import Settings
from .inputs import InstrumentOutput, StackPath, open_acquisition, require_outputs, with_run_flags
from .running import INTERRUPTED, follow

Address = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A dask scheduler, like tcp://host:8786, to work on."),
]
Afresh = Annotated[
    bool, typer.Option("--overwrite", help="Start afresh, replacing the output if it exists.")
]


@with_run_flags
def field(
    stack: StackPath,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The field, as NAME.ome.zarr.")],
    save_instrument: InstrumentOutput = None,
    cluster: Address = None,
    overwrite: Afresh = False,
    settings: dict[str, Any],
    recording: dict[str, Any],
    instrument_flags: dict[str, Any],
) -> None:
    """Reconstruct a stack tile by tile, having refused an unusable output first."""
    from ..fields.stored import FieldRun, require_field_path

    require_field_path(output)
    require_outputs(stack, save_instrument, overwrite=overwrite)
    chosen = Settings(**settings)
    acquisition = open_acquisition(stack, instrument_flags, recording)
    run = FieldRun(acquisition, output, chosen, cluster=cluster, overwrite=overwrite)
    if run.tiles:
        typer.echo(f"Resuming after {len(run.tiles)} of {len(run.plan.places)} tiles.", err=True)
    follow(run, lambda step: step.stage)
    run.close()
    result = run.result()
    typer.echo(result.report)
    if result.report.stopped:
        typer.echo(f"To resume {output}, repeat the command without --overwrite.")
        raise typer.Exit(INTERRUPTED)
    typer.echo(f"Saved {output}")
    if save_instrument:
        save_optics(result.optics, save_instrument, overwrite=overwrite)
