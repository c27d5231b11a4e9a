"""A run that calibrates the instrument, and then hands its models to a method."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..acquisition import Acquisition
from ..forward.model import field_of, without_piston
from ..methods.problem import Problem
from ..methods.table import SOLVERS
from ..optics.instruments import Instrument
from ..priors.prior import ClassPrior, Prior
from ..progress import Progress
from ..result import Evidence, Reconstruction
from ..settings import Settings
from .evidence import RUNS, Examination
from .prepare import calibrate, prepare
from .verdict import judge_problem, report_on


class MethodRun:
    """The work behind a `Run`, whose settings name the method and the upsampling."""

    def __init__(
        self,
        acquisition: Acquisition,
        settings: Settings,
        prior: Prior | None,
        device: torch.device,
    ) -> None:
        self._began = time.perf_counter()
        self.acquisition, self.settings, self._prior = acquisition, settings, prior
        self._prepared = prepare(acquisition, settings.upsample or 1, device)
        self._fields: dict[int, Callable[[], Tensor]] = {}  # by the problem's place
        self.problems: list[Problem] = []
        self._finished = False
        self._evidence: Evidence | None = None
        self._reliance: np.ndarray | None = None

    def __iter__(self) -> Iterator[Progress]:
        offset, misfit = (yield from self.calibrating()), 1.0
        problems = self.problems
        share = (1 - offset) / len(problems) / (1 + RUNS * self.settings.examine)
        for place, problem in enumerate(problems):
            if place in self._fields or not problem.energy:  # a black channel keeps its blank start
                continue
            for step in SOLVERS[self.settings.chosen_method](problem):
                self._fields[place] = step.field
                misfit = math.sqrt(step.misfit / problem.energy)
                yield Progress(step.stage, offset + share * (place + min(1, step.fraction)), misfit)
        self._finished = True
        if self.settings.examine:
            offset += share * len(problems)
            for done in self._examine():
                yield Progress("Examining the result", offset + (1 - offset) * done, misfit)

    def calibrating(self) -> Generator[Progress, None, float]:
        """Calibrate and set the `problems`, if that is still to do. Return the share that took."""
        progress = Progress("", 0.0, 1.0)
        if not self.problems:
            for progress in calibrate(self._prepared, self.settings):
                yield progress
            self.problems = self._problems()
        return progress.fraction

    def optics_of(self, place: int) -> Instrument:
        """The instrument of one of the `problems`."""
        optics = self._prepared.optics
        return optics.channel(place) if self.problems[1:] else optics

    def adopt(self, place: int, field: Tensor) -> None:
        """Take the answer to one of the `problems`, which was solved elsewhere."""
        self._fields[place] = lambda: field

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
        self._reliance = self.acquisition.like_frames(reliance)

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
        for place, problem in enumerate(self.problems or self._problems()):
            started = place in self._fields
            field = self._fields[place]() if started else field_of(problem.first_spectrum())
            estimates.append((problem, problem.allowed_field(field)))
        return estimates

    def _outward(self, fields: Tensor) -> np.ndarray:
        """Crop and scale the models' fields, and give them a mean phase of zero."""
        fields = without_piston(fields[:, *self._prepared.interior]) * self._prepared.scale
        return self.acquisition.like_frames(fields.cpu().numpy())

    def preview(self) -> np.ndarray:
        """The complex field so far."""
        return self._outward(torch.cat([field for _, field in self._estimates()]))

    def result(self) -> Reconstruction:
        """The reconstruction so far; a run that was cut short is marked as stopped."""
        prepared, estimates = self._prepared, self._estimates()
        fields = torch.cat([field for _, field in estimates])
        models = [model for problem, _ in estimates for model in problem.models]
        left = [(problem, problem.residuals(field[None])) for problem, field in estimates]
        verdicts = [judge_problem(p, residuals) for p, residuals in left if p.energy]
        if prepared.doubt:
            verdicts = [(False, prepared.doubt)]
        notes = prepared.notes + [note for problem, _ in estimates for note in problem.notes]
        report = report_on(
            [residuals for _, residuals in left],
            [model.used for model in models],
            len(prepared.optics),
            verdicts if self._finished else [],
            seconds=time.perf_counter() - self._began,
            notes=tuple(dict.fromkeys(notes)),
            evidence=self._evidence,
        )
        return Reconstruction(
            self._outward(fields),
            prepared.optics,
            self.acquisition.like_frames(prepared.pupil()),
            self.settings,
            report,
            partial(prepared.predict, models, fields),
            self.acquisition,
            self._reliance,
        )
