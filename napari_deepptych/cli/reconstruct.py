"""`napari-deepptych reconstruct`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import napari_deepptych as dp

from ..acquisition import Acquisition
from ..io.instruments import save_optics
from ..result import Reconstruction
from ..settings import Settings
from .flags import Overwrite
from .inputs import InstrumentOutput, StackPath, open_acquisition, require_outputs, with_run_flags
from .running import follow, save


@with_run_flags
def reconstruct(
    stack: StackPath,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The result, as OME-TIFF.")],
    save_instrument: InstrumentOutput = None,
    overwrite: Overwrite = False,
    settings: dict[str, Any],
    recording: dict[str, Any],
    instrument_flags: dict[str, Any],
) -> None:
    """Reconstruct a stack to a file, having refused an unusable output first."""
    require_outputs(stack, output, save_instrument, overwrite=overwrite)
    chosen = Settings(**settings)
    acquisition = open_acquisition(stack, instrument_flags, recording)
    result = reconstruct_to(output, acquisition, chosen, overwrite=overwrite)
    if save_instrument:
        save_optics(result.optics, save_instrument, overwrite=overwrite)


def reconstruct_to(
    output: Path, acquisition: Acquisition, settings: Settings, *, overwrite: bool
) -> Reconstruction:
    """Run with a progress bar, print the report and save the result."""
    from ..io.tiff import require_tiff_name

    require_tiff_name(output)
    run = dp.start_run(acquisition, settings)
    finished = follow(run, lambda step: f"{step.stage}, misfit {step.misfit:.3g}")
    result = run.result()
    typer.echo(result.report)
    save(result, output, finished=finished, overwrite=overwrite)
    return result
