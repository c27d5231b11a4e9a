"""What calibration has to say in the report."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..optics.aberrations import stated_terms
from ..optics.instruments import Instrument, LedArray
from ..optics.orientation import centres_in_radii
from .estimate import Estimate
from .pupils import TERMS
from .quality import shows_light, structure
from .residuals import JUDGED_FRAMES, innermost, unexplained
from .stages import MIDDLE
from .vortices import vortex_density

# Of the central frames, right models leave up to 0.15 unexplained. Of what was held out they leave
# up to 0.25, and wrong ones about 1.
MOST_CENTRAL, MOST_HELD = 0.3, 0.5
# A field that leaves more than this, and has this many vortices for each pixel, is tangled. Real
# stacks leave about 0.03, and have a tenth as many.
TANGLED_CENTRAL, TANGLED_VORTICES = 0.06, 3e-3
# A square can be predicted only from other pupils within this many radii: 60% overlap.
NEIGHBOURLY = 0.8
# Only frames that vary this many times more than their noise are held to that.
CLEAR_ENOUGH = 3
# The side of the square that each frame keeps back: wider than a speckle, small beside the frame.
HELD_PIXELS, HELD_SHARE = 14, 1 / 5
# It is the one with most detail among squares that cover this share of the frame. More would find
# the few features of a sparse specimen so often that no frame is left to predict them from.
TRIED_SHARE = 0.08


def held_out(amplitudes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Mark one square in each frame, for calibration to predict without having seen it."""
    held, sides = np.zeros(mask.shape, bool), np.array(mask.shape[1:])
    height, width = size = np.minimum(HELD_PIXELS, HELD_SHARE * sides).astype(int)
    shape = len(held), max(1, round(TRIED_SHARE * (sides / size).prod())), 2
    tried = np.random.default_rng(0).integers(sides // 16, sides - sides // 16 - size + 1, shape)
    for frame, values, known, corners in zip(held, amplitudes, mask, tried, strict=True):
        squares = (sliding_window_view(a, (height, width))[*corners.T] for a in (values, known))
        row, column = corners[structure(*squares).argmax()]
        frame[row : row + height, column : column + width] = True
    return held


def left_by(estimate: Estimate, amplitudes: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    """The unexplained share of the central frames, and that of the held-out squares.

    The second is NaN if no frame stands clear of its noise.
    """
    frames = innermost(estimate.optics, mask, MIDDLE)
    held, clear = (mask & held_out(amplitudes, mask))[frames], estimate.clear(CLEAR_ENOUGH)[frames]
    measured, mask = amplitudes[frames], mask[frames]
    clear &= shows_light(measured, mask)
    predicted = estimate.render(estimate.spectrum[0], frames)
    central = unexplained(*(stack[:JUDGED_FRAMES] for stack in (measured, predicted, mask)))
    centres = centres_in_radii(estimate.optics)[frames]
    neighbours = (np.linalg.norm(centres[:, None] - centres, axis=-1) < NEIGHBOURLY).sum(1) - 1
    held &= (clear & (neighbours > 1))[:, None, None]
    # Each frame counts alike. Sums, not a median: a sparse specimen leaves most squares empty.
    scale = np.sqrt(np.abs(structure(measured, mask)) + 1e-30)[:, None, None]
    return central, unexplained(
        measured / scale, predicted / scale, held
    ) if clear.any() else np.nan


def doubt(central: float, held: float = 0.0, estimate: Estimate | None = None) -> str | None:
    """Why a model that leaves these shares unexplained should not be trusted, if so."""
    if np.isnan(held):
        return "The frames show nothing but noise. Check the specimen, the light and the mask."
    if not (central <= MOST_CENTRAL and held <= MOST_HELD):
        return (
            f"Even calibrated, the model leaves {min(max(central, held), 1):.0%} of the frames' "
            "detail unexplained. Check the frame order, the pixel size, the wavelength, the NA and "
            "the board's pitch and distance, and that the specimen is thin and did not move."
        )
    if estimate and central > TANGLED_CENTRAL and vortex_density(estimate) > TANGLED_VORTICES:
        return (
            "The phase is full of vortices that do not explain the frames. Check the board's "
            "orientation on a weaker specimen, and that this one is thin."
        )
    return None


def summary(estimate: Estimate, stated: Instrument) -> str:
    """One sentence on how the calibrated instrument differs from the stated one."""
    found = estimate.optics
    terms = stated_terms(found, TERMS)
    pupil = f"aberration {np.linalg.norm(terms):.2f} rad RMS"
    if isinstance(found, LedArray):
        rest = f"other aberration {np.linalg.norm(terms[1:]):.2f} rad RMS"
        pupil = f"defocus {round(found.defocus_um):+d} µm, {rest}, NA {found.na:.3f}"
    before, after = stated.pupils((1, 1)), found.pupils((1, 1))
    move = np.hypot(*((after.centres - before.centres) / before.radii).T).mean()
    places = f"pupils moved by {move:.1%} of their radius" if move > 1e-9 else "positions as stated"
    low, high = np.percentile(estimate.gains[estimate.mask.any((1, 2))] ** 2, [5, 95])
    return f"Calibrated: {pupil}, {places}, gains of frames {low:.2f} to {high:.2f}."
