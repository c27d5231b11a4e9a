import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# Arithmetic on the meta device makes torch import Triton, if it can. Its LLVM would crash a process
# in which an earlier test has drawn with Mesa's.
sys.modules["triton"] = None


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The folder of public recordings, which are not part of the repository."""
    if not os.environ.get("DEEPPTYCH_DATA"):
        pytest.skip("DEEPPTYCH_DATA does not name a folder of real recordings")
    return Path(os.environ["DEEPPTYCH_DATA"])


@pytest.fixture
def transfers():
    """A context that counts the calls which would move values between a GPU and the host."""
    import torch
    from torch.overrides import TorchFunctionMode

    reading = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__"}
    reading |= {"__index__", "nonzero"}

    class Transfers(TorchFunctionMode):
        reads = uploads = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            name = function.__name__
            self.reads += name in reading
            moved = name == "to" and any(isinstance(a, torch.device | str) for a in args)
            self.uploads += moved or name in ("tensor", "as_tensor", "new_tensor")
            return function(*args, **(kwargs or {}))

    return Transfers()
