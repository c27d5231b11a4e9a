"""Varied complex fields for a general prior to learn from."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ..acquisition import Specimen

# The side of a field, which 2, 3, 4 and the network's stride divide; and of the patch it is made
# from, whose surplus is blended into the opposite side so that the field is periodic.
SIDE, PATCH = 96, 108
MAX_ZOOM, MAX_CONTRAST = 3.0, 1.5
MAX_PHASE_RAD = 3.5


def random_field(images: Tensor, random: np.random.Generator) -> tuple[Tensor, Specimen]:
    """Make one periodic field, with an RMS modulus of 1, from the first two of some patches.

    Complex patches stay as they are. Real ones become amplitudes and phases: each alone, both
    from the same picture as in a stained section, or from two unrelated ones.
    """
    specimen: Specimen = "complex"
    if images.shape[1] == 2:
        field = torch.complex(*_periodic(2 * images[0] - 1))
    else:
        first, second = (_periodic(_view(image, random)) for image in images[:2])
        dye, thickness, other = (_grey(view, random) for view in (first, first, second))
        thickness = thickness.lerp(other, float(np.clip(random.uniform(-1, 2.5), 0, 1)))
        depth = np.clip(random.uniform(-0.15, 1.15), 0, 1)
        span = random.uniform(0.1, MAX_PHASE_RAD) * random.choice((-1, 1))
        if depth and random.random() < 0.25:
            span, depth = 0.0, max(depth, random.uniform(0.5, 1.5))
            specimen = "amplitude" if random.random() < 0.7 else specimen
        elif not depth and random.random() < 0.5:
            specimen = "phase"
        dye = dye if random.random() < 0.75 else 1 - dye
        field = torch.polar(1 - min(depth, 1) * (1 - dye.clamp(0, 1)), span * thickness)
    field = field + 0.01 * (field.abs().max() < 0.01)  # a black patch records nothing
    return field / (torch.linalg.vector_norm(field) / SIDE), specimen


def _view(image: Tensor, random: np.random.Generator) -> Tensor:
    """Enlarge, flip and turn a patch: microscopes oversample their specimens."""
    side = round(PATCH / MAX_ZOOM ** (random.random() ** 2.5))
    crop = image[None, :, :side, :side].rot90(int(random.integers(4)), (2, 3))
    crop = crop.flip(3) if random.random() < 0.5 else crop
    return interpolate(crop, PATCH, mode="bicubic")[0]


def _grey(image: Tensor, random: np.random.Generator) -> Tensor:
    shares = image.new_tensor(random.dirichlet(np.ones(len(image))))
    grey = torch.tensordot(shares, image, 1)
    return grey.mean().lerp(grey, random.uniform(1, MAX_CONTRAST))


def _periodic(image: Tensor) -> Tensor:
    surplus = PATCH - SIDE
    ramp = torch.linspace(0, math.pi / 2, surplus + 2, device=image.device)[1:-1].sin().square()
    for _ in range(2):
        seam = image[..., SIDE:].lerp(image[..., :surplus], ramp)
        image = torch.cat([seam, image[..., surplus:SIDE]], -1).mT
    return image
