"""A first estimate from whole frames: impose them one at a time, brightest first."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .detectors import DenseDetector
from .model import TINY_POWER, Model, power


def flat_spectrum(model: Model) -> Tensor:
    """The (1, rows, columns) spectrum of a blank specimen as bright as the brightest frame."""
    spectrum = model.windows.pupils.new_zeros(1, *model.shape)
    spectrum[0, 0, 0] = (model.energies / model.counts).max().sqrt()
    return spectrum


def sweep(model: Model, spectrum: Tensor, step: float = 1.0) -> Iterator[None]:
    """Update `spectrum` in place, yielding after each frame. Sampled frames are left out."""
    singles = []
    for block in model.detectors:
        if isinstance(block, DenseDetector):
            for offset, frame in enumerate(range(block.frames.start, block.frames.stop)):
                kept = None if block.kept is None else block.kept[offset]
                singles.append((block, slice(frame, frame + 1), block.measured[offset], kept))
    order = torch.argsort(model.energies / model.counts, descending=True, stable=True)
    for index in order[: len(singles)].tolist():
        block, frames, measured, kept = singles[index]
        field = block.forward(model.windows.cut(spectrum, frames))
        change = power(field).add_(TINY_POWER).rsqrt_().mul_(measured).sub_(1)
        change *= step / (measured.numel() * block.folds[0] * block.folds[1])
        if kept is not None:
            change *= kept
        model.windows.paste(spectrum, block.adjoint(field.mul_(change)), frames)
        yield
