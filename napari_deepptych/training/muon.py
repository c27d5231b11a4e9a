"""Muon (Jordan et al. 2024): momentum whose singular values are all set to about 1.

In a short run the general prior gains twice what it does under Adam. PyTorch's own Muon takes
only matrices.
"""

import torch
from torch import Tensor

MOMENTUM, WEIGHT_DECAY = 0.95, 0.1
# The Newton-Schulz polynomial, and how often it is applied.
COEFFICIENTS, ITERATIONS = (3.4445, -4.775, 2.0315), 5
# A step has this RMS, like one of Adam's, so that both can share a learning rate.
STEP_RMS = 0.2


@torch.no_grad()
def muon_step(weight: Tensor, momentum: Tensor, rate: float) -> None:
    """Update a convolution's weight and its momentum, in place, and forget its gradient."""
    assert weight.grad is not None
    momentum.lerp_(weight.grad, 1 - MOMENTUM)
    ahead = weight.grad.lerp(momentum, MOMENTUM).flatten(1)
    tall = len(ahead) > ahead.shape[1]
    matrix = (ahead.T if tall else ahead) / (ahead.norm() + 1e-7)
    a, b, c = COEFFICIENTS
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    step = (matrix.T if tall else matrix).reshape(weight.shape)
    weight.mul_(1 - rate * WEIGHT_DECAY).sub_(step, alpha=rate * STEP_RMS * max(ahead.shape) ** 0.5)
    weight.grad = None
