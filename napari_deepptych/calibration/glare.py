"""Finding glare: patches of smooth light in single dark-field frames, such as ghost reflections.

A reconstruction can explain such a patch only by fine stripes in the specimen.
"""

import numpy as np
from scipy import ndimage

from ..optics.instruments import Instrument
from ..optics.orientation import centres_in_radii

# Light is judged in squares this many periods of the pupil's radius wide: some 25 speckles.
SQUARE_PERIODS = 2.5
# Frames lit within this many radii of the axis may be partly bright.
DARK_FIELD = 1.5
# In units of the frame's typical speckle and noise: the core of a patch, and its skirt.
CORE, SKIRT = 1.5, 0.5
# Real stripes light the frames within this many radii, and those opposite, at the same place.
# Glare is this many times brighter than all of them.
WITNESSES, ALONE = 1.2, 4.0
# Prisms and blazed gratings also light one side only. Glare stays below this share of the bright
# field, and they mostly do not.
BRIGHTEST = 0.05


def glare(intensities: np.ndarray, mask: np.ndarray, optics: Instrument) -> np.ndarray:
    """Mark the measured pixels under glare, in (frames, rows, columns) intensities."""
    shape, centres = mask[0].shape, centres_in_radii(optics)
    pupils = optics.pupils(shape)
    sides = np.ceil(SQUARE_PERIODS * np.divide(shape, pupils.radii)).astype(int)
    distances = np.where(mask.any((1, 2)), pupils.distances, np.nan)
    dark, found = np.flatnonzero(distances > DARK_FIELD), np.zeros(mask.shape, bool)
    if not len(dark):
        return found
    central = np.nanargmin(distances)
    brightest = BRIGHTEST * intensities[central].mean(where=mask[central])
    means, deviations = np.stack([_squares(intensities[i], mask[i], sides) for i in dark], 1)
    steady = np.array(list(map(_steady, means, deviations, strict=True)))
    for frame, light, speckle in zip(dark, steady, np.nanmedian(deviations, (1, 2)), strict=True):
        near, opposite = (
            np.hypot(*(centres[dark] - sign * centres[frame]).T) < WITNESSES for sign in (1, -1)
        )
        shown = steady[(near | opposite) & (dark != frame)].max(0, initial=0)
        core = (light > CORE * speckle) & (light > ALONE * shown)
        core = ndimage.binary_erosion(core, np.ones((2, 2)))
        if core.any() and opposite.any() and light.max() < brightest:
            patch = ndimage.binary_propagation(core, mask=light > SKIRT * speckle)
            patch = ndimage.binary_dilation(patch, np.ones((3, 3)))
            found[frame] = patch.repeat(sides[0], 0).repeat(sides[1], 1)[: shape[0], : shape[1]]
    return np.asarray(found & mask)


def _squares(
    frame: np.ndarray, mask: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation in each square, NaN where nothing is measured."""
    rows, columns = (np.arange(0, n, side) for n, side in zip(mask.shape, sides, strict=True))
    powers = np.stack([mask, frame * mask, np.square(frame) * mask], dtype=np.float32)
    count, total, squares = np.add.reduceat(np.add.reduceat(powers, columns, 2), rows, 1)
    count[count == 0] = np.nan
    return total / count, np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))


def _steady(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The light that is no even background and no speckle, which deviates by at least its mean."""
    light = mean - deviation
    return np.asarray(np.nan_to_num(light - max(0, np.nanpercentile(light, 25))))
