"""The general prior's network: from a field that fits the data to the likeliest specimen."""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

from ..forward.model import power

# The latent has one position for this many pixels each way.
STRIDE = 8
# The numbers that describe the light, the instrument and the round.
CONDITIONS = 10
# A field may be conjugated, turned by 180° and transposed: all eight are equally likely.
VIEWS = 8
# Detail is shown in units of the data's step plus this much, so that edges stay within bounds.
UNIT_FLOOR = 0.003
# The step is averaged over this far. Further, a spot that the data pull hard would overshoot.
NEARBY_PX = 8.0
# And for comparison over about a training patch. Beside the mean of a large field, a busy spot
# stands out more than any that the network has seen, and its errors there grow with each round.
REGION_PX = 28.0
# The blur that gives the smooth phase: less lets noise turn the frame, more mixes the two parts.
SMOOTH_PX = 2.0
# Below this modulus, a pixel is seen more and more in the frame of the smooth phase.
DARK = 0.25
# Remembered features are bounded, so that they cannot grow from round to round.
MOST_REMEMBERED = 8.0
# The most that a descent may have of λ over the misfit's typical curvature, and of momentum; and
# its longest stride, as a share of the one at which it diverges.
MOST_PULL, MOST_MOMENTUM, MOST_STRIDE = 0.6, 0.7, 0.9


class Question(NamedTuple):
    """The network's arguments: the data have pulled the field from `anchor` to `fitted`."""

    fitted: Tensor  # (batch, rows, columns) complex, with an RMS modulus of about 1
    anchor: Tensor
    conditions: Tensor  # (batch, CONDITIONS)
    memory: Tensor | None  # from the round before


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1),
        )

    def forward(self, input: Tensor) -> Tensor:
        return torch.add(input, super().forward(input), alpha=0.4)


class _Level(nn.Module):
    """Adds to the features what a look at half their resolution shows."""

    def __init__(self, outer: int, width: int, inner: nn.Module) -> None:
        super().__init__()
        self.down, self.bias = nn.Conv2d(outer, width, 2, 2), nn.Linear(outer, width)
        self.first, self.inner, self.last = _Residual(width), inner, _Residual(width)
        self.up = nn.Conv2d(width, 4 * outer, 1)

    def forward(self, features: Tensor, bias: Tensor) -> Tensor:
        bias = self.bias(bias[:, ::2, ::2])
        coarse = self.first(self.down(features) + bias.movedim(3, 1))
        coarse = self.inner(coarse, bias) if isinstance(self.inner, _Level) else coarse
        return torch.add(features, pixel_shuffle(self.up(self.last(coarse)), 2), alpha=0.4)


class Restorer(nn.Module):
    """A recurrent U-Net on periodic complex fields of any size.

    It works in the frame of the field's own smooth phase, so a constant phase passes through it.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        fine, middle, coarse = 3 * width, 5 * width, 7 * width
        self.bias = nn.Sequential(nn.Linear(CONDITIONS + 1, 64), nn.SiLU(), nn.Linear(64, fine))
        self.head, self.first = nn.Conv2d(32, fine, 3, padding=1), _Residual(fine)
        self.context = _Level(fine, middle, _Level(middle, coarse, nn.Identity()))
        self.last = nn.Sequential(_Residual(fine), _Residual(fine))
        self.tail = nn.Conv2d(fine, 24, 3, padding=1)
        self.recall = nn.Conv2d(fine, fine, 1, bias=False)
        self.steering = nn.Linear(CONDITIONS, 3)

    def descent(self, conditions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The pull, stride and momentum of a descent, each (batch, 1, 1)."""
        pull, stride, momentum = self.steering(conditions).sigmoid().T[..., None, None]
        momentum = MOST_MOMENTUM * momentum
        return MOST_PULL * pull, MOST_STRIDE * 2 * (1 + momentum) * stride, momentum

    def forward(
        self, fitted: Tensor, anchor: Tensor, conditions: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Answer a `Question` with a better field than `anchor`, and what to remember."""
        pulled = fitted - anchor
        # How far the data pull, in the region and nearby: the latter is the unit of all detail.
        strength = power(pulled.detach()) / 2
        step = blurred(strength, REGION_PX).real.clamp(min=0)
        nearby = blurred(strength, NEARBY_PX).real.lerp(step, 0.2)
        step, unit = step.sqrt(), nearby.clamp(min=0).sqrt() + UNIT_FLOOR
        turn, modulus, detail, (down, across) = _parted(anchor)
        pulled, excess = pulled * turn.conj() / unit, (unit / (step + UNIT_FLOOR)).log()
        planes = torch.stack(
            [
                *(part / (2 * unit) for part in detail),
                *(pulled.real, pulled.imag),
                *(modulus - 1, down / (8 * unit), excess, across / (8 * unit)),
            ],
            1,
        )
        outputs, memory = self._convolve(planes, (step + 1e-4).log() + 3.5, conditions, memory)
        # How much of step and detail to keep is learnt sooner than how to redraw them.
        drawn, of_step, of_detail = outputs.split(2, 1)
        change = drawn + 3 * (of_step / 3).tanh() * planes[:, 2:4]
        change = change + 0.3 * of_detail.tanh() * planes[:, :2]
        return anchor + torch.complex(change[:, 0], change[:, 1]) * (turn * (unit / 2)), memory

    def _convolve(
        self, planes: Tensor, level: Tensor, conditions: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        rows, columns = planes.shape[-2:]
        margins = 0, -columns % STRIDE, 0, -rows % STRIDE
        planes = pixel_unshuffle(pad(planes, margins), 2)
        level = pad(level, margins, "replicate")[:, ::2, ::2, None]
        bias = self.bias(
            torch.cat([conditions[:, None, None].expand(*level.shape[:3], -1), level], 3)
        )
        features = self.head(planes.contiguous(memory_format=torch.channels_last))
        features = features + bias.movedim(3, 1)
        features = features if memory is None else features + self.recall(memory)
        features = self.last(self.context(self.first(features), bias))
        outputs = pixel_shuffle(self.tail(features), 2)[..., :rows, :columns]
        return outputs.float(), features.clamp(-MOST_REMEMBERED, MOST_REMEMBERED)


def _parted(field: Tensor) -> tuple[Tensor, Tensor, list[Tensor], list[Tensor]]:
    """Own phase, smooth modulus, detail of amplitude and phase, and the smooth phase's slopes.

    The first two are taken as given, so that no gradient passes their kinks.
    """
    given, smooth = field.detach(), blurred(field, SMOOTH_PX)
    modulus = (power(smooth.detach()) + 1e-12).sqrt()
    slow = smooth.detach() / modulus
    # Each pixel's own phase parts amplitude from phase exactly, but is noise where it is dark.
    turn = (given + (DARK - power(given).sqrt()).clamp(min=1e-6) * 2 * slow).sgn()
    # The imaginary parts are all but zero. They carry the gradient along the two phases.
    own, bend = field * turn.conj(), smooth * slow.conj()
    angle = (turn * slow.conj()).angle() - bend.imag / modulus.clamp(min=DARK)
    detail = [own.real - blurred(own.real, SMOOTH_PX).real, own.imag + own.real * angle]
    slopes = [((smooth.roll(-1, a) - smooth.roll(1, a)) * slow.conj()).imag for a in (1, 2)]
    return turn, modulus, detail, slopes


def viewed(fields: Tensor, view: int) -> Tensor:
    """One of the `VIEWS` of (batch, rows, columns) fields. Each is its own inverse."""
    fields = fields.conj_physical() if view & 1 else fields
    fields = fields.flip(1, 2) if view & 2 else fields
    return fields.mT if view & 4 else fields


def blurred(fields: Tensor, sigma_px: float) -> Tensor:
    """Blur periodic fields with a Gaussian."""
    passed = _gaussian(fields.shape[-2:], sigma_px, fields.device)
    smooth: Tensor = torch.fft.ifft2(torch.fft.fft2(fields) * passed)
    return smooth


@lru_cache(maxsize=8)
def _gaussian(shape: torch.Size, sigma_px: float, device: torch.device) -> Tensor:
    rows, columns = (torch.fft.fftfreq(n, device=device) for n in shape)
    return torch.exp(-2 * (math.pi * sigma_px) ** 2 * (rows[:, None] ** 2 + columns**2))
