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
from .prior import Prior

FORMAT_KEY, FORMAT_VERSION = "deepptych-prior", 1
MAX_BYTES = 2 << 30
WEIGHTS = Path(__file__).parent / "weights"


def write_prior(prior: Prior, path: PathLike, *, overwrite: bool) -> None:
    """Store a prior; the generator's weights go in half precision."""
    if not isinstance(prior.generator, Generator):
        raise InputError(
            "A wrapped module cannot be saved, since a prior's file holds no code. "
            "Keep its weights yourself and wrap it again."
        )
    weights = prior.generator.state_dict(prefix="generator.")
    tensors = {name: weight.half() for name, weight in weights.items()}
    tensors |= prior.deviation.state_dict(prefix="deviation.") | {"starts": prior.starts}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    header = {
        "version": FORMAT_VERSION,
        "architecture": asdict(prior.generator.architecture),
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
    architecture = Architecture(**header["architecture"])
    shape = architecture.channels, architecture.rows, architecture.columns
    with torch.device("meta"):
        generator, deviation = Generator(architecture), Deviation(*shape)
    parts = torch.nn.ModuleDict({"generator": generator, "deviation": deviation})
    # Copied, so that nothing stays mapped to a file that may be replaced.
    copies = {key: tensor.to(torch.float32, copy=True) for key, tensor in tensors.items()}
    starts = copies.pop("starts")
    parts.load_state_dict(copies, assign=True)
    parts.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Prior(generator, shape, starts, deviation, header["summary"], header["provenance"], name)


def _checksum(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().data, checksum)
    return checksum
