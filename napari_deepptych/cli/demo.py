"""`napari-deepptych demo`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import napari_deepptych as dp

from ..atomic import require_writable
from ..samples import SAMPLES, load_sample
from ..settings import Settings
from .flags import Overwrite
from .reconstruct import reconstruct_to
from .running import unused_name


def demo(
    sample: Annotated[str, typer.Argument(help=f"One of: {', '.join(SAMPLES)}.")] = "digit",
    *,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Reconstruct to this file, with no window."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Open napari on a sample. With no display, reconstruct it to a file and score it."""
    stack = load_sample(sample)
    if output is None and _has_display():
        from ..gui.demo import show_sample

        show_sample(sample)
        return
    output = output or unused_name(Path(f"{sample}-result.ome.tif"))
    require_writable(output, overwrite=overwrite)
    settings = Settings(**stack.settings)
    result = reconstruct_to(output, stack.acquisition(), settings, overwrite=overwrite)
    if stack.truth is not None:
        scores = dp.score(result, stack.truth)
        typer.echo(f"PSNR {scores.psnr_db:.1f} dB, SSIM {scores.ssim:.3f}")


def _has_display() -> bool:
    named = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return bool(named) or sys.platform in ("darwin", "win32")
