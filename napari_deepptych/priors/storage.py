"""Priors as safetensors files, which hold numbers and text but never code."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..atomic import PathLike, atomic_path
from ..errors import InputError
from ..settings import SHIPPED_PRIORS
from .deviation import Deviation
from .networks import Architecture, Generator
from .prior import ClassPrior, GeneralPrior, Prior
from .restorer import Restorer

FORMAT_KEY, FORMAT_VERSION = "deepptych-prior", 1
MAX_BYTES = 2 << 30
WEIGHTS = Path(__file__).parent / "weights"


def write_prior(prior: Prior, path: PathLike, *, overwrite: bool) -> None:
    """Store a prior; its main network goes in half precision."""
    if isinstance(prior, GeneralPrior):
        architecture, tensors = {"width": prior.restorer.width}, {}
        weights = prior.restorer.state_dict(prefix="restorer.")
    elif isinstance(prior, ClassPrior) and isinstance(prior.generator, Generator):
        architecture = asdict(prior.generator.architecture)
        tensors = prior.deviation.state_dict(prefix="deviation.") | {"starts": prior.starts}
        weights = prior.generator.state_dict(prefix="generator.")
    else:
        raise InputError(
            "A wrapped module cannot be saved, since a prior's file holds no code. "
            "Keep its weights yourself and wrap it again."
        )
    tensors |= {name: weight.half() for name, weight in weights.items()}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    header = {
        "version": FORMAT_VERSION,
        "architecture": architecture,
        "crc32": _checksum(tensors),
        "summary": prior.summary,
        "provenance": prior.provenance,
    }
    with atomic_path(path, overwrite=overwrite) as partial:
        partial.write_bytes(save(tensors, {FORMAT_KEY: json.dumps(header)}))


def load_prior(source: PathLike) -> Prior:
    """Load a shipped prior by name, or any prior from its file."""
    shipped = source in SHIPPED_PRIORS
    path = WEIGHTS / f"{source}.safetensors" if shipped else Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"There is no prior {source}. Use {', '.join(SHIPPED_PRIORS)} or a file.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the {MAX_BYTES >> 30} GiB that a prior may be.")
    try:
        return _read(path, str(source))
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, or is not a prior. Use a safetensors file written by Prior.save; "
            "pickled weights are never loaded."
        ) from error


def _read(path: Path, name: str) -> Prior:
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()[FORMAT_KEY])
        if header["version"] > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer napari-deepptych. Upgrade to open it.")
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    if _checksum(tensors) != header["crc32"]:
        raise ValueError("checksum mismatch")
    # Copied, so that nothing stays mapped to a file that may be replaced.
    tensors = {key: tensor.to(torch.float32, copy=True) for key, tensor in tensors.items()}
    about = {"summary": header["summary"], "provenance": header["provenance"], "name": name}
    if "starts" not in tensors:
        with torch.device("meta"):
            restorer = Restorer(**header["architecture"])
        _fill({"restorer": restorer}, tensors)
        return GeneralPrior(restorer=restorer, **about)
    starts, layout = tensors.pop("starts"), Architecture(**header["architecture"])
    with torch.device("meta"):
        generator = Generator(layout)
        deviation = Deviation(layout.channels, layout.rows, layout.columns)
    _fill({"generator": generator, "deviation": deviation}, tensors)
    return ClassPrior(generator=generator, starts=starts, deviation=deviation, **about)


def _fill(networks: dict[str, torch.nn.Module], tensors: dict[str, Tensor]) -> None:
    parts = torch.nn.ModuleDict(networks)
    try:
        parts.load_state_dict(tensors, assign=True)
    except RuntimeError as error:
        raise InputError(
            "The prior's file is whole, but holds a network of another design. Train it again."
        ) from error
    parts.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _checksum(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().data, checksum)
    return checksum
