"""The command line. Each command's module is imported only when it is the one asked for."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from ..errors import InputError
from .flags import GroupedHelp

COMMANDS = {
    "reconstruct": "Recover amplitude and phase from a stack.",
    "field": "Reconstruct a large stack in tiles to OME-Zarr, or resume doing so.",
    "export": "Write a whole field as pyramidal OME-TIFF.",
    "series": "Reconstruct many stacks with one calibration.",
    "check": "Test whether a stack and its instrument agree.",
    "choose": "Propose which LEDs or cameras to record, for a budget of frames.",
    "simulate": "Make a stack from an image.",
    "train": "Learn a prior from a folder of images.",
    "demo": "Open napari on a sample, or reconstruct it to a file.",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `napari-deepptych`. Unusable input is one line on stderr, and exit status 1."""
    if arguments is None:
        # The process is ours. Spare it full collections of torch's modules, which take half as
        # long as importing them: several at the start, and more at the exit.
        gc.set_threshold(*gc.get_threshold()[:2], 100)
        atexit.register(gc.freeze)
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    app = typer.Typer(
        help="Fourier ptychography with generative priors.",
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, summary in COMMANDS.items():
        asked = arguments[:1] == [name]
        command = getattr(import_module(f".{name}", __name__), name) if asked else lambda: None
        app.command(name, cls=GroupedHelp, help=summary, short_help=summary)(command)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # the readers name the damage
    try:
        app(arguments, prog_name="napari-deepptych")
    except InputError as error:
        print("Error:", *str(error).split(), file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        print("Error: Out of memory. Crop the frames, or use the field command.", file=sys.stderr)
        sys.exit(1)
