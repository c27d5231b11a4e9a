"""The reader that napari calls. It is imported early, so it must not import torch."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..io.results import is_result, read_result
from ..io.stacks import is_stack, read_stack
from .layers import LayerData
from .pauses import read_aside
from .result_layers import result_layers
from .stack_layers import stack_layer


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Claim results and stacks, and leave every other file to other readers."""
    if not isinstance(path, str):
        return None
    if Path(path).suffix.lower() == ".zarr":
        from ..io.ome_zarr import is_field, read_field
        from .field_layers import whole_layers

        return (lambda _: whole_layers(read_field(path))) if is_field(path) else None
    if is_result(path):
        return _open_result
    if is_stack(path):
        return _open_stack
    if Path(path).suffix.lower() in (".mat", ".npz"):  # napari has no reader of its own for these
        with suppress(InputError):
            stack = read_aside(read_stack, path)
            return (lambda _: [stack_layer(stack)]) if stack.frames.ndim > 2 else None
    return None


def _open_result(path: str) -> list[LayerData]:
    return result_layers(read_aside(read_result, path), Path(path).stem.removesuffix(".ome"))


def _open_stack(path: str) -> list[LayerData]:
    return [stack_layer(read_aside(read_stack, path))]
