"""Does the stated geometry fit the frames, and if not, which one does?"""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..optics.aberrations import stated_terms, with_terms_added
from ..optics.instruments import Instrument
from ..optics.orientation import centres_in_radii, moved, pose_moves, rearranged, twin_signs
from .bright_field import TERMS, BrightField, Guess
from .lighting import other_orders
from .quality import filled, frame_means, signed_square
from .trials import try_focus

# Frames above this share of the brightest are bright field; those below the other, dark field.
BRIGHT, DARK = 0.35, 0.1
# A board that is merely out of place moves no pupil by more than this many radii.
SLACK = 0.5
# Four frames are the fewest that two unknowns do not explain anyway; more than 13 only cost time.
FEWEST_FRAMES, MOST_FRAMES = 4, 13
# Evidence is the explained share above chance: right geometries of real stacks reach 0.55 to
# 0.75, wrong ones up to 0.45. A rival needs this much, and this lead over the stated geometry.
CONVINCING, CLEAR_LEAD = 0.3, 0.1
# From this evidence on a geometry stands. Below, it is tried again from aberrations of this size.
SETTLED, STRONG_RAD = 0.55, 0.7
# The most promising rivals are refined; each costs about a tenth of a second.
RIVALS = 2
# A turn of more than this is a wrong description, not a board slightly out of place.
LARGE_TURN_DEG = 20
# In short reconstructions, a rival must leave this many times less unexplained than the stated
# geometry. Shares below the floor are all as good as each other, and none above the ceiling is.
TRIAL_LEAD, TRIAL_FLOOR, TRIAL_CEILING = 1.4, 0.02, 0.4

SIGN_OF_PHASE = (
    "No data can tell a board from the same board turned by 180°, which negates the phase: "
    "if cells look like pits, flip the phase."
)


@dataclass(frozen=True)
class Survey:
    """What the frames say about one channel's instrument.

    Attributes
    ----------
    optics : the stated instrument, in the order and orientation that fit
    tuned : the same with the pose and the aberration that the bright field shows, if it does
    correction : what was wrong with the stated instrument, if a clear answer was found
    contradiction : why no geometry fits, if so
    confirmed : whether the bright field clearly fits `optics`
    settled : whether it fits so well that the specimen must be weak enough to judge by
    """

    optics: Instrument
    tuned: Instrument | None = None
    correction: str | None = None
    contradiction: str | None = None
    confirmed: bool = False
    settled: bool = False

    @property
    def closest(self) -> Instrument:
        """The instrument as far as it is known."""
        return self.tuned or self.optics


class _Rival(NamedTuple):
    path: str | None
    order: np.ndarray
    matrix: np.ndarray
    guess: Guess


def survey(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, *, rivals: bool = True
) -> Generator[None, None, Survey]:
    """Weigh the stated geometry of one channel against other orders and orientations."""
    intensities = signed_square(amplitudes)
    brightness, centres = relative_brightness(intensities, mask), centres_in_radii(optics)
    misplaced, bright = contradiction(brightness, centres), _bright_frames(brightness, centres)
    if len(bright) >= FEWEST_FRAMES:
        radii = optics.pupils(mask[0].shape).radii
        field = BrightField(filled(intensities[bright], mask[bright]), radii)
        stated = yield from _best_as_stated(field, optics, bright)
        least = CONVINCING if misplaced else max(CONVINCING, _evidence(stated.guess) + CLEAR_LEAD)
        orders = _plausible_orders(optics, brightness) if rivals else ()
        rival = yield from _best_rival(field, centres, bright, orders, least)
        if rival and (misplaced or _evidence(rival.guess) > least + CLEAR_LEAD):
            return _adopt(optics, rival, bright)
        if rival:  # a narrow win must hold in reconstructions too, also against its mirror image
            start = field.focus(rival.guess.centres * [-1, 1], np.zeros(TERMS))
            guess = yield from field.refine(start)
            mirror = rival._replace(matrix=_orientation(True, 0) @ rival.matrix, guess=guess)
            contenders, lefts = [_adopt(optics, one, bright) for one in (stated, rival, mirror)], []
            for contender in contenders:
                lefts.append((yield from try_focus(amplitudes, mask, contender.optics))[0])
            if (best := contenders[np.argmin(lefts)]).correction:
                return best
        if _evidence(stated.guess) > CONVINCING and not misplaced:
            return _adopt(optics, stated, bright)
    if misplaced:
        return Survey(optics, contradiction=misplaced)
    return (yield from _by_trial(amplitudes, mask, optics, rivals))


def _bright_frames(brightness: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Choose the frames to judge by: those that are bright, wherever they are stated to be."""
    bright, stated_bright = np.flatnonzero(brightness > BRIGHT), np.hypot(*centres.T) < 1
    if len(bright) > 3 * stated_bright.sum():  # exposures were evened out, and tell nothing
        bright = bright[stated_bright[bright]]
    if len(bright) > MOST_FRAMES:  # spread over the pupil, and clear of half-bright frames
        bright = bright[np.argsort(-brightness[bright], kind="stable")]
        bright = np.sort(bright[: max(MOST_FRAMES, 3 * len(bright) // 4)])
        bright = bright[np.linspace(0, len(bright) - 1, MOST_FRAMES).round().astype(int)]
    return bright


def _evidence(guess: Guess) -> float:
    chance = 2 / len(guess.centres)
    return (guess.score - chance) / (1 - chance)


def _best_as_stated(
    field: BrightField, optics: Instrument, bright: np.ndarray
) -> Generator[None, None, _Rival]:
    centres, terms = centres_in_radii(optics)[bright], stated_terms(optics, TERMS)
    guess = yield from field.refine(field.focus(centres, terms))
    if _evidence(guess) < SETTLED:  # strong astigmatism or coma may lie beyond the descent's reach
        nudges = STRONG_RAD * np.concatenate([np.eye(TERMS)[1:5], -np.eye(TERMS)[1:5]])
        starts = [field.focus(centres, terms + nudge) for nudge in nudges]
        for start in sorted(starts, key=_evidence)[-RIVALS:]:
            guess = max(guess, (yield from field.refine(start)), key=_evidence)
    return _Rival(None, np.arange(len(optics)), np.eye(2), guess)


def _best_rival(
    field: BrightField,
    centres: np.ndarray,
    bright: np.ndarray,
    orders: Iterable[tuple[str | None, np.ndarray]],
    least: float,
) -> Generator[None, None, _Rival | None]:
    """The best other order or orientation, if its evidence exceeds `least`."""
    candidates, best = [], None
    for path, order in orders:
        for matrix in _ORIENTATIONS[path is None :]:
            start = field.focus(centres[order[bright]] @ matrix.T, np.zeros(TERMS))
            candidates.append(_Rival(path, order, matrix, start))
            yield
    for rival in sorted(candidates, key=lambda rival: -rival.guess.score)[:RIVALS]:
        guess = yield from field.refine(rival.guess)
        inside = np.hypot(*guess.centres.T).max() < (1 + SLACK / 2) * guess.radius
        if inside and _evidence(guess) > least:
            best, least = rival._replace(guess=guess), _evidence(guess) + CLEAR_LEAD / 4
    return best


def _by_trial(
    amplitudes: np.ndarray, mask: np.ndarray, optics: Instrument, rivals: bool
) -> Generator[None, None, Survey]:
    """Search focus and the four square orientations, without the bright field's help."""
    trials: list[tuple[float, float | None, Instrument, str | None]] = []
    for turned, cause in square_orientations(optics, rivals):
        left, defocus = yield from try_focus(amplitudes, mask, turned)
        if not trials or (defocus is not None and left < TRIAL_CEILING):
            handicap = TRIAL_LEAD if cause else 1.0
            trials.append((max(left, TRIAL_FLOOR) * handicap, defocus, turned, cause))
    _, defocus, turned, cause = min(trials, key=lambda trial: trial[0])
    if defocus is None or optics.pupil is not None:
        return Survey(turned, correction=cause)
    tuned = with_terms_added(turned, defocus - stated_terms(turned, 1))
    return Survey(turned, tuned, cause)


def square_orientations(
    optics: Instrument, rivals: bool
) -> Iterator[tuple[Instrument, str | None]]:
    """The stated board, and as `rivals` that board turned, flipped and swapped, in words too."""
    yield optics, None
    for mirrored, angle in [(False, 90), (True, 0), (True, 90)] if rivals else ():
        cause = _contradicted(_orientation_in_words(mirrored, angle))
        yield rearranged(optics, matrix=_orientation(mirrored, angle)), cause


def relative_brightness(intensities: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each frame's mean intensity over the brightest frame's; NaN where nothing is measured."""
    means = frame_means(intensities, mask)
    return np.asarray(means / max(np.nanmax(means), 1e-30))


def contradiction(brightness: np.ndarray, centres: np.ndarray) -> str | None:
    """Complain if bright frames lie far out in the dark field while the middle is dark.

    Bright frames alone prove nothing: the dark field may have been exposed for longer.
    """
    distances = np.hypot(*centres.T)
    outside = np.flatnonzero((brightness > BRIGHT) & (distances > 1 + SLACK))
    dark, central = brightness < DARK, distances < max(1 - SLACK, distances.min() + 1e-6)
    middle_is_dark = dark[central].any() or 2 * dark[distances < 1].sum() > (distances < 1).sum()
    if not (len(outside) and middle_is_dark and np.nanmedian(brightness) < BRIGHT):
        return None
    listed = ", ".join(map(str, outside[:6])) + (", ..." if len(outside) > 6 else "")
    return (
        f"The bright-field frames do not fall where the geometry says: frames {listed} are bright "
        "but lie far outside the objective's aperture, while frames at its centre are dark. "
        "Check the frame order, and the board's offset."
    )


def _plausible_orders(
    optics: Instrument, brightness: np.ndarray
) -> Iterator[tuple[str | None, np.ndarray]]:
    """The distinct orders that keep the bright frames together, the stated one first."""
    centres, seen = centres_in_radii(optics), set()
    ranks = np.argsort(np.argsort(np.nan_to_num(brightness)))

    def disorder(order: np.ndarray) -> float:
        """Least where brightness falls outward: decides between orders with one bright field."""
        placed = centres[order] - centres[order][brightness > BRIGHT].mean(0)
        return float(ranks @ np.hypot(*placed.T))

    others = sorted(other_orders(optics), key=lambda other: disorder(other[1]))
    for path, order in [(None, np.arange(len(centres))), *others]:
        lit = centres[order][brightness > BRIGHT]
        together = np.hypot(*(lit - lit.mean(0)).T).max() < 1 + SLACK
        # Orders with the same distances between the bright frames are one, turned or mirrored.
        shape = np.linalg.norm(lit[:, None] - lit, axis=-1).round(1).tobytes()
        if (together or path is None) and shape not in seen:
            seen.add(shape)
            yield path, order


def _orientation(mirrored: bool, degrees: float) -> np.ndarray:
    """The matrix that flips the rows if asked, and then turns clockwise."""
    cos, sin = np.cos(np.radians(degrees)).round(12), np.sin(np.radians(degrees)).round(12)
    return np.asarray(np.array([[cos, sin], [-sin, cos]]) * [-1 if mirrored else 1, 1])


_ORIENTATIONS = [_orientation(flip, angle) for flip in (False, True) for angle in (0, 45, 90, 135)]


def _adopt(optics: Instrument, rival: _Rival, bright: np.ndarray) -> Survey:
    """Carry what fits the bright frames over to the whole instrument."""
    guess, mirrored = rival.guess, bool(np.linalg.det(rival.matrix) < 0)
    before = centres_in_radii(optics)[rival.order[bright]] @ _orientation(mirrored, 0)
    start, end = (
        (points - points.mean(0)) @ np.array([1j, 1]) for points in (before, guess.centres)
    )
    angle = float(np.degrees(np.angle(np.vdot(start, end))))
    if not -45 < angle <= 135:  # of the two twins, take the one nearer to what was stated
        guess = guess._replace(centres=-guess.centres, terms=guess.terms * twin_signs(TERMS))
        angle -= 180 * np.sign(angle)
    square = 90 * round(angle / 90)
    angle = square if abs(angle - square) < LARGE_TURN_DEG else round(angle)
    correction = None
    if rival.path or mirrored or angle:
        optics = rearranged(optics, matrix=_orientation(mirrored, angle), order=rival.order)
        cause = _orientation_in_words(mirrored, angle)
        if rival.path:
            cause = f"the frame order differs, as the frames were taken {rival.path}"
        correction = _contradicted(cause)

    centres, moves = centres_in_radii(optics), pose_moves(optics)[..., :4]
    pose = np.linalg.lstsq(moves[bright].reshape(-1, 4), (guess.centres - centres[bright]).ravel())[
        0
    ]
    tuned = moved(optics, centres + moves @ pose, guess.radius)
    if optics.pupil is None:
        tuned = with_terms_added(tuned, guess.terms - stated_terms(tuned, TERMS))
    return Survey(optics, tuned, correction, confirmed=True, settled=_evidence(guess) >= SETTLED)


def _contradicted(cause: str) -> str:
    return f"The data contradict the stated geometry: {cause}."


def _orientation_in_words(mirrored: bool, angle: float) -> str:
    if not mirrored:
        return f"the board's orientation is turned by {angle:g}°"
    if angle == 90:
        return "the board's orientation has rows and columns swapped"
    turned = f" and is turned by {angle:g}°" if angle else ""
    return f"the board's orientation has one axis flipped{turned}"
