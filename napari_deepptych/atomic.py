"""Writing a file so that it is either whole or absent."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from .errors import InputError

PathLike = str | os.PathLike[str]


def require_writable(path: PathLike, *, overwrite: bool) -> Path:
    """Refuse a destination now, before the work that would fill it."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} already exists. Choose another name, or allow it to be replaced "
            "(overwrite=True, or --overwrite)."
        )
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} is missing or read-only. Choose another.")
    return path


@contextmanager
def atomic_path(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden sibling of `path` that takes its name once the block has succeeded."""
    path = require_writable(path, overwrite=overwrite)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path} could not be written: {error.strerror or error}.") from error
    finally:
        partial.unlink(missing_ok=True)


def unless_stopped[Piece](pieces: Iterable[Piece], stop: Event | None) -> Iterator[Piece]:
    """Pass on the pieces of a file, and give the file up as soon as `stop` is set."""
    for piece in pieces:
        if stop is not None and stop.is_set():
            raise InputError("Stopped. Nothing was saved, and no earlier file was changed.")
        yield piece
