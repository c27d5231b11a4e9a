import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
USE = """
import sys
sys.path.insert(0, "site")
import napari_deepptych as dp, napari_deepptych_data
from npe2 import PluginManifest
assert "site" in dp.__file__ and "site" in napari_deepptych_data.__path__[0]
assert dp.load_sample("digit").frames.shape == (81, 56, 56)
assert PluginManifest.from_distribution("napari-deepptych").contributions.widgets
"""


def test_the_wheel_carries_manifest_samples_and_priors(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, check=True)
    assert (tmp_path / "site/napari_deepptych/priors/weights/digits.safetensors").is_file()
    samples = (tmp_path / "site/napari_deepptych_data/sample_data").iterdir()
    assert sum(path.stat().st_size for path in samples) < 3e6
