"""The slow phase and the gain to give each tile, so that it agrees with its neighbours.

Frames fix a tile's slow phase only weakly, an LED's spherical wave puts the same bowl on every
tile, and calibrated gains leave the brightness a little open. So each tile is multiplied by the
exponential of a complex polynomial, and all of those are fitted at once to the overlaps.
"""

from collections.abc import Mapping
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spsolve
from skimage.measure import block_reduce

from .plan import Place, Plan, middle, scaled, shared
from .tiles import Tile

# Powers of the row and the column in each term.
POWERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 2), (2, 2)])
# What all tiles may have in common: a bowl, and how its corners fall short of it.
COMMON = np.array([[0, 0, 0, 0, 1, 1, 0], [0, 0, 0, 0, 0, 0, 1]], float)
# The cost of bending a tile, against that of a seam. Higher leaves more to the blend; lower
# lets the errors at the tiles' edges bend the whole field.
STIFFNESS, FREE, FIXED = 0.03, 1e-9, 1e9
# The costs of the piston, of each other term, and of the common ones. Steps from cell to cell
# are far smaller than a tile's terms, so they stand against less.
STEP_COSTS = (FREE, *6 * [1e-4], FREE, 1e-3)
PHASE_COSTS = (FREE, *6 * [STIFFNESS], FREE, 1e-3)
# Fast effort leaves no bowl, and what a tile's border gets wrong must not be taken for one.
FLAT_STEP_COSTS = (FREE, *6 * [1e-3], FIXED, FIXED)
FLAT_PHASE_COSTS = (FREE, *6 * [10 * STIFFNESS], FIXED, FIXED)
GAIN_COSTS = (*7 * [STIFFNESS], FIXED, FIXED)


# What the LEDs' spherical waves have left in the tiles' phase: a bowl that goes on from tile to
# tile, nothing, or whatever is common to them all.
Light = Literal["curved", "flat", "unknown"]


class Seam(NamedTuple):
    """How two tiles differ in the cells of their overlap."""

    first: int
    second: int
    ratios: np.ndarray  # (rows, columns): the angle is the difference, the modulus its weight
    terms: np.ndarray  # (rows, columns, 2, terms): of the first tile, and minus the second's


def terms_at(plan: Plan, place: Place, rows: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
    """The two factors of each term at these frame pixels, each (pixels, terms)."""
    offsets = zip((rows, columns), middle(plan.window(place)), POWERS.T, strict=True)
    return [((at - centre)[:, None] / _unit(plan)) ** powers for at, centre, powers in offsets]


def match(
    plan: Plan, tiles: Mapping[Place, Tile], upsample: int, light: Light
) -> dict[Place, np.ndarray]:
    """Return each tile's polynomial, (channels, terms): log gain, plus i times radians.

    With curved light, one bowl across the whole field cannot be told from the specimen's own,
    and is taken out.
    """
    places = sorted(tiles)
    slopes = np.array([_slopes(plan, tiles[place].field, upsample) for place in places])
    seams = [
        _compare(plan, tiles, places, (place, near), upsample)
        for place, (down, across) in product(places, [(0, 1), (1, 0)])
        if (near := (place[0] + down, place[1] + across)) in tiles
    ]
    fits = np.zeros((*slopes.shape[:2], len(POWERS)), complex)  # (tiles, channels, terms)
    for channel, both in enumerate(zip(*seams, strict=True)):
        phases, gains = map(list, zip(*both, strict=True))
        fit = _match_phases(phases, len(places), flat=light == "flat")
        if light == "curved":
            fit -= _bowl(plan, places, slopes[:, channel] + fit[:, 1:3])
        fit[:, 0] -= np.angle(np.exp(1j * fit[:, 0]).sum())
        fits[:, channel] = _least_squares(gains, np.zeros_like(fit), GAIN_COSTS) + 1j * fit
    return dict(zip(places, fits, strict=True))


def _unit(plan: Plan) -> float:
    """The frame pixels over which a term grows to 1."""
    return max(plan.rows.size, plan.columns.size) / 2


def _cell(plan: Plan) -> int:
    """The side of the cells in which tiles are compared, in frame pixels."""
    return plan.rows.overlap // 4


def _slopes(plan: Plan, field: np.ndarray, upsample: int) -> np.ndarray:
    """A tile's mean phase gradient, (channels, 2)."""
    field, gap = field[:, ::upsample, ::upsample], _cell(plan)
    turns = [(f[:, gap:] * f[:, :-gap].conj()).sum((1, 2)) for f in (field, field.swapaxes(1, 2))]
    return np.asarray(np.angle(turns).T * _unit(plan) / gap)


def _compare(
    plan: Plan,
    tiles: Mapping[Place, Tile],
    places: list[Place],
    pair: tuple[Place, Place],
    upsample: int,
) -> list[tuple[Seam, Seam]]:
    """For each channel, the difference in phase and that in log amplitude."""
    zone, cell = shared(*(plan.core(place, blended=True) for place in pair)), _cell(plan)
    assert zone is not None
    first, second = (tiles[p].field[:, *scaled(zone, upsample, plan.window(p))] for p in pair)
    phases, one, other = (
        block_reduce(values, (1, cell * upsample, cell * upsample))
        for values in (first * second.conj(), np.abs(first), np.abs(second))
    )
    gains = one * other * np.exp(1j * (np.log(one + 1e-30) - np.log(other + 1e-30)))
    firsts = [np.arange(span.start, span.stop, cell) for span in zone]
    centres = [(at + np.minimum(at + cell, s.stop)) / 2 for at, s in zip(firsts, zone, strict=True)]
    terms = [np.einsum("it,jt->ijt", *terms_at(plan, place, *centres)) for place in pair]
    seam = Seam(places.index(pair[0]), places.index(pair[1]), phases, np.stack(terms, 2))
    seam.terms[:, :, 1] *= -1
    return [
        (seam._replace(ratios=phase), seam._replace(ratios=gain))
        for phase, gain in zip(phases, gains, strict=True)
    ]


def _match_phases(seams: list[Seam], count: int, *, flat: bool) -> np.ndarray:
    """Phases wrap, so fit their steps from cell to cell, then the pistons, then everything."""
    fit = np.zeros((count, len(POWERS)))
    fit = _least_squares(
        [_steps(seam) for seam in seams], fit, FLAT_STEP_COSTS if flat else STEP_COSTS
    )
    pulls = np.zeros(count, complex)
    for seam in sorted(seams, key=lambda seam: seam.second):
        pulls[seam.second] += _left(seam, fit).sum() * np.exp(1j * fit[seam.second, 0])
        fit[seam.second, 0] = np.angle(pulls[seam.second])
    return _least_squares(seams, fit, FLAT_PHASE_COSTS if flat else PHASE_COSTS)


def _steps(seam: Seam) -> Seam:
    ratios, terms = seam.ratios / np.sqrt(np.abs(seam.ratios) + 1e-30), seam.terms
    steps = [ratios[1:] * ratios[:-1].conj(), ratios[:, 1:] * ratios[:, :-1].conj()]
    changes = [np.diff(terms, axis=axis).reshape(-1, *terms.shape[2:]) for axis in (0, 1)]
    return seam._replace(
        ratios=np.concatenate([step.ravel() for step in steps]), terms=np.concatenate(changes)
    )


def _left(seam: Seam, fit: np.ndarray) -> np.ndarray:
    """The seam's ratios once both tiles have their polynomial."""
    added = (seam.terms * fit[[seam.first, seam.second]]).sum((-2, -1))
    return np.asarray(seam.ratios * np.exp(1j * added)).ravel()


def _least_squares(seams: list[Seam], fit: np.ndarray, costs: tuple[float, ...]) -> np.ndarray:
    """The polynomials that close the seams, with differences unwrapped as `fit` suggests."""
    count, width = fit.shape
    normal, target = scipy.sparse.lil_array((fit.size, fit.size)), np.zeros(fit.size)
    typical = np.mean([np.abs(seam.ratios).sum() for seam in seams]) or 1
    for seam in seams:
        left, design = _left(seam, fit), seam.terms.reshape(-1, 2 * width)
        weighted = design.T * np.abs(left) / typical
        unknowns = (width * np.array([[seam.first], [seam.second]]) + np.arange(width)).ravel()
        normal[np.ix_(unknowns, unknowns)] += weighted @ design
        target[unknowns] += weighted @ (design @ fit.ravel()[unknowns] - np.angle(left))
    # The unknowns are each tile's own terms, then the common ones.
    spread = scipy.sparse.hstack([scipy.sparse.eye(fit.size), np.tile(COMMON, count).T])
    ridge = scipy.sparse.diags(np.array(count * costs[:width] + costs[width:]))
    system = spread.T @ normal.tocsr() @ spread + ridge
    return np.asarray(spread @ spsolve(system.tocsc(), spread.T @ target)).reshape(fit.shape)


def _bowl(plan: Plan, places: list[Place], slopes: np.ndarray) -> np.ndarray:
    """The one bowl that best explains the tiles' slopes, in each tile's terms."""
    centres = np.array([middle(plan.window(place)) for place in places]) / _unit(plan)
    centres -= centres.mean(0)
    terms = np.tile(COMMON[0], (len(places), 1))
    terms[:, 0], terms[:, 1:3] = (centres**2).sum(1), 2 * centres
    return np.asarray(terms * (slopes * centres).sum() / (2 * (centres**2).sum()))
