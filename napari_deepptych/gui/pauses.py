"""What would hold the window for tenths of a second: reading, collecting and importing."""

import ctypes
import gc
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

# The seconds for which a read may hold the window at a time.
PATIENCE = 0.02

_jobs: set[object] = set()


def read_aside[Answer](read: Callable[[str], Answer], name: str) -> Answer:
    """Read in another thread. Each update of napari's progress bar lets its window repaint."""
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read, name)
        if not wait([reading], PATIENCE).done:
            from napari.utils import progress

            with progress(total=0, desc=f"Reading {Path(name).name}") as bar:
                while not wait([reading], PATIENCE).done:
                    bar.update(1)
        return reading.result()


def shorten_collections() -> Callable[[], None]:
    """Have the garbage collector pass over the objects that exist now, which are mostly napari's.

    What is made from now on is still collected, at the latest by the function that is returned,
    which puts the collector back as it was.
    """
    _jobs.add(job := object())
    gc.freeze()

    def restore() -> None:
        _jobs.discard(job)
        if not _jobs:
            gc.collect()
            gc.unfreeze()

    return restore


def load_torch() -> None:
    """Import torch from a worker's thread, with the window left running."""
    spec = find_spec("torch")
    if sys.platform == "linux" and spec and spec.origin:
        # An import keeps the lock while it links a library; a call through ctypes lets go of it.
        # The order and the modes are torch's own. Whatever fails here, the import does or reports.
        dlopen, folder = ctypes.CDLL(None).dlopen, Path(spec.origin).with_name("lib")
        dlopen.restype = ctypes.c_void_p
        if dlopen(bytes(folder / "libtorch_global_deps.so"), os.RTLD_NOW | os.RTLD_GLOBAL):
            dlopen(bytes(folder / "libtorch_cpu.so"), os.RTLD_NOW)
    import_module("torch")
    if _jobs:
        gc.freeze()  # modules are never garbage
