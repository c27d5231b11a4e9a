"""How real images differ from a generator's nearest image.

The deviation is modelled as ``x − G(z) = spread(G(z)) · (kernel ∗ w)`` with white w: `kernel`
holds the residuals' spectrum and their correlation between colours, and `spread` says where
in an image the generator tends to miss detail.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from ..forward.adam import Adam
from .networks import initialised

# No frequency's or pixel's variance falls below this share of the mean: what the training
# images never showed is improbable, not impossible.
SPECTRUM_FLOOR = 1e-5
SPREAD_FLOOR = 1e-3
UNMEASURED_LATENT_POWER = 2.0


class Deviation(nn.Module):
    """The learned spectrum and spatial spread of ``x − G(z)``."""

    kernel: Tensor  # (channels, channels, rows, columns // 2 + 1): root of the residuals' spectrum
    latent_power: Tensor  # the mean z² that 19 in 20 unseen images stay under

    def __init__(self, channels: int, rows: int, columns: int) -> None:
        super().__init__()
        self.shape = channels, rows, columns
        self.register_buffer("kernel", torch.empty(channels, channels, rows, columns // 2 + 1))
        self.register_buffer("latent_power", torch.empty(()))
        self.network = nn.Sequential(
            nn.Conv2d(channels, 8, 5, padding=2, padding_mode="replicate"),
            nn.SiLU(),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, padding_mode="replicate"),
            nn.SiLU(),
            nn.Conv2d(8, 1, 3, padding=1, padding_mode="replicate"),
        )

    @property
    def rms(self) -> float:
        """The typical size of the deviation, for images in [0, 1]."""
        return float(self.kernel.square().sum(1).mean().sqrt())

    def filter(self, exponent: float) -> Callable[[Tensor], Tensor]:
        """Convolution with a power of the kernel, for (..., channels, rows, columns)."""
        if len(self.kernel) == 1:
            kernel = self.kernel[0] ** exponent
        else:
            values, vectors = torch.linalg.eigh(self.kernel.permute(2, 3, 0, 1).cpu())
            kernel = ((vectors * values[..., None, :] ** exponent) @ vectors.mT).permute(2, 3, 0, 1)
        kernel = kernel.to(self.kernel.device, torch.cfloat, memory_format=torch.contiguous_format)

        def convolve(images: Tensor) -> Tensor:
            spectra = torch.fft.rfft2(images)
            mixed = (
                spectra * kernel if kernel.ndim == 3 else (spectra.unsqueeze(-4) * kernel).sum(-3)
            )
            filtered: Tensor = torch.fft.irfft2(mixed, s=images.shape[-2:])
            return filtered

        return convolve

    def spread(self, images: Tensor) -> Tensor:
        """(batch, 1, rows, columns): the deviation's local size, relative to its RMS."""
        return (self.network(4 * images - 2).clamp(max=10).exp() + SPREAD_FLOOR).sqrt()  # type: ignore[no-any-return]


def fit_deviation(
    images: Tensor, rendered: Tensor, steps: int, random: torch.Generator
) -> Deviation:
    """Learn the deviation, by maximum likelihood, from images and the generator's closest ones."""
    with torch.device("meta"):
        deviation = Deviation(*images.shape[1:])
    initialised(deviation, random).to(images.device)
    residuals = images - rendered
    variances = residuals.square().mean(1, keepdim=True)
    variances /= variances.mean() + 1e-12
    optimiser = Adam(deviation.parameters())
    for step in range(steps):
        picks = torch.randint(len(images), (8,), generator=random)
        spread = deviation.spread(rendered[picks])
        (variances[picks] / spread.square() + 2 * spread.log()).mean().backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(deviation.parameters(), 1.0)
        optimiser.step(0.02 * min((step + 1) / 20, 1 - step / steps))
    deviation.kernel = _spectral_root(residuals.cpu()).to(images.device)
    deviation.latent_power = images.new_tensor(UNMEASURED_LATENT_POWER)
    return deviation.requires_grad_(False)


def _spectral_root(residuals: Tensor) -> Tensor:
    spectra = torch.fft.fft2(residuals, norm="ortho")
    covariance = torch.einsum("naij,nbij->abij", spectra, spectra.conj()).real / len(residuals)
    covariance = avg_pool2d(pad(covariance, (1, 1, 1, 1), "circular"), 3, 1)
    values, vectors = torch.linalg.eigh(covariance.permute(2, 3, 0, 1))
    values = values.clamp(min=0) + SPECTRUM_FLOOR * values.mean() + 1e-12
    root = (vectors * values.sqrt()[..., None, :]) @ vectors.mT
    return root.permute(2, 3, 0, 1)[..., : residuals.shape[-1] // 2 + 1].contiguous()  # type: ignore[no-any-return]
