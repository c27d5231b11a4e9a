"""The slow phase to add to each tile so that it agrees with its neighbours.

Frames fix a tile's slow phase only weakly, and an LED's spherical wave puts the same bowl on
every tile. So each tile gets a polynomial, and all are fitted at once to the overlaps.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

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
STIFFNESS = 0.03
# Steps from cell to cell are far smaller than a tile's terms, so they stand against less.
STEP_STIFFNESS = 1e-4


class Seam(NamedTuple):
    """What two tiles show in the cells of their overlap."""

    first: int
    second: int
    ratios: np.ndarray  # (channels, rows, columns): first · conj(second)
    terms: np.ndarray  # (rows, columns, 2, terms): of the first tile, and minus the second's


def terms_at(plan: Plan, place: Place, rows: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
    """The two factors of each term at these frame pixels, each (pixels, terms)."""
    offsets = zip((rows, columns), middle(plan.window(place)), POWERS.T, strict=True)
    return [((at - centre)[:, None] / _unit(plan)) ** powers for at, centre, powers in offsets]


def match(
    plan: Plan, tiles: Mapping[Place, Tile], upsample: int, *, curved: bool
) -> dict[Place, np.ndarray]:
    """Return each tile's polynomial in radians, (channels, terms).

    With `curved` light, one bowl across the whole field cannot be told from the specimen's own,
    and is taken out.
    """
    places = sorted(tiles)
    seams, slopes = _measure(plan, tiles, places, upsample)
    fits = np.zeros((*slopes.shape[:2], len(POWERS)))  # (tiles, channels, terms)
    for channel in range(fits.shape[1] if seams else 0):
        fit = _solve([s._replace(ratios=s.ratios[channel]) for s in seams], len(places))
        if curved:
            fit -= _bowl(plan, places, slopes[:, channel] + fit[:, 1:3])
        fit[:, 0] -= np.angle(np.exp(1j * fit[:, 0]).sum())
        fits[:, channel] = fit
    return dict(zip(places, fits, strict=True))


def _unit(plan: Plan) -> float:
    """The frame pixels over which a term grows to 1."""
    return max(plan.rows.size, plan.columns.size) / 2


def _measure(
    plan: Plan, tiles: Mapping[Place, Tile], places: list[Place], upsample: int
) -> tuple[list[Seam], np.ndarray]:
    """The seams, and each tile's mean phase gradient as (tiles, channels, 2)."""
    pairs = [(a, b) for a, b in combinations(places, 2) if abs(a[0] - b[0]) + abs(a[1] - b[1]) == 1]
    seams = []
    for pair in pairs:
        zone = shared(*(plan.core(place, blended=True) for place in pair))
        assert zone is not None
        first, second = (
            tiles[place].field[:, *scaled(zone, upsample, plan.window(place))] for place in pair
        )
        cell = plan.rows.blend
        ratios = block_reduce(first * second.conj(), (1, cell * upsample, cell * upsample))
        centres = [np.arange(span.start, span.stop, cell) + cell / 2 for span in zone]
        terms = [np.einsum("it,jt->ijt", *terms_at(plan, place, *centres)) for place in pair]
        opposed = np.stack([terms[0], -terms[1]], axis=2)
        seams.append(Seam(places.index(pair[0]), places.index(pair[1]), ratios, opposed))
    slopes = []
    for place in places:
        field, gap = tiles[place].field[:, ::upsample, ::upsample], plan.rows.blend
        turns = [
            (f[:, gap:] * f[:, :-gap].conj()).sum((1, 2)) for f in (field, field.swapaxes(1, 2))
        ]
        slopes.append(np.angle(turns).T * _unit(plan) / gap)
    return seams, np.array(slopes)


def _solve(seams: list[Seam], count: int) -> np.ndarray:
    """Phases wrap, so fit their steps from cell to cell, then the pistons, then everything."""
    fit = np.zeros((count, len(POWERS)))
    fit = _least_squares([_steps(seam) for seam in seams], fit, STEP_STIFFNESS)
    pulls = np.zeros(count, complex)
    for seam in sorted(seams, key=lambda seam: seam.second):
        pulls[seam.second] += _left(seam, fit).sum() * np.exp(1j * fit[seam.second, 0])
        fit[seam.second, 0] = np.angle(pulls[seam.second])
    return _least_squares(seams, fit, STIFFNESS)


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


def _least_squares(seams: list[Seam], fit: np.ndarray, stiffness: float) -> np.ndarray:
    """Improve `fit`. Bending costs, except for what all tiles have in common."""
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
    costs = np.append(np.tile(np.where(POWERS.any(1), stiffness, 1e-9), count), [1e-9, 1e-3])
    system = spread.T @ normal.tocsr() @ spread + scipy.sparse.diags(costs)
    return np.asarray(spread @ spsolve(system.tocsc(), spread.T @ target)).reshape(fit.shape)


def _bowl(plan: Plan, places: list[Place], slopes: np.ndarray) -> np.ndarray:
    """The one bowl that best explains the tiles' slopes, in each tile's terms."""
    centres = np.array([middle(plan.window(place)) for place in places]) / _unit(plan)
    centres -= centres.mean(0)
    terms = np.tile(COMMON[0], (len(places), 1))
    terms[:, 0], terms[:, 1:3] = (centres**2).sum(1), 2 * centres
    return np.asarray(terms * (slopes * centres).sum() / (2 * (centres**2).sum()))
