"""What the workers run. Nothing here touches Qt, so a plain thread can run it too."""

import logging
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import napari_deepptych as dp

from ..acquisition import Acquisition
from ..errors import InputError
from ..settings import Settings, TrainingSettings
from .layers import LayerData, image_layers
from .pauses import load_torch
from .placement import placement_of
from .result_layers import amplitude_and_phase, result_layers

if TYPE_CHECKING:
    from ..calibration.check import Check

# The least seconds between reports: more often would only keep the window busy.
UPDATE_INTERVAL = 0.5
PREVIEW_INTERVAL = 2.0
# The largest share of a run that is spent on showing each of the two. A slow display gets fewer.
UPDATE_SHARE, PREVIEW_SHARE = 0.02, 0.03


@dataclass(frozen=True)
class Update:
    """How far a job has come, with the curve's new values and now and then a picture."""

    stage: str
    fraction: float
    values: tuple[float, ...] = ()
    preview: LayerData | None = None


class Failure(NamedTuple):
    """Why a job ended without its outcome."""

    message: str


type Steps[Outcome] = Generator[Update, None, Outcome]
type Job[Outcome] = Callable[[Event], Steps[Outcome]]


def guarded[Outcome](job: Job[Outcome], stop: Event) -> Steps[Outcome | Failure]:
    """Turn errors into words. napari's worker would swallow a `RuntimeError` in silence."""
    try:
        return (yield from job(stop))
    except InputError as error:
        return Failure(str(error))
    except Exception as error:
        logging.getLogger(__name__).exception("A job failed")
        return Failure(explain(error))


def explain(error: Exception) -> str:
    """Say what went wrong and, where it is known, what to do."""
    text = str(error)
    if isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text:
        return "Out of memory. Crop the frames, lower upsample, or choose another device."
    if "DLL" in text:
        return (
            "torch could not load its libraries after Qt's. Import it first: "
            'python -c "import torch, napari; napari.Viewer(); napari.run()"'
        )
    return f"Failed with {type(error).__name__}: {text}"


def single_step[Outcome](stage: str, work: Callable[[], Outcome]) -> Job[Outcome]:
    """Make a job of work that cannot be stopped part way."""

    def job(stop: Event) -> Steps[Outcome]:
        yield Update(stage, 0)
        return work()

    return job


def loading() -> Steps[None]:
    """The first step of every job that needs torch."""
    if "torch" not in sys.modules:
        yield Update("Loading", 0)
        load_torch()


def checking(acquire: Callable[[], Acquisition], stop: Event) -> Steps[tuple[Acquisition, Check]]:
    """Check a stack. A check that is stopped has no findings."""
    yield from loading()
    from ..calibration.check import checking as steps_of_check

    acquisition = acquire()
    yield Update("Checking", 0)
    steps = steps_of_check(acquisition)
    try:
        while not stop.is_set():
            next(steps)
    except StopIteration as end:
        return acquisition, end.value
    raise InputError("The check was stopped.")


def saving(outcome: Callable[[], Any], path: Path, stop: Event) -> Steps[str]:
    """Write a result or a field to a file that the user has chosen, unless stopped."""
    yield Update("Saving", 0)
    outcome().save(path, overwrite=True, stop=stop)
    return f"Saved {path}."


def reconstructing(
    acquire: Callable[[], Acquisition], settings: Settings, stop: Event
) -> Steps[list[LayerData]]:
    """Reconstruct until done or stopped, and describe the result's layers."""
    yield from loading()
    acquisition = acquire()
    placement = placement_of(acquisition, acquisition.optics, None)
    run = dp.start_run(acquisition, settings)

    def preview() -> LayerData | None:
        field = run.preview()
        if np.allclose(field, field[..., :1, :1], atol=0):  # it would only hide the frames
            return None
        layers = amplitude_and_phase(field, placement, field.shape[-1] / acquisition.frame_shape[1])
        data, options, kind = layers[-1 if layers[-1][1]["visible"] else 0]
        return data, options | {"name": f"{placement.name} preview", "colormap": "gray"}, kind

    yield from paced(run, "misfit", preview, stop)
    return result_layers(run.result())


def training(images: Any, settings: TrainingSettings, path: Path, stop: Event) -> Steps[str]:
    """Train until done or stopped, save the best prior so far, and return its summary."""
    yield from loading()
    from skimage.util import montage

    run = dp.Training(images, settings)

    def preview() -> LayerData:
        samples = run.samples()
        sheet = np.stack([montage(channel, fill=0) for channel in samples.swapaxes(0, 1)])
        return image_layers(sheet, {"name": "prior samples", "contrast_limits": (0, 1)}, "gray")[0]

    yield from paced(run, "validation_db", preview, stop)
    yield Update("Scoring", 1)
    prior = run.result()
    prior.save(path)
    return f"Saved as {path}. {prior.summary}"


def paced(
    steps: Iterable[Any], quantity: str, preview: Callable[[], LayerData | None] | None, stop: Event
) -> Iterator[Update]:
    """Thin out a solver's progress to what a window can show."""
    began = time.monotonic()
    next_update, next_preview = began + UPDATE_INTERVAL, began + PREVIEW_INTERVAL / 2
    values: list[float] = []
    latest, interval = None, UPDATE_INTERVAL
    for step in steps:
        value = getattr(step, quantity)
        if value is not None and value != latest:
            values.append(latest := value)
        now = time.monotonic()
        if now >= next_update:
            previewing = now >= next_preview and not stop.is_set()
            picture = preview() if preview and previewing else None
            yield Update(getattr(step, "stage", "Learning"), step.fraction, tuple(values), picture)
            values, spent = [], time.monotonic() - now  # the worker has waited for the window
            if previewing:
                next_preview = now + max(PREVIEW_INTERVAL, spent / PREVIEW_SHARE)
            else:
                interval = min(max(UPDATE_INTERVAL, spent / UPDATE_SHARE), PREVIEW_INTERVAL)
            next_update = now + spent + interval
        if stop.is_set():
            break
    yield Update("Finishing", 1, tuple(values))
