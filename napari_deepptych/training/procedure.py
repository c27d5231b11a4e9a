"""Making a prior: training one, or wrapping a generator that already exists."""

import copy
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.cluster.vq import kmeans
from torch import Tensor, nn

from ..atomic import require_writable
from ..devices import choose_device
from ..errors import InputError
from ..priors.deviation import fit_deviation
from ..priors.networks import Architecture
from ..priors.prior import ClassPrior, GeneralPrior, Prior
from ..settings import TrainingSettings
from .general import General
from .images import gather
from .learners import LatentLearner, Vae
from .projection import nearest, project, psnr_db
from .specimens import PATCH
from .trainer import Trainer

STARTS = 32
# Steps to project an image onto a generator, from an encoder's guess and without one.
ENCODED_STEPS, SEARCHED_STEPS = 30, 100
VALIDATIONS, MAX_VALIDATION_GAP_S = 20, 30.0
# Measuring the finished generator on unseen images costs about this share of the training.
ASSESSMENT_SHARE = 0.05
MIN_ASSESSED, MAX_ASSESSED = 16, 500
# A generator must come this much closer to unseen images than their mean does to be of use.
USEFUL_GAIN_DB = 3.0
# A general prior must beat total variation by this much.
USEFUL_OVER_TV_DB = 0.5


class TrainingProgress(NamedTuple):
    """The share of the time budget spent, and the latest score on images held out of training."""

    fraction: float
    steps: int
    validation_db: float | None


class Training:
    """A training run. Iterate to advance it; leave the loop to stop; then ask for `result`."""

    def __init__(self, images: Any, settings: TrainingSettings | None = None) -> None:
        self.settings = settings = settings or TrainingSettings()
        device = choose_device(settings.device)
        self.checkpoint = None
        if settings.checkpoint:
            self.checkpoint = require_writable(settings.checkpoint, overwrite=True)
        size, patches = settings.size, settings.patches
        if settings.kind == "general":
            size, patches = PATCH, True
        data = gather(images, size=size, patches=patches, seed=settings.seed)
        latent_size = settings.latent_size or 16 * round(math.sqrt(math.prod(data.shape)) / 9.2)
        architecture = Architecture(*data.shape, latent_size, settings.width)
        self.trainer = Trainer(data, settings.kind, architecture, device, settings.seed)
        self.trainer.learner.follow(settings)
        if self.checkpoint and self.checkpoint.exists():
            self.trainer.resume(self.checkpoint)
        self._validated = self.trainer.steps or None

    def __iter__(self) -> Iterator[TrainingProgress]:
        try:
            yield from self._steps()
        finally:
            self.trainer.learner.pause()

    def _steps(self) -> Iterator[TrainingProgress]:
        trainer, budget = self.trainer, 60 * self.settings.minutes
        gap = min(MAX_VALIDATION_GAP_S, budget / VALIDATIONS)
        due, score = trainer.seconds + gap, None
        while trainer.seconds < budget:
            began = time.monotonic()
            trainer.step(trainer.seconds / budget)
            if trainer.seconds >= due:
                score = self._validate()
                due = trainer.seconds + max(gap, 10 * (time.monotonic() - began))
            trainer.seconds += time.monotonic() - began
            yield TrainingProgress(min(1.0, trainer.seconds / budget), trainer.steps, score)

    def samples(self, count: int = 16) -> np.ndarray:
        """Draw (count, channels, rows, columns) images, from the same latents every time."""
        trainer = self.trainer
        return trainer.average.samples(trainer.unseen[:count], trainer.probes[:count]).cpu().numpy()

    def result(self) -> Prior:
        """Take the best weights so far, and measure them on the images held out."""
        trainer, best = self.trainer, self.trainer.best
        if self._validated != trainer.steps:
            self._validate()
        provenance = self.settings.model_dump(include={"kind", "patches", "seed", "credit"}) | {
            "images": len(trainer.images.training),
            "steps": trainer.steps,
            "minutes": round(trainer.seconds / 60, 1),
        }
        if isinstance(best, LatentLearner):
            return self._class_prior(best, provenance)
        assert isinstance(best, General)
        summary = _summary(
            f"In simulated reconstructions of fields that it has not seen, the prior gains "
            f"{trainer.best_db:.1f} dB over total variation.",
            trainer.best_db >= USEFUL_OVER_TV_DB,
            trainer.images.notes,
        )
        return GeneralPrior(
            restorer=copy.deepcopy(best.restorer), summary=summary, provenance=provenance
        )

    def _class_prior(self, best: LatentLearner, provenance: dict[str, Any]) -> ClassPrior:
        trainer, data = self.trainer, self.trainer.images
        random = torch.Generator().manual_seed(self.settings.seed)
        generator = copy.deepcopy(best.generator)
        steps = ENCODED_STEPS if isinstance(best, Vae) else SEARCHED_STEPS
        affordable = int(3 * ASSESSMENT_SHARE * trainer.steps * best.batch / steps)
        count = min(MAX_ASSESSED, max(MIN_ASSESSED, affordable))
        unseen = data.batch(count, random, unseen=True).to(trainer.device)
        if isinstance(best, Vae):
            batches = (data.batch(best.batch, random).to(trainer.device) for _ in range(STARTS))
            latents = torch.cat([best.encode(batch) for batch in batches]).cpu().numpy()
            centres, _ = kmeans(latents, STARTS, iter=1, seed=self.settings.seed)
            starts, first = unseen.new_tensor(centres), best.encode(unseen)
        else:
            starts, first = trainer.probes, nearest(generator, unseen, trainer.probes)
        return _assessed(generator, starts, unseen, first, steps, provenance, data.notes)

    def _validate(self) -> float:
        score, self._validated = self.trainer.validate(), self.trainer.steps
        if self.checkpoint and self.trainer.steps:
            self.trainer.save(self.checkpoint)
        return score


def train_prior(images: Any, kind: str = "vae", minutes: float = 10, **settings: Any) -> Prior:
    """Train a prior, and print how well it represents images that it has not seen.

    Parameters
    ----------
    images : folder, list of files or arrays, or (count, rows, columns[, 3]) array
        Grey, colour or complex.
    **settings
        Any other field of `TrainingSettings`.
    """
    settings.update(kind=kind, minutes=minutes)
    training = Training(images, TrainingSettings(**settings))
    for _ in training:
        pass
    prior = training.result()
    print(prior.summary)
    return prior


def wrap_prior(module: nn.Module, latent_size: int, images: Any = None) -> Prior:
    """Make a prior of any module that maps standard normal latents to images in [0, 1].

    Parameters
    ----------
    module : torch.nn.Module
        (batch, latent_size) to (batch, rows, columns) or (batch, channels, rows, columns).
    images : (count, rows, columns) or (count, channels, rows, columns) array, optional
        Examples that the module was not trained on. Deep Ptych+ learns from them how real
        images deviate from it; without them it assumes that they deviate as its samples do.
    """
    generator = _Wrapped(copy.deepcopy(module).cpu().float().eval().requires_grad_(False))
    latents = torch.randn(2 * STARTS, latent_size, generator=torch.Generator().manual_seed(0))
    try:
        samples = generator(latents)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The module fails on latents of size {latent_size}: {error}") from error
    if samples.ndim != 4 or samples.shape[1] > 3:
        raise InputError(f"The module gives shape {tuple(samples.shape)}. It must give images.")
    if samples.min() < -0.25:
        raise InputError("The module gives negative images. Map its output to [0, 1] first.")
    starts = latents[:STARTS]
    if images is None:
        near = samples[:STARTS].lerp(samples[STARTS:], 0.2)
        deviation = fit_deviation(samples[:STARTS], near, 50, torch.Generator().manual_seed(0))
        summary = "A wrapped module, not measured on any images."
        return ClassPrior(generator=generator, starts=starts, deviation=deviation, summary=summary)
    unseen = torch.tensor(np.asarray(images[:MAX_ASSESSED], np.float32))
    unseen = unseen[:, None] if unseen.ndim == 3 else unseen
    if unseen.shape[1:] != samples.shape[1:] or not unseen.max() <= 1.25:
        raise InputError(f"The images must be {tuple(samples.shape[1:])} each, and in [0, 1].")
    return _assessed(
        generator, starts, unseen, nearest(generator, unseen, starts), SEARCHED_STEPS, {}, []
    )


class _Wrapped(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, latent: Tensor) -> Tensor:
        images: Tensor = self.module(latent)
        return images[:, None] if images.ndim == 3 else images


def _assessed(
    generator: nn.Module,
    starts: Tensor,
    unseen: Tensor,
    first: Tensor,
    steps: int,
    provenance: dict[str, Any],
    notes: list[str],
) -> ClassPrior:
    """Project unseen images onto the generator, from `first`, and learn from what is left."""
    batches = zip(unseen.split(LatentLearner.batch), first.split(LatentLearner.batch), strict=True)
    latents = [project(generator, images, start, steps) for images, start in batches]
    rendered = torch.cat([generator(batch) for batch in latents])
    random = torch.Generator().manual_seed(0)
    deviation = fit_deviation(unseen, rendered, min(400, 3 * len(unseen)), random)
    deviation.latent_power = torch.cat(latents).square().mean(1).quantile(0.95).clamp(min=1)
    score, baseline = psnr_db(rendered, unseen), psnr_db(unseen.mean(0), unseen)
    summary = _summary(
        f"The generator represents images that it has not seen at {score:.1f} dB PSNR; "
        f"their mean alone reaches {baseline:.1f} dB.",
        score - baseline >= USEFUL_GAIN_DB,
        notes,
    )
    return ClassPrior(
        generator=generator,
        starts=starts,
        deviation=deviation,
        summary=summary,
        provenance=provenance,
    )


def _summary(measured: str, useful: bool, notes: list[str]) -> str:
    advice = "That is a poor prior: train for longer, or on more images."
    return " ".join([measured, *([] if useful else [advice]), *notes])
