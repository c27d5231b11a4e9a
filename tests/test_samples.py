import functools
import http.server
import shutil
import subprocess
import sys
import threading

import pytest

import napari_deepptych as dp
from napari_deepptych import samples


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that stands in for the smear's repository, and an empty cache."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(samples, "SMEAR_URL", f"http://127.0.0.1:{server.server_port}/a.mat")
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path
        server.shutdown()


@pytest.mark.parametrize(
    ("key", "psnr_db"), [("digit", 35), ("amplitude-phase", 35), ("resolution-target", 30)]
)
def test_a_sample_gives_a_good_result_with_nothing_changed(key, psnr_db):
    sample = samples.load_sample(key)
    result = dp.reconstruct(sample.acquisition(), **sample.settings)
    assert dp.score(result, sample.truth).psnr_db > psnr_db
    assert result.report.trusted


def test_the_digit_comes_first_and_keeps_one_pixel_in_a_hundred():
    assert next(iter(samples.SAMPLES)) == "digit"
    assert samples.load_sample("digit").mask.sum() == 2541


def test_the_smear_is_downloaded_once(served, real_data):
    shutil.copy(real_data / "blood-smear/bloodsmear_green.mat", served / "a.mat")
    samples.load_sample("blood-smear")
    (served / "a.mat").unlink()
    assert samples.load_sample("blood-smear").acquisition().frames.shape == (225, 128, 128)


def test_a_failed_or_altered_download_is_refused(served):
    with pytest.raises(dp.InputError, match="could not be downloaded"):
        samples.load_sample("blood-smear")
    (served / "a.mat").write_text("something else")
    with pytest.raises(dp.InputError, match="checksum"):
        samples.load_sample("blood-smear")


def test_samples_and_readers_import_neither_torch_nor_qt():
    code = """
import sys
from napari_deepptych.samples import load_sample
load_sample("digit").acquisition()
assert not {"torch", "napari", "qtpy"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
