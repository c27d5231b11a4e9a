"""What L-BFGS remembers of the curvature. Vectors are (members, n): one row for each problem."""

import numpy as np
import torch
from torch import Tensor

# Steps remembered: more converge in fewer evaluations, but each holds two vectors.
MEMORY, MEMORY_BYTES = 24, 48 << 20


def dots(first: Tensor, second: Tensor) -> Tensor:
    """(members, 1): the product of each row with its like."""
    if len(first) == 1:  # several times faster than a product of matrices
        return torch.dot(first[0], second[0]).view(1, 1)
    return (first * second).sum(1, keepdim=True)


def uploaded(values: np.ndarray, like: Tensor) -> Tensor:
    """One row of numbers for each member, sent to the device without waiting for it."""
    rows = torch.from_numpy(values.astype(np.float32).reshape(len(values), values[0].size))
    return rows.to(like.device, non_blocking=True)


def chosen(marks: np.ndarray, marked: Tensor, others: Tensor | float) -> Tensor:
    """Take the marked rows from one and the rest from the other."""
    return marked if marks.all() else marked.where(uploaded(marks, marked) > 0, others)


class InverseHessian:
    """In the compact form of Byrd, Nocedal and Schnabel (1994).

    It takes two matrix products per step, where the two-loop form takes four calls per pair.
    The small matrices stay on the host. A member that has nothing to learn gets an empty pair.
    """

    def __init__(self, point: Tensor) -> None:
        members, length = point.shape
        self.size = size = min(MEMORY, max(5, MEMORY_BYTES // (8 * length)))
        self.pairs = point.new_empty(members, 2 * size, length)  # rows 2i and 2i + 1: s and y
        # The inverse of s·y, which is triangular in the order of age; y·y; and the diagonal of s·y.
        self.inverse, self.yy = np.zeros((2, members, size, size))
        self.sy, self.scale = np.zeros((members, size)), np.zeros(members)
        self.dots = np.zeros((members, 2 * size))  # of the pairs with the latest gradient
        self.count = self.rows = 0

    def dots_with(self, gradient: Tensor) -> Tensor:
        """The products of the pairs so far with a gradient."""
        if len(gradient) == 1:
            return torch.mv(self.pairs[0, : self.rows], gradient[0])[None]
        return torch.bmm(gradient[:, None], self.pairs[:, : self.rows].mT)[:, 0]

    def learn(
        self, step: Tensor, change: Tensor, taken: np.ndarray, own: np.ndarray, dots: np.ndarray
    ) -> None:
        """Take in the steps s that were `taken`, and the changes y of gradient that they caused.

        `own` holds s·g for the old gradient, s·y, y·y, and y·g for the new; `dots` are the new
        gradient's with the pairs so far.
        """
        before = self.dots.copy()
        np.copyto(self.dots[:, : self.rows], dots, where=taken[:, None])
        convex = taken & (own[:, 1] > 0) & (own[:, 2] > 0)
        if not convex.any():
            return
        slope, sy, yy, yg = np.where(convex[:, None], own, 0).T
        slot, self.count = self.count % self.size, self.count + 1
        self.rows = 2 * min(self.count, self.size)
        self.pairs[:, 2 * slot] = chosen(convex, step, 0.0)
        self.pairs[:, 2 * slot + 1] = chosen(convex, change, 0.0)
        with_change = (self.dots - before) * convex[:, None]
        self.dots[:, 2 * slot], self.dots[:, 2 * slot + 1] = sy + slope, yg
        self.yy[:, :, slot] = self.yy[:, slot] = with_change[:, 1::2]
        self.sy[:, slot], self.yy[:, slot, slot] = sy, yy
        np.divide(sy, yy, out=self.scale, where=convex)
        # The oldest pair leaves the inverse with its row and column, and the newest adds a column.
        self.inverse[:, slot] = self.inverse[:, :, slot] = 0
        column = -(self.inverse @ with_change[:, ::2, None])[..., 0]
        column[:, slot] = convex
        self.inverse[:, :, slot] = column / (sy + ~convex)[:, None]

    def direction(self, step: Tensor, gradient: Tensor) -> Tensor:
        """−H·gradient, for the latest gradient."""
        scale = self.scale[:, None, None]
        inner = self.inverse @ self.dots[:, ::2, None]
        outer = self.sy[..., None] * inner + scale * (self.yy @ inner - self.dots[:, 1::2, None])
        weights = np.concatenate([-(self.inverse.swapaxes(1, 2) @ outer), scale * inner], 2)
        on_device, pairs = uploaded(weights[:, : self.rows // 2], step), self.pairs[:, : self.rows]
        if len(step) == 1 and self.rows:
            return torch.addmv(gradient[0], pairs[0].T, on_device[0], beta=-self.scale[0])[None]
        # Where the loss has been concave so far, stride on.
        stride = 2 * (dots(step, step) / dots(gradient, gradient)).sqrt()
        along = chosen(self.scale > 0, uploaded(self.scale, step), stride)
        return torch.bmm(on_device[:, None], pairs)[:, 0].sub_(along * gradient)
