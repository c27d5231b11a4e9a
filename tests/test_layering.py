import ast
from pathlib import Path

import pytest

import napari_deepptych

PACKAGE = Path(napari_deepptych.__file__).parent
ORDER = [
    "optics",
    "forward",
    "priors",
    "calibration",
    "methods",
    "training",
    "io",
    "pipeline",
    "fields",
    "cli",
    "gui",
]


def imports(folder):
    """What a folder's modules import as they load: (level, first name)."""
    for path in (PACKAGE / folder).glob("*.py"):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ImportFrom):
                yield node.level, (node.module or "").partition(".")[0]
            elif isinstance(node, ast.Import):
                yield from ((0, alias.name.partition(".")[0]) for alias in node.names)


@pytest.mark.parametrize("folder", ORDER[:-1])
def test_imports_point_one_way(folder):
    found = set(imports(folder))
    assert found
    assert not found & {(2, above) for above in ORDER[ORDER.index(folder) + 1 :]}
    assert not found & {(0, name) for name in ("napari", "magicgui", "qtpy")}
