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
    Each evaluation is followed by one read from the device, of all that the next step needs.
    """
    shapes = {name: value.shape for name, value in unknowns.items()}
    sizes = [value.numel() for value in unknowns.values()]

    def evaluate(point: Tensor) -> tuple[Tensor, Tensor, Unknowns]:
        values = {
            name: part.view(shape)
            for (name, shape), part in zip(shapes.items(), point.split(sizes), strict=True)
        }
        leaves = {name: value.detach().requires_grad_() for name, value in values.items()}
        with torch.enable_grad():  # type: ignore[no-untyped-call]
            total = loss(leaves).sum()
        slopes = torch.autograd.grad(total, list(leaves.values()))
        return total.detach(), torch.cat([slope.reshape(-1) for slope in slopes]), values

    point = torch.cat([value.reshape(-1) for value in unknowns.values()])
    total, gradient, _ = evaluate(point)
    value, steepness = torch.stack([total, gradient @ gradient]).tolist()
    curvature = _Curvature(point)
    # No loss here is negative, which bounds a sensible first step.
    direction = gradient * -min(1.0, abs(value) / (steepness + 1e-30))
    history, backtracks = [value], 0
    yield
    for _ in range(steps - 1):
        trial = point + direction
        total, new_gradient, values = evaluate(trial)
        change = new_gradient - gradient
        scalars = (
            total,
            direction @ gradient,
            direction @ change,
            change @ change,
            change @ new_gradient,
        )
        products = torch.cat([torch.stack(scalars), curvature.pairs_in_use @ new_gradient])
        new_value, slope, sy, yy, yg, *dots = products.tolist()
        if not slope < 0:
            return
        if new_value <= value + SUFFICIENT_DECREASE * slope:
            if sy > 0 and yy > 0:
                curvature.learn(direction, change, (sy, yy), dots, (sy + slope, yg))
            else:
                curvature.dots[: len(dots)] = dots
            direction = curvature.direction(direction, new_gradient)
            point, value, gradient, backtracks = trial, new_value, new_gradient, 0
            unknowns.update(values)
            history.append(value)
            if len(history) > 10 and history[-11] - value < tolerance * abs(value):
                return
        else:  # to the lowest point of the parabola through what is known
            parabola = -slope / (2 * (new_value - value - slope))
            direction = direction * (parabola if parabola > 0.1 else 0.1)
            backtracks += 1
            if backtracks > MAX_BACKTRACKS:
                return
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
        self.dots = np.zeros(2 * size)  # of the pairs with the latest gradient

    @property
    def pairs_in_use(self) -> Tensor:
        """The rows that have been filled."""
        return self.pairs[: 2 * min(self.count, self.size)]

    def learn(
        self,
        step: Tensor,
        change: Tensor,
        products: tuple[float, float],
        dots: list[float],
        own_dots: tuple[float, float],
    ) -> None:
        """Take in a step s and the change y of gradient that it caused.

        `products` are s·y and y·y. The new gradient has `dots` with the pairs so far, and
        `own_dots` with s and y.
        """
        slot, (sy, yy) = self.count % self.size, products
        self.pairs[2 * slot], self.pairs[2 * slot + 1] = step, change
        self.count, self.scale = self.count + 1, sy / yy
        before = self.dots.copy()
        self.dots[: len(dots)], self.dots[2 * slot : 2 * slot + 2] = dots, own_dots
        with_change = self.dots - before
        # Zeroing the newest step's row keeps sy triangular in the order of age.
        self.sy[:, slot], self.sy[slot] = with_change[::2], 0
        self.yy[:, slot] = self.yy[slot] = with_change[1::2]
        self.sy[slot, slot], self.yy[slot, slot] = sy, yy

    def direction(self, step: Tensor, gradient: Tensor) -> Tensor:
        """−H·gradient, for the gradient of `dots`."""
        if not self.count:  # the loss is concave here: stride on
            return gradient * -(2 * step.norm() / gradient.norm())
        n = min(self.count, self.size)
        dots = self.dots[: 2 * n]
        triangle = self.sy[:n, :n]
        inverse = np.linalg.inv(triangle)
        inner = inverse @ dots[::2]
        outer = triangle.diagonal() * inner + self.scale * (self.yy[:n, :n] @ inner - dots[1::2])
        weights = np.empty(2 * n, np.float32)
        weights[::2], weights[1::2] = -(outer @ inverse), self.scale * inner
        on_device = torch.from_numpy(weights).to(step.device, non_blocking=True)
        return torch.addmv(gradient, self.pairs_in_use.T, on_device, beta=-self.scale)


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
