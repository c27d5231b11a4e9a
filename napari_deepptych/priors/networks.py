"""The convolutional networks that shipped and trained priors are made of."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

# Wider layers represent images a little better and slow every step of a reconstruction.
MAX_WIDTH = 96
# The coarsest feature map has about this many samples along its longer side.
BASE_SIDE = 8


@dataclass(frozen=True)
class Architecture:
    """Everything needed to rebuild a generator from its weights."""

    channels: int
    rows: int
    columns: int
    latent_size: int
    width: int

    @property
    def widths(self) -> list[int]:
        """Feature counts from the finest level to the coarsest."""
        levels = max(1, round(math.log2(max(self.rows, self.columns) / BASE_SIDE)))
        return [min(self.width << level, max(MAX_WIDTH, self.width)) for level in range(levels)]

    @property
    def base(self) -> tuple[int, int, int]:
        """Shape of the coarsest feature map."""
        stride = 1 << len(self.widths)
        return self.widths[-1], math.ceil(self.rows / stride), math.ceil(self.columns / stride)


class Generator(nn.Module):
    """Latents (batch, latent_size) to images (batch, channels, rows, columns) in [0, 1]."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.base = architecture.base
        widths = [*reversed(architecture.widths), architecture.channels]
        self.expand = nn.Linear(architecture.latent_size, math.prod(self.base))
        self.levels = nn.ModuleList(
            nn.ConvTranspose2d(wide, narrow, 4, 2, 1) for wide, narrow in pairwise(widths)
        )

    def forward(self, latent: Tensor) -> Tensor:
        width, rows, columns = self.base
        # Channels last: the faster layout for these convolutions on a CPU.
        features = self.expand(latent).view(-1, rows, columns, width).permute(0, 3, 1, 2)
        for level in self.levels:
            features = level(nn.functional.silu(features))
        return features[..., : self.architecture.rows, : self.architecture.columns].sigmoid()


def analyser(architecture: Architecture, outputs: int) -> nn.Sequential:
    """Build the generator's mirror image: a VAE's encoder or a GAN's critic."""
    _, rows, columns = architecture.base
    stride = 1 << len(architecture.widths)
    padding = (0, columns * stride - architecture.columns, 0, rows * stride - architecture.rows)
    layers: list[nn.Module] = [nn.ZeroPad2d(padding)]
    widths = [architecture.channels, *architecture.widths]
    for narrow, wide in pairwise(widths):
        layers += [nn.Conv2d(narrow, wide, 4, 2, 1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(math.prod(architecture.base), outputs))


def initialised(network: nn.Module, random: torch.Generator) -> nn.Module:
    """Give a network built on the meta device weights, without touching the global seed."""
    network.to_empty(device="cpu")
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            inputs = layer.weight[0].numel()
            if isinstance(layer, nn.ConvTranspose2d):  # each output sees a quarter of the kernel
                inputs = layer.weight[:, 0].numel() // 4
            nn.init.normal_(layer.weight, std=inputs**-0.5, generator=random)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network
