"""`napari-deepptych choose`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import napari_deepptych as dp

from ..errors import InputError
from ..io.contents import Stack
from .flags import Overwrite, with_flags
from .inputs import INSTRUMENT_FLAGS, chosen_optics


@with_flags("instrument_flags", INSTRUMENT_FLAGS)
def choose(
    budget: Annotated[int, typer.Argument(help="The number of frames that there is time for.")],
    *,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save the instrument of just those frames."),
    ] = None,
    overwrite: Overwrite = False,
    instrument_flags: dict[str, Any],
) -> None:
    """Print the frames to record, counted from 0."""
    optics = chosen_optics(instrument_flags, Stack(np.empty(0)))
    if optics is None:
        raise InputError("Describe the instrument: --instrument FILE, or --grid and its fellows.")
    frames = dp.choose_frames(optics, budget)
    if output:
        dp.save_optics(optics.of_frames(frames), output, overwrite=overwrite)
    typer.echo(" ".join(map(str, frames)))
