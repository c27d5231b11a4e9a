"""Calibration's first round on a few small frames, to judge between descriptions of a stack."""

from collections.abc import Generator

import numpy as np
import torch

from ..optics.instruments import CameraArray
from .estimate import Estimate, guarded_shape
from .stages import Stages


def fitted_frames(
    amplitudes: np.ndarray, mask: np.ndarray, cameras: CameraArray
) -> Generator[None, None, np.ndarray]:
    """What the model makes of these frames, with gains, pupil and pose free."""
    shape = mask[0].shape
    padded, upsample = guarded_shape([cameras], shape), cameras.pupils(shape).upsample(shape)
    estimate = Estimate.blank(amplitudes, mask, cameras, padded, upsample, torch.device("cpu"))
    stages = Stages(estimate, cameras, effort=1, free_pupil=False)
    for _ in stages.first_round(stages.order, ["terms", "radius", "pose"]):
        yield
    return estimate.render(estimate.spectrum[0])
