"""The curves and picture grids of the poster's experiment."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

Curves = dict[str, list[float]]


def draw_curves(
    ratios: Sequence[float], by_ratio: Curves, noises: Sequence[float], by_noise: Curves, path: Path
) -> None:
    """SSIM against the share kept, and against noise."""
    figure = Figure((9, 3.4), layout="constrained")
    panels = (ratios, by_ratio, "Kept (%), no noise"), (noises, by_noise, "Noise (%), 10% kept")
    for axes, (values, curves, label) in zip(figure.subplots(1, 2), panels, strict=True):
        for (title, ssim), marker in zip(curves.items(), "v^sDo+", strict=True):
            axes.plot(100 * np.array(values), ssim, marker=marker, label=title)
        axes.set(xlabel=label, ylabel="SSIM", ylim=(0, 1.03))
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(path, dpi=90, bbox_inches="tight")


def draw_grid(rows: dict[str, list[np.ndarray]], path: Path) -> None:
    """One row of pictures per method."""
    figure = Figure((7.2, 0.72 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(np.block(list(rows.values())), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    side = len(rows["Truth"][0])
    axes.set(xticks=[], yticks=side * (np.arange(len(rows)) + 0.5), yticklabels=list(rows))
    figure.savefig(path, dpi=90, bbox_inches="tight")
