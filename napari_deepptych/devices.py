"""Choosing where torch computes."""

import torch

from .errors import InputError


def choose_device(name: str) -> torch.device:
    """Resolve a device name; ``"auto"`` takes CUDA, then MPS, then the CPU."""
    available = available_devices()
    name = available[0] if name == "auto" else name
    if name not in available:
        raise InputError(f"Device {name!r} is not available. Use auto or {', '.join(available)}.")
    return torch.empty(0, device=name).device  # with its index, as the tensors on it state it


def available_devices() -> list[str]:
    """Name the devices that can run a reconstruction, best first."""
    names = []
    if torch.cuda.is_available():
        names += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available() and _has_complex_fft("mps"):
        names.append("mps")
    return [*names, "cpu"]


def free_cuda_bytes(device: torch.device) -> int:
    """What the driver has free on a CUDA device, and what torch holds there unused."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device.index)[0] + unused)


def _has_complex_fft(device: str) -> bool:
    try:
        torch.fft.fft2(torch.ones(2, 2, dtype=torch.complex64, device=device))
    except RuntimeError, TypeError:
        return False
    return True
