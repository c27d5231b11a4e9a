"""What sweeps have made of each recording: its field, its instrument and its residuals."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..acquisition import Specimen
from ..calibration.recording import Recording
from ..calibration.sweeping import Sweeps, detail_left
from ..forward.batch import Batch, blocks
from ..forward.model import without_piston
from ..forward.residuals import Residuals
from ..methods.problem import constrained
from ..optics.instruments import Instrument

# Residuals are summed over a grid of this spacing, unless a mask might leave nothing of it.
JUDGED_STRIDE = 2


class Findings(NamedTuple):
    """One recording's outcome, on the scale of its frames' amplitude."""

    field: np.ndarray
    optics: Instrument
    used: np.ndarray  # the frames of the residuals
    residuals: Residuals
    unexplained: float  # the share of the central frames' detail
    redundancy: float  # measured samples per real unknown; 0 for a black channel
    render: Callable[[], np.ndarray]  # the amplitudes of all frames


def fields_of(sweeps: Sweeps, specimen: Specimen, upsample: int) -> list[np.ndarray]:
    """Each recording's field so far."""
    return _outward(sweeps, _allowed(sweeps.batch, specimen, upsample), upsample)


def findings_of(sweeps: Sweeps, specimen: Specimen, upsample: int) -> list[Findings]:
    """All that is known so far of each recording. Further sweeps do not change it."""
    guarded = _allowed(sweeps.batch, specimen, upsample)
    batch = sweeps.batch.snapshot(None if specimen == "complex" else guarded)
    reached = sweeps.batch.spectra.count_nonzero((1, 2)).cpu().numpy()
    unknowns = reached * np.divide(batch.shape, batch.padded).prod() * (1 + (specimen == "complex"))
    fields, optics = _outward(sweeps, guarded, upsample), sweeps.optics()
    residuals = _residuals(batch)
    unexplained = detail_left(batch, sweeps.recordings)
    return [
        Findings(
            fields[i],
            optics[i],
            one.order[: sweeps.count],
            residuals[i],
            unexplained[i],
            residuals[i].counts.sum() / unknowns[i] if unknowns[i] else 0.0,
            partial(_render, batch, i, one),
        )
        for i, one in enumerate(sweeps.recordings)
    ]


def _allowed(batch: Batch, specimen: Specimen, upsample: int) -> Tensor:
    """The fields with their guard band, as the kind of specimen allows them."""
    fields = batch.fields(upsample)
    if specimen == "complex":
        return fields
    return constrained(without_piston(fields), specimen).to(torch.cfloat)


def _outward(sweeps: Sweeps, guarded: Tensor, upsample: int) -> list[np.ndarray]:
    rows, columns = (side * upsample for side in sweeps.batch.shape)
    fields = without_piston(guarded[:, :rows, :columns]).cpu().numpy()
    return [field * one.scale for field, one in zip(fields, sweeps.recordings, strict=True)]


def _residuals(batch: Batch) -> list[Residuals]:
    amplitudes, kept, _ = batch.frames
    stride = math.gcd(JUDGED_STRIDE, *batch.padded) if kept is None else 1
    sums = []
    for frames in blocks(amplitudes.shape[1]):
        measured = amplitudes[:, frames, ::stride, ::stride].contiguous()
        left = batch.predict(frames, stride).sub_(measured)
        counts = left.new_full(left.shape[:2], math.prod(left.shape[2:]))
        if kept is not None:
            counted = kept[:, frames]
            left, measured, counts = left * counted, measured * counted, counted.sum((2, 3))
        terms = left.square().sum((2, 3)), measured.square().sum((2, 3)), counts
        sums.append(torch.stack(terms, 1))
    scaled = torch.cat(sums, 2) * (math.prod(batch.shape) / math.prod(left.shape[2:]))
    return [Residuals(*one) for one in scaled.cpu().double().numpy()]


def _render(batch: Batch, index: int, recording: Recording) -> np.ndarray:
    frames = np.empty((len(recording.order), *batch.shape), np.float32)
    for block in blocks(len(frames)):
        intensities = batch.predict(block)[index].square_().sub_(recording.pedestal)
        frames[recording.order[block]] = intensities.clamp_(min=0).sqrt_().cpu().numpy()
    return frames * np.float32(recording.scale)
