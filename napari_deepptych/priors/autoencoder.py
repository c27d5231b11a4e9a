"""The general prior's network: a denoising autoencoder of complex fields of any size."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad, pixel_shuffle, pixel_unshuffle

STRIDE = 4
# Fine detail is shown to the network in units of the noise plus this much.
DETAIL_FLOOR = 0.03


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, input: Tensor) -> Tensor:
        return torch.add(input, super().forward(input), alpha=0.5)


class Autoencoder(nn.Module):
    """Maps a noisy field through a spatial latent to the likeliest clean one.

    Fields are (batch, 2, rows, columns): real and imaginary parts, with an RMS modulus of 1.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        fine, coarse = 2 * width, 4 * width  # features at a half and a quarter of the resolution
        self.encode = nn.Sequential(nn.Conv2d(17, fine, 3, padding=1), _Residual(fine))
        self.context = nn.Sequential(
            nn.Conv2d(fine, coarse, 2, 2),
            _Residual(coarse),
            _Residual(coarse),
            nn.Conv2d(coarse, 4 * fine, 1),
            nn.PixelShuffle(2),
        )
        self.decode = nn.Sequential(_Residual(fine), nn.Conv2d(fine, 8, 3, padding=1))

    def forward(self, fields: Tensor, noise: Tensor) -> Tensor:
        """`noise` is (batch, 1, 1, 1): the standard deviation of each part."""
        rows, columns = fields.shape[-2:]
        padded = pad(fields, (0, -columns % STRIDE, 0, -rows % STRIDE), "replicate")
        smooth = avg_pool2d(pad(padded, (2, 2, 2, 2), "replicate"), 5, 1)
        detail = (padded - smooth) / (noise + DETAIL_FLOOR)
        inputs = pixel_unshuffle(torch.cat([smooth, detail], 1), 2)
        level = (noise.log() + 3).expand(-1, 1, *inputs.shape[-2:])
        features = self.encode(torch.cat([inputs, level], 1).to(memory_format=torch.channels_last))
        removed = pixel_shuffle(self.decode(features + self.context(features)), 2)
        return fields - noise * removed[..., :rows, :columns]
