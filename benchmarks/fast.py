"""Fast effort beside PtyLab (`pip install ptylab`), on real stacks, and against the GPU targets.

python benchmarks/fast.py peer [--seeds 3] [--side 1024]
python benchmarks/fast.py cases
python benchmarks/fast.py real FOLDER
python benchmarks/fast.py gpu MNIST [--device cuda]
"""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median

import microscope_ptylab
import microscope_simulator as simulator
import microscope_stacks as stacks
import numpy as np
import torch
import typer
from microscope import CASES, described, quarter_of
from microscope_ptylab import PASSES
from torch.overrides import TorchFunctionMode

import napari_deepptych as dp
from napari_deepptych.fields.plan import Plan

app = typer.Typer(add_completion=False)
SCOPE = simulator.Microscope()
# PtyLab is best after 8 or 16 passes, by turns. Times are compared with the quicker.
COMPARED_PASSES = 8


def timed(work: Callable, repeats: int = 1) -> tuple[float, object]:
    """Median wall-clock seconds, and the last answer."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - began)
    return median(times), answer


def quickest(work: Callable) -> float:
    """The least seconds of many repeats: a floor, which a busy machine cannot lift."""
    return min(timed(work)[0] for _ in range(30))


class Transforms(TorchFunctionMode):
    """Counts torch's two-dimensional FFTs by the shape of their result."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        answer = function(*args, **(kwargs or {}))
        if function in (torch.fft.fft2, torch.fft.ifft2):
            self.counts[answer.shape] += 1
        return answer


def fft_seconds(work: Callable) -> float:
    """What the FFTs of some work take alone, on arrays that are ready and in the cache."""
    with Transforms() as transforms:
        work()
    return sum(
        count * quickest(partial(torch.fft.fft2, torch.randn(shape, dtype=torch.cfloat)))
        for shape, count in transforms.counts.items()
    )


def fast(frames: np.ndarray, **settings) -> dp.Reconstruction:
    """All that a user waits for, from frames in memory to the result."""
    acquisition = described(SCOPE, frames, SCOPE.sines())
    return dp.reconstruct(acquisition, **{"effort": "fast", "device": "cpu"} | settings)


def repeated(frames: np.ndarray, side: int) -> np.ndarray:
    """A camera's large frames, made of small ones side by side."""
    return np.tile(frames.astype(np.uint16), (1, side // SCOPE.side, side // SCOPE.side))


def error_of_repeats(result: dp.Reconstruction, truth: np.ndarray) -> float:
    """The mean error of the small fields along a large one's diagonal."""
    side = SCOPE.side * result.upsample
    cells = (slice(first, first + side) for first in range(0, len(result.field), side))
    return mean(simulator.errors(result.field[cell, cell], truth)[0] for cell in cells)


def row(name: str, error: float, seconds: float, ffts: float, peer_seconds: float) -> None:
    cells = f"{error:.4f} | {seconds:.3f} | {peer_seconds / seconds:.1f} | {seconds / ffts:.1f}"
    print(f"| {name} | {cells} |", flush=True)


@app.command()
def peer(seeds: int = 3, side: int = 1024, repeats: int = 3) -> None:
    """The plain case and a whole field of it, beside PtyLab after each number of passes."""
    field = simulator.specimen(SCOPE)
    truth = simulator.visible_truth(SCOPE, field, SCOPE.sines())
    recorded = [simulator.record(SCOPE, field, seed=seed)[0] for seed in range(seeds)]
    fast(recorded[0]), microscope_ptylab.reconstruct(SCOPE, recorded[0], SCOPE.sines())  # warm up
    ours, theirs = [], []
    for seed, frames in enumerate(recorded):
        seconds, result = timed(partial(fast, frames), 5)
        ours.append((simulator.errors(result.field, truth)[0], seconds))
        stages = microscope_ptylab.reconstruct(SCOPE, frames, SCOPE.sines())
        scores = [(simulator.errors(estimate, truth)[0], taken) for estimate, taken in stages]
        theirs.append(scores + [(np.nan, np.nan)] * (len(PASSES) - len(scores)))  # it can diverge
        listed = ", ".join(f"{error:.4f} in {taken:.2f} s" for error, taken in scores)
        print(f"seed {seed}: {ours[-1][0]:.4f} in {seconds:.3f} s; PtyLab {listed}", flush=True)

    (error, seconds), medians = np.median(ours, 0), np.nanmedian(theirs, 0)
    peer_seconds = medians[PASSES.index(COMPARED_PASSES), 1]
    one_fft = quickest(partial(np.fft.fft2, recorded[0][0].astype(np.complex64)))
    print(f"\n{torch.get_num_threads()} threads; seconds are for 225 frames of {SCOPE.side}²\n")
    print("| | error | seconds | times quicker | over its FFTs alone |\n" + "| --- " * 5 + "|")
    for passes, scores in zip(PASSES, medians, strict=True):
        row(f"PtyLab, {passes} passes", *scores, 2 * passes * SCOPE.leds**2 * one_fft, peer_seconds)
    row("one stack", error, seconds, fft_seconds(partial(fast, recorded[0])), peer_seconds)

    whole = partial(fast, repeated(recorded[0], side))
    ffts = fft_seconds(whole)  # also warms up
    seconds, result = timed(whole, repeats)
    plan, error = Plan.of(result.source, result.settings), error_of_repeats(result, truth)
    solved = len(plan.places) * plan.rows.size * plan.columns.size
    for name, pixels in ((f"{side}² field", side**2), ("its tiles, overlaps counted", solved)):
        patches = pixels / SCOPE.side**2
        row(name, error, seconds / patches, ffts / patches, peer_seconds)
    print(f"\n{result.report.notes[0]} The field took {seconds:.1f} s.")


@app.command()
def cases(seeds: int = 3) -> None:
    """Mean errors on all four simulated cases, and the height of a disc."""
    field = simulator.specimen(SCOPE)
    print("| case | error | piston and tilt only | trusted |\n" + "| --- " * 4 + "|")
    for case, changes in CASES.items():
        kept, rows = quarter_of(SCOPE) if case == "quarter" else slice(None), []
        for seed in range(seeds):
            frames, sines = simulator.record(SCOPE, field, seed=seed, **changes)
            stack = described(SCOPE, frames[kept], SCOPE.sines()[kept])
            result, truth = (
                dp.reconstruct(stack, effort="fast"),
                simulator.visible_truth(SCOPE, field, sines),
            )
            rows.append([*simulator.errors(result.field, truth), result.report.trusted])
        error, strict, trusted = np.mean(rows, axis=0)
        print(f"| {case} | {error:.4f} | {strict:.3f} | {trusted * seeds:.0f} of {seeds} |")
    discs = (simulator.record(SCOPE, simulator.phase_disc(SCOPE), seed=s)[0] for s in range(seeds))
    heights = (f"{simulator.disc_height_rad(SCOPE, fast(frames).field):.3f}" for frames in discs)
    print(f"\nHeight of a disc of 1 rad: {', '.join(heights)}")


@app.command()
def real(folder: Path) -> None:
    """Agreement on hidden blocks, and seconds."""
    print("| stack | agreement | seconds | defocus found |\n" + "| --- " * 4 + "|")
    for name in stacks.NAMES:
        stack = stacks.load(folder, name)
        hidden = stacks.hidden_blocks(stack.frames.shape)
        work = partial(dp.reconstruct, stack.replace(mask=~hidden), effort="fast")
        seconds, result = timed(work, 3)
        agreement, defocus = (
            stacks.agreement(stack, result.predicted, hidden),
            result.optics.defocus_um,
        )
        print(f"| {name} | {agreement:.3f} | {seconds:.2f} | {defocus:+.0f} µm |", flush=True)


@app.command()
def gpu(mnist: Path, device: str = "cuda", digits: int = 1000, side: int = 2048) -> None:
    """The two targets for an H100. Results come back to the host, so no work is left untimed."""
    from datasets import scored_images
    from poster_simulator import DIGIT_ARRAY, psnr_db

    images, prior = scored_images("digits", mnist, digits), dp.load_prior("digits")
    sampled = [DIGIT_ARRAY.record(image, 0.01, 0, seed) for seed, image in enumerate(images)]
    solve = partial(dp.reconstruct_many, method="deep-ptych+", prior=prior, device=device)
    solve(sampled[:2])  # warm up
    print(torch.cuda.get_device_name(device) if device.startswith("cuda") else device)
    seconds, found = timed(lambda: [result.amplitude for result in solve(sampled)])
    quality = mean(map(psnr_db, found, images, strict=True))
    print(f"{digits} digits at 1%: {seconds:.1f} s, {quality:.1f} dB (target: 1000 in 10 s)")

    field = simulator.specimen(SCOPE)
    frames, truth = (
        simulator.record(SCOPE, field)[0],
        simulator.visible_truth(SCOPE, field, SCOPE.sines()),
    )
    fast(repeated(frames, 512), device=device, upsample=4)  # warm up
    seconds, result = timed(partial(fast, repeated(frames, side), device=device, upsample=4))
    print(
        f"225 frames of {side}² to {len(result.field)}²: {seconds:.1f} s, "
        f"error {error_of_repeats(result, truth):.4f} (target: 2048² to 8192² in 30 s)"
    )


if __name__ == "__main__":
    app()
