"""Making a prior: training one, or wrapping a generator that already exists."""

import copy
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.cluster.vq import kmeans
from torch import Tensor, nn

from ..atomic import require_writable
from ..devices import choose_device
from ..errors import InputError
from ..settings import TrainingSettings
from .deviation import fit_deviation
from .images import gather
from .networks import Architecture
from .prior import Prior
from .projection import nearest, project, psnr_db
from .trainer import BATCH, Trainer

STARTS = 32
VALIDATIONS, MAX_VALIDATION_GAP_S = 20, 30.0
# Measuring the finished generator on unseen images costs about this share of the training.
ASSESSMENT_SHARE = 0.05
MIN_ASSESSED, MAX_ASSESSED = 16, 500
# A generator must come this much closer to unseen images than their mean does to be of use.
USEFUL_GAIN_DB = 3.0


class TrainingProgress(NamedTuple):
    """The share of the time budget spent, and the latest PSNR on images held out of training."""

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
        data = gather(images, size=settings.size, patches=settings.patches, seed=settings.seed)
        latent_size = settings.latent_size or 16 * round(math.sqrt(math.prod(data.shape)) / 9.2)
        architecture = Architecture(*data.shape, latent_size, settings.width)
        self.trainer = Trainer(data, settings.kind, architecture, device, settings.seed)
        if self.checkpoint and self.checkpoint.exists():
            self.trainer.resume(self.checkpoint)
        self._validated = self.trainer.steps or None

    def __iter__(self) -> Iterator[TrainingProgress]:
        trainer, budget = self.trainer, 60 * self.settings.minutes
        gap = min(MAX_VALIDATION_GAP_S, budget / VALIDATIONS)
        due, score = trainer.seconds + gap, None
        while trainer.seconds < budget:
            began = time.monotonic()
            trainer.step(trainer.seconds / budget)
            if trainer.seconds >= due:
                score = self._validate(self.checkpoint)
                due = trainer.seconds + max(gap, 10 * (time.monotonic() - began))
            trainer.seconds += time.monotonic() - began
            yield TrainingProgress(min(1.0, trainer.seconds / budget), trainer.steps, score)

    def samples(self, count: int = 16) -> np.ndarray:
        """Draw (count, channels, rows, columns) images, from the same latents every time."""
        images: Tensor = self.trainer.average.generator(self.trainer.probes[:count])
        return images.cpu().numpy()

    def result(self) -> Prior:
        """Take the best generator so far, and measure it on the images held out."""
        trainer, data = self.trainer, self.trainer.images
        if self._validated != trainer.steps:
            self._validate(self.checkpoint)
        best, random = trainer.best, torch.Generator().manual_seed(self.settings.seed)
        generator = copy.deepcopy(best.generator)
        steps = 30 if self.settings.kind == "vae" else 100
        affordable = int(3 * ASSESSMENT_SHARE * trainer.steps * BATCH / steps)
        count = min(MAX_ASSESSED, max(MIN_ASSESSED, affordable))
        unseen = data.batch(count, random, unseen=True).to(trainer.device)
        typical = [best.encode(data.batch(BATCH, random).to(trainer.device)) for _ in range(STARTS)]
        starts = trainer.probes
        if typical[0] is not None:
            latents = torch.cat(typical).cpu().numpy()  # type: ignore[arg-type]
            starts = starts.new_tensor(kmeans(latents, STARTS, iter=1, seed=self.settings.seed)[0])
        first = best.encode(unseen)
        first = nearest(generator, unseen, starts) if first is None else first
        provenance = self.settings.model_dump(include={"kind", "patches", "seed", "credit"}) | {
            "images": len(data.training),
            "steps": trainer.steps,
            "minutes": round(trainer.seconds / 60, 1),
        }
        return _assessed(generator, starts, unseen, first, steps, provenance, data.notes)

    def _validate(self, checkpoint: Path | None) -> float:
        score, self._validated = self.trainer.validate(), self.trainer.steps
        if checkpoint and self.trainer.steps:
            self.trainer.save(checkpoint)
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
    training = Training(images, TrainingSettings(kind=kind, minutes=minutes, **settings))
    for _ in training:
        pass
    prior = training.result()
    print(prior.summary)  # noqa: T201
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
        return Prior(generator, samples.shape[1:], starts, deviation, summary)
    unseen = torch.tensor(np.asarray(images[:MAX_ASSESSED], np.float32))
    unseen = unseen[:, None] if unseen.ndim == 3 else unseen
    if unseen.shape[1:] != samples.shape[1:] or not unseen.max() <= 1.25:
        raise InputError(f"The images must be {tuple(samples.shape[1:])} each, and in [0, 1].")
    return _assessed(generator, starts, unseen, nearest(generator, unseen, starts), 100, {}, [])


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
) -> Prior:
    """Project unseen images onto the generator, from `first`, and learn from what is left."""
    batches = zip(unseen.split(BATCH), first.split(BATCH), strict=True)
    rendered = torch.cat([project(generator, images, start, steps) for images, start in batches])
    random = torch.Generator().manual_seed(0)
    deviation = fit_deviation(unseen, rendered, min(400, 3 * len(unseen)), random)
    score, baseline = psnr_db(rendered, unseen), psnr_db(unseen.mean(0), unseen)
    summary = [
        f"The generator represents images that it has not seen at {score:.1f} dB PSNR; "
        f"their mean alone reaches {baseline:.1f} dB."
    ]
    if score < baseline + USEFUL_GAIN_DB:
        summary.append("That is a poor prior: train for longer, or on more images of one class.")
    provenance = provenance | {"validation_db": round(score, 2)}
    shape = unseen.shape[1], unseen.shape[2], unseen.shape[3]
    return Prior(generator, shape, starts, deviation, " ".join(summary + notes), provenance)
