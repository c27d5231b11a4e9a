"""A trained generator, with what a reconstruction needs to know about it."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..atomic import PathLike
from .deviation import Deviation

# Rec. 709 luminance, as scikit-image's rgb2gray has it.
LUMINANCE = (0.2125, 0.7154, 0.0721)


@dataclass(frozen=True, eq=False)
class Prior:
    """A generator of one class of images.

    Attributes
    ----------
    generator : torch.nn.Module
        Standard normal latents (batch, n) to images (batch, *shape) in [0, 1].
    shape : (channels, rows, columns)
        1 channel is grey, 3 are colour, and 2 are a complex field's real and imaginary parts.
    starts : (count, n) tensor
        Typical latents, from which a search begins.
    deviation : Deviation
        How images that the generator has not seen differ from its closest ones.
    summary : str
        How well it represents such images, in words.
    """

    generator: nn.Module = field(repr=False)
    shape: tuple[int, int, int]
    starts: Tensor = field(repr=False)
    deviation: Deviation = field(repr=False)
    summary: str
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    name: str = "unsaved prior"

    def to(self, device: torch.device) -> Self:
        """Return the prior on a device, leaving this one where it is."""
        if self.starts.device == device:
            return self
        return replace(
            self,
            generator=copy.deepcopy(self.generator).to(device),
            starts=self.starts.to(device),
            deviation=copy.deepcopy(self.deviation).to(device),
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write weights, architecture and provenance to one safetensors file."""
        from .storage import write_prior

        write_prior(self, path, overwrite=overwrite)
