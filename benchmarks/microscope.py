"""Default reconstructions of simulated and real LED stacks, beside PtyLab if it is installed.

python benchmarks/microscope.py simulated [--seeds 3]
python benchmarks/microscope.py real FOLDER [--pictures FOLDER]
python benchmarks/microscope.py orientation FOLDER
"""

import importlib.util
import resource
from pathlib import Path

import microscope_ptylab
import microscope_simulator as simulator
import microscope_stacks as stacks
import numpy as np
import torch
import typer

import napari_deepptych as dp

app = typer.Typer(add_completion=False)

CASES = {"plain": {}, "misaligned": {"misaligned": True}, "quarter": {}, "dim": {"photons": 100}}


def described(scope: simulator.Microscope, frames: np.ndarray, sines: np.ndarray) -> dp.Acquisition:
    """The stack with what a user would know."""
    optics = dp.LedArray(
        illumination_na=sines,
        wavelength_nm=scope.wavelength_nm,
        na=scope.na,
        pixel_um=scope.pixel_um,
    )
    return dp.Acquisition(frames, optics)


def quarter_of(scope: simulator.Microscope) -> np.ndarray:
    """The bright-field LEDs, and every second one each way."""
    steps = np.indices((scope.leds, scope.leds)).reshape(2, -1) - scope.leds // 2
    return (np.hypot(*scope.sines().T) < scope.na) | (steps % 2 == 0).all(0)


@app.command()
def simulated(seeds: int = 3, cases: str = "plain,misaligned,quarter,dim,disc") -> None:
    """Mean errors and median seconds on the simulated microscope."""
    scope, peer = simulator.Microscope(), importlib.util.find_spec("PtyLab") is not None
    print(f"{torch.get_num_threads()} threads\n")
    columns = "error | piston and tilt only | seconds"
    print(f"| case | {columns} | PtyLab: {columns} |")
    print("| --- " * 7 + "|")
    for case in filter(CASES.__contains__, cases.split(",")):
        field, rows = simulator.specimen(scope), []
        kept = quarter_of(scope) if case == "quarter" else slice(None)
        for seed in range(seeds):
            frames, true_sines = simulator.record(scope, field, seed=seed, **CASES[case])
            truth = simulator.visible_truth(scope, field, true_sines)
            frames, sines = frames[kept], scope.sines()[kept]
            result = dp.reconstruct(described(scope, frames, sines))
            passes = microscope_ptylab.reconstruct(scope, frames, sines) if peer else []
            best = min(((*simulator.errors(f, truth), s) for f, s in passes), default=3 * [np.nan])
            rows.append([*simulator.errors(result.field, truth), result.report.seconds, *best])
        mean, median = np.mean(rows, axis=0), np.median(rows, axis=0)
        sides = (f"{mean[i]:.4f} | {mean[i + 1]:.3f} | {median[i + 2]:.1f}" for i in (0, 3))
        print(f"| {case} | {' | '.join(sides)} |", flush=True)
    if "disc" in cases:
        stack = (
            simulator.record(scope, simulator.phase_disc(scope), seed=s)[0] for s in range(seeds)
        )
        fields = (dp.reconstruct(described(scope, frames, scope.sines())).field for frames in stack)
        heights = (f"{simulator.disc_height_rad(scope, field):.3f}" for field in fields)
        print(f"\nHeight of a disc of 1 rad: {', '.join(heights)}")


@app.command()
def real(folder: Path, pictures: Path | None = None, names: str = ",".join(stacks.NAMES)) -> None:
    """Agreement on hidden blocks, seconds, and the process's peak memory so far."""
    print(f"{torch.get_num_threads()} threads\n")
    print("| stack | agreement | seconds | peak GB | found |\n" + "| --- " * 5 + "|")
    for name in names.split(","):
        stack = stacks.load(folder, name)
        hidden = stacks.hidden_blocks(stack.frames.shape)
        result = dp.reconstruct(stack.replace(mask=~hidden))
        agreement = stacks.agreement(stack, result.predicted, hidden)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # kB on Linux
        seconds, found = result.report.seconds, " ".join(result.report.notes)
        print(f"| {name} | {agreement:.3f} | {seconds:.1f} | {peak:.2f} | {found} |", flush=True)
        if pictures:
            from matplotlib.image import imsave

            imsave(pictures / f"{name}-amplitude.png", result.amplitude, cmap="gray")
            imsave(pictures / f"{name}-phase.png", result.phase, cmap="gray")


@app.command()
def orientation(folder: Path) -> None:
    """What `check` makes of each real stack as it is, swapped and flipped."""
    for name in stacks.NAMES:
        stack = stacks.load(folder, name)
        sines = stack.optics.illumination_na
        given = {"as is": sines, "swapped": sines[:, ::-1], "rows flipped": sines * [-1, 1]}
        for label, table in (given | {"columns flipped": sines * [1, -1]}).items():
            fixed = stack.replace(optics=stack.optics.replace(illumination_na=table))
            serious = [finding for finding in dp.check(fixed).findings if finding.serious]
            for finding in serious:
                fixed = finding.apply(fixed)
            right = any(np.allclose(fixed.optics.illumination_na, sign * sines) for sign in (1, -1))
            print(f"{name}, {label}: {len(serious)} serious findings, right afterwards: {right}")


if __name__ == "__main__":
    app()
