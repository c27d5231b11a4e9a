"""Optimisers that hand control back after every evaluation."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

Unknowns = dict[str, Tensor]
Loss = Callable[[Unknowns], Tensor]

# Steps remembered by L-BFGS: more converge in fewer evaluations, but each holds two vectors.
MEMORY, MEMORY_BYTES = 24, 48 << 20
SUFFICIENT_DECREASE = 1e-4
MAX_BACKTRACKS = 8


def lbfgs(loss: Loss, unknowns: Unknowns, steps: int, tolerance: float = 0.0) -> Iterator[None]:
    """Minimise ``loss(unknowns).sum()``, keeping the best point so far in `unknowns`.

    The unknowns are real tensors, best scaled so that the loss has a curvature of about 1.
    It stops after `steps` evaluations, or when ten steps gain less than `tolerance` of the loss.
    """
    shapes = {name: value.shape for name, value in unknowns.items()}
    sizes = [value.numel() for value in unknowns.values()]

    def evaluate(point: Tensor) -> tuple[float, Tensor, Unknowns]:
        values = {
            name: part.view(shape)
            for (name, shape), part in zip(shapes.items(), point.split(sizes), strict=True)
        }
        leaves = {name: value.detach().requires_grad_() for name, value in values.items()}
        with torch.enable_grad():  # type: ignore[no-untyped-call]
            total = loss(leaves).sum()
        slopes = torch.autograd.grad(total, list(leaves.values()))
        return total.item(), torch.cat([slope.reshape(-1) for slope in slopes]), values

    point = torch.cat([value.reshape(-1) for value in unknowns.values()])
    value, gradient, _ = evaluate(point)
    curvature = _Curvature(point)
    # No loss here is negative, which bounds a sensible first step.
    direction = gradient * -min(1.0, abs(value) / (float(gradient @ gradient) + 1e-30))
    history, backtracks = [value], 0
    yield
    for _ in range(steps - 1):
        slope = float(gradient @ direction)
        if not slope < 0 or backtracks > MAX_BACKTRACKS:
            return
        trial = point + direction
        new_value, new_gradient, values = evaluate(trial)
        if new_value <= value + SUFFICIENT_DECREASE * slope:
            direction = curvature.next_direction(direction, new_gradient - gradient, new_gradient)
            point, value, gradient, backtracks = trial, new_value, new_gradient, 0
            unknowns.update(values)
            history.append(value)
            if len(history) > 10 and history[-11] - value < tolerance * abs(value):
                return
        else:  # to the lowest point of the parabola through what is known
            parabola = -slope / (2 * (new_value - value - slope))
            direction = direction * (parabola if parabola > 0.1 else 0.1)
            backtracks += 1
        yield


class _Curvature:
    """The inverse Hessian in the compact form of Byrd, Nocedal and Schnabel (1994).

    It takes two matrix products per step, where the two-loop form takes four calls per pair.
    """

    def __init__(self, point: Tensor) -> None:
        self.size = size = min(MEMORY, max(5, MEMORY_BYTES // (8 * len(point))))
        self.pairs = point.new_zeros(2 * size, len(point))  # rows 2i and 2i + 1: s and y
        self.sy, self.yy = np.eye(size), np.zeros((size, size))
        self.count, self.scale = 0, 1.0
        self.previous = np.zeros(2 * size)

    def next_direction(self, step: Tensor, change: Tensor, gradient: Tensor) -> Tensor:
        """Learn from a step and the change of gradient it caused, and return −H·gradient."""
        sy, yy = float(step @ change), float(change @ change)
        slot = self.count % self.size
        if sy > 0 and yy > 0:
            self.pairs[2 * slot], self.pairs[2 * slot + 1] = step, change
            self.count, self.scale = self.count + 1, sy / yy
        elif not self.count:  # the loss is concave here: stride on
            return gradient * -(2 * step.norm() / gradient.norm())
        n = min(self.count, self.size)
        pairs = self.pairs[: 2 * n]
        dots = (pairs @ gradient).cpu().numpy().astype(float)
        if sy > 0 and yy > 0:
            with_change = dots - self.previous[: 2 * n]
            # Zeroing the newest step's row keeps sy triangular in the order of age.
            self.sy[:n, slot], self.sy[slot] = with_change[::2], 0
            self.yy[:n, slot] = self.yy[slot, :n] = with_change[1::2]
            self.sy[slot, slot], self.yy[slot, slot] = sy, yy
        self.previous[: 2 * n] = dots
        triangle = self.sy[:n, :n]
        inverse = np.linalg.inv(triangle)
        inner = inverse @ dots[::2]
        outer = triangle.diagonal() * inner + self.scale * (self.yy[:n, :n] @ inner - dots[1::2])
        weights = np.empty(2 * n, np.float32)
        weights[::2], weights[1::2] = -(outer @ inverse), self.scale * inner
        return torch.addmv(
            gradient, pairs.T, torch.from_numpy(weights).to(step.device), beta=-self.scale
        )


def adam(loss: Loss, unknowns: Unknowns, steps: int, rate: float) -> Iterator[None]:
    """Take `steps` steps of Adam on ``loss(unknowns).sum()``, in place."""
    leaves = {name: value.detach().requires_grad_() for name, value in unknowns.items()}
    optimiser = torch.optim.Adam(leaves.values(), lr=rate)
    for _ in range(steps):
        optimiser.zero_grad()
        with torch.enable_grad():  # type: ignore[no-untyped-call]
            loss(leaves).sum().backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        yield
