"""Calls of the public API that can be both run and written out, so the two cannot differ."""

from operator import attrgetter
from typing import Any

import numpy as np

import napari_deepptych as dp

from ..settings import Settings
from .layers import is_layer

LINE_LENGTH = 88


class Call:
    """A call of ``dp.<function>``. Its arguments are plain data, layers and other calls."""

    def __init__(self, function: str, /, *args: Any, **kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs

    def __call__(self) -> Any:
        kwargs = {name: _evaluated(value) for name, value in self.kwargs.items()}
        return attrgetter(self.function)(dp)(*map(_evaluated, self.args), **kwargs)

    def source(self, names: dict[int, str]) -> str:
        """Write the call as Python, with the variable of each argument whose id is in `names`."""
        parts = [_written(value, names) for value in self.args]
        parts += [f"{name}={_written(value, names)}" for name, value in self.kwargs.items()]
        if len(", ".join(parts)) > LINE_LENGTH - len(f"optics = dp.{self.function}()"):
            return "".join([f"dp.{self.function}(\n", *(f"    {part},\n" for part in parts), ")"])
        return f"dp.{self.function}({', '.join(parts)})"


def script(acquire: Call, settings: Settings) -> str:
    """Write what repeats a run in napari's console."""
    optics = acquire.kwargs["optics"]
    names = {id(optics): "optics", id(acquire): "acq"}
    lines = [
        "import napari_deepptych as dp\n",
        f"optics = {optics.source(names)}",
        f"acq = {acquire.source(names)}",
        *_without_napari(acquire, names),
        f"result = {Call('reconstruct', acquire, **settings.changed()).source(names)}",
        "result.add_to(viewer)\n",
    ]
    return "\n".join(lines)


def _without_napari(acquire: Call, names: dict[int, str]) -> list[str]:
    """A comment with the call that reads the same stack from its file, if one does."""
    path = acquire.args[0].source.path
    if not path or "mask" in acquire.kwargs or any(map(is_layer, acquire.kwargs.values())):
        return []
    lines = f"acq = {Call('read', path, **acquire.kwargs).source(names)}".splitlines()
    return [f"# {line}" for line in ("In a script, without napari:", *lines)]


def _evaluated(value: Any) -> Any:
    return value() if isinstance(value, Call) else value


def _written(value: Any, names: dict[int, str]) -> str:
    if isinstance(value, Call):
        return names.get(id(value)) or value.source(names)
    if is_layer(value):
        return f"viewer.layers[{value.name!r}]"
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)
