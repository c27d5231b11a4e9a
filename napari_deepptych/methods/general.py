"""Deep Ptych+ under a general prior: L(x) + λ‖x − G(z)‖², with a spatial latent z.

x and z are updated in turn. A few steps of descent take x from G(z) toward the data; the
network then encodes both, with its memory of earlier rounds, and decodes the next G(z).
"""

from collections.abc import Iterator

from ..forward.model import field_of, power, spectrum_of
from ..priors.restorer import Restorer
from . import fp_tv
from .alternation import Alternation
from .aperture import fading, skipped
from .free_field import FreeField
from .objective import Objective
from .outset import Outset
from .problem import Problem, Step

START_SHARE = 0.4
# The network does not bring back all the texture that FP + (TV) has flattened. So after calibration
# that gets this share of its weight where photons are counted, and otherwise of its steps.
LIGHTER = 0.5
# The network errs differently in each view, so its drawings are averaged over these.
VIEWS_OF = {"fast": (0,), "standard": (0, 7), "thorough": (0, 7, 2, 5)}
# λ over the misfit's typical curvature in the last descent, whose x is the result. Below this
# noise it fades, since the samples are then surer than the network.
LAST_PULL, FAINT_NOISE = 10.0, 0.007
# Its steps: with samples to spare, and with few, which have to be fitted fully.
AMPLE_STEPS, SCARCE_STEPS = 6, 96
# With few samples, or a model whose fit is this rough, the network is less sure than it takes
# itself to be. Its last drawing is then moved this share of the way back to FP + (TV).
ROUGH, HEDGE = 0.2, 0.15
# A little total variation stays, to catch what the network gets wrong. More flattens texture.
TV_SHARE = 0.2
# A field whose peak is this many times its RMS is points on black, which the network flattens.
HIGHEST_PEAK = 6.0
# Samples that are fitted this closely, and are this many for each unknown, need no prior.
EXACT_NOISE, EXACT_REDUNDANCY = 5e-4, 1.5
# The data pull ever less on the drawings, or up to twice as hard as in the first two rounds. At
# this many times, the network is feeding on its own errors.
RUNAWAY = 3.0


def solve(problem: Problem, network: Restorer, extra_tv_share: float) -> Iterator[Step]:
    """Start from FP + (TV), then alternate the data and the network."""
    sure = problem.ample and problem.shot_variance > 0
    brief = problem.ample and problem.start is not None and not sure
    objective = Objective(problem, tv_share=LIGHTER if sure else 1.0)
    estimate, calibrated = FreeField(objective), problem.models
    for step in fp_tv.fit(estimate, LIGHTER if brief else 1.0):
        yield step._replace(fraction=START_SHARE * step.fraction)
    views, windows = VIEWS_OF[problem.settings.effort], problem.models[0].all_windows
    beyond = problem.settings.extrapolate
    drawn = fading(estimate.passband, windows, skipped(windows) if beyond is None else beyond)
    estimate.passband = drawn.ceil()
    outset, noise, roughness = Outset.of(estimate)
    turns, size = Alternation(outset, views), outset.fields.size
    first, rounds, misfit = turns.anchor, turns.remaining, objective.misfit
    if power(first[:, *problem.interior]).max() >= HIGHEST_PEAK**2:
        problem.notes.append("The field is nearly all black, so FP + (TV) was used.")
        return
    if noise < EXACT_NOISE and problem.redundancy > EXACT_REDUNDANCY:
        return
    strains = []
    for index in range(rounds):
        fraction = START_SHARE + (1 - START_SHARE) * index / rounds
        for latest in turns.descend(network):  # noqa: B007 - read once a round: that waits for a GPU
            yield Step("Refining the image", fraction, misfit, estimate.field)
        misfit = float(latest)
        strains.append(turns.strain)
        if not strains[-1] <= RUNAWAY * max(strains[:2]):  # or is NaN
            problem.models = calibrated
            problem.notes.append("The prior drew away from the data, so FP + (TV) was used.")
            yield from (step._replace(fraction=fraction) for step in fp_tv.solve(problem))
            return
        turns.accept({view: network(*turns.question(view)) for view in views})
        estimate.restart(size * turns.anchor)
        problem.models = [turns.model]
    exact = sure or (brief and roughness < ROUGH)
    anchor = size * turns.anchor.lerp(first, 0.0 if exact else HEDGE)
    anchor = field_of(spectrum_of(anchor) * drawn)
    pull = problem.density * LAST_PULL / (1 + (FAINT_NOISE / noise) ** 2)
    objective.tv_share = TV_SHARE + extra_tv_share
    estimate.restart(anchor)
    steps = AMPLE_STEPS if problem.ample else SCARCE_STEPS
    for misfit in estimate.descend(steps, anchor, problem.settings.prior_weight or pull):
        yield Step("Refining the image", 1.0, misfit, estimate.field)
