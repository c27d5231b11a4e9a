import multiprocessing
import subprocess
import sys
from collections import defaultdict
from itertools import count

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.io import imsave

import napari_deepptych as dp
from napari_deepptych.forward.model import Model, field_of, spectrum_of
from napari_deepptych.methods import alternation
from napari_deepptych.training import general, rehearsal, repertoire, trainer

ARRAY = dp.CameraArray(grid=(5, 5), aperture_px=10)


@pytest.mark.parametrize(("kind", "steps"), [("vae", 200), ("gan", 500)])
def test_a_trained_prior_reconstructs_an_unseen_image(kind, steps, blobs, trained, tmp_path):
    prior = trained(blobs[1:], steps, kind=kind, width=8).result()
    assert "has not seen" in prior.summary
    assert "poor" not in prior.summary
    prior.save(tmp_path / "blobs.safetensors")
    result = dp.reconstruct(
        dp.simulate(blobs[0], ARRAY, 0.01), "deep-ptych", tmp_path / "blobs.safetensors"
    )
    assert dp.score(result, blobs[0]).psnr_db > 24


@pytest.mark.parametrize("content", ["colour", "complex"])
def test_colour_and_complex_priors_are_used_jointly(content, blobs, trained):
    colour = content == "colour"
    images = blobs[..., None] * [1, 0.6, 0.2] if colour else (1 - blobs / 2) * np.exp(1j * blobs)
    prior = trained(images[1:], 200, width=8).result()
    assert prior.shape == (3 if colour else 2, 32, 32)
    result = dp.reconstruct(dp.simulate(images[0], ARRAY, 0.02), prior=prior)
    assert dp.score(result, images[0]).psnr_db > 32
    assert not result.report.notes


def test_the_time_budget_ends_training_and_a_poor_prior_says_so(capsys):
    noise = np.random.default_rng(0).random((60, 32, 32))
    prior = dp.train_prior(noise, minutes=0.003)
    assert "poor prior" in prior.summary
    assert prior.summary in capsys.readouterr().out


def test_an_interrupted_run_resumes_exactly(blobs, trained, tmp_path):
    checkpoint = str(tmp_path / "run.safetensors")
    trained(blobs, 6, checkpoint=checkpoint).result()
    resumed = trained(blobs, 6, checkpoint=checkpoint)
    np.testing.assert_allclose(resumed.samples(), trained(blobs, 12).samples(), atol=1e-4)
    with pytest.raises(dp.InputError, match="other images"):
        trained(blobs[:200], 1, checkpoint=checkpoint)


def test_a_file_that_is_no_checkpoint_is_not_overwritten(blobs, trained, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(dp.InputError, match="not a training checkpoint"):
        trained(blobs, 1, checkpoint=str(tmp_path / "notes.txt"))
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_folder_may_hold_strays_and_near_sizes(blobs, trained, tmp_path):
    for index, blob in enumerate(blobs[:55]):
        imsave(tmp_path / f"{index}.PNG", np.uint8(255 * blob[: 31 + index % 2]))
    (tmp_path / "broken.png").write_text("not a picture")
    (tmp_path / "notes.txt").write_text("ignored")
    prior = trained(tmp_path, 1).result()
    assert prior.shape == (1, 31, 32)
    assert "broken.png" in prior.summary
    assert "cropped" in prior.summary


def test_patches_for_validation_share_no_pixel_with_training(trained):
    picture = np.arange(300 * 300, dtype=np.float32).reshape(300, 300)
    images = trained(picture, 0, size=32, patches=True).trainer.images
    seen, unseen = (
        torch.cat([r.flatten() for r in part]) for part in (images.training, images.validation)
    )
    assert len(unseen)
    assert not torch.isin(unseen, seen).any()


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (np.ones((10, 32, 32)), "too few"),
        ([np.ones((32, 32))] * 40 + [np.ones((64, 64))] * 40, "Give size"),
        ([np.ones((32, 32))] * 40 + [np.ones((32, 32), np.uint16)] * 40, "mix"),
        (np.zeros((60, 32, 32)), "black"),
        (-np.ones((60, 32, 32)), "negative"),
        (np.full((60, 32, 32), np.nan), "NaN"),
        ("no such folder", "not a folder"),
    ],
)
def test_unusable_images_name_their_cause(images, cause):
    with pytest.raises(dp.InputError, match=cause):
        dp.train_prior(images)


class Spot(torch.nn.Module):
    def forward(self, latent):
        offsets = torch.arange(32.0) - (16 + 4 * latent[..., None])
        return torch.exp(-(offsets[:, 0, :, None] ** 2 + offsets[:, 1, None] ** 2) / 40)


@pytest.mark.parametrize("examples", [0, 20])
def test_any_module_can_be_a_prior(examples, blobs, tmp_path):
    prior = dp.wrap_prior(Spot(), 2, blobs[1 : 1 + examples] if examples else None)
    result = dp.reconstruct(dp.simulate(blobs[0], ARRAY, 0.003), "deep-ptych", prior)
    assert dp.score(result, blobs[0]).psnr_db > 40
    with pytest.raises(dp.InputError, match="cannot be saved"):
        prior.save(tmp_path / "spot.safetensors")


@pytest.fixture(scope="module")
def tissue():
    noise = np.random.default_rng(0).normal(size=(864, 864))
    return 0.6 + 0.3 * np.tanh(60 * ndimage.gaussian_filter(noise, 5))


def test_a_general_prior_learns_to_beat_total_variation(tissue, trained, monkeypatch):
    # Dim light and small boards alone, so that a few steps suffice.
    easy = {"SPARSE_SHARE": 0, "ROUGH_SHARE": 0, "PHOTONS": (40, 400), "MOST_PUPILS": 81}
    for name, value in easy.items():
        monkeypatch.setattr(rehearsal, name, value)
    monkeypatch.setattr(general, "TRIALS", 6)
    monkeypatch.setattr(trainer, "WARM_UP_STEPS", 10)
    training = trained(tissue * np.exp(1j * tissue), 40, kind="general", width=4)
    assert "over total variation" in training.result().summary
    assert training.trainer.best_db > 0.1  # an untrained network changes nothing, and scores 0


def test_a_lessons_gradient_passes_through_the_data(tissue, monkeypatch):
    for name, value in {"SPARSE_SHARE": 0, "ROUGH_SHARE": 0, "PHOTONS": (1e4, 1e4)}.items():
        monkeypatch.setattr(rehearsal, name, value)
    monkeypatch.setattr(Model, "with_backgrounds_for", lambda model, *_: model)  # taken as given
    images = tissue[:216, :108].astype("f").reshape(2, 1, 108, 108)
    made = repertoire.joined([repertoire.Record.of(images, 0)], torch.device("cpu"))
    network = dp.load_prior("general").restorer

    def left_of(share):
        """Where on the way to the truth a descent ends, if it began this share of the way."""
        lesson = general.Lesson(made, 0)
        way = field_of(spectrum_of(lesson.truth - lesson.anchor) * made.outset.fields.passband)
        lesson.anchor = lesson.anchor + share * way
        list(lesson.descend(network))
        return (lesson.fitted * way.conj()).real.sum() / way.abs().square().sum()

    share = torch.tensor(0.5, requires_grad=True)
    left_of(share).backward()
    assert float(share.grad) == pytest.approx(float(left_of(0.55) - left_of(0.45)) / 0.1, rel=0.05)
    assert share.grad < 0.9  # the data have had their say


@pytest.mark.parametrize("sparse", [0, 2])
def test_fields_that_are_joined_go_through_their_rounds_as_they_do_alone(
    sparse, tissue, monkeypatch
):
    monkeypatch.setattr(rehearsal, "SPARSE_SHARE", sparse)
    monkeypatch.setattr(rehearsal, "SPARSE_STEPS", (6, 7))
    patches, kinds = tissue[:216, :108].astype("f").reshape(2, 1, 108, 108), defaultdict(list)
    for seed in count():
        record = repertoire.Record.of(patches, seed)
        (alike := kinds[record.kind]).append(record)
        if len({one.places.shape[1:] for one in alike}) > 1:
            break
    network = dp.load_prior("general").restorer

    def drawn(records):
        lesson = general.Lesson(repertoire.joined(records, torch.device("cpu")), 5)
        for _ in range(2):
            list(lesson.descend(network))
            lesson.accept({5: network(*lesson.question(5))})
        return lesson.anchor, lesson.error()

    alone = [torch.cat(parts) for parts in zip(*(drawn([one]) for one in alike), strict=True)]
    torch.testing.assert_close(list(drawn(alike)), alone, atol=2e-3, rtol=0)


def test_workers_rehearse_while_training_lasts_and_are_then_dismissed(tissue):
    settings = dp.TrainingSettings(kind="general", width=4, workers=1, device="cpu", minutes=1e4)
    training = dp.Training(tissue, settings)
    for _ in training:
        (worker,) = multiprocessing.active_children()
        break
    assert not worker.is_alive()
    rehearsals = training.trainer.learner.repertoire.rehearsals
    assert {len(one.truth) for one in rehearsals} == {general.FIELDS_PER_WORKER}


WITH_ADAM = """
import sys
import numpy as np
import napari_deepptych as dp
from napari_deepptych.training import general
general.TRIALS = 1
for kind, side in (("vae", 16), ("gan", 16), ("general", 108)):
    dp.train_prior(np.random.default_rng(0).random((50, side, side)), kind, 1e-4, width=4)
dp.reconstruct(dp.load_sample("digit").acquisition(), prior="digits", optimiser="adam", steps=4)
assert not {"triton", "torch._dynamo"} & sys.modules.keys()
"""


def test_nothing_imports_the_compiler_that_would_crash_napari():
    subprocess.run([sys.executable, "-c", WITH_ADAM], check=True)


def test_every_reconstruction_ends_with_a_step_of_training():
    for rounds, _ in (alternation.AMPLE, alternation.SCARCE):
        assert rounds % len(general.ROUND_WEIGHTS) == 0


def test_a_general_prior_is_resumed_saved_and_used(tissue, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(general, "TRIALS", 1)
    settings = {"kind": "general", "width": 4, "checkpoint": str(tmp_path / "run.safetensors")}
    trained(tissue, 3, **settings).result()
    prior = trained(tissue, 2, **settings).result()
    assert prior.provenance["steps"] == 5
    prior.save(tmp_path / "general.safetensors")
    stack = dp.simulate(tissue[:40, :44], ARRAY, 0.1, 0.02)
    kept, saved = (
        dp.reconstruct(stack, prior=p) for p in (prior, tmp_path / "general.safetensors")
    )
    np.testing.assert_allclose(saved.amplitude, kept.amplitude, atol=0.02)
