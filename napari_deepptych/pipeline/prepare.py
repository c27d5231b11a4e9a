"""Building forward models from an acquisition."""

from collections.abc import Generator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..acquisition import Acquisition
from ..errors import InputError
from ..forward.model import Model, spectrum_of
from ..forward.windows import Windows
from ..optics.instruments import Instrument, Shape
from ..progress import Progress
from ..settings import Settings

CPU = torch.device("cpu")


def ideal_windows(
    optics: Instrument, frame_shape: Shape, upsample: int, device: torch.device = CPU
) -> Windows:
    """The pupils of one channel, as the instrument states them."""
    shape = frame_shape[0] * upsample, frame_shape[1] * upsample
    return Windows.of_discs(optics.pupils(frame_shape), shape, device)


@dataclass
class Prepared:
    """One model per channel, on amplitudes divided by `scale`, and what goes with them.

    A model's field may be larger than the result, which is its `interior`.
    """

    acquisition: Acquisition
    models: list[Model]
    scale: float
    optics: Instrument
    start: Tensor | None = None  # (channels, rows, columns): a field to go on from
    interior: tuple[slice, slice] = (slice(None), slice(None))
    notes: list[str] = field(default_factory=list)

    def predict(self, fields: Tensor) -> np.ndarray:
        """Render every frame from the models' fields, in the units of the acquisition."""
        spectra = spectrum_of(fields)
        frames = np.stack([m.render(s) for m, s in zip(self.models, spectra, strict=True)])
        shape = self.acquisition.frames.shape
        return self.acquisition.in_frame_units(self.scale * frames.reshape(shape))

    def pupil(self) -> np.ndarray:
        """The centred pupil of each channel, (channels, rows, columns)."""
        shape = self.acquisition.frame_shape
        radii = [self.optics.channel(i).pupils(shape).radii for i in range(len(self.models))]
        reach = np.floor(np.max(radii, axis=0) + 1e-3)
        rows, columns = np.ogrid[-reach[0] : reach[0] + 1, -reach[1] : reach[1] + 1]
        discs = [(rows / r[0]) ** 2 + (columns / r[1]) ** 2 <= 1 + 1e-9 for r in radii]
        return np.array(discs, np.complex64)


def prepare(acquisition: Acquisition, upsample: int, device: torch.device) -> Prepared:
    """Build the models as the instrument states them."""
    shape = (acquisition.channels, *acquisition.frames.shape[-3:])
    amplitudes, mask = acquisition.amplitudes().reshape(shape), acquisition.measured.reshape(shape)
    if not mask.any((1, 2, 3)).all():
        raise InputError("The mask keeps nothing of one channel. Leave that channel out.")
    scale = float(amplitudes.max())
    if scale <= 0:
        raise InputError("Every measured pixel is black. Check the stack and its mask.")
    amplitudes /= scale
    optics, frame_shape = acquisition.optics, acquisition.frame_shape
    models = [
        Model(
            ideal_windows(optics.channel(i), frame_shape, upsample, device), amplitudes[i], mask[i]
        )
        for i in range(acquisition.channels)
    ]
    return Prepared(acquisition, models, scale, optics)


def calibrate(prepared: Prepared, settings: Settings) -> Generator[Progress, None, None]:
    """Refine `prepared` in place, keeping `start` at the estimate so far."""
    yield from ()
