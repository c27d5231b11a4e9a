"""`napari-deepptych export`."""

from pathlib import Path
from typing import Annotated

import typer

from .flags import Overwrite


def export(
    field: Annotated[Path, typer.Argument(help="What the field command wrote.")],
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The pyramidal OME-TIFF.")],
    overwrite: Overwrite = False,
) -> None:
    """Copy every level of a whole field into one file."""
    from ..io.ome_zarr import read_field

    read_field(field).save(output, overwrite=overwrite)
    typer.echo(f"Saved {output}")
