"""Priors: trained networks, with what a reconstruction needs to know about them."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..atomic import PathLike
from .deviation import Deviation
from .restorer import Restorer


@dataclass(frozen=True, eq=False, kw_only=True)
class Prior:
    """What is known about specimens before any frame is seen.

    Attributes
    ----------
    summary : str
        How well it represents images that it was not trained on, in words.
    provenance : dict
        What it was trained on, and for how long.
    """

    summary: str
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    name: str = "unsaved prior"

    @property
    def shape(self) -> tuple[int, int, int] | None:
        """(channels, rows, columns) of its images, or None if it takes fields of any size.

        1 channel is grey, 3 are colour, and 2 are a complex field's real and imaginary parts.
        """
        return None

    def to(self, device: torch.device) -> Self:
        """Return the prior on a device, leaving this one where it is."""
        moved: dict[str, Any] = {
            name: copy.deepcopy(part).to(device)
            for name, part in vars(self).items()
            if isinstance(part, Tensor | nn.Module) and not _is_on(part, device)
        }
        return replace(self, **moved)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write weights, architecture and provenance to one safetensors file."""
        from .storage import write_prior

        write_prior(self, path, overwrite=overwrite)


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassPrior(Prior):
    """A generator of one class of images at one size.

    Attributes
    ----------
    generator : torch.nn.Module
        Standard normal latents (batch, n) to images (batch, *shape) in [0, 1].
    starts : (count, n) tensor
        Typical latents, from which a search begins.
    deviation : Deviation
        How images that the generator has not seen differ from its closest ones.
    """

    generator: nn.Module = field(repr=False)
    starts: Tensor = field(repr=False)
    deviation: Deviation = field(repr=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.deviation.shape


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralPrior(Prior):
    """A fully convolutional prior of complex fields."""

    restorer: Restorer = field(repr=False)


def _is_on(part: Tensor | nn.Module, device: torch.device) -> bool:
    tensors = [part] if isinstance(part, Tensor) else [*part.parameters(), *part.buffers()]
    return all(tensor.device == device for tensor in tensors)
