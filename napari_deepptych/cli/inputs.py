"""From the flags that describe an instrument and a recording to an acquisition."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import Field

from ..acquisition import Acquisition, Bayer, Kind, Specimen
from ..declaration import Declaration
from ..errors import InputError
from ..io.instruments import DESCRIPTIONS, build_optics, read_optics
from ..io.stacks import Stack, read_array, read_stack
from ..io.tables import read_table
from ..optics.instruments import Instrument

TABLES = {"illumination_na", "positions_mm", "centres_px"}
InstrumentOutput = Annotated[
    Path | None, typer.Option(help="Also save the instrument, as calibrated, to this file.")
]
StackPath = Annotated[
    Path, typer.Argument(help="A TIFF, MATLAB, NumPy or PtyLab file, or a folder of frames.")
]


class InstrumentFiles(Declaration):
    """What is too long to type."""

    instrument: Path | None = Field(
        default=None, description="An instrument file. Other flags change its values."
    )
    table: Path | None = Field(default=None, description="A CSV file of LED or camera positions.")
    grid: tuple[int, int] | None = Field(
        default=None, description="Cameras or LEDs along rows and along columns, like 9x9."
    )


class Recording(Declaration):
    """How the frames were recorded, where the file does not say."""

    kind: Kind | None = Field(
        default=None, description="What the frames hold; cameras record intensity."
    )
    specimen: Specimen | None = Field(default=None, description="What varies across the specimen.")
    mask: Path | None = Field(default=None, description="An image or stack, 0 where not measured.")
    dark: float | Path | None = Field(
        default=None, description="The dark level, or a dark frame's file."
    )
    flat: Path | None = Field(default=None, description="A frame of the empty field.")
    bayer: Bayer | None = Field(
        default=None, description="The filter pattern of raw colour frames."
    )


INSTRUMENT_FLAGS = dict(InstrumentFiles.model_fields)
for _description in DESCRIPTIONS:
    INSTRUMENT_FLAGS |= {
        name: field
        for name, field in _description.model_fields.items()
        if name not in INSTRUMENT_FLAGS.keys() | TABLES and "ndarray" not in str(field.annotation)
    }


def chosen_optics(flags: dict[str, Any], stack: Stack) -> Instrument | None:
    """The instrument that the flags describe, completed by what the stack states."""
    values = dict(flags)
    if "table" in values:
        values |= read_table(values.pop("table"))
    if "instrument" in values:
        return read_optics(values.pop("instrument"), **values)
    if stack.optics is not None and values.keys() <= type(stack.optics).model_fields.keys():
        return build_optics(stack.optics.changed() | values)
    if not values:
        return None
    if stack.grid and not values.keys() & {*TABLES, "counts"}:
        values.setdefault("grid", stack.grid)
    if stack.pixel_um and "magnification" not in values:
        values.setdefault("pixel_um", stack.pixel_um)
    return build_optics(values)


def recording_fields(flags: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `Acquisition` that the flags give, with their files read."""
    given = {name: value for name, value in Recording(**flags) if value is not None}
    return {name: read_array(v) if isinstance(v, Path) else v for name, v in given.items()}


def open_acquisition(
    path: Path, instrument: dict[str, Any], recording: dict[str, Any]
) -> Acquisition:
    """Read a stack, and say what the reader left out or assumed."""
    stack = read_stack(path)
    acquisition = stack.acquisition(chosen_optics(instrument, stack), **recording_fields(recording))
    for note in stack.notes:
        typer.echo(note, err=True)
    return acquisition


def require_other_file(output: Path, source: Path) -> None:
    """Not even --overwrite lets a command replace its own input."""
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(f"{output} is the input. Choose another name for the output.")
