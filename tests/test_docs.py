import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from skimage import data, transform

import napari_deepptych as dp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)


@pytest.fixture
def reader_has(tmp_path, monkeypatch):
    """What the examples take for granted: frames, files of them, and a viewer on the sample."""
    monkeypatch.chdir(tmp_path)
    optics = dp.LedArray.from_grid(
        grid=(15, 15),
        pitch_mm=4,
        distance_mm=70,
        order="spiral",
        wavelength_nm=532,
        na=0.1,
        pixel_um=1.625,
    )
    field = np.exp(1j * transform.resize(data.coins(), (96, 96)))
    frames = 100 + 1000 * dp.simulate(field, optics, upsample=4).frames ** 2
    Path("time-lapse").mkdir()
    for name in ("slide.tif", "time-lapse/t0.tif"):
        tifffile.imwrite(name, frames - 100)
    viewer, digit = ViewerModel(), dp.load_sample("digit")
    viewer.add_image(digit.frames, name="digit")
    return {"dp": dp, "optics": optics, "frames": frames, "viewer": viewer}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, reader_has):
    exec("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), reader_has)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
