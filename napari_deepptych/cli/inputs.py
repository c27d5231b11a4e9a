"""From the flags that describe an instrument and a recording to an acquisition."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import Field

from ..acquisition import Acquisition
from ..atomic import require_writable
from ..declaration import Declaration, can_be_typed
from ..errors import InputError
from ..io.contents import Stack
from ..io.instruments import DESCRIPTIONS, build_optics, read_optics
from ..io.tables import read_table
from ..optics.instruments import Instrument
from ..recording import Recording
from ..settings import Settings
from .flags import Command, with_flags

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


class RecordingFlags(Recording):
    """How the frames were recorded, where the file does not say."""

    dark: float | Path | None = Field(  # type: ignore[assignment]
        default=None, description="The dark level in the frames' units, or a dark frame's file."
    )
    flat: Path | None = Field(default=None, description="A frame of the empty field.")
    mask: Path | None = Field(default=None, description="An image or stack, 0 where not measured.")


INSTRUMENT_FLAGS = dict(InstrumentFiles.model_fields)
for _description in DESCRIPTIONS:
    INSTRUMENT_FLAGS |= {
        name: field
        for name, field in _description.model_fields.items()
        if name not in INSTRUMENT_FLAGS and can_be_typed(field)
    }


def with_stack_flags(command: Command) -> Command:
    """Give a command the flags of its parameters `recording` and `instrument_flags`."""
    command = with_flags("recording", RecordingFlags.model_fields)(command)
    return with_flags("instrument_flags", INSTRUMENT_FLAGS)(command)


def with_run_flags(command: Command) -> Command:
    """Give a command those flags, and the ones of its parameter `settings`."""
    return with_stack_flags(with_flags("settings", Settings.model_fields)(command))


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
    from ..io.stacks import read_array

    given = {name: value for name, value in RecordingFlags(**flags) if name in flags}
    return {name: read_array(v) if isinstance(v, Path) else v for name, v in given.items()}


def open_acquisition(
    path: Path, instrument: dict[str, Any], recording: dict[str, Any]
) -> Acquisition:
    """Read a stack, and say what the reader left out or assumed."""
    from ..io.stacks import read_stack

    stack = read_stack(path)
    acquisition = stack.acquisition(chosen_optics(instrument, stack), **recording_fields(recording))
    for note in stack.notes:
        typer.echo(note, err=True)
    return acquisition


def require_outputs(source: Path, *outputs: Path | None, overwrite: bool) -> None:
    """Refuse unusable outputs before the work. Not even --overwrite replaces the input."""
    for output in filter(None, outputs):
        if output.exists() and source.exists() and output.samefile(source):
            raise InputError(f"{output} is the input. Choose another name for the output.")
        require_writable(output, overwrite=overwrite)
