"""Finding the latents whose images come closest to given ones."""

import torch
from torch import Tensor, nn

from ..forward.adam import Adam

# Weight of |latent|² against the summed squared error: keeps latents where training put them.
LATENT_WEIGHT = 2e-3


def project(generator: nn.Module, images: Tensor, start: Tensor, steps: int) -> Tensor:
    """Return the latents, reached from `start`, that best render each image."""
    latent = start.detach().clone().requires_grad_()
    optimiser = Adam([latent], betas=(0.8, 0.95))
    for step in range(steps):
        loss = (generator(latent) - images).square().sum() + LATENT_WEIGHT * latent.square().sum()
        loss.backward(inputs=[latent])
        optimiser.step(0.15 * (1 - step / steps))
    return latent.detach()


def nearest(generator: nn.Module, images: Tensor, latents: Tensor) -> Tensor:
    """Pick for each image the one of `latents` that resembles it most."""
    with torch.no_grad():
        return latents[torch.cdist(images.flatten(1), generator(latents).flatten(1)).argmin(1)]


def psnr_db(estimate: Tensor, truth: Tensor) -> float:
    """Mean over images of the peak signal-to-noise ratio, for a peak of 1."""
    return float(
        -10 * (estimate - truth).square().flatten(1).mean(1).clamp(min=1e-7).log10().mean()
    )
