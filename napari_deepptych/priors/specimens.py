"""Varied complex fields for a general prior to learn from."""

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate

MAX_ZOOM = 3.0
MAX_PHASE_RAD = 4.0


def random_fields(images: Tensor, random: torch.Generator) -> Tensor:
    """Turn patches into (batch, 2, rows, columns) fields whose modulus is about 1.

    Complex patches stay as they are. Real ones become amplitudes and phases: each alone, both
    from the same picture as in a stained section, or from two unrelated ones.
    """

    def uniform(low: float, high: float, channels: int = 1) -> Tensor:
        draws = torch.rand(len(images), channels, 1, 1, generator=random)
        return (low + (high - low) * draws).to(images.device)

    if images.shape[1] == 2:
        fields = torch.complex(*(2 * images - 1).split(1, dim=1))
    else:
        first, second = _views(images, random), _views(images.roll(1, 0), random)
        mixes = [uniform(-3, 3, images.shape[1]).softmax(1) for _ in range(2)]
        dye, thickness = (first * mixes[0]).sum(1, True), (first * mixes[1]).sum(1, True)
        other = (second * mixes[1]).sum(1, True)
        thickness = thickness.lerp(other, uniform(-2, 3).clamp(0, 1))
        dye = torch.where(uniform(0, 1) < 0.7, dye, 1 - dye)
        modulus = 1 - uniform(-0.25, 1.3).clamp(0, 1) * (1 - dye.clamp(0, 1))
        span = uniform(-0.2, 1).clamp(min=0) * uniform(-1, 1).sign() * MAX_PHASE_RAD
        fields = torch.polar(modulus, span * thickness)
    # A patch is normalised only loosely: it may be a dark or a bright part of a larger field.
    level = fields.abs().square().mean((2, 3), keepdim=True).sqrt()
    level = (level * level.mean()).sqrt().clamp(min=1e-6)
    fields = fields * torch.polar(uniform(0.8, 1.25) / level, uniform(-math.pi, math.pi))
    return torch.cat([fields.real, fields.imag], 1)


def _views(images: Tensor, random: torch.Generator) -> Tensor:
    """Enlarge, flip and turn each quarter of the batch: microscopes oversample their specimens."""
    size, views = images.shape[-2:], []
    for part in images.chunk(4):
        zoom, *turns = torch.rand(3, generator=random).tolist()
        rows, columns = (round(n / MAX_ZOOM**zoom) for n in size)
        crop = part[..., :rows, :columns]
        crop = crop.mT if turns[0] < 0.5 else crop
        views.append(interpolate(crop.flip(-1) if turns[1] < 0.5 else crop, size, mode="bicubic"))
    return torch.cat(views)
