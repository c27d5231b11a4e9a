"""Simulating a stack from an image and scoring methods on it. No Qt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from skimage.transform import resize

import napari_deepptych as dp

from ..declaration import Declaration
from ..errors import InputError
from ..io.arrangement import split_colours
from ..io.contents import Stack
from ..optics.instruments import POSTER_APERTURE_SHARE
from ..settings import METHOD_TITLES, Method, Settings
from .jobs import Steps, Update, loading, paced

# Larger images are shrunk to this side unless a size is given: every method stays quick.
LARGEST_SIDE = 128


class Simulation(Declaration):
    """The camera array that an image is recorded through."""

    ratio: float = Field(
        default=0.03, gt=0, le=1, description="The share of samples kept: 1% is 0.01."
    )
    noise: float = Field(
        default=0, ge=0, description="Standard deviation on amplitudes, for an image in [0, 1]."
    )
    size: int | None = Field(
        default=None,
        ge=8,
        le=2048,
        title="size (px)",
        description=f"The image's central square is resized to this side. By default the prior's; "
        f"without one, the image's own up to {LARGEST_SIDE}.",
    )
    grid: tuple[PositiveInt, PositiveInt] = Field(
        default=(9, 9), description="Cameras along rows and along columns."
    )
    aperture_px: PositiveFloat | None = Field(
        default=None,
        description="Pupil diameter in spectrum samples. By default 15/56 of the side.",
    )
    overlap: float = Field(
        default=0.65, lt=1, description="One minus the cameras' spacing over their diameter."
    )
    seed: int = Field(default=0, ge=0, description="Chooses the kept samples and the noise.")


@dataclass(frozen=True, kw_only=True)
class Entry(Update):
    """An update that brings a finished picture, titled by its stage. The truth has no scores."""

    picture: np.ndarray
    scores: dict[str, float]


def simulated(image: np.ndarray, name: str, simulation: Simulation, prior: str | None) -> Stack:
    """Record a grey or RGB picture, scaled to [0, 1]. The stack keeps it as its truth."""
    truth = (split_colours(image) if image.ndim == 3 else image).astype(np.float32)
    if not np.isfinite(truth).all() or not np.ptp(truth):
        raise InputError(f"{name} is blank, or holds NaN or infinite values. Choose another image.")
    own = truth.shape[-2], truth.shape[-1]
    if simulation.size:
        shape = (simulation.size,) * 2
    elif prior and (made_for := dp.load_prior(prior).shape):
        shape = made_for[1:]
    else:
        shape = own if max(own) <= LARGEST_SIDE else (min(*own, LARGEST_SIDE),) * 2
    zoom = min(side / wanted for side, wanted in zip(own, shape, strict=True))
    top, left = (round((side - zoom * wanted) / 2) for side, wanted in zip(own, shape, strict=True))
    truth = resize(
        truth[..., top : own[0] - top, left : own[1] - left], (*truth.shape[:-2], *shape)
    )
    truth -= min(0, truth.min())
    truth /= truth.max() or 1
    aperture_px = simulation.aperture_px or POSTER_APERTURE_SHARE * min(shape)
    optics = dp.CameraArray(
        grid=simulation.grid, aperture_px=aperture_px, overlap=simulation.overlap
    )
    made = dp.simulate(truth, optics, simulation.ratio, simulation.noise, seed=simulation.seed)
    return Stack(
        made.frames,
        optics,
        made.mask,
        made.kind,
        made.specimen,
        settings={"upsample": 1, "prior": prior},
        name=f"{name} stack",
        truth=truth,
    )


def simulating(simulate: Callable[[], Stack], stop: Event) -> Steps[Stack]:
    """Make the stack, which is too quick to stop."""
    yield from loading()
    return simulate()


def comparing(
    simulate: Callable[[], Stack], methods: Sequence[Method], settings: Settings, stop: Event
) -> Steps[None]:
    """Run each method in turn. Stopping drops the one under way, whose score would mislead."""
    stack = yield from simulating(simulate, stop)
    acquisition = stack.acquisition()
    yield Entry("truth", 0, picture=np.asarray(stack.truth), scores={})
    for index, method in enumerate(methods):
        title = METHOD_TITLES[method]
        run = dp.Run(acquisition, settings.replace(method=method, upsample=1))
        for update in paced(run, "misfit", None, stop):
            yield Update(title, (index + update.fraction) / len(methods))
        if stop.is_set():
            return
        result = run.result()
        scores = dp.score(result, stack.truth)._asdict() | {"seconds": result.report.seconds}
        yield Entry(title, (index + 1) / len(methods), picture=result.amplitude, scores=scores)
