"""The gains of dark-field frames that are too faint to tell their own.

Real dark fields are dimmer than the model, by a factor that grows outward. A fit finds that only
where frames stand clear of their noise, and the rest would keep their fine detail too faint.
"""

import numpy as np

# Frames inherit from those up to about this many radii further in, and this many further out.
INWARD_RADII, OUTWARD_RADII = 0.5, 0.1
# A frame's say in its gain is the share of a step that it is free to take, to this power. A higher
# one follows a falling dark field sooner, and blurs the differences between single LEDs more.
SAY = 10


def pooled(gains: np.ndarray, freedom: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Move each gain toward those of the brighter frames further in.

    `freedom` is the share of its step that a fit allows each gain, and `distances` are in radii.
    """
    say, gaps, logs = freedom.astype(float) ** SAY, distances[:, None] - distances, np.log(gains)
    votes = say * np.exp(-np.abs(gaps) / INWARD_RADII) * (gaps > -OUTWARD_RADII)
    typical = votes @ logs / (votes.sum(1) + 1e-9)
    return np.asarray(np.exp(say * logs + (1 - say) * typical))
