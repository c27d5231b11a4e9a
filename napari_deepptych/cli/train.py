"""`napari-deepptych train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import napari_deepptych as dp

from ..settings import TrainingSettings
from .flags import Overwrite, with_flags
from .inputs import require_outputs
from .running import follow, save


@with_flags("settings", TrainingSettings.model_fields)
def train(
    images: Annotated[
        Path, typer.Argument(help="A folder of images, or an array of them as .npy.")
    ],
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The prior, as safetensors.")],
    overwrite: Overwrite = False,
    settings: dict[str, Any],
) -> None:
    """Train a prior to a file, having refused an unusable output first."""
    from ..io.stacks import read_array

    require_outputs(images, output, overwrite=overwrite)
    chosen = TrainingSettings(**settings)
    training = dp.Training(read_array(images) if images.is_file() else images, chosen)
    finished = follow(training, _describe)
    prior = training.result()
    typer.echo(prior.summary)
    save(prior, output, finished=finished, overwrite=overwrite)


def _describe(step: Any) -> str:
    return "Training" + (
        f", {step.validation_db:.1f} dB on unseen images" if step.validation_db else ""
    )
