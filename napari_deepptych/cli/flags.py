"""Flags made from declared fields, so that a new setting needs no new code here."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

from ..declaration import leaves, typed

Command = Callable[..., None]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
SEPARATOR = r"\s*[,x×]\s*|\s+"


class GroupedHelp(TyperCommand):
    """Plain help with a heading for each group of flags. Drawing boxes takes twice as long."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups = defaultdict(list)
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name}s"
            groups[heading.capitalize()].append(parameter.get_help_record(ctx))
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)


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
            given = {
                flag.name: typed(v, fields[flag.name], SEPARATOR) if isinstance(v, str) else v
                for flag in flags
                if (v := values.pop(flag.name)) is not None
            }
            command(**values, **{group: given})

        parameters = [*kept.values(), *flags]
        gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gather

    return decorate


def _flag(name: str, field: FieldInfo, group: str) -> inspect.Parameter:
    kinds = list(leaves(field.annotation))
    choices = [kind for kind in kinds if isinstance(kind, str)]
    value = "NAME" if choices else "N" if int in kinds or float in kinds else "TEXT"
    value = "PATH" if Path in kinds and value == "TEXT" else value + ",…" * (tuple in kinds)
    default = None if field.is_required() or field.default in ((), "", False) else field.default
    listed = f"One of: {', '.join(choices)}." if choices else None
    usual = None if default is None else f"Default: {str(default).strip('()')}."
    option = typer.Option(
        help=" ".join(filter(None, [field.description, listed, usual])),
        metavar=None if bool in kinds else value,
        show_default=False,
        rich_help_panel=group.removesuffix("_flags"),
    )
    annotation = Annotated[bool | None, option] if bool in kinds else Annotated[str | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
