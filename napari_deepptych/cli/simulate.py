"""`napari-deepptych simulate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import napari_deepptych as dp

from ..io.contents import Stack
from ..optics.instruments import POSTER_APERTURE_SHARE, CameraArray
from .flags import Overwrite, with_flags
from .inputs import INSTRUMENT_FLAGS, chosen_optics, require_outputs


@with_flags("instrument_flags", INSTRUMENT_FLAGS)
def simulate(
    image: Annotated[Path, typer.Argument(help="A picture, or a complex field as .npy or TIFF.")],
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The stack, as TIFF.")],
    ratio: Annotated[float, typer.Option(help="The share of all samples that is kept.")] = 1.0,
    cameras: Annotated[
        float | None, typer.Option(help="The share of whole frames kept, in place of --ratio.")
    ] = None,
    noise: Annotated[float, typer.Option(help="Gaussian noise on amplitudes; 1% is 0.01.")] = 0.0,
    upsample: Annotated[int, typer.Option(min=1, help="Image pixels per frame pixel.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the mask and the noise.")] = 0,
    overwrite: Overwrite = False,
    instrument_flags: dict[str, Any],
) -> None:
    """Record an image, by default through the poster's 9 × 9 cameras scaled to its size."""
    from ..io.stacks import read_array

    require_outputs(image, output, overwrite=overwrite)
    field = read_array(image).squeeze()
    poster = CameraArray(grid=(9, 9), aperture_px=POSTER_APERTURE_SHARE * min(field.shape[-2:]))
    optics = chosen_optics(instrument_flags, Stack(field, poster))
    assert optics is not None
    mask = None if cameras is None else dp.random_cameras(optics, cameras, seed)
    stack = dp.simulate(field, optics, ratio, noise, upsample, seed, mask)
    stack.save(output, overwrite=overwrite)
    typer.echo(f"Saved {output}: {' × '.join(map(str, stack.frames.shape))}")
