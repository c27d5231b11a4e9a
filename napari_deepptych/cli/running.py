"""Driving a run or a training from the terminal: a progress bar, and a gentle Ctrl-C."""

import signal
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import typer

INTERRUPTED = 128 + signal.SIGINT


def follow(steps: Iterable[Any], describe: Callable[[Any], str]) -> bool:
    """Step through, and return whether the end was reached.

    Ctrl-C stops after the current step, which leaves the estimate whole. A second one aborts.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        stopped = True
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, stop)
    console = Console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    text = TextColumn("{task.description}", markup=False)
    try:
        with Progress(*columns, text, console=console, disable=not console.is_terminal) as bar:
            task = bar.add_task("Starting", total=1)
            for step in steps:
                bar.update(task, completed=step.fraction, description=describe(step))
                if stopped:
                    break
    finally:
        signal.signal(signal.SIGINT, previous)
    return not stopped


def save(outcome: Any, output: Path, *, finished: bool, overwrite: bool) -> None:
    """Save a result or a prior. An unfinished one never takes the name of a finished one."""
    if not finished:
        output, overwrite = unused_name(output, "-stopped"), False
    outcome.save(output, overwrite=overwrite)
    typer.echo(f"Saved {output}")
    if not finished:
        raise typer.Exit(INTERRUPTED)


def unused_name(path: Path, mark: str = "") -> Path:
    """Put `mark` before the extensions, with a number if that name is taken."""
    stem, dot, extensions = path.name.partition(".")
    number = 1
    while path.with_name(
        name := f"{stem}{mark}{f'-{number}' * (number > 1)}{dot}{extensions}"
    ).exists():
        number += 1
    return path.with_name(name)
