"""The general prior's network: from a field that fits the data to the likeliest specimen."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

from ..forward.model import power

# The latent has one position for this many pixels each way.
STRIDE = 8
# The numbers that describe the instrument and the light.
CONDITIONS = 7
# A field may be transposed, and conjugated and turned by 180°: all four are equally likely.
VIEWS = 4
# Detail is shown in units of the data's step plus this much, so that edges stay within bounds.
UNIT_FLOOR = 0.003
# The step is averaged over this far. Further, a spot that the data pull hard would overshoot.
NEARBY_PX = 8.0
# The blur that gives the smooth phase: less lets noise turn the frame, more mixes the two parts.
SMOOTH_PX = 2.0
# Below this modulus, a pixel is seen more and more in the frame of the smooth phase.
DARK = 0.25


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
        bias = self.bias(bias)
        coarse = self.first(self.down(features) + bias[..., None, None])
        coarse = self.inner(coarse, bias) if isinstance(self.inner, _Level) else coarse
        return torch.add(features, pixel_shuffle(self.up(self.last(coarse)), 2), alpha=0.4)


class Restorer(nn.Module):
    """A U-Net on periodic complex fields of any size, whose RMS modulus is about 1.

    It works in the frame of the field's own smooth phase, so a constant phase passes through it.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        fine, middle, coarse = 3 * width, 5 * width, 7 * width
        self.bias = nn.Sequential(nn.Linear(CONDITIONS + 2, 64), nn.SiLU(), nn.Linear(64, fine))
        self.head, self.first = nn.Conv2d(32, fine, 3, padding=1), _Residual(fine)
        self.context = _Level(fine, middle, _Level(middle, coarse, nn.Identity()))
        self.last = nn.Sequential(_Residual(fine), _Residual(fine))
        self.tail = nn.Conv2d(fine, 24, 3, padding=1)

    def forward(self, fitted: Tensor, anchor: Tensor, noise: Tensor, conditions: Tensor) -> Tensor:
        """Improve on `anchor`, from which the data have pulled the field to `fitted`.

        Parameters
        ----------
        fitted, anchor : (batch, rows, columns) complex
        noise : (batch,)
            The standard deviation of the noise that reaches a pixel.
        conditions : (batch, CONDITIONS)
        """
        pulled = fitted - anchor
        # How far the data pull, over all and nearby: the latter is the unit of all detail.
        strength = power(pulled) / 2
        step = strength.mean((1, 2), keepdim=True)
        nearby = blurred(strength, NEARBY_PX).real.lerp(step, 0.2)
        step, unit = step.sqrt(), nearby.clamp(min=0).sqrt() + UNIT_FLOOR
        smooth = blurred(anchor, SMOOTH_PX)
        modulus = (power(smooth) + 1e-12).sqrt()
        slow = smooth / modulus
        # Each pixel's own phase parts amplitude from phase exactly, but is noise where it is dark.
        turn = (anchor + (DARK - power(anchor).sqrt()).clamp(min=1e-6) * 2 * slow).sgn()
        own = anchor * turn.conj()
        detail = torch.complex(
            own.real - blurred(own.real, SMOOTH_PX).real,
            own.imag + own.real * (turn * slow.conj()).angle(),
        )
        slopes = ((smooth.roll(-1, axis) - smooth.roll(1, axis)) * slow.conj() for axis in (1, 2))
        planes = torch.stack([detail / 2, pulled * turn.conj(), *(s / 8 for s in slopes)], -1)
        planes = torch.view_as_real(planes / unit[..., None]).flatten(3)
        # The phase's slopes stay; those of the modulus give way to itself and to the unit.
        planes[..., 4], planes[..., 6] = modulus - 1, (unit / (step + UNIT_FLOOR)).log()
        planes = planes.permute(0, 3, 1, 2)
        levels = torch.stack([noise + 0.002, step.flatten() + 1e-4], 1).log() + 3.5
        outputs = self._convolve(planes, torch.cat([levels, conditions], 1))
        # How much of step and detail to keep is learnt sooner than how to redraw them.
        drawn, of_step, of_detail = outputs.split(2, 1)
        change = drawn + 3 * (of_step / 3).tanh() * planes[:, 2:4]
        change = change + 0.3 * of_detail.tanh() * planes[:, :2]
        return anchor + torch.complex(change[:, 0], change[:, 1]) * (turn * (unit / 2))

    def _convolve(self, planes: Tensor, conditions: Tensor) -> Tensor:
        rows, columns = planes.shape[-2:]
        planes = pad(planes, (0, -columns % STRIDE, 0, -rows % STRIDE))
        planes = pixel_unshuffle(planes, 2).contiguous(memory_format=torch.channels_last)
        bias = self.bias(conditions)
        features = self.context(self.first(self.head(planes) + bias[..., None, None]), bias)
        return pixel_shuffle(self.tail(self.last(features)), 2)[..., :rows, :columns].float()


def viewed(fields: Tensor, view: int) -> Tensor:
    """One of the `VIEWS` of (batch, rows, columns) fields. Each is its own inverse."""
    fields = fields.flip(1, 2).conj_physical() if view & 1 else fields
    return fields.mT if view & 2 else fields


def blurred(fields: Tensor, sigma_px: float) -> Tensor:
    """Blur periodic fields with a Gaussian."""
    rows, columns = (torch.fft.fftfreq(n, device=fields.device) for n in fields.shape[-2:])
    passed = torch.exp(-2 * (math.pi * sigma_px) ** 2 * (rows[:, None] ** 2 + columns**2))
    smooth: Tensor = torch.fft.ifft2(torch.fft.fft2(fields) * passed)
    return smooth
