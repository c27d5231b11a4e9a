"""Scoring a geometry on the bright-field frames alone, without reconstructing anything.

To first order in the specimen's contrast, the spectrum of the frame whose pupil lies at k is

    I(q) = P*(−k)·P(q − k)·O(q) + P(−k)·P*(−q − k)·O*(−q)

That leaves two unknowns at each frequency q, however many frames there are. The share of the
frames' spectra that least squares explains is high only for the right pupils.
"""

from collections.abc import Generator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.fft
import torch
from torch import Tensor

from ..forward.descent import Unknowns, lbfgs
from .polynomials import powers, zernike_polynomials

# Frequencies that are compared, and their range in pupil radii: more are steadier and slower.
FREQUENCIES, BAND = 1200, (0.1, 1.6)
# Frames are cut to this side: more pixels add little, since only FREQUENCIES are used.
LARGEST_SIDE = 256
# Defocus to spherical aberration. The reconstruction goes on to higher terms.
TERMS, DEGREE = 8, 4
# The search covers this phase at the pupil's rim (±400 µm at NA 0.1) in steps that miss no peak.
FOCUS_REACH_RAD, FOCUS_STEP_RAD = 24, 1.2
# Width of the pupil's edge in radii: a wide one feels a distant fit, a narrow one is exact.
WIDE_EDGE, NARROW_EDGE = 0.2, 0.06
# Keeps the solution finite at frequencies that hardly any pupil passes.
RIDGE = 0.02
REFINING_STEPS = 20
# A move of this many radii changes the score about as much as one radian of aberration.
POSE_UNIT = 0.15
# Offsets, scale, turn and radius of this size must each explain one more frame's worth. A wider
# pupil also explains what a strong specimen adds to first order, so it has less leeway to grow.
LEEWAY, GROWTH = np.array([1.0, 1.0, 0.25, 3.0, 0.25]), 0.12


class Guess(NamedTuple):
    """Pupil centres and radius in stated radii, Zernike terms, and the share they explain."""

    centres: np.ndarray
    terms: np.ndarray
    score: float
    radius: float = 1.0


class BrightField:
    """The spectra of some bright-field frames, at a sample of frequencies.

    Parameters
    ----------
    intensities : (frames, rows, columns) array without gaps
    radii : the pupil's radii in spectrum samples of those frames
    """

    def __init__(self, intensities: np.ndarray, radii: np.ndarray) -> None:
        whole = np.array(intensities.shape[1:])
        shape = np.minimum(whole, LARGEST_SIDE)
        (top, left), radii = (whole - shape) // 2, radii * shape / whole
        frames = intensities[:, top : top + shape[0], left : left + shape[1]]
        contrast = frames / frames.mean((1, 2), keepdims=True) - 1
        tapers = (scipy.signal.windows.tukey(side, 0.3) for side in shape)  # imported on first use
        spectra = scipy.fft.rfft2(contrast * np.outer(*tapers))
        rows, columns = np.indices(spectra.shape[1:])
        samples = np.stack([(rows + shape[0] // 2) % shape[0] - shape[0] // 2, columns], -1)
        reach = np.linalg.norm(samples / radii, axis=-1)
        # Intensities are twice as wide as the pupil, so coarse pixels fold their rim back.
        clean = (np.abs(samples) <= np.maximum(shape - 1.7 * radii, shape / 3)).all(-1)
        usable = np.flatnonzero((reach > BAND[0]) & (reach < BAND[1]) & (columns > 0) & clean)
        picked = np.random.default_rng(0).permutation(usable)[:FREQUENCIES]
        values = spectra.reshape(len(frames), -1)[:, picked]
        values /= np.linalg.norm(values, axis=0) + 1e-12  # every frequency has one vote
        self.values = torch.from_numpy(values.astype(np.complex64))
        self.frequencies = torch.from_numpy(samples.reshape(-1, 2)[picked] / radii).float()
        self.polynomials = torch.from_numpy(zernike_polynomials(TERMS, DEGREE))

    def focus(self, centres: np.ndarray, terms: np.ndarray) -> Guess:
        """Search the whole range of defocus, on top of `terms`."""
        rim = torch.arange(-FOCUS_REACH_RAD, FOCUS_REACH_RAD + 0.1, FOCUS_STEP_RAD)
        points = self._points(_tensor(centres))
        defocus = points.square().sum(-1)
        phases = self._phases(points, _tensor(terms)) + rim[:, None, None, None] * defocus
        scores = self._explained(points, phases, WIDE_EDGE)
        best = int(scores.argmax())
        found = terms + np.eye(TERMS)[0] * float(rim[best]) / (2 * 3**0.5)
        return Guess(centres, found, float(scores[best]))

    def refine(self, guess: Guess) -> Generator[None, None, Guess]:
        """Improve the aberration and the radius, and move, turn and scale the centres as one."""
        stated = _tensor(guess.centres)
        across = stated.flip(1) * torch.tensor([1, -1])
        unknowns = {"terms": _tensor(guess.terms), "pose": torch.zeros(5)}

        def placed(values: Unknowns) -> tuple[Tensor, Tensor]:
            pose = POSE_UNIT * values["pose"]
            return pose[:2] + stated * (1 + pose[2]) + across * pose[3], 1 + pose[4]

        def left(edge: float, values: Unknowns) -> Tensor:
            centres, radius = placed(values)
            points = self._points(centres) / radius
            return 1 - self._explained(points, self._phases(points, values["terms"]), edge)

        def loss(edge: float, values: Unknowns) -> Tensor:
            pose = POSE_UNIT * values["pose"]
            strain = (pose / _tensor(LEEWAY)).square().sum() + (pose[4].relu() / GROWTH) ** 2
            return left(edge, values) * (1 + strain / (len(stated) - 2))

        for edge in (WIDE_EDGE, NARROW_EDGE):
            for _ in lbfgs(partial(loss, edge), unknowns, REFINING_STEPS, 1e-3):
                yield
        centres, radius = placed(unknowns)
        score = 1 - float(left(NARROW_EDGE, unknowns))
        return Guess(centres.double().numpy(), unknowns["terms"].numpy(), score, float(radius))

    def _points(self, centres: Tensor) -> Tensor:
        """Where q, −q and, last, the unscattered light cross each pupil: (2, frames, q + 1, 2)."""
        q = torch.cat([self.frequencies, torch.zeros(1, 2)])
        return torch.stack([q, -q])[:, None] - centres[:, None]

    def _phases(self, points: Tensor, terms: Tensor) -> Tensor:
        rows, columns = (powers(axis, DEGREE + 1) for axis in points.unbind(-1))
        return (rows @ torch.tensordot(terms, self.polynomials, 1) * columns).sum(-1)

    def _explained(self, points: Tensor, phases: Tensor, edge: float) -> Tensor:
        passed = ((1 - points[..., :-1, :].square().sum(-1)) / (2 * edge) + 0.5).clamp(0, 1)
        turn = phases[..., :-1] - phases[..., -1:]
        ahead, behind = torch.complex(passed * turn.cos(), passed * turn.sin()).unbind(-3)
        # The normal equations of I = ahead·O(q) + conj(behind)·O*(−q), solved in closed form.
        first, second = (ahead.conj() * self.values).sum(-2), (behind * self.values).sum(-2)
        a, b = passed.square().sum(-2) + RIDGE
        mixed = (ahead * behind).sum(-2)
        explained = b * first * first.conj() + a * second * second.conj()
        explained = (explained - 2 * first * mixed * second.conj()).real
        shares = explained / (a * b - (mixed * mixed.conj()).real)
        return shares.sum(-1) / max(1, len(self.frequencies))


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
