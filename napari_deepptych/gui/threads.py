"""Keeping torch at full speed in a process whose threads take turns at using it."""

import ctypes
import sys

SOFT_PAUSE = 1  # OpenMP's omp_pause_soft


def dismiss_helpers() -> None:
    """End the OpenMP threads that help the calling one. They return when they are needed.

    Each thread that has used torch keeps a team. Once the teams outnumber the cores, GNU's OpenMP
    sleeps between operations and no longer spins, which makes a run up to half as long again.
    """
    if sys.platform == "linux" and "torch" in sys.modules:
        pause = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
        if pause:
            pause(SOFT_PAUSE)
