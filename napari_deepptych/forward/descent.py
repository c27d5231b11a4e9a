"""Optimisers that hand control back after every evaluation."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from .adam import Adam
from .hessian import InverseHessian, chosen, dots, uploaded

Unknowns = dict[str, Tensor]
Loss = Callable[[Unknowns], Tensor]

SUFFICIENT_DECREASE = 1e-4
MAX_BACKTRACKS = 8
# The gain that `tolerance` is held against is that of this many steps.
RECENT = 10


def lbfgs(
    loss: Loss,
    unknowns: Unknowns,
    steps: int,
    tolerance: float = 0.0,
    members: int = 1,
    *,
    watched: Callable[[], Tensor] | None = None,
) -> Iterator[np.ndarray]:
    """Minimise ``loss(unknowns).sum()``, keeping the best point so far in `unknowns`.

    The unknowns are real tensors, best scaled so that the loss has a curvature of about 1.
    It stops after `steps` evaluations, or when ten steps gain less than `tolerance` of the loss.
    Each evaluation is followed by one read from the device: of all that the next step needs, and
    of what is `watched`, which is yielded.
    Several `members`, along the first axis of the unknowns and the loss, descend independently.
    """
    shapes = {name: value.shape for name, value in unknowns.items()}
    sizes = [value.numel() // members for value in unknowns.values()]

    def parted(point: Tensor) -> Unknowns:
        parts = zip(shapes.items(), point.split(sizes, 1), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def joined(parts: Iterable[Tensor]) -> Tensor:
        return torch.cat([part.reshape(members, -1) for part in parts], 1)

    def evaluate(point: Tensor) -> tuple[Tensor, ...]:
        leaves = {name: value.requires_grad_() for name, value in parted(point).items()}
        with torch.enable_grad():  # type: ignore[no-untyped-call]
            totals = loss(leaves).reshape(members, -1).sum(1, keepdim=True)
        slopes = torch.autograd.grad(totals, list(leaves.values()), ones)
        shown = (watched() if watched else totals).detach().view(members, -1)
        return totals.detach(), joined(slopes), shown

    point = joined(unknowns.values()).detach()
    ones = point.new_ones(members, 1)
    totals, gradient, shown = evaluate(point)
    read, seen = _read([totals, dots(gradient, gradient)], shown)
    values, steepness = read.T
    hessian, searches = InverseHessian(point), [_Search(value, tolerance) for value in values]
    # No loss here is negative, which bounds a sensible first step.
    direction = gradient * -uploaded(np.minimum(1, abs(values) / (steepness + 1e-30)), point)
    yield seen
    for _ in range(steps - 1):
        trial = point + direction
        totals, new_gradient, shown = evaluate(trial)
        change = new_gradient - gradient
        pairs = (direction, gradient), (direction, change), (change, change), (change, new_gradient)
        products = *(dots(*pair) for pair in pairs), hessian.dots_with(new_gradient)
        read, seen = _read([totals, *products], shown)
        shares = [s.share(*row) for s, row in zip(searches, read[:, :2].tolist(), strict=True)]
        taken, shrink = np.equal(shares, 1), None
        if not taken.all():
            shrink = direction * uploaded(np.array(shares), point)
        if taken.any():
            hessian.learn(direction, change, taken, read[:, 1:5], read[:, 5:])
            point, gradient = chosen(taken, trial, point), chosen(taken, new_gradient, gradient)
            direction = hessian.direction(direction, gradient)
            unknowns.update(parted(point))
        direction = direction if shrink is None else chosen(taken, direction, shrink)
        if all(search.ended for search in searches):
            return
        yield seen


def _read(columns: list[Tensor], shown: Tensor) -> tuple[np.ndarray, np.ndarray]:
    read = torch.cat([*columns, shown], 1).cpu().numpy().astype(float)
    return read[:, : -shown.shape[1]], read[:, -shown.shape[1] :]


class _Search:
    """The line search of one member, and when to stop."""

    def __init__(self, value: float, tolerance: float) -> None:
        self.values, self.tolerance = [float(value)], tolerance
        self.backtracks, self.ended = 0, False

    def share(self, value: float, slope: float) -> float:
        """Judge a step: 1 takes it, and less is the share of it to try next."""
        best = self.values[-1]
        self.ended |= not slope < 0
        if self.ended:
            return 0.0
        if value <= best + SUFFICIENT_DECREASE * slope:
            self.values.append(value)
            self.backtracks = 0
            if len(self.values) > RECENT:
                self.ended = self.values[-1 - RECENT] - value < self.tolerance * abs(value)
            return 1.0
        self.backtracks += 1
        self.ended = self.backtracks > MAX_BACKTRACKS
        parabola = -slope / (2 * (value - best - slope))  # its lowest point
        return parabola if parabola > 0.1 else 0.1


def adam(loss: Loss, unknowns: Unknowns, steps: int, rate: float) -> Iterator[None]:
    """Take `steps` steps of Adam on ``loss(unknowns).sum()``, in place."""
    leaves = {name: value.detach().requires_grad_() for name, value in unknowns.items()}
    optimiser = Adam(leaves.values())
    for _ in range(steps):
        with torch.enable_grad():  # type: ignore[no-untyped-call]
            loss(leaves).sum().backward()  # type: ignore[no-untyped-call]
        optimiser.step(rate)
        yield
