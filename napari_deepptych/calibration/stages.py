"""The order in which calibration takes in frames and frees parts of the instrument."""

from collections.abc import Generator, Iterator
from copy import deepcopy

import numpy as np
import torch

from ..forward.model import Model, spectrum_of
from ..forward.sweeps import sweep
from ..optics.instruments import CameraArray, Instrument
from ..optics.orientation import centres_in_radii
from ..progress import Progress
from .estimate import Estimate
from .fit import Fit, Part
from .gains import pooled
from .positions import align, keep_pose, keep_single_moves, level
from .quality import frame_means, signed_square
from .recording import Recording
from .survey import BRIGHT, SLACK
from .sweeping import Sweeps
from .vortices import unwound

# Frames of the first and second round. Near ones fix the pupil; far ones only cost time there.
INNER, MIDDLE = 45, 110
# Evaluations in each fit at standard effort.
SETTLING_STEPS, INNER_STEPS, POSE_STEPS, SINGLE_STEPS, OUTER_STEPS = 10, 30, 20, 15, 15
# The rims take more: slow phase has to move with them.
RIM_STEPS = 36
# Gains far from their start are approached slowly. While the dark field's change by more than
# this factor, the first round begins again from a fresh start, up to this many times in all.
SETTLED_GAIN, ATTEMPTS = 1.2, 4
# Strong specimens settle slowly. The board's fit is repeated while it lowers the misfit by this
# share, up to this many times in all.
STILL_FALLING, BOARD_ROUNDS = 0.12, 8
# A field without its vortices is kept if it leaves this share of the misfit. New ones may form, so
# it is tried up to this many times.
UNWOUND, UNWINDINGS = 0.985, 3
# Sweeps impose a frame, noise and all, so they take only those this many times above their noise.
CLEAR_OF_NOISE = 2
# A frame lit within this many samples, and radii, of the pupil's rim may be half bright.
RIM_SAMPLES, RIM_RADII = 2.5, 0.1
# Such a frame first counts this much of the central one.
RIM_WEIGHT = 0.3
# A frame in or near the bright field gets shading once this share of its residual is slow.
SLOW_SHARE = 0.2


class Stages:
    """Refines an estimate in place, from the bright field outward.

    `stated` is the instrument to go back to wherever the data do not ask for a change.
    """

    def __init__(
        self, estimate: Estimate, stated: Instrument, effort: float, free_pupil: bool
    ) -> None:
        self.estimate, self.stated, self.effort = estimate, stated, effort
        self.extras: list[Part] = ["table"] if free_pupil else []
        self.extras += ["shifts"] if isinstance(stated, CameraArray) else []
        self.means = frame_means(signed_square(estimate.amplitudes), estimate.mask)
        self.means -= estimate.pedestal
        self.bright = self.means >= BRIGHT * np.nanmax(self.means)
        self.clear = estimate.clear(CLEAR_OF_NOISE)
        order = np.argsort(self._distances(), kind="stable")
        measured = np.isfinite(self.means)
        self.order = order[measured[order]]
        self.done, self.misfit = 0.0, 1.0

    def __iter__(self) -> Iterator[Progress]:
        estimate, order, middle = self.estimate, self.order, self.order[:MIDDLE]
        shared: list[Part] = ["terms", "radius", "pose", *self.extras]
        inner, rim = order[:INNER], self._on_rim()
        inner = inner[~rim[inner] | (inner == order[0])]
        yield from self.first_round(inner, shared)

        rim |= self._on_rim()  # one that has left it must not start like the dark field
        yield from self._take_in(middle[~rim[middle]], inner)
        most = RIM_WEIGHT * float(estimate.weights[order[0]])
        estimate.weights[rim & (estimate.weights > most)] = most
        estimate.shaded |= rim
        yield from self._fit("Calibrating the gains", middle, [], SETTLING_STEPS, 0.3)
        yield from self._fit_board(middle, shared)
        for _ in range(UNWINDINGS):
            if not (yield from self._unwind(middle)):
                break
            yield from self._fit_board(middle, shared)
        posed = estimate.optics
        singly: list[Part] = ["terms", "moves", *self.extras]
        yield from self._fit("Calibrating single positions", middle, singly, SINGLE_STEPS, 0.6)
        free: list[Part] = ["moves"] if keep_single_moves(estimate, posed, middle) else []
        level(estimate)
        if free or keep_pose(estimate, self.stated, middle):
            free.append("pose")

        estimate.free_rims()
        yield from self._fit("Calibrating the rims", middle, [], RIM_STEPS, 0.7)
        yield from self._take_in(order[~rim[order]], middle)
        # Poisson's likelihood has more false minima than the amplitudes' misfit, so it comes last.
        estimate.shot_variance = estimate.photon / 4
        yield from self._fit("Calibrating the gains", order, [], SETTLING_STEPS, 0.75, pool=False)
        free += self.extras
        yield from self._fit("Calibrating the dark field", order, free, OUTER_STEPS, 1, pool=False)
        align(estimate, order[0])
        # The bright field gets a typical gain of 1, and the field a mean phase of 0.
        lit = self.bright & ~rim
        typical = float(np.median(estimate.gains[lit if lit.any() else order[:1]]))
        estimate.gains /= typical
        estimate.spectrum *= typical * torch.exp(-1j * estimate.interior().sum().angle())

    def first_round(self, frames: np.ndarray, free: list[Part]) -> Iterator[Progress]:
        """Fit these frames, their gains and some parts of the instrument, from a fresh start."""
        estimate = self.estimate
        lit = self.bright & (self._distances() < 1)
        blank = float(estimate.spectrum.abs().max())
        estimate.gains[lit] = abs(self.means[lit]) ** 0.5 / blank
        dark = frames[~lit[frames]]
        for _ in range(ATTEMPTS):
            before = estimate.gains[dark]
            yield from self._start_afresh()
            yield from self._sweep(frames)
            yield from self._fit("Calibrating the gains", frames, [], SETTLING_STEPS, 0.05)
            yield from self._fit("Calibrating the pupil", frames, free, INNER_STEPS, 0.2)
            changes = np.log(estimate.gains[dark] / before)
            if not len(dark) or abs(np.median(changes)) < np.log(SETTLED_GAIN):
                return

    def _fit_board(self, frames: np.ndarray, free: list[Part]) -> Iterator[Progress]:
        for _ in range(BOARD_ROUNDS):
            gain = yield from self._fit("Calibrating the board", frames, free, POSE_STEPS, 0.45)
            if gain < STILL_FALLING:
                return

    def _unwind(self, frames: np.ndarray) -> Generator[Progress, None, bool]:
        """Try the field without its vortices, and say whether that fits better and was kept."""
        estimate = self.estimate
        if (spectrum := unwound(estimate)) is None:
            return False
        before, least = deepcopy(estimate), min(Fit(estimate, frames).run(1))
        estimate.spectrum = spectrum
        for _ in range(2):
            yield from self._sweep(frames)
        misfits = []
        for misfit in Fit(estimate, frames).run(round(POSE_STEPS * self.effort)):
            misfits.append(misfit)
            yield Progress("Calibrating the board", self.done, self.misfit)
        if not (better := min(misfits) < UNWOUND * least):
            vars(estimate).update(vars(before))
        return better

    def _distances(self) -> np.ndarray:
        return np.asarray(np.hypot(*centres_in_radii(self.estimate.optics).T))

    def _on_rim(self) -> np.ndarray:
        """The frames that may be half bright, or lie on the wrong side of the rim for now."""
        outside = self._distances() - 1
        near = np.abs(outside) < min(RIM_SAMPLES / self.estimate.radius, RIM_RADII)
        return np.asarray(near | ((outside < 0) != self.bright) & (np.abs(outside) < 3 * RIM_RADII))

    def _take_in(self, frames: np.ndarray, known: np.ndarray) -> Iterator[Progress]:
        """Start new frames like the outermost known ones, and impose them on the spectrum."""
        new = np.setdiff1d(frames, known)
        for values in (self.estimate.gains, self.estimate.weights):
            outermost: np.ndarray = values[known[-8:]]  # untyped, it costs mypy ten seconds
            values[new] = float(np.median(outermost))
        yield from self._sweep(new)

    def _start_afresh(self) -> Iterator[Progress]:
        """Begin with fast effort's inner passes. Short of slow phase, a fit lowers the gains."""
        estimate, (rows, columns) = self.estimate, self.estimate.frame_shape
        mask = estimate.mask[:, :rows, :columns]
        light = self._coherent(slice(None))[:, :rows, :columns] * mask
        device, upsample = estimate.spectrum.device, estimate.upsample
        recording = Recording.of(light, mask, estimate.optics, device, cut_out=True)
        sweeps = Sweeps([recording], fit_pupil=False)
        for _ in sweeps.inner_passes():
            yield Progress("First estimate", self.done, self.misfit)
        field = sweeps.batch.fields(upsample)[0, : rows * upsample, : columns * upsample]
        estimate.spectrum = spectrum_of(estimate.extended(recording.scale * field.cpu().numpy()))

    def _coherent(self, frames: np.ndarray | slice) -> np.ndarray:
        """The intensities of some frames without their stray light, and at a gain of 1."""
        estimate = self.estimate
        stray, gains = (
            v[frames, None, None].astype("f") for v in (estimate.backgrounds, estimate.gains)
        )
        return np.asarray((signed_square(estimate.amplitudes[frames]) - stray).clip(0) / gains**2)

    def _sweep(self, frames: np.ndarray) -> Iterator[Progress]:
        estimate, frames = self.estimate, frames[self.clear[frames]]
        if len(frames):
            model = Model(
                estimate.windows(frames), self._coherent(frames) ** 0.5, estimate.mask[frames]
            )
            for _ in sweep(model, estimate.spectrum):
                yield Progress("First estimate", self.done, self.misfit)

    def _fit(
        self,
        stage: str,
        frames: np.ndarray,
        free: list[Part],
        steps: int,
        until: float,
        *,
        pool: bool = True,
    ) -> Generator[Progress, None, float]:
        """Fit, and return the share of the misfit that went.

        Afterwards each frame is weighed by its residual, and shaded if it needs that. With `pool`,
        faint ones inherit gains, and the spectrum is left for the next fit to adapt.
        """
        estimate, fit = self.estimate, Fit(self.estimate, frames, free)
        yield Progress(stage, self.done, self.misfit)
        steps = round(steps * self.effort)
        stride = max(0, until - self.done) / steps
        misfits = []
        for self.misfit in fit.run(steps):
            misfits.append(self.misfit)
            self.done += stride
            yield Progress(stage, self.done, self.misfit)
        if pool:
            self._pool_gains(frames, fit.freedom())
        noise = (fit.residuals / fit.counts).sqrt().cpu().numpy() / estimate.weights[frames]
        least = max(estimate.shot_variance, estimate.least_variance, 1e-14)
        typical = max(np.median(noise), least**0.5)
        estimate.weights[frames] = typical / np.maximum(noise, typical)
        self._shade(frames, (fit.slow > SLOW_SHARE * fit.residuals).cpu().numpy())
        return 1 - min(misfits) / max(misfits[0], 1e-30)

    def _pool_gains(self, frames: np.ndarray, freedom: np.ndarray) -> None:
        gains, distances = self.estimate.gains, self._distances()[frames]
        dark = (distances > 1) & ~self._on_rim()[frames]
        gains[frames[dark]] = pooled(gains[frames[dark]], freedom[dark], distances[dark])

    def _shade(self, frames: np.ndarray, slow: np.ndarray) -> None:
        """Shade the near frames whose residual is largely `slow`.

        One bright frame stays without, or nothing would hold the field's slow amplitude.
        """
        shaded, distances = self.estimate.shaded, self._distances()[frames]
        wanted = slow & (distances < 1 + SLACK)
        plain = np.flatnonzero(self.bright[frames] & (distances < 1) & ~shaded[frames])
        if len(plain) and wanted[plain].all():
            wanted[plain[distances[plain].argmin()]] = False
        shaded[frames] |= wanted
