"""Reconstructions of known fields through random instruments, for a general prior to learn in."""

import math
from collections import deque
from dataclasses import replace

import numpy as np
from torch import Tensor

from ..acquisition import Specimen
from ..calibration.quality import FEW_PHOTONS
from ..forward.model import PHOTON_PEDESTAL, Model, field_of, render, spectrum_of
from ..forward.sweeps import sweep
from ..forward.windows import Windows
from ..methods import fp_tv
from ..methods.aperture import fading
from ..methods.free_field import FreeField
from ..methods.objective import Objective
from ..methods.problem import Problem
from ..optics.instruments import Pupils, Shape
from ..priors.restorer import blurred
from ..settings import Settings

# The share of instruments that keep few pixels of each frame.
SPARSE_SHARE = 0.07
# The share of the others whose frames fit the model as loosely as those of real microscopes do.
ROUGH_SHARE = 0.22
# The share of all in which the network is to draw past the measured frequencies.
EXTRAPOLATING_SHARE = 0.35
# Steps of FP + (TV) before the network's first turn: with whole frames, and with few pixels.
FIRST_STEPS, SPARSE_STEPS = (20, 40), (80, 200)
# The most that is missed of the stray light, in units of its noise, and of a dark frame's gain.
MISSED_STRAY, MISSED_GAIN = 1.3, 0.1
MOST_PUPILS = 240
# Photons per pixel in the bright field.
PHOTONS, ROUGH_PHOTONS = (40, 1e5), (2e3, 1e6)


def rehearse(field: Tensor, specimen: Specimen, random: np.random.Generator) -> FreeField:
    """Record a periodic square field, and return what FP + (TV) makes of the frames."""
    sparse = random.random() < SPARSE_SHARE * (3 if specimen == "amplitude" else 0.6)
    upsample = int(random.choice((1, 2) if sparse else (2, 3, 3, 4)))
    side = len(field)
    frame = side // upsample, side // upsample
    radius = random.uniform(0.1, 0.17) * side if sparse else random.uniform(0.2, 0.36) * frame[0]
    pupils = _board(radius, side, random)
    windows = Windows.of_discs(pupils, (side, side), field.device)
    terms = random.normal(0, _log_uniform(random, 0.05, 1.5), 7) * (np.arange(7) > 1)
    windows = _through(windows, _aberrations(windows.size, terms))
    spectrum = spectrum_of(field)
    record = _sampled if sparse else _counted
    model = record(windows, spectrum, frame, random)
    settings = Settings(steps=int(random.integers(*SPARSE_STEPS if sparse else FIRST_STEPS)))
    problem = Problem([model], specimen, settings)
    # What one lens shows takes longest to converge, and needs no prior. Any more of the truth in
    # the start would outlast the descent, and teach the network to trust it.
    reach = radius * (0.3 if sparse else 1)  # the blur passes 1/e at this frequency
    start = spectrum_of(blurred(field[None], side / (math.sqrt(2) * math.pi * reach)))
    if not sparse:
        deque(sweep(model, start), 0)
        problem.start = field_of(start)
    estimate = FreeField(Objective(problem, tv_share=_log_uniform(random, 0.4, 1.2)))
    estimate.restart(field_of(start))
    deque(fp_tv.fit(estimate), 0)
    beyond = random.uniform(0.2, 1) * (random.random() < EXTRAPOLATING_SHARE)
    estimate.passband = fading(estimate.passband, windows, beyond).ceil()
    return estimate


def _board(radius: float, side: int, random: np.random.Generator) -> Pupils:
    """A square or round grid of pupils, whole or thinned out beyond the bright field."""
    reach = max(side / 2 * random.uniform(0.55, 1.05) - radius, 1.5 * radius)
    pitch = max(radius * random.uniform(0.45, 0.95), 2 * reach / (MOST_PUPILS**0.5 - 1))
    count = int(reach / pitch)
    steps = np.indices(2 * (2 * count + 1,)).reshape(2, -1).T - count
    distances, kept = pitch * np.hypot(*steps.T), np.ones(len(steps), bool)
    if random.random() < 0.3:
        kept &= distances <= 1.1 * reach
    if pitch < 0.68 * radius and random.random() < 0.65:
        scattered = random.random(len(steps)) < 0.35
        kept &= (distances < radius) | (scattered if random.random() < 0.2 else ~(steps % 2).any(1))
    return Pupils(pitch * steps[kept] + random.normal(0, 0.03 * radius, 2), np.full(2, radius))


def _aberrations(size: Shape, weights: np.ndarray) -> np.ndarray:
    """exp(i·phase) across a window, for (..., 7) weights of tilts, foci and comas."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in size), indexing="ij")
    rim = x * x + y * y
    terms = [x, y, rim, 2 * x * y, x * x - y * y, (rim - 0.7) * x, (rim - 0.7) * y]
    return np.exp(1j * np.tensordot(weights, terms, 1).astype(np.float32))


def _through(windows: Windows, factors: np.ndarray) -> Windows:
    return replace(windows, pupils=windows.pupils * windows.pupils.new_tensor(factors))


def _sampled(
    windows: Windows, spectrum: Tensor, frame: Shape, random: np.random.Generator
) -> Model:
    """Few pixels of each frame, with or without Gaussian noise on their amplitudes."""
    amplitudes = render(windows, spectrum, frame)
    share = _log_uniform(random, 0.5, 10) * spectrum.numel() / amplitudes.size
    noise = _log_uniform(random, 0.003, 0.2) * (random.random() < 0.7)
    amplitudes += noise * random.standard_normal(amplitudes.shape, np.float32)
    return Model(windows, amplitudes, random.random(amplitudes.shape, np.float32) < share)


def _counted(
    windows: Windows, spectrum: Tensor, frame: Shape, random: np.random.Generator
) -> Model:
    """Whole frames of photons, through an instrument that the model may not quite match."""
    rough, shape = random.random() < ROUGH_SHARE, windows.pupils.shape
    ideal = render(windows, spectrum, frame)
    brightness = np.square(ideal).mean((1, 2), keepdims=True)
    gains = np.ones_like(brightness)
    if rough:  # oblique light is dimmer, and a thick specimen looks different from each side
        gains = np.maximum((brightness / brightness.max()) ** 0.25, random.uniform(0.15, 1))
        strengths = _log_uniform(random, 0.08, 0.5) * (1.3 - gains[:, 0] ** 2)
        flaws = _aberrations(windows.size, strengths * random.normal(size=(shape[0], 7)))
    else:
        flaws = 1 + _log_uniform(random, 0.001, 0.05) * _complex_noise(random, shape)
    real = render(_through(windows, flaws), spectrum, frame)
    real *= (ideal.mean((1, 2)) / (real.mean((1, 2)) + 1e-12))[:, None, None]
    photon = float(brightness.max()) / _log_uniform(random, *ROUGH_PHOTONS if rough else PHOTONS)
    stray = _log_uniform(random, 0.5, 200) if rough or random.random() < 0.15 else 0.0
    counts = random.poisson(np.square(gains * real) / photon + stray).astype(np.float32)
    light = counts.mean((1, 2), keepdims=True)
    counted = not stray and np.percentile(light, 35) < FEW_PHOTONS
    pedestal = PHOTON_PEDESTAL if counted else math.sqrt(max(1, stray))
    # Calibration has no prior, and so finds too little stray light and too low gains in the dark.
    found = max(stray / 2, stray - random.uniform(0, MISSED_STRAY) * math.sqrt(stray))
    missed = random.uniform(0, MISSED_GAIN) * np.exp(-light)
    mismatch = np.square(gains * (real - ideal)).mean((1, 2), keepdims=True)
    noise = np.sqrt(photon / 4 + mismatch)
    weights = np.minimum(np.median(noise) / noise, 1).astype(np.float32)
    return Model(
        _through(windows, gains * (1 - missed) * weights),
        np.sqrt(np.float32(photon) * (counts + pedestal)) * weights,
        np.ones(counts.shape, bool),
        photon * (found + pedestal) * weights.ravel() ** 2,
        photon / 4 if counted else 0.0,
    )


def _complex_noise(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return random.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))
