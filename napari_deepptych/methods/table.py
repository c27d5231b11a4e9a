"""The methods by name."""

from collections.abc import Callable, Iterator

from ..settings import Method
from . import copram, deep_ptych, deep_ptych_plus, fp_tv, iera
from .problem import Problem, Step

SOLVERS: dict[Method, Callable[[Problem], Iterator[Step]]] = {
    "deep-ptych": deep_ptych.solve,
    "deep-ptych+": deep_ptych_plus.solve,
    "deep-ptych+tv": deep_ptych_plus.solve,
    "copram": copram.solve,
    "iera": iera.solve,
    "fp-tv": fp_tv.solve,
}
