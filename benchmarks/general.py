"""The general prior beside total variation, on simulated and real LED stacks.

python benchmarks/general.py simulated [--seeds 1]
python benchmarks/general.py smears FOLDER
"""

import resource
from collections import deque
from itertools import product
from pathlib import Path

import microscope_simulator as simulator
import microscope_stacks as stacks
import numpy as np
import torch
import typer
from microscope import CASES as MICROSCOPE_CASES
from microscope import described, quarter_of

import napari_deepptych as dp
from napari_deepptych.methods import fp_tv
from napari_deepptych.methods.aperture import fading, skipped
from napari_deepptych.methods.free_field import FreeField
from napari_deepptych.methods.objective import Objective
from napari_deepptych.methods.problem import Problem
from napari_deepptych.optics.orders import grid_steps
from napari_deepptych.pipeline.prepare import calibrate, prepare

app = typer.Typer(add_completion=False)

# Amplitude and phase. The first is the stated specimen.
SPECIMENS = {
    "photograph and tissue": ("camera", "immunohistochemistry"),
    "stained tissue": ("immunohistochemistry", "immunohistochemistry"),
    "text and cell": ("text", "cell"),
    "phantom and moon": ("shepp_logan_phantom", "moon"),
}
CASES = MICROSCOPE_CASES | {"stray": {"stray_photons": 20}}
TV_FACTORS = (0.5, 0.7, 1, 1.4, 2)


def fields_under_tv(stack: dp.Acquisition, upsample: int) -> list[np.ndarray]:
    """FP + (TV) at each multiple of its default weight, all on one calibration.

    On a thinned board these follow again, free to draw as far as the general prior does.
    """
    prepared, settings = prepare(stack, upsample, torch.device("cpu")), dp.Settings()
    deque(calibrate(prepared, settings), 0)
    models, start, interior = prepared.models, prepared.start, prepared.interior
    windows, fields = models[0].all_windows, []
    for beyond, factor in product(sorted({0, skipped(windows)}), TV_FACTORS):
        problem = Problem(models, "complex", settings, None, start, interior)
        estimate = FreeField(Objective(problem, factor))
        estimate.passband = fading(estimate.passband, windows, beyond).ceil()
        deque(fp_tv.fit(estimate), 0)
        fields.append(estimate.field()[0][interior].numpy())
    return fields


@app.command()
def simulated(seeds: int = 1, cases: str = "quarter,stray,dim,plain", specimens: int = 4) -> None:
    """Mean errors, with TV at the weight that the truth shows to be best.

    `inside` is the gain against the truth within the aperture of the frames that were kept: by
    default, and with `extrapolate=0`.
    """
    scope = simulator.Microscope()
    print(f"{torch.get_num_threads()} threads\n")
    print("| case | specimen | TV | TV at its best | general | below that by | inside | seconds |")
    print("| --- " * 8 + "|")
    for case in cases.split(","):
        thinned = case in ("quarter", "stray")
        kept = quarter_of(scope) if thinned else slice(None)
        for title, pictures in list(SPECIMENS.items())[:specimens]:
            field, rows = simulator.specimen(scope, *pictures), []
            for seed in range(seeds):
                frames, sines = simulator.record(scope, field, seed=seed, **CASES[case])
                truth = simulator.visible_truth(scope, field, sines)
                stack = described(scope, frames[kept], sines[kept])
                result = dp.reconstruct(stack, device="cpu")
                held = dp.reconstruct(stack, device="cpu", extrapolate=0) if thinned else result
                fields = [*fields_under_tv(stack, result.upsample), result.field, held.field]
                own = simulator.visible_truth(scope, field, sines[kept])
                rows.append([[simulator.errors(f, x)[0] for f in fields] for x in (truth, own)])
                seconds = result.report.seconds
            (*tv, general, _), (*tv_inside, drawn, held) = np.mean(rows, axis=0)
            inside = [f"{1 - error / min(tv_inside):.0%}" for error in (drawn, held) if thinned]
            errors = f"{tv[TV_FACTORS.index(1)]:.4f} | {min(tv):.4f} | {general:.4f}"
            gains = f"{1 - general / min(tv):.0%} | {', '.join(inside)}"
            print(f"| {case} | {title} | {errors} | {gains} | {seconds:.1f} |", flush=True)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # kB on Linux
        print(f"Peak so far: {peak:.2f} GB")


@app.command()
def smears(folder: Path) -> None:
    """From a quarter of the LEDs: the distance to each full-data result, and the unused frames."""
    print("| stack | method | to full TV | to full general | unused frames | hidden blocks |")
    print("| --- " * 6 + "|")
    methods = {"TV": {"method": "fp-tv"}, "general": {}}
    for name in stacks.SMEARS:
        stack = stacks.load(folder, name)
        even = (grid_steps((15, 15), "spiral", "right").round() % 2 == 0).all(1)
        used = even | (stack.optics.pupils(stack.frame_shape).distances < 1)
        hidden = stacks.hidden_blocks(stack.frames.shape)
        fulls = [dp.reconstruct(stack.replace(mask=~hidden), **how) for how in methods.values()]
        for (title, how), full in zip(methods.items(), fulls, strict=True):
            result = dp.reconstruct(stack.replace(mask=used), **how)
            gaps = [simulator.errors(result.field, other.field)[0] for other in fulls]
            pairs = zip(result.predicted[~used], stack.frames[~used], strict=True)
            unused = np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs])
            figures = *gaps, unused, stacks.agreement(stack, full.predicted, hidden)
            print(f"| {name} | {title} | {' | '.join(f'{x:.4f}' for x in figures)} |", flush=True)


if __name__ == "__main__":
    app()
