"""Time the product beside the poster's recipe, and the fast path beside dense FFTs."""

import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
import typer
from datasets import scored_images
from poster_simulator import DIGIT_ARRAY, Array, psnr_db

import napari_deepptych as dp
from napari_deepptych.forward.model import spectrum_of
from napari_deepptych.pipeline.prepare import prepare


def dense_loss(acquisition: dp.Acquisition, array: Array) -> Callable:
    """Full-size FFTs of all 81 frames, for autograd."""
    pupils = torch.from_numpy(array.pupils(acquisition.frame_shape[0])).float()
    measured, mask = torch.tensor(acquisition.frames), torch.tensor(acquisition.mask).float()
    return lambda image: (
        (torch.fft.ifft2(pupils * torch.fft.fft2(image)).abs() * mask - measured).square().sum()
    )


def recipe(acquisition: dp.Acquisition, prior: dp.Prior, steps: int = 1000) -> np.ndarray:
    """The poster's Deep Ptych: Adam at 0.05 from one random start."""
    loss = dense_loss(acquisition, DIGIT_ARRAY)
    random = torch.Generator().manual_seed(0)
    latent = torch.randn(1, prior.starts.shape[1], generator=random).requires_grad_()
    optimiser = torch.optim.Adam([latent], lr=0.05)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(prior.generator(latent)[0, 0]).backward()
        optimiser.step()
    return prior.generator(latent)[0, 0].detach().numpy()


def timed(work: Callable) -> tuple[float, object]:
    began = time.perf_counter()
    answer = work()
    return time.perf_counter() - began, answer


def gradient_times() -> tuple[float, float]:
    """Median seconds for loss and gradient at 64² and 1%: dense, then ours."""
    array, image = Array(16, 5.6), np.random.default_rng(0).random((64, 64))
    acquisition = array.record(image, 0.01, 0, 0)
    (model,) = prepare(acquisition, 1, torch.device("cpu")).models
    guess = torch.rand(1, 64, 64, requires_grad=True)
    losses = dense_loss(acquisition, array), lambda x: model.misfit(spectrum_of(x)).sum()
    times = [[], []]
    for _ in range(10):
        for loss, record in zip(losses, times, strict=True):
            record += [
                timed(lambda f=loss: torch.autograd.grad(f(guess), guess))[0] for _ in range(20)
            ]
    return median(times[0]), median(times[1])


def main(mnist: Path, digits: int = 8, threads: list[int] = (1, 2)) -> None:
    """Print median times and mean PSNR on the first test digits, at 1% kept."""
    images, prior = scored_images("digits", mnist, digits), dp.load_prior("digits")
    stacks = [DIGIT_ARRAY.record(image, 0.01, 0, seed) for seed, image in enumerate(images)]

    def ours(stack: dp.Acquisition, method: str) -> np.ndarray:
        return dp.reconstruct(stack, method, "digits", device="cpu").amplitude

    sides = {"recipe": partial(recipe, prior=prior)}
    sides |= {method: partial(ours, method=method) for method in ("deep-ptych", "deep-ptych+")}
    for count in threads:
        torch.set_num_threads(count)
        recipe(stacks[0], prior, 20), ours(stacks[0], "deep-ptych+")  # warm up
        dense, fast = gradient_times()
        print(f"{count} thread(s): loss and gradient {1e3 * fast:.2f} ms, ", end="")
        print(f"dense {1e3 * dense:.2f} ms, 1/{dense / fast:.1f}")
        runs = [[timed(partial(side, stack)) for side in sides.values()] for stack in stacks]
        baseline = median(run[0][0] for run in runs)
        for name, column in zip(sides, zip(*runs, strict=True), strict=True):
            seconds = median(seconds for seconds, _ in column)
            quality = mean(psnr_db(x, image) for (_, x), image in zip(column, images, strict=True))
            print(f"  {name:12} {seconds:.3f} s  1/{baseline / seconds:.1f}  {quality:.1f} dB")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    typer.run(main)
