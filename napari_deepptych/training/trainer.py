"""The state of a training run: weights, optimiser, the best so far, and its checkpoint."""

import copy
import json
import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..atomic import atomic_path
from ..errors import InputError
from ..forward.adam import Adam
from ..priors.networks import Architecture, initialised
from .general import General
from .images import TrainingSet
from .learners import Gan, Learner, Vae

LEARNERS: dict[str, Callable[[Architecture], Learner]] = {
    "vae": Vae,
    "gan": Gan,
    "general": General,
}
WARM_UP_STEPS = 100
# The weights that are judged and kept are an average over about this many recent steps.
AVERAGING_STEPS = 200
VALIDATION_PIXELS = 400_000


class Trainer:
    """Advances a learner one batch at a time and remembers its best averaged weights."""

    def __init__(
        self,
        images: TrainingSet,
        kind: str,
        architecture: Architecture,
        device: torch.device,
        seed: int,
    ) -> None:
        self.images, self.device = images, device
        self.identity = {"kind": kind, "images": images.fingerprint(), **asdict(architecture)}
        self.random = torch.Generator().manual_seed(seed)
        with torch.device("meta"):
            self.learner: Learner = LEARNERS[kind](architecture)
        initialised(self.learner, self.random)
        self.learner.start_from(images.batch(self.learner.batch, self.random))
        self.learner.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.learner).requires_grad_(False)
        self.best = copy.deepcopy(self.average)
        self.optimiser = Adam(self.learner.left_to_adam(), self.learner.momenta)
        count = max(8, min(128, VALIDATION_PIXELS // math.prod(images.shape)))
        self.unseen = images.batch(count, self.random, unseen=True).to(device)
        self.probes = torch.randn(32, architecture.latent_size, generator=self.random).to(device)
        self.steps, self.seconds, self.best_db = 0, 0.0, -math.inf

    def step(self, fraction: float) -> None:
        """Learn from one batch, `fraction` of the way through the budget."""
        rate = min(1, (self.steps + 1) / WARM_UP_STEPS) * min(1, 2 * (1 - fraction))
        self.learner.gradients(self.images, self.random, self.steps)
        self.optimiser.step(rate * self.learner.rate)
        self.learner.descend(rate * self.learner.rate)
        self.steps += 1
        weight = max(1 / AVERAGING_STEPS, 10 / (self.steps + 9))
        for mean, now in zip(self.average.parameters(), self.learner.parameters(), strict=True):
            mean.lerp_(now.detach(), weight)

    def validate(self) -> float:
        """Score the averaged weights on unseen images, in dB, and keep them if they are best."""
        score = self.average.score(self.unseen, self.probes)
        if score > self.best_db:
            self.best_db = score
            self.best.load_state_dict(self.average.state_dict())
        return score

    def save(self, path: Path) -> None:
        """Write everything that `resume` needs."""
        tensors = self._tensors() | {"random": self.random.get_state()}
        state = [self.identity, self.steps, self.seconds, self.best_db]
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        with atomic_path(path, overwrite=True) as partial:
            partial.write_bytes(save(tensors, {"deepptych-checkpoint": json.dumps(state)}))

    def resume(self, path: Path) -> None:
        """Continue from a checkpoint of the same images and architecture."""
        try:
            with safe_open(path, "pt") as file:
                identity, *state = json.loads(file.metadata()["deepptych-checkpoint"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a training checkpoint. Name another file.") from error
        if identity != self.identity:
            raise InputError(
                f"The checkpoint {path} belongs to other images or settings. "
                "Repeat its settings, or name another file."
            )
        self.steps, self.seconds, self.best_db = state
        self.random.set_state(tensors["random"])
        for name, weight in self._tensors().items():
            weight.copy_(tensors[name])

    def _tensors(self) -> dict[str, Tensor]:
        return {
            f"optimiser.{index}.{name}": value
            for index, moments in enumerate(self.optimiser.state)
            for name, value in moments.items()
        } | {
            name: weight
            for part in ("learner", "average", "best")
            for name, weight in getattr(self, part).state_dict(prefix=f"{part}.").items()
        }
