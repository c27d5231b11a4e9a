"""How far past the measured frequencies a general prior may draw."""

import numpy as np
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from ..forward.windows import Windows
from ..optics.instruments import Pupils

# A board was thinned out if its outer pupils lie this many times further apart than the central.
THINNED, CENTRAL = 1.4, 5
# The most pupil radii that are drawn unasked. The network is trained up to twice as far.
MOST_SKIPPED = 0.5


def skipped(windows: Windows) -> float:
    """How many radii further the pupils left out of a thinned board would have seen; or 0."""
    shape, size = np.array(windows.shape), np.array(windows.size)
    middles = np.unique(windows.index[:, size[0] // 2, size[1] // 2].cpu().numpy())
    places = (np.transpose(np.unravel_index(middles, windows.shape)) + shape // 2) % shape
    if len(places) <= CENTRAL:
        return 0.0
    pupils = Pupils(places - shape // 2, size / 2)
    spacings = pupils.spacings[pupils.distances.argsort()]
    inner, outer = np.median(spacings[:CENTRAL]), np.median(spacings[len(spacings) // 2 :])
    return float(min(outer / 2, MOST_SKIPPED)) if outer > THINNED * inner else 0.0


def fading(passband: Tensor, windows: Windows, radii: float) -> Tensor:
    """Weights of 1 in a (1, rows, columns) passband, which roll off to 0 at `radii` beyond it."""
    if not radii or passband.all():
        return passband
    outside = np.fft.fftshift(passband[0].cpu().numpy() == 0)
    distances = distance_transform_edt(outside, 2 / np.array(windows.size))
    return passband.new_tensor(np.fft.ifftshift(1 - (distances / radii) ** 4)).clamp(min=0)[None]
