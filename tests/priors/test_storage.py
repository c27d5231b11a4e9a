import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import napari_deepptych as dp
from napari_deepptych.priors.storage import FORMAT_KEY, WEIGHTS
from napari_deepptych.settings import SHIPPED_PRIORS

VERSION_1 = Path(__file__).parent / "prior-1.safetensors"


@pytest.mark.parametrize("name", SHIPPED_PRIORS)
def test_shipped_priors_are_small_and_credited(name):
    assert dp.load_prior(name).provenance["credit"]
    assert (WEIGHTS / f"{name}.safetensors").stat().st_size < (5e6 if name == "digits" else 10e6)


def test_a_version_1_file_opens_and_draws_what_it_drew():
    prior = dp.load_prior(VERSION_1)
    assert prior.shape == (1, 16, 16)
    image = prior.generator(torch.ones(1, 4))
    assert float(image[0, 0, 5, 9]) == pytest.approx(0.83572, abs=1e-4)


def test_a_newer_version_is_refused_in_words(tmp_path):
    with safe_open(VERSION_1, "pt") as file:
        header = json.loads(file.metadata()[FORMAT_KEY]) | {"version": 2}
    save_file(load_file(VERSION_1), tmp_path / "new.safetensors", {FORMAT_KEY: json.dumps(header)})
    with pytest.raises(dp.InputError, match="newer"):
        dp.load_prior(tmp_path / "new.safetensors")


def test_a_network_of_another_design_is_not_called_damaged(tmp_path):
    prior = dp.load_prior("general")
    prior.restorer.steering = torch.nn.Linear(2, 3)
    prior.save(tmp_path / "other.safetensors")
    with pytest.raises(dp.InputError, match="another design"):
        dp.load_prior(tmp_path / "other.safetensors")


@pytest.mark.parametrize("damage", ["empty", "truncated", "one bit", "pickle", "foreign"])
def test_a_damaged_prior_is_refused(damage, tmp_path):
    path, whole = tmp_path / "prior.safetensors", VERSION_1.read_bytes()
    if damage == "pickle":
        torch.save(load_file(VERSION_1), path)
    elif damage == "foreign":
        save_file({"weight": torch.ones(3)}, path)
    else:
        flipped = whole[:-1] + bytes([whole[-1] ^ 1])
        path.write_bytes({"empty": b"", "truncated": whole[:-100], "one bit": flipped}[damage])
    with pytest.raises(dp.InputError, match="damaged"):
        dp.load_prior(path)


def test_saving_replaces_nothing_unasked(tmp_path):
    path, prior = tmp_path / "prior.safetensors", dp.load_prior(VERSION_1)
    path.write_text("earlier")
    with pytest.raises(dp.InputError, match="already exists"):
        prior.save(path)
    prior.save(path, overwrite=True)
    assert dp.load_prior(path).summary == prior.summary
