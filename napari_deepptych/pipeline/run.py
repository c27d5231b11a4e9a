"""One reconstruction: the iterator that the function, the command line and the widget drive."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..acquisition import Acquisition
from ..devices import choose_device
from ..errors import InputError
from ..priors.prior import ClassPrior, Prior
from ..priors.storage import load_prior
from ..progress import Progress
from ..result import Reconstruction
from ..settings import Settings
from .method_run import MethodRun
from .sizing import choose_upsample
from .swept import SweptRuns, sweeps_suffice


class Run:
    """A reconstruction under way. Iterate to advance it; leave the loop to stop it.

    `preview` and `result` give the estimate so far at any point.
    """

    def __init__(
        self, acquisition: Acquisition, settings: Settings | None = None, prior: Prior | None = None
    ) -> None:
        require_acquisition(acquisition)
        settings = settings or Settings()
        prior, device = prior_in_use(settings, prior), choose_device(settings.device)
        self.acquisition = acquisition
        self.settings = settings = filled_in(settings, acquisition, prior)
        self.work: SweptRuns | MethodRun
        if sweeps_suffice(acquisition, settings):
            self.work = SweptRuns([acquisition], settings, device)
        else:
            self.work = MethodRun(acquisition, settings, prior and prior.to(device), device)
        self._steps = iter(self.work)

    def __iter__(self) -> Iterator[Progress]:
        return self._steps

    def preview(self) -> np.ndarray:
        """The complex field so far."""
        return self.work.preview()

    def result(self) -> Reconstruction:
        """The reconstruction so far; a run that was cut short is marked as stopped."""
        return self.work.result()


def require_acquisition(acquisition: object) -> None:
    """Refuse anything else, such as bare frames."""
    if not isinstance(acquisition, Acquisition):
        raise InputError("Give an Acquisition: make one from frames and optics, or use read.")


def filled_in(settings: Settings, acquisition: Acquisition, prior: Prior | None) -> Settings:
    """The settings with the method, the prior and the upsampling that will be used."""
    method = settings.chosen_method
    if method == "deep-ptych" and not isinstance(prior, ClassPrior):
        raise InputError("A general prior has no latent to search. Use it with deep-ptych+.")
    upsample = choose_upsample(acquisition, settings.upsample, prior)
    return settings.replace(method=method, prior=settings.chosen_prior, upsample=upsample)


def named_prior(
    prior: str | os.PathLike[str] | Prior | None, settings: dict[str, Any]
) -> tuple[Settings, Prior | None]:
    """The settings with the prior's name, and the prior itself if it came loaded."""
    loaded = prior if isinstance(prior, Prior) else None
    settings = settings | {"prior": loaded.name if loaded else prior}
    return Settings(**settings), loaded


def prior_in_use(settings: Settings, prior: Prior | None) -> Prior | None:
    """The prior that the method will use, loaded unless it is given."""
    name = settings.chosen_prior
    return (prior or load_prior(name)) if name else None


def reconstruct(
    acquisition: Acquisition,
    method: str | None = None,
    prior: str | os.PathLike[str] | Prior | None = None,
    **settings: Any,
) -> Reconstruction:
    """Recover amplitude and phase from a stack. Large frames are solved in tiles.

    Parameters
    ----------
    method : {"deep-ptych", "deep-ptych+", "deep-ptych+tv", "copram", "iera", "fp-tv"}, optional
        By default ``"deep-ptych+"``. ``"fp-tv"`` uses no learned prior, and is the default at fast
        effort, or with a `tv_weight` or the poster's `objective`, unless a prior is named.
    prior : shipped name, path or Prior, optional
        By default ``"general"``, which assumes no class of images.
    **settings
        Any other field of `Settings`, such as `upsample`, `effort`, `device` or `seed`.
    """
    from ..fields.tiled import start_run  # tiles are made of runs

    run = start_run(acquisition, *named_prior(prior, {"method": method, **settings}))
    for _ in run:
        pass
    return run.result()
