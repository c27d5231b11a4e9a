"""Building forward models from an acquisition, as it is stated or as it is calibrated."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..acquisition import Acquisition
from ..calibration.estimate import Estimate
from ..calibration.procedure import Calibration
from ..errors import InputError
from ..forward.model import Model, field_of, spectrum_of
from ..forward.windows import Windows
from ..optics.aberrations import centred_pupils
from ..optics.instruments import Instrument
from ..progress import Progress
from ..settings import Settings

# The share of the progress bar that calibration takes, when it runs.
CALIBRATION_SHARE = 0.6


@dataclass
class Prepared:
    """One model per channel, on `amplitudes` divided by `scale`, and what goes with them.

    A model's field may be larger than the result, which is its `interior`.
    """

    acquisition: Acquisition
    amplitudes: np.ndarray  # (channels, frames, rows, columns)
    models: list[Model]
    scale: float
    optics: Instrument
    upsample: int
    start: Tensor | None = None  # (channels, rows, columns): a field to go on from
    interior: tuple[slice, slice] = (slice(None), slice(None))
    notes: list[str] = field(default_factory=list)
    estimates: list[Estimate] = field(default_factory=list)  # behind the models, if calibrated
    doubt: str | None = None  # why calibration does not trust its own model

    def predict(self, models: list[Model], fields: Tensor) -> np.ndarray:
        """Render every frame, in the acquisition's units, from the models that a method left."""
        pairs = zip(self.estimates, models, strict=False)
        channels: Sequence[Estimate | Model] = [one.like(model) for one, model in pairs] or models
        frames = np.stack([c.render(s) for c, s in zip(channels, spectrum_of(fields), strict=True)])
        shape = self.acquisition.frames.shape
        return self.acquisition.in_frame_units(self.scale * frames.reshape(shape))

    def pupil(self) -> np.ndarray:
        """The centred pupil of each channel, (channels, rows, columns)."""
        stated = [self.optics.channel(index) for index in range(len(self.models))]
        found = [estimate.optics for estimate in self.estimates]
        return centred_pupils(found or stated, self.acquisition.frame_shape)


def require_light(level: float) -> None:
    """Refuse a stack whose brightest part has this level, if that is none."""
    if level <= 0:
        raise InputError("Every measured pixel is black. Check the stack and its mask.")


def prepare(acquisition: Acquisition, upsample: int, device: torch.device) -> Prepared:
    """Build the models as the instrument states them."""
    shape = (acquisition.channels, *acquisition.frames.shape[-3:])
    amplitudes, mask = acquisition.amplitudes().reshape(shape), acquisition.measured.reshape(shape)
    if not mask.any((1, 2, 3)).all():
        raise InputError("The mask keeps nothing of one channel. Leave that channel out.")
    scale = float(amplitudes.max())
    require_light(scale)
    amplitudes /= scale
    optics, frame_shape = acquisition.optics, acquisition.frame_shape
    models = [
        Model(
            Windows.of_optics(optics.channel(i), frame_shape, upsample, device),
            amplitudes[i],
            mask[i],
        )
        for i in range(acquisition.channels)
    ]
    return Prepared(acquisition, amplitudes, models, scale, optics, upsample)


def calibrate(prepared: Prepared, settings: Settings) -> Generator[Progress]:
    """Refine `prepared` in place, keeping `start` at the estimate so far."""
    if not settings.calibrate:
        return
    upsample, device = prepared.upsample, prepared.models[0].device
    calibration = Calibration(prepared.acquisition, prepared.amplitudes, settings, upsample, device)
    shown = None
    for progress in calibration:
        estimates = calibration.estimates
        if estimates and shown != (len(estimates), progress.stage):
            shown = len(estimates), progress.stage
            fields = [estimate.resampled(upsample).interior() for estimate in estimates]
            prepared.start = torch.stack(
                fields + fields[-1:] * (len(prepared.models) - len(fields))
            )
        yield progress._replace(fraction=CALIBRATION_SHARE * progress.fraction)

    prepared.notes, prepared.doubt = calibration.notes, calibration.doubt
    prepared.optics, prepared.start = calibration.optics, None
    if calibration.estimates:
        estimates = prepared.estimates = [one.resampled(upsample) for one in calibration.estimates]
        prepared.models = [estimate.model() for estimate in estimates]
        prepared.start = field_of(torch.cat([estimate.spectrum for estimate in estimates]))
        rows, columns = prepared.acquisition.frame_shape
        prepared.interior = slice(0, rows * upsample), slice(0, columns * upsample)
    elif calibration.acquisition is not prepared.acquisition:
        corrected = prepare(calibration.acquisition, upsample, device)
        prepared.models, prepared.scale = corrected.models, corrected.scale
