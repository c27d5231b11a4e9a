"""The base of everything that users fill in: settings and instruments."""

import difflib
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import InputError


class Declaration(BaseModel):
    """Named values, each declared once with its default, range and help.

    Keyword arguments, command-line flags, forms and saved files are all derived from
    the fields of a subclass.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(" ".join(map(self._explain, error.errors()))) from None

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
        return f"{name} is {problem['input']!r:.60}. {problem['msg']}."
