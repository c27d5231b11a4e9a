"""One reconstruction: the iterator that the function, the command line and the widget drive."""

import math
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..acquisition import Acquisition
from ..devices import choose_device
from ..errors import InputError
from ..forward.model import field_of, spectrum_of
from ..methods.problem import Problem
from ..methods.table import SOLVERS
from ..priors.prior import ClassPrior, Prior
from ..priors.storage import load_prior
from ..progress import Progress
from ..result import Evidence, Reconstruction, Report
from ..settings import PRIOR_METHODS, Settings
from .evidence import RUNS, Examination
from .prepare import calibrate, prepare
from .sizing import choose_upsample
from .verdict import judge


class Run:
    """A reconstruction under way. Iterate to advance it; leave the loop to stop it.

    `preview` and `result` give the estimate so far at any point.
    """

    def __init__(
        self, acquisition: Acquisition, settings: Settings | None = None, prior: Prior | None = None
    ) -> None:
        if not isinstance(acquisition, Acquisition):
            raise InputError("Give an Acquisition: make one from frames and optics, or use read.")
        self._began = time.perf_counter()
        settings = settings or Settings()
        method, device = settings.chosen_method, choose_device(settings.device)
        prior = prior_in_use(settings, prior)
        self._prior = prior and prior.to(device)
        if method == "deep-ptych" and not isinstance(self._prior, ClassPrior):
            raise InputError("A general prior has no latent to search. Use it with deep-ptych+.")
        upsample = choose_upsample(acquisition, settings.upsample, self._prior)
        self.acquisition = acquisition
        self.settings = settings.replace(method=method, upsample=upsample)
        self._prepared = prepare(acquisition, upsample, device)
        self._fields: dict[int, Callable[[], Tensor]] = {}  # by the problem's place
        self._solved: list[Problem] = []
        self._finished = False
        self._evidence: Evidence | None = None
        self._reliance: np.ndarray | None = None
        self._steps = self._advance()

    def __iter__(self) -> Iterator[Progress]:
        return self._steps

    def _advance(self) -> Iterator[Progress]:
        offset = 0.0
        for progress in calibrate(self._prepared, self.settings):
            offset = progress.fraction
            yield progress
        problems = self._solved = self._problems()
        share = (1 - offset) / len(problems) / (1 + RUNS * self.settings.examine)
        for place, problem in enumerate(problems):
            # A black channel's answer is its blank start.
            for step in SOLVERS[self.settings.chosen_method](problem) if problem.energy else ():
                self._fields[place] = step.field
                misfit = math.sqrt(step.misfit / problem.energy)
                yield Progress(step.stage, offset + share * (place + min(1, step.fraction)), misfit)
        self._finished = True
        if self.settings.examine:
            offset += share * len(problems)
            for done in self._examine():
                yield Progress("Examining the result", offset + (1 - offset) * done, misfit)

    def _examine(self) -> Iterator[float]:
        """Gather every channel's evidence, and keep that of the least resolved."""
        optics, shape = self._prepared.optics, self.acquisition.frame_shape
        pixel_um = optics.pixel_um and optics.pixel_um / self._prepared.upsample
        findings, estimates = [], self._estimates()
        reliance = np.zeros((len(self._prepared.models), *self.preview().shape[-2:]), np.float32)
        for place, (problem, field) in enumerate(estimates):
            if problem.energy:
                pupils = optics.channel(place).pupils(shape)
                examination = Examination(problem, field, pupils, pixel_um)
                yield from ((place + done) / len(estimates) for done in examination)
                findings.append(examination.evidence)
                reliance[place : place + len(field)] = examination.reliance
        self._evidence = max(findings, key=lambda evidence: evidence.resolution_px)
        self._reliance = self._as_stacked(reliance)

    def _problems(self) -> list[Problem]:
        """All channels together under a colour prior; otherwise one at a time."""
        prepared, settings = self._prepared, self.settings
        count = len(prepared.models)
        width = count if isinstance(self._prior, ClassPrior) and self._prior.shape[0] == 3 else 1
        white = settings.white_level
        if white and self.acquisition.kind == "intensity":
            white = math.sqrt(white)
        return [
            Problem(
                prepared.models[first : first + width],
                self.acquisition.specimen,
                settings,
                self._prior,
                None if prepared.start is None else prepared.start[first : first + width],
                prepared.interior,
                white and white / prepared.scale,
                settings.noise and settings.noise / prepared.scale,
            )
            for first in range(0, count, width)
        ]

    def _estimates(self) -> list[tuple[Problem, Tensor]]:
        estimates = []
        for place, problem in enumerate(self._solved or self._problems()):
            started = place in self._fields
            field = self._fields[place]() if started else field_of(problem.first_spectrum())
            estimates.append((problem, problem.allowed_field(field)))
        return estimates

    def _outward(self, fields: Tensor) -> np.ndarray:
        """Crop and scale the models' fields, and give them a mean phase of zero."""
        fields = fields[(slice(None), *self._prepared.interior)].cpu()
        piston = fields.sum((1, 2), keepdim=True).angle()
        fields = fields * (self._prepared.scale * torch.exp(-1j * piston))
        return self._as_stacked(fields.numpy())

    def _as_stacked(self, channels: np.ndarray) -> np.ndarray:
        return channels if self.acquisition.frames.ndim == 4 else np.asarray(channels[0])

    def preview(self) -> np.ndarray:
        """The complex field so far."""
        return self._outward(torch.cat([field for _, field in self._estimates()]))

    def result(self) -> Reconstruction:
        """The reconstruction so far; a run that was cut short is marked as stopped."""
        prepared, estimates = self._prepared, self._estimates()
        fields = torch.cat([field for _, field in estimates])
        misfit, frame_misfits = 0.0, np.full((len(fields), len(prepared.optics)), None)
        for row, model, spectrum in zip(
            frame_misfits, prepared.models, spectrum_of(fields), strict=True
        ):
            residuals = model.moments(spectrum[None])[2][0]
            misfit += float(residuals.sum())
            row[model.used] = (residuals / model.energies.clamp(min=1e-12)).sqrt().tolist()
        trusted, reason = False, "The run was stopped before it had finished."
        if self._finished:
            trusted, reason = min(judge(p, field) for p, field in estimates if p.energy)
            if prepared.doubt:
                trusted, reason = False, prepared.doubt
        notes = prepared.notes + [note for problem, _ in estimates for note in problem.notes]
        report = Report(
            trusted=trusted,
            reason=reason,
            misfit=math.sqrt(misfit / sum(problem.energy for problem, _ in estimates)),
            seconds=time.perf_counter() - self._began,
            stopped=not self._finished,
            notes=tuple(dict.fromkeys(notes)),
            frame_misfits=tuple(frame_misfits.flat),
            evidence=self._evidence,
        )
        return Reconstruction(
            self._outward(fields),
            prepared.optics,
            self._as_stacked(prepared.pupil()),
            self.settings,
            report,
            partial(prepared.predict, fields),
            self.acquisition,
            self._reliance,
        )


def named_prior(
    prior: str | os.PathLike[str] | Prior | None, settings: dict[str, Any]
) -> tuple[Settings, Prior | None]:
    """The settings with the prior's name, and the prior itself if it came loaded."""
    if isinstance(prior, Prior):
        return Settings(prior=prior.name, **settings), prior
    name = os.fspath(prior) if isinstance(prior, os.PathLike) else prior
    return Settings(prior=name, **settings), None


def prior_in_use(settings: Settings, prior: Prior | None) -> Prior | None:
    """The prior that the method will use, loaded unless it is given."""
    if settings.prior and settings.chosen_method in PRIOR_METHODS:
        return prior or load_prior(settings.prior)
    return None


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
        By default ``"fp-tv"``, which assumes no class of images; with a prior, ``"deep-ptych+"``.
    prior : shipped name, path or Prior, optional
    **settings
        Any other field of `Settings`, such as `upsample`, `effort`, `device` or `seed`.
    """
    from ..fields.tiled import start_run  # tiles are made of runs

    run = start_run(acquisition, *named_prior(prior, {"method": method, **settings}))
    for _ in run:
        pass
    return run.result()
