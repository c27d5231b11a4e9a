"""The base of everything that users fill in: settings and instruments."""

import difflib
import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from .errors import InputError


class Declaration(BaseModel):
    """Named values, each declared once with its default, range and help.

    Keyword arguments, command-line flags, forms and saved files are all derived from
    the fields of a subclass.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        values |= {k: os.fspath(v) for k, v in values.items() if isinstance(v, os.PathLike)}
        try:
            super().__init__(**values)
        except ValidationError as error:
            # A field that takes one number or several fails twice. Its shape is the lesser fault.
            problems = sorted(error.errors(), key=lambda one: not one["type"].endswith("_type"))
            by_field = {problem["loc"][:1]: problem for problem in problems}
            raise InputError(" ".join(map(self._explain, by_field.values()))) from None

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some values changed."""
        return type(self)(**(dict(self) | changes))

    def changed(self) -> dict[str, Any]:
        """Return the values that differ from their defaults, as plain data."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @classmethod
    def _explain(cls, problem: Any) -> str:
        if problem["type"] == "value_error":
            return str(problem["ctx"]["error"])
        name = str(problem["loc"][0])
        if problem["type"] == "missing" and len(problem["loc"]) == 1:
            return f"{name} is missing. {cls.model_fields[name].description}"
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, cls.model_fields, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Use {', '.join(cls.model_fields)}."
            return f"{name} is not known. {hint}"
        meaning = cls.model_fields[name].description or ""
        return f"{name} is {problem['input']!r:.60}. {problem['msg']}. {meaning}".strip()


def leaves(annotation: Any) -> Iterator[Any]:
    """Yield the types and literal values of which an annotation is made."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield from arguments
    elif origin is None:
        yield from [annotation] * (annotation is not ...)
    else:
        yield from [tuple] * (origin is tuple)
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from leaves(argument)


def can_be_typed(field: FieldInfo) -> bool:
    """Whether a field is small enough for a flag or a control. Arrays come from files."""
    return not any(hasattr(leaf, "__array__") for leaf in leaves(field.annotation))


def typed(text: str, field: FieldInfo, separator: str) -> str | list[str]:
    """Split the text of a list, and leave each number for the declaration to read.

    One number stands for both sides of a grid.
    """
    if tuple not in leaves(field.annotation) or not text.strip():
        return text.strip()
    items = re.split(separator, text.strip())
    is_union = get_origin(field.annotation) is not tuple
    options = get_args(field.annotation) if is_union else [field.annotation]
    if len(items) > 1:
        return items
    if any(get_origin(option) is not tuple and option is not type(None) for option in options):
        return items[0]
    return 2 * items if list(leaves(options[0])) == [tuple, int, int] else items
