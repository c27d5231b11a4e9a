"""Part of an acquisition, with the instrument as that part sees it."""

from dataclasses import fields
from typing import Any

import numpy as np

from ..acquisition import Acquisition
from ..errors import InputError
from ..mapped import cut
from ..optics.instruments import Instrument, LedArray
from .plan import Window, middle

# Opposite edges of a periodic frame share at least this much of their detail, as a correlation.
PERIODIC_LIKENESS = 0.5


def whole(acquisition: Acquisition) -> Window:
    """The window that is the whole frame."""
    rows, columns = acquisition.frame_shape
    return slice(0, rows), slice(0, columns)


def carried(optics: Instrument, source: Window, target: Window) -> Instrument:
    """Turn the instrument of one window of the frames into that of another."""
    if isinstance(optics, LedArray):
        down, across = (middle(target) - middle(source)) * optics.pixel_um
        return optics.seen_from((down, across))
    new, old = ([span.stop - span.start for span in window] for window in (target, source))
    ratios = np.divide(new, old)
    if (ratios == 1).all():
        return optics
    down, across = (ratios * optics.aperture_px).tolist()
    return optics.replace(
        aperture_px=down if down == across else (down, across),
        centres_px=None if optics.centres_px is None else optics.centres_px * ratios,
    )


def crop(acquisition: Acquisition, rows: slice, columns: slice) -> Acquisition:
    """Read one window of the frames, with its own mask, corrections and angles."""
    spans = [
        range(side)[s] for s, side in zip((rows, columns), acquisition.frame_shape, strict=True)
    ]
    if not all(len(span) and span.step == 1 for span in spans):
        raise InputError(
            "The region must be a rectangle that covers part of the frames, which are "
            "{} × {} pixels.".format(*acquisition.frame_shape)
        )
    rows, columns = (slice(span.start, span.stop) for span in spans)
    values: dict[str, Any] = {f.name: getattr(acquisition, f.name) for f in fields(Acquisition)}
    for name in ("frames", "mask", "dark", "flat"):
        if np.shape(values[name])[-2:] == acquisition.frame_shape:
            values[name] = cut(values[name], rows, columns)
    values["optics"] = carried(acquisition.optics, whole(acquisition), (rows, columns))
    if acquisition.bayer:
        filters = np.reshape(list(acquisition.bayer), (2, 2))
        values["bayer"] = "".join(np.roll(filters, (rows.start, columns.start), (0, 1)).ravel())
    return Acquisition(**values)


def flat_level(acquisition: Acquisition) -> float:
    """The amplitude that a flat field is normalised to, which differs from crop to crop."""
    if acquisition.flat is None:
        return 1.0
    signal = acquisition._flat_signal
    return float(signal[signal > 0].mean()) ** (0.5 if acquisition.kind == "intensity" else 1)


def central_frame(acquisition: Acquisition) -> np.ma.MaskedArray:
    """The measured frame that is lit from nearest the axis, in the middle channel."""
    channel = (acquisition.channels // 2,) * (acquisition.frames.ndim - 3)
    frames, measured = acquisition.frames[channel], acquisition.measured[channel]
    order = acquisition.optics.pupils((1, 1)).distances.argsort(kind="stable")
    index = next((index for index in order if measured[index].any()), 0)
    return np.ma.array(np.where(measured[index], frames[index], 0.0), mask=~measured[index])


def is_periodic(frame: np.ma.MaskedArray) -> bool:
    """Whether detail runs on from each edge to the opposite one. Blank edges do not count."""
    for lines in (frame, frame.T):
        first, last = np.ma.diff(lines[[0, -1]]).filled(0)
        if first @ last <= PERIODIC_LIKENESS * np.linalg.norm(first) * np.linalg.norm(last):
            return False
    return True
