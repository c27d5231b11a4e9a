"""CUDA graphs, for functions that spend longer launching their kernels than running them."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

Function = Callable[[Tensor], tuple[Tensor, ...]]


class _Recorders(threading.local):
    """Each thread's stream and latest graph on each device. The next graph reuses its memory."""

    def __init__(self) -> None:
        self.on: dict[torch.device, tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]] = {}


_recorders = _Recorders()


def replayed(function: Function, example: Tensor) -> Function:
    """On CUDA, a function that replays the kernels which this one launches for such an argument.

    It must have run once already, and may neither read from the device nor upload to it. Tensors
    that it leaves behind are refreshed by each replay, and hold until that of another function.
    """
    if not example.is_cuda:
        return function
    device, argument, graph = example.device, example.clone(), torch.cuda.CUDAGraph()
    stream, last = _recorders.on.get(device) or (torch.cuda.Stream(device), None)
    # torch.cuda.graph would empty the allocator's cache, which costs more than most graphs save.
    with torch.cuda.stream(stream):
        graph.capture_begin(last.pool() if last else None, capture_error_mode="thread_local")
        try:
            answers = function(argument)
        finally:
            graph.capture_end()
    _recorders.on[device] = stream, graph

    def replay(given: Tensor) -> tuple[Tensor, ...]:
        argument.copy_(given)
        graph.replay()
        return tuple(answer.clone() for answer in answers)

    return replay
