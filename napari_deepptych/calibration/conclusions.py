"""What calibration has to say in the report."""

import numpy as np

from ..optics.aberrations import stated_terms
from ..optics.instruments import Instrument, LedArray
from .estimate import Estimate
from .pupils import TERMS
from .quality import structure
from .residuals import JUDGED_FRAMES, innermost, unexplained
from .stages import MIDDLE

# Calibrated models of real stacks leave up to 0.1 of the structure; wrong ones 0.5 and more.
MOST_UNEXPLAINED = 0.3
# Only frames that vary this many times more than their noise are held to that.
CLEAR_ENOUGH = 3


def left_by(estimate: Estimate, amplitudes: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    """The unexplained share of the central frames, and the least of the worst quarter of frames.

    The second is NaN if no frame stands clear of its noise.
    """
    frames = innermost(estimate.optics, mask, MIDDLE)
    stacks = amplitudes[frames], estimate.render(estimate.spectrum[0], frames), mask[frames]
    central = unexplained(*(stack[:JUDGED_FRAMES] for stack in stacks))
    measured, predicted, mask = (stack[estimate.clear(CLEAR_ENOUGH)[frames]] for stack in stacks)
    if not len(mask):
        return central, np.nan
    shares = structure(measured - predicted, mask) / (structure(measured, mask) + 1e-30)
    return central, float(np.quantile(shares, 0.75))


def doubt(left: float) -> str | None:
    """Why a model that leaves this share unexplained should not be trusted, if so."""
    if np.isnan(left):
        return "The frames show nothing but noise. Check the specimen, the light and the mask."
    if left <= MOST_UNEXPLAINED:
        return None
    return (
        f"Even calibrated, the model leaves {min(left, 1):.0%} of the detail in many frames "
        "unexplained. Check the frame order, the pixel size, the wavelength, the NA and the "
        "board's pitch and distance, and that the specimen is thin and did not move."
    )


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
