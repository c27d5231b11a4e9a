"""Every path on a device that is not the host, without needing one.

The stand-in computes on the CPU. Like a GPU, it refuses to mix its tensors with the host's or to
hand them to NumPy, and it counts the calls that would have to wait for it.
"""

from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from skimage import data, transform
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import napari_deepptych as dp
from napari_deepptych import devices
from napari_deepptych.training import general

aten, AWAY = torch.ops.aten, torch.device("meta")
INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = inner.shape, inner.stride(), inner.storage_offset()
        remote = cls._make_wrapper_subclass(cls, *layout, dtype=inner.dtype, device=AWAY)
        torch._C._set_conj(remote, inner.is_conj())
        torch._C._set_neg(remote, inner.is_neg())
        remote.held = inner
        return remote

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise AssertionError("a tensor has outlived its device")

    def tolist(self):
        return self.cpu().tolist()


class Operations(TorchDispatchMode):
    waits = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        remote, target = any(isinstance(x, Remote) for x in tensors), kwargs.get("device")
        if not remote and target != AWAY:
            return function(*args, **kwargs)
        checked = args[:1] + args[2:] if function in INDEXING else tensors
        mixed = any(type(x) is torch.Tensor and x.ndim for x in checked)
        if function in INDEXING and not isinstance(args[0], Remote):
            mixed = True
        assert not (remote and mixed) or function is aten.copy_.default, f"{function} mixes devices"
        leaves = remote and target not in (None, AWAY)
        self.waits += function in (aten._local_scalar_dense.default, aten.nonzero.default)
        self.waits += leaves and not kwargs.get("non_blocking")
        kwargs |= {"device": torch.device("cpu")} if target else {}
        inner, keywords = tree_map(lambda x: getattr(x, "held", x), (args, kwargs))
        answer = function(*inner, **keywords)
        if function._schema.is_mutable and function._schema.name.endswith("_"):
            return None if answer is None else args[0]
        return (
            answer if leaves else tree_map(lambda x: Remote(x) if torch.is_tensor(x) else x, answer)
        )


class Constructors(TorchFunctionMode):
    """torch drops the values of a tensor that is made directly on the meta device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor:
            function, kwargs = torch.tensor, {"dtype": args[0].dtype, "device": args[0].device}
            args = args[1:]
        if function is torch.tensor and kwargs.get("device") == AWAY:
            return function(*args, **kwargs | {"device": "cpu"}).to(AWAY)
        return function(*args, **kwargs)


@pytest.fixture
def away(monkeypatch):
    monkeypatch.setattr(devices, "available_devices", lambda: ["meta", "cpu"])
    # Something that torch does on GPUs, but not under this name.
    monkeypatch.setattr(torch, "autocast", lambda *arguments: nullcontext())

    @contextmanager
    def entered():
        with Constructors(), Operations() as operations:
            yield operations

    return entered


def sparse(seed=0):
    optics = dp.CameraArray(grid=(9, 9), aperture_px=15, overlap=0.65)
    return dp.simulate(np.abs(dp.load_sample("digit").truth), optics, ratio=0.02, seed=seed)


def microscope():
    picture = transform.resize(data.coins(), (96, 96))
    board = dp.LedArray.from_grid(
        grid=(5, 5), pitch_mm=4, distance_mm=75, wavelength_nm=530, na=0.1, pixel_um=1.5
    )
    frames = dp.simulate((0.5 + picture) * np.exp(1j * picture.T), board, upsample=2).frames
    return dp.Acquisition(np.random.default_rng(0).poisson(300 * frames[:, 8:40, 8:40] ** 2), board)


def test_the_stand_in_refuses_what_a_gpu_does(away):
    with away():
        remote = torch.ones(3, device=AWAY)
        assert (2 * remote).tolist() == [2, 2, 2]
        with pytest.raises(AssertionError, match="mixes devices"):
            remote + torch.ones(3)
        with pytest.raises((TypeError, RuntimeError), match=r"numpy"):
            remote.numpy()


@pytest.mark.parametrize(
    ("stack", "settings"),
    [
        (sparse, {"method": "deep-ptych+tv", "prior": "digits", "steps": 40}),
        (sparse, {"prior": "digits", "objective": "poster", "optimiser": "adam", "steps": 6}),
        (sparse, {"method": "copram", "basis": "dct", "steps": 4}),
        (sparse, {"method": "iera", "steps": 4}),
        (microscope, {"examine": True, "steps": 6}),
        (microscope, {"effort": "fast"}),
        (microscope, {"free_pupil": True, "method": "fp-tv"}),
        (lambda: sparse().replace(specimen="complex"), {"prior": "digits", "steps": 10}),
    ],
)
def test_a_device_gives_what_the_host_does(stack, settings, away):
    stack, prior = stack(), settings.get("prior", "general" if "examine" in settings else None)
    settings = settings | {"prior": prior and dp.load_prior(prior)}
    here = dp.reconstruct(stack, **settings, device="cpu")
    with away():
        there = dp.reconstruct(stack, **settings)
        predicted = there.predicted
    for ours, theirs in ((there.field, here.field), (predicted, here.predicted)):
        assert np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(theirs)


@pytest.mark.parametrize(("kind", "side"), [("vae", 16), ("gan", 16), ("general", 108)])
def test_a_prior_is_trained_on_the_device_and_saved_from_it(
    kind, side, away, tmp_path, monkeypatch
):
    monkeypatch.setattr(general, "TRIALS", 2)
    images = np.random.default_rng(0).random((50, side, side))
    with away():
        prior = dp.train_prior(images, kind, minutes=0.002, checkpoint=tmp_path / "checkpoint")
        prior.save(tmp_path / "prior.safetensors")
    assert dp.load_prior(tmp_path / "prior.safetensors").summary == prior.summary


def test_a_step_of_a_batch_waits_for_the_device_once(away):
    stacks, prior, waits = [sparse(seed) for seed in range(3)], dp.load_prior("digits"), []
    for steps in (12, 24):
        with away() as operations:
            dp.reconstruct_many(stacks, "deep-ptych", prior, steps=steps)
        waits.append(operations.waits)
    assert waits[1] - waits[0] == 12
