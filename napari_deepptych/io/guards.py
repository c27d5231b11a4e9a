"""What every reader checks: that a file decodes, fits in memory and is of a known version."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError

# One number for stacks, results and instruments. Raise it when older readers would misread.
VERSION = 1
MAX_FRAMES = 100_000
MAX_SAMPLES = 2**34
MAX_TEXT_BYTES = 2**24


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn whatever goes wrong in decoding `path` into an `InputError` that names it."""
    try:
        if path.is_file() and not path.stat().st_size:
            raise InputError("The file is empty. Copy or save it again.")
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error
    except MemoryError as error:
        raise InputError(f"{path.name} does not fit in memory. Crop it first.") from error
    except Exception as error:  # each decoder has error types of its own
        if isinstance(error, FileNotFoundError) and not path.exists():
            raise InputError(f"{path} does not exist. Check the name.") from error
        if isinstance(error, PermissionError):
            raise InputError(f"{path} may not be read. Check its permissions.") from error
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{path.name} cannot be read as {what} ({cause}). It may be truncated, damaged or "
            "another kind of file."
        ) from error


def read_text(path: Path) -> str:
    """Read a small text file in any encoding that editors and spreadsheets save."""
    import charset_normalizer

    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(
            f"The file is larger than {MAX_TEXT_BYTES // 2**20} MB. Is it the right one?"
        )
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError("The file is not text. Save it as CSV or as plain text.")
    return "\n".join(str(text).splitlines())


def require_room(shape: Sequence[int], dtype: Any) -> None:
    """Refuse an array that is past the limits or the free memory, before it is allocated."""
    samples, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    size = " × ".join(map(str, shape))
    room = min(MAX_SAMPLES, free_bytes() // (2 * itemsize))  # arranging may take one copy
    if samples > room:
        raise InputError(
            f"{size} values ({samples * itemsize / 1e9:.3g} GB) are too many: there is room for "
            f"{room:,}, such as 225 frames of {math.isqrt(room // 225)}². Crop the frames first."
        )


def require_frames(count: int) -> None:
    """Refuse more frames than any instrument records."""
    if count > MAX_FRAMES:
        raise InputError(f"{count:,} frames are past the limit of {MAX_FRAMES:,}. Use fewer.")


def require_version(version: Any) -> None:
    """Refuse a file that a later release wrote."""
    if type(version) is not int or version < 1:
        raise InputError(f"The format's version is {version!r}. It should be {VERSION}.")
    if version > VERSION:
        raise InputError(
            f"The file has format version {version}, newer than the {VERSION} that this release "
            "reads. Update napari-deepptych."
        )


def free_bytes() -> int:
    """The memory that this process may still take, under any cap that it runs with."""
    import psutil

    free = psutil.virtual_memory().available
    if sys.platform == "linux":
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    return max(0, int(free))
