import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The folder of public recordings, which are not part of the repository."""
    if not os.environ.get("DEEPPTYCH_DATA"):
        pytest.skip("DEEPPTYCH_DATA does not name a folder of real recordings")
    return Path(os.environ["DEEPPTYCH_DATA"])
