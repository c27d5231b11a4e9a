"""What each kind of prior does with one batch of images."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ..priors.networks import Architecture, Generator, analyser
from ..settings import TrainingSettings
from .images import TrainingSet
from .projection import nearest, project, psnr_db

# Residuals are correlated over about this many pixels, so each counts that much less against
# the latent's KL term. Higher gives tidier samples, lower a closer fit.
RESIDUAL_REDUNDANCY = 4.0
# The critic's gradient penalty is paid on every n-th step only, n times over.
PENALTY_INTERVAL = 8
PENALTY_WEIGHT = 0.5


class Learner(nn.Module):
    """The networks being trained, and how they learn."""

    rate: float
    momenta: tuple[float, float]
    batch = 32

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def start_from(self, images: Tensor) -> None:
        """Adapt fresh weights to a first batch."""

    def follow(self, settings: TrainingSettings) -> None:
        """Take up those settings that may differ from one sitting to the next."""

    def pause(self) -> None:
        """Let go of what only further steps need."""

    def gradients(self, images: TrainingSet, random: torch.Generator, step: int) -> None:
        """Accumulate the gradients of one batch."""
        raise NotImplementedError

    def left_to_adam(self) -> list[nn.Parameter]:
        """The weights that `descend` does not move."""
        return list(self.parameters())

    def descend(self, rate: float) -> None:
        """Move the others along their gradients."""

    def score(self, unseen: Tensor, probes: Tensor) -> float:
        """How well it does on images held out of training, in dB."""
        raise NotImplementedError

    def samples(self, unseen: Tensor, probes: Tensor) -> Tensor:
        """Pictures in [0, 1] of what has been learnt."""
        raise NotImplementedError


class LatentLearner(Learner):
    """A generator of whole images, together with the network that teaches it."""

    generator: Generator

    def start_from(self, images: Tensor) -> None:
        self.generator.levels[-1].get_parameter("bias").data = images.mean((0, 2, 3)).logit(1e-2)

    def gradients(self, images: TrainingSet, random: torch.Generator, step: int) -> None:
        batch = images.batch(self.batch, random)
        self.learn(batch.to(self.device, memory_format=torch.channels_last), random, step)

    def learn(self, images: Tensor, random: torch.Generator, step: int) -> None:
        """Accumulate the gradients of these images."""
        raise NotImplementedError

    def samples(self, unseen: Tensor, probes: Tensor) -> Tensor:
        images: Tensor = self.generator(probes)
        return images

    def _noise(self, images: Tensor, random: torch.Generator) -> Tensor:
        size = self.generator.architecture.latent_size
        return torch.randn(len(images), size, generator=random).to(images.device)


class Vae(LatentLearner):
    """A variational autoencoder whose decoder variance is its own mean squared error."""

    rate, momenta = 1.5e-3, (0.9, 0.99)

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.generator = Generator(architecture)
        self.encoder = analyser(architecture, 2 * architecture.latent_size)

    def learn(self, images: Tensor, random: torch.Generator, step: int) -> None:
        mean, log_std = self._posterior(images)
        rendered = self.generator(mean + log_std.exp() * self._noise(images, random))
        misfit = 0.5 * (rendered - images).square().mean().log()
        divergence = (0.5 * (mean.square() + (2 * log_std).exp()) - log_std).sum()
        (misfit + RESIDUAL_REDUNDANCY * divergence / images.numel()).backward()
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)

    def score(self, unseen: Tensor, probes: Tensor) -> float:
        return psnr_db(self.generator(self.encode(unseen)), unseen)

    def encode(self, images: Tensor) -> Tensor:
        """Return the latents that render these images."""
        return self._posterior(images)[0]

    def _posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.encoder(images - 0.5).chunk(2, dim=1)
        # Starting narrow keeps latents from falling silent before they have learnt anything.
        return mean, (0.25 * spread - 2.5).clamp(max=1)


class Gan(LatentLearner):
    """A relativistic GAN with a gradient penalty on real images, updated simultaneously."""

    rate, momenta = 6e-4, (0.0, 0.99)

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.generator = Generator(architecture)
        self.critic = analyser(architecture, 1)

    def learn(self, images: Tensor, random: torch.Generator, step: int) -> None:
        penalised = step % PENALTY_INTERVAL == 0
        real = (images - 0.5).requires_grad_(penalised)
        real_score = self.critic(real)
        lead = real_score - self.critic(self.generator(self._noise(images, random)) - 0.5)
        critic_loss = softplus(-lead).mean()
        if penalised:
            (slope,) = torch.autograd.grad(real_score.sum(), real, create_graph=True)
            critic_loss += PENALTY_INTERVAL * PENALTY_WEIGHT * slope.square().sum() / len(real)
        critic_loss.backward(inputs=list(self.critic.parameters()), retain_graph=True)
        softplus(lead).mean().backward(inputs=list(self.generator.parameters()))

    def score(self, unseen: Tensor, probes: Tensor) -> float:
        starts = nearest(self.generator, unseen, probes)
        return psnr_db(self.generator(project(self.generator, unseen, starts, 20)), unseen)
