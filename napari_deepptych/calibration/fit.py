"""Fitting the object and the instrument together."""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..forward.descent import Unknowns, lbfgs
from ..forward.detectors import DenseDetector, dense_detectors
from ..forward.model import TINY_POWER, discrepancy, power
from ..optics.aberrations import with_terms_added
from ..optics.instruments import CameraArray, Instrument
from ..optics.orientation import centres_in_radii, moved, pose_moves
from .curvature import pupil_curvatures
from .estimate import Estimate
from .pupils import TERMS, Factors, multiplied_out
from .quality import frame_counts
from .rims import FreeRims

# What can be freed beside the spectrum, gains, backgrounds, shading and rims: Zernike terms, the
# pupil's radius, the board's pose, single pupils, single images, every sample of the pupil.
Part = Literal["terms", "radius", "pose", "moves", "shifts", "table"]

# Frequencies that few samples see move as if this share of the typical number saw them.
DAMPING = 0.03
# Frequencies that only graze a soft edge would have to be huge to matter, and are held at zero.
LEAST_PASSED = 0.8
# How far each unknown is expected to change within one fit, in radians, radii, pixels, as a
# logarithm or as a share of the light. This holds only those that the frames leave loose.
EXPECTED = {
    "terms": 0.3, "radius": 0.03, "pose": 0.03, "moves": 0.02, "shifts": 1.0, "table": 0.3,
    "gains": 0.3, "rims": 0.2,
}  # fmt: skip
# Residuals are not independent, so they count as this many times fewer against those priors.
DEPENDENCE = 30
# Gains that fall toward the dark field let the spectrum fit more of the noise. This many times a
# frame's noise energy holds its gain, so that frames near the noise barely move theirs.
GAIN_HOLD = 0.5
# That hold grows below the first of these many photons in a pixel; or below the second within so
# many radii of the axis, where the bright field ties the gains. Left free, they fall by a third.
FEW_PHOTONS, FEWEST_PHOTONS, TIED = 4.0, 0.5, 2.2


class _Inputs(NamedTuple):
    """What the misfit depends on; or half its gradient along each of them."""

    spectrum: Tensor
    gains: Tensor  # squared, (frames, 1, 1)
    backgrounds: Tensor  # (frames, 1, 1)
    shading: Tensor
    rims: Tensor  # the light that the rims' changes add to the windows, (frames, samples)
    pupil: list[Tensor]  # the table and the factors, if pupils are free


class Fit:
    """The weighted misfit of some frames, as a function of the spectrum and the instrument.

    Every unknown is a change from `estimate`. Frames are handled in blocks that fit the cache.
    """

    def __init__(self, estimate: Estimate, frames: np.ndarray, free: Collection[Part] = ()) -> None:
        self.estimate, self.frames, self.free = estimate, frames, set(free)
        self.device = estimate.spectrum.device
        self.pupils = estimate.pupils(frames)
        self.windows = self.pupils.windows()
        self.tabled = "table" in self.free or estimate.optics.pupil is not None
        mask, weights = estimate.mask[frames], estimate.weights[frames, None, None]
        self.gains = self._tensor(estimate.gains[frames, None, None] * weights)
        self.stray = self._tensor(np.sqrt(estimate.backgrounds[frames, None, None]) * weights)
        self.shading = self._tensor(estimate.shading[frames] * weights)
        self.shaded = estimate.shaded[frames]
        self.shadable = self._tensor(self.shaded[:, None, None])
        self.shades = [self._tensor(waves) for waves in estimate.shades()]
        self.pose = self._tensor(pose_moves(estimate.optics)[frames])
        weighted = estimate.amplitudes[frames] * weights.astype(np.float32)
        self.blocks = dense_detectors(weighted, mask, self.windows.size, self.device)
        self.counts = self._tensor(frame_counts(mask))
        self.energy = float(np.vdot(weighted, weighted))
        coverage = self.windows.coverage(self.counts * self.gains.flatten().square()).flatten()
        passed = self.windows.coverage(torch.ones_like(self.counts)) > LEAST_PASSED
        self.start, self.seen = estimate.spectrum * passed, passed.flatten().nonzero()[:, 0]
        coverage = coverage[self.seen, None]
        self.curvatures = {"spectrum": coverage + DAMPING * coverage.median(), **self._curvatures()}
        count = len(frames)
        self.rims = None
        if estimate.rims:
            rims, carriers = estimate.rims.of_frames(frames), self.pupils.parts()[1]
            self.rims = FreeRims(rims, self.windows, carriers, self.start, passed)
            light = self.rims.light * self.counts[:, None] * self.gains[:, 0].square()
            self.curvatures |= {
                "rims": light[..., None] + TINY_POWER,
                "slow": coverage.mean() / passed.numel(),
            }
        shapes = {
            "spectrum": (len(self.seen), 2), "gains": (count, 1, 1), "backgrounds": (count, 1, 1),
            "shading": tuple(self.shading.shape), "terms": (TERMS,), "radius": (), "pose": (6,),
            "moves": (count, 2), "shifts": (count, 2), "table": (*self.pupils.table.shape, 2),
        }  # fmt: skip
        shapes |= self.rims.shapes if self.rims else {}
        self.unchanged = {name: coverage.new_zeros(shape) for name, shape in shapes.items()}
        self.stiffness: dict[str, float | Tensor] = {}
        self.units = {name: value.rsqrt() for name, value in self.curvatures.items()}
        # Each frame's Σ residual², and its slow part: at the last evaluation, or a run's best.
        self.residuals, self.slow = coverage.new_zeros(2, count)

    def run(self, steps: int) -> Iterator[float]:
        """Descend, yielding the relative misfit; at the end, write the result into the estimate."""
        unknowns = {name: self.unchanged[name] for name in self.units}
        with torch.no_grad():
            self._slopes(self._inputs(self.unchanged))
        variance = DEPENDENCE * float((self.residuals / self.counts).median())
        self.stiffness = {
            name: variance / EXPECTED[name] ** 2 for name in EXPECTED if name in unknowns
        }
        noise = self._tensor((self.estimate.noise * self.estimate.weights**2)[self.frames])
        hold = self._gain_hold() * (noise * self.counts).minimum(self.residuals)
        self.stiffness["gains"] += hold[:, None, None]
        for name, stiffness in self.stiffness.items():
            self.units[name] = (self.curvatures[name] + stiffness).rsqrt()
        least, kept = np.inf, (self.residuals, self.slow)
        for seen in lbfgs(self.loss, unknowns, steps, watched=lambda: self.residuals.sum()):
            if (misfit := seen.item()) < least:  # other steps are taken back
                least, kept = misfit, (self.residuals.clone(), self.slow.clone())
            yield (least / self.energy) ** 0.5
        self.residuals, self.slow = kept
        self._commit(self._changes(unknowns))

    def loss(self, unknowns: Unknowns) -> Tensor:
        """Σ residual², plus what the expected sizes of the changes add."""
        changes = self._changes(unknowns)
        inputs = self._inputs(changes)
        with torch.no_grad():
            slopes = self._slopes(inputs)
        # Half the gradient is known by now, so a linear stand-in carries it through autograd.
        pairs = zip([*inputs[:-1], *inputs.pupil], [*slopes[:-1], *slopes.pupil], strict=True)
        linear = torch.stack([(value * slope.conj()).real.sum() for value, slope in pairs]).sum()
        priors = sum((k * changes[name].square()).sum() for name, k in self.stiffness.items())
        return self.residuals.sum() + 2 * (linear - linear.detach()) + priors

    def freedom(self) -> np.ndarray:
        """The share of its step that the last run allowed each frame's gain."""
        return (self.curvatures["gains"] * self.units["gains"].square()).flatten().cpu().numpy()

    def _gain_hold(self) -> Tensor:
        estimate, frames = self.estimate, self.frames
        energies = torch.cat([block.measured.square().sum((1, 2)) for block in self.blocks])
        light = energies / self.counts / self._tensor(estimate.weights[frames] ** 2)
        light = (light - estimate.pedestal).clamp(min=0.01 * estimate.pedestal)
        loose = np.hypot(*centres_in_radii(estimate.optics)[frames].T) > TIED
        few = self._tensor(np.where(loose, FEW_PHOTONS, FEWEST_PHOTONS))
        return GAIN_HOLD * (1 + (few * estimate.photon / light) ** 2)

    def _changes(self, unknowns: Unknowns) -> Unknowns:
        return self.unchanged | {name: value * self.units[name] for name, value in unknowns.items()}

    def _inputs(self, changes: Unknowns) -> _Inputs:
        start, pupil = self.start, []
        if self.free:
            moves = self.pose @ changes["pose"] + changes["moves"]
            pupil = [
                self.pupils.table + torch.view_as_complex(changes["table"]),
                *self.pupils.factors(
                    moves, 1 + changes["radius"], changes["terms"], changes["shifts"]
                ),
            ]
        change = torch.view_as_complex(changes["spectrum"])
        spectrum = start.flatten().index_add(0, self.seen, change).view_as(start)
        rims = spectrum.new_zeros(0)
        if self.rims:
            spectrum, rims = self.rims.applied(spectrum, changes)
        return _Inputs(
            spectrum,
            (self.gains * changes["gains"].exp()).square(),
            (self.stray + changes["backgrounds"]).square() + TINY_POWER,
            self.shading + changes["shading"] * self.shadable,
            rims,
            pupil,
        )

    def _slopes(self, inputs: _Inputs) -> _Inputs:
        zeros = [*map(torch.zeros_like, inputs[:-1]), [*map(torch.zeros_like, inputs.pupil)]]
        slopes = _Inputs._make(zeros)
        for block in self.blocks:
            if self.free:
                self._through_free_pupils(block, inputs, slopes)
            else:
                windows = self.windows.cut(inputs.spectrum, block.frames)
                back = self._pulled_back(block, windows, inputs, slopes)
                self.windows.paste(slopes.spectrum, back, block.frames)
        return slopes

    def _through_free_pupils(self, block: DenseDetector, inputs: _Inputs, slopes: _Inputs) -> None:
        """One block's round trip, with the slopes along the table and the pupils' factors."""
        frames, (table, *whole) = block.frames, inputs.pupil
        factors = Factors(*(factor[frames] for factor in whole))
        aperture, carrier = multiplied_out(factors)
        samples = self.pupils.open.cut(inputs.spectrum, frames)[0]
        bare = samples * carrier * aperture if "table" in self.free else None
        if self.tabled:
            carrier *= table
        pupils = carrier * aperture
        back = self._pulled_back(block, (samples * pupils)[None], inputs, slopes)
        self.pupils.open.paste(slopes.spectrum, back * pupils.conj(), frames)
        if bare is not None:
            slopes.pupil[0] += (back[0] * bare.conj()).sum(0)
        # Its real part is the slope along the aperture, its imaginary part that along the phase.
        along = back[0] * samples.mul_(carrier).conj_physical_()
        phase, edge = along.imag * aperture, along.real * aperture.frac_().sign_()
        own = Factors(*slopes.pupil[1:])
        own.phase_rows[frames] = phase @ factors.phase_columns
        own.phase_columns[frames] = phase.mT @ factors.phase_rows
        own.edge_rows[frames] = edge.sum(2, keepdim=True)
        own.edge_columns[frames] = edge.sum(1, keepdim=True)

    def _pulled_back(
        self, block: DenseDetector, windows: Tensor, inputs: _Inputs, slopes: _Inputs
    ) -> Tensor:
        """Note one block's residuals and slopes, and return the slope along its windows."""
        frames, (down, across) = block.frames, self.shades
        if self.rims:
            windows[0].flatten(1).scatter_add_(1, self.rims.places[frames], inputs.rims[frames])
        field = block.forward(windows)
        coherent = power(field[0])
        squared = torch.addcmul(inputs.backgrounds[frames], coherent, inputs.gains[frames])
        predicted, measured = squared.sqrt(), block.measured
        if self.shaded[frames].any():
            measured = measured - down @ inputs.shading[frames] @ across.T
        misfit, error = discrepancy(squared, measured, self.estimate.shot_variance > 0)
        if block.kept is not None:
            misfit, error = misfit.mul_(block.kept), error.mul_(block.kept)
        # For counted photons this holds to second order, and only bright frames are shaded.
        slopes.shading[frames] = down.T @ (predicted.mul_(error) @ across)
        self.slow[frames] = slopes.shading[frames].square().sum((1, 2))
        self.residuals[frames] = misfit.sum((1, 2))
        slopes.backgrounds[frames] = error.sum((1, 2), keepdim=True) / 2
        slopes.gains[frames] = coherent.mul_(error).sum((1, 2), keepdim=True) / 2
        back = block.adjoint(field.mul_(error.mul_(inputs.gains[frames])))
        if self.rims:
            back = back.contiguous()
            slopes.rims[frames] = back[0].flatten(1).gather(1, self.rims.places[frames])
        return back

    def _curvatures(self) -> Unknowns:
        counts = self.counts[:, None, None]
        samples = power(self.pupils.open.cut(self.estimate.spectrum, slice(None))[0])
        samples *= counts * self.gains.square()
        energies = (samples * power(self.windows.pupils)).sum((1, 2), keepdim=True)
        stray = counts * self.stray.square() + TINY_POWER
        curvatures = {
            "gains": 2 * energies,
            "backgrounds": 2 * counts * (stray / (stray + energies)).clamp(min=0.1),
            "shading": counts.new_tensor(2.0),
        }
        if self.free:
            found = pupil_curvatures(self.pupils, self.windows, samples, self.pose)
            curvatures |= {name: found[name] for name in sorted(self.free)}
        return {name: value.clamp(min=0) + TINY_POWER for name, value in curvatures.items()}

    def _commit(self, changes: Unknowns) -> None:
        estimate, frames, inputs = self.estimate, self.frames, self._inputs(changes)
        weights = estimate.weights[frames]
        estimate.spectrum = inputs.spectrum
        estimate.gains[frames] = inputs.gains.flatten().sqrt().cpu().numpy() / weights
        estimate.backgrounds[frames] = inputs.backgrounds.flatten().cpu().numpy() / weights**2
        estimate.shading[frames] = inputs.shading.cpu().numpy() / weights[:, None, None]
        if estimate.rims:
            estimate.rims.changes[frames] += torch.view_as_complex(changes["rims"])
        estimate.optics = self._optics({name: changes[name].cpu().numpy() for name in changes})
        if "table" in self.free:
            table = _spanning(inputs.pupil[0].cpu().numpy(), estimate.padded)
            estimate.optics = estimate.optics.replace(pupil=table)

    def _optics(self, changes: dict[str, np.ndarray]) -> Instrument:
        optics = self.estimate.optics
        if self.free & {"pose", "moves", "radius"}:
            centres = centres_in_radii(optics) + pose_moves(optics) @ changes["pose"]
            centres[self.frames] += changes["moves"]
            optics = moved(optics, centres, 1 + float(changes["radius"]))
        if "terms" in self.free:
            optics = with_terms_added(optics, changes["terms"])
        if "shifts" in self.free and isinstance(optics, CameraArray):
            shifts = np.zeros((len(optics), 2))
            shifts[self.frames] = changes["shifts"]
            stated = 0 if optics.shifts_px is None else optics.shifts_px
            optics = optics.replace(shifts_px=shifts + stated)
        return optics

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)


def _spanning(table: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Extend or cut a centred table to a frame's whole spectrum."""
    rows, columns = (
        np.clip(np.arange(n) - n // 2 + k // 2, 0, k - 1)
        for n, k in zip(shape, table.shape, strict=True)
    )
    return np.asarray(table[np.ix_(rows, columns)].astype(complex).round(4))
