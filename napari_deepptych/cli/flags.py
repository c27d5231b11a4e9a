"""Flags made from declared fields, so that a new setting needs no new code here."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

Command = Callable[..., None]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
_SEPARATOR = re.compile(r"\s*[,x×]\s*")


def with_flags(group: str, fields: Mapping[str, FieldInfo]) -> Callable[[Command], Command]:
    """Replace a command's parameter `group` by one flag for each field.

    The command receives, under that name, a dict of the flags that were given. Values are left
    as text for the fields' own class to convert and check.
    """

    def decorate(command: Command) -> Command:
        kept = dict(inspect.signature(command).parameters)
        del kept[group]
        flags = [_flag(name, field, group) for name, field in fields.items() if name not in kept]

        @wraps(command)
        def gather(**values: Any) -> None:
            typed = {flag.name: values.pop(flag.name) for flag in flags}
            given = {k: _split(v, fields[k]) for k, v in typed.items() if v is not None}
            command(**values, **{group: given})

        parameters = [*kept.values(), *flags]
        gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gather

    return decorate


def _parts(annotation: Any) -> Iterator[Any]:
    """The annotation and everything nested in it."""
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _is_list(field: FieldInfo) -> bool:
    return any(get_origin(part) is tuple for part in _parts(field.annotation))


def _flag(name: str, field: FieldInfo, group: str) -> inspect.Parameter:
    parts = list(_parts(field.annotation))
    choices = [str(c) for part in parts if get_origin(part) is Literal for c in get_args(part)]
    is_switch = any(part is bool for part in parts)
    kind = "N" if int in parts or float in parts else "TEXT"
    default = None if field.is_required() or field.default in ((), "", False) else field.default
    listed = f"One of: {', '.join(choices)}." if choices else None
    option = typer.Option(
        help=" ".join(filter(None, [field.description, listed])),
        metavar=None
        if is_switch
        else "NAME"
        if choices
        else f"{kind},…"
        if _is_list(field)
        else kind,
        show_default=default is not None and str(default).strip("()"),
        rich_help_panel=group.removesuffix("_flags").capitalize(),
    )
    annotation = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _split(value: Any, field: FieldInfo) -> Any:
    """``9x9`` and ``9,9`` are lists. So is ``9``, where only a list will do."""
    if not _is_list(field):
        return value
    items = _SEPARATOR.split(value)
    if len(items) > 1:
        return items
    options = (
        [field.annotation] if get_origin(field.annotation) is tuple else get_args(field.annotation)
    )
    if any(get_origin(option) is not tuple and option is not type(None) for option in options):
        return value
    return items if ... in get_args(options[0]) else 2 * items
