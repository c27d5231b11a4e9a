"""What the data alone say about a result. Each finding costs another reconstruction."""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter
from torch import Tensor

from ..forward.model import field_of, spectrum_of
from ..methods.problem import Problem
from ..methods.table import SOLVERS
from ..optics.instruments import Pupils
from ..result import Evidence

HELD_OUT_SHARE = 0.05
# The customary threshold for two halves of the data (Rosenthal and Henderson 2003).
RING_THRESHOLD = 1 / 7
# Rings are this many samples wide: wider ones are steadier, and place the limit more coarsely.
RING_WIDTH = 2
RELIANCE_BLUR_PX = 1.5
# The reconstructions that one examination makes.
RUNS = 3
STEPS_FROM_ONE_LENS = 120


class Examination:
    """Tests of a finished field. Iterate, for the share done; then read the attributes.

    Attributes
    ----------
    evidence : Evidence
    reliance : (channels, rows, columns) array
        The local difference between the field and the mean of two reconstructions that had no
        prior, as a share of the field's RMS amplitude.
    """

    def __init__(
        self, problem: Problem, field: Tensor, pupils: Pupils, pixel_um: float | None
    ) -> None:
        self.problem, self.field, self.pixel_um = problem, field, pixel_um
        random = np.random.default_rng(problem.settings.seed)
        self.lots = [random.random(model.mask.shape, np.float32) for model in problem.models]
        # In cycles per pixel: what one lens passes, and what all of them do.
        self.radius = float((pupils.radii / self._interior(field).shape[1:]).min())
        self.reach = min(0.5, self.radius * (1 + pupils.distances.max()))
        self.start = start = problem.start
        if start is not None:  # a calibrated start has seen every sample: keep one lens's worth
            passed = start.new_tensor(_frequencies(start.shape[1:]) <= self.radius)
            self.start = field_of(spectrum_of(start) * passed)

    def __iter__(self) -> Iterator[float]:
        problem, field = self.problem, self.field
        fitted = self._part(HELD_OUT_SHARE, 1)
        refit = yield from self._solve(fitted, 0)
        halves = []
        for done, low in enumerate((0.0, 0.5), 1):
            half = self._part(low, low + 0.5, method="fp-tv", tv_weight=0, objective="weighted")
            found = yield from self._solve(half, done)
            piston = (field * found.conj()).sum((1, 2), keepdim=True).sgn()
            halves.append(self._interior(found * piston))
        signal = math.sqrt(problem.energy / problem.samples)
        self.evidence = Evidence(
            fitted_misfit=_residual_rms(fitted, refit) / signal,
            held_out_misfit=_residual_rms(self._part(0, HELD_OUT_SHARE), refit) / signal,
            noise=math.sqrt(problem.noise_variance(field[None])) / signal,
            resolution_px=1 / _agreement_limit(halves[0], halves[1], self.reach),
            lens_limit_px=1 / self.radius,
            pixel_um=self.pixel_um,
        )
        result = self._interior(field)
        gap = np.abs(result - (halves[0] + halves[1]) / 2) ** 2 / np.mean(np.abs(result) ** 2)
        self.reliance = np.sqrt(gaussian_filter(gap, RELIANCE_BLUR_PX, axes=(1, 2)))

    def _interior(self, field: Tensor) -> np.ndarray:
        return field[:, *self.problem.interior].cpu().numpy()

    def _part(self, low: float, high: float, **changes: object) -> Problem:
        """The problem on the samples whose lot falls between two bounds."""
        problem = self.problem
        if self.start is not None and not problem.settings.steps:  # all detail is to find again
            changes["steps"] = problem.budget(STEPS_FROM_ONE_LENS)
        models = [
            model.keeping((low <= lot) & (lot < high))
            for model, lot in zip(problem.models, self.lots, strict=True)
        ]
        settings = problem.settings.replace(**changes)
        return replace(problem, models=models, settings=settings, start=self.start, notes=[])

    def _solve(self, part: Problem, done: int) -> Generator[float, None, Tensor]:
        for step in SOLVERS[part.settings.chosen_method](part):
            yield (done + min(1, step.fraction)) / RUNS
        return part.allowed_field(step.field())


def _residual_rms(samples: Problem, field: Tensor) -> float:
    return math.sqrt(samples.residuals(field[None]).squares.sum() / samples.samples)


def _frequencies(shape: tuple[int, ...]) -> np.ndarray:
    return np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1]))


def _agreement_limit(first: np.ndarray, second: np.ndarray, reach: float) -> float:
    """The frequency, in cycles per pixel, at which the Fourier ring correlation first fails."""
    rows, columns = first.shape[1:]
    taper = np.outer(np.hanning(rows), np.hanning(columns))
    a, b = (np.fft.fft2((x - x.mean((1, 2), keepdims=True)) * taper) for x in (first, second))
    width = RING_WIDTH / min(rows, columns)
    rings = (_frequencies((rows, columns)) / width).astype(int).ravel()
    shared, left, right = (
        np.bincount(rings, (x * y.conj()).real.sum(0).ravel()) for x, y in ((a, b), (a, a), (b, b))
    )
    failed = np.flatnonzero(shared[1:] <= RING_THRESHOLD * np.sqrt(left * right)[1:])
    return float(min(reach, width * (failed[0] + 1))) if failed.size else reach
