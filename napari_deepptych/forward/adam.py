"""Adam, by torch's function and not its class.

The class imports torch's compiler and with it Triton. That takes seconds, and crashes a process
in which Mesa already draws, such as napari on Linux, since each brings its own LLVM.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Moves some weights along their `grad`."""

    def __init__(
        self, weights: Iterable[Tensor], betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        self.weights, self.betas = list(weights), betas
        # For each weight, laid out in memory like it.
        self.state = [
            {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            | {"step": weight.new_zeros(())}
            for weight in self.weights
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Take one step, and forget the gradients."""
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        assert len(gradients) == len(self.weights)
        means, squares, steps = ([one[name] for one in self.state] for name in self.state[0])
        adam(
            self.weights,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        for weight in self.weights:
            weight.grad = None
