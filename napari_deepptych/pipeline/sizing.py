"""How large the recovered field is, whether it can be had, and how many at once."""

import math

import torch

from ..acquisition import Acquisition
from ..devices import free_cuda_bytes
from ..errors import InputError
from ..forward.detectors import BLOCK_PIXELS
from ..io.guards import free_bytes
from ..priors.prior import ClassPrior, Prior

MAX_FIELD_SIDE = 16_384
# Working memory per field pixel (the optimiser's history) and per frame pixel.
FIELD_BYTES, FRAME_BYTES = 240, 24
# The same for sweeps, which keep no history, with room to spare.
SWEPT_FIELD_BYTES, SWEPT_FRAME_BYTES = 96, 16
# The most that a batch's frames may take as they are read, however much memory is free.
BATCH_BYTES = 1 << 29


def choose_upsample(acquisition: Acquisition, stated: int | None, prior: Prior | None) -> int:
    """Return the object pixels per frame pixel, refusing what cannot work."""
    rows, columns = shape = acquisition.frame_shape
    if not isinstance(prior, ClassPrior):
        upsample = stated or acquisition.optics.pupils(shape).upsample(shape)
    else:
        upsample = stated or max(1, prior.shape[1] // rows)
        _check_prior(acquisition, prior, (rows * upsample, columns * upsample))
    pixels = acquisition.channels * rows * columns * upsample**2
    needed = FIELD_BYTES * pixels + FRAME_BYTES * acquisition.frames.size
    available = free_bytes()
    share = min(available / needed, (MAX_FIELD_SIDE / (max(shape) * upsample)) ** 2)
    if share < 1:
        side = int(math.sqrt(share) * min(shape))
        raise InputError(
            f"A field of {rows * upsample} × {columns * upsample} needs about "
            f"{needed / 1e9:.1f} GB, with {available / 1e9:.1f} GB free and a limit of "
            f"{MAX_FIELD_SIDE} pixels a side. "
            f"Crop the frames to {side} × {side}, or check the instrument's units."
        )
    return upsample


def batch_size(frames: tuple[int, ...], itemsize: int, upsample: int, device: torch.device) -> int:
    """How many stacks of this shape to take at once: what fits, and still gains time."""
    samples, pixels = math.prod(frames), math.prod(frames) // frames[-3]
    needed = SWEPT_FRAME_BYTES * samples + SWEPT_FIELD_BYTES * pixels * upsample**2
    free = free_cuda_bytes(device) if device.type == "cuda" else min(free_bytes(), 2 * BATCH_BYTES)
    worthwhile = BLOCK_PIXELS["cpu" if device.type == "cpu" else "gpu"] // pixels // 2
    return max(1, min(free // needed, BATCH_BYTES // (samples * itemsize), worthwhile))


def _check_prior(acquisition: Acquisition, prior: ClassPrior, shape: tuple[int, int]) -> None:
    channels, rows, columns = prior.shape
    if (rows, columns) != shape:
        raise InputError(
            f"The prior {prior.name} makes images of {rows} × {columns}, but this stack's field is "
            f"{shape[0]} × {shape[1]}. Use frames whose size times upsample is the prior's, "
            "a prior of this size, or fp-tv."
        )
    if channels == 3 and acquisition.channels not in (1, 3):
        raise InputError(
            f"The prior {prior.name} has 3 colours but the stack has {acquisition.channels} "
            "channels. Use a grey prior."
        )
    if channels == 2 and acquisition.specimen == "amplitude":
        raise InputError(
            f"The prior {prior.name} describes complex fields. Set specimen to complex."
        )
