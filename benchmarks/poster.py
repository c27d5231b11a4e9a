"""Regenerate the poster's experiment: the tables, curves and pictures of the manual."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from datasets import scored_images
from poster_figures import draw_curves, draw_grid
from poster_simulator import DIGIT_ARRAY, Array, psnr_db
from skimage.metrics import structural_similarity

import napari_deepptych as dp
from napari_deepptych.settings import METHOD_TITLES, PRIOR_METHODS

DOCS = Path(__file__).parents[1] / "docs"
METHODS = ("iera", "copram", "fp-tv", "deep-ptych", "deep-ptych+", "deep-ptych+tv")
CASES = {
    "1% kept": (0.01, 0),
    "3% kept": (0.03, 0),
    "noise 1%": (0.1, 0.01),
    "noise 10%": (0.1, 0.1),
}
RATIOS, NOISES = (0.005, 0.01, 0.02, 0.03), (0.01, 0.025, 0.05, 0.1)
CURVE_DIGITS = 10
# The poster's PSNR, in the order of METHODS and CASES.
POSTER_DIGITS = (
    (10.59, 11.72, 14.15, 9.59),
    (14.17, 19.16, 16.63, 6.45),
    (None, None, 27.10, 12.26),
    (24.70, 24.80, 25.31, 19.27),
    (29.78, 39.39, 34.83, 15.20),
    (None, None, 35.98, 16.82),
)
POSTER_FACES = (
    (5.89, 7.29, 12.36, 11.25),
    (13.95, 23.85, 17.53, 9.34),
    (None, None, 26.41, 15.81),
    (22.54, 22.79, 23.57, 21.21),
    (27.99, 38.72, 32.08, 14.00),
    (None, None, 33.61, 16.46),
)


class Study(NamedTuple):
    """Images, the array that records them, and the priors that are tried."""

    title: str
    images: list[np.ndarray]
    array: Array
    prior: str
    cases: dict[str, tuple[float, float]] = CASES
    poster: tuple | None = None
    gan: str | None = None

    def reconstruct(self, index: int, method: str, prior: str, case: tuple) -> np.ndarray:
        """`case` is the ratio, the noise, and optionally the counts that white gives."""
        stack, white = self.array.record(self.images[index], *case[:2], seed=index), 1
        if len(case) > 2:
            counts, white = np.rint(case[2] * stack.frames**2).astype(np.uint16), case[2] ** 0.5
            stack = stack.replace(frames=counts, kind="intensity")
        used = load(prior) if method in PRIOR_METHODS else None
        return dp.reconstruct(stack, method, used).amplitude / white


load = cache(dp.load_prior)


def scores(estimate: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    axis = 0 if truth.ndim == 3 else None
    ssim = structural_similarity(estimate.astype(float), truth, data_range=1, channel_axis=axis)
    return psnr_db(estimate, truth), float(ssim)


class Ledger:
    """Scores, kept in a file if one is named so that an interrupted run can go on."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.known = json.loads(path.read_text()) if path and path.exists() else {}

    def scores(
        self,
        study: Study,
        method: str,
        case: tuple,
        prior: str | None = None,
        count: int | None = None,
    ) -> np.ndarray:
        """(images, 2): PSNR and SSIM."""
        prior, count = prior or study.prior, count or len(study.images)
        rows = self.known.setdefault(f"{study.title} {method} {Path(prior).name} {case}", [])
        for index in range(len(rows), count):
            rows.append(scores(study.reconstruct(index, method, prior, case), study.images[index]))
        if self.path:
            self.path.write_text(json.dumps(self.known))
        return np.array(rows[:count])


def table(study: Study, ledger: Ledger) -> Iterator[str]:
    """One study as Markdown: PSNR / SSIM, and the poster's PSNR in brackets."""

    def line(title: str, means: list, published: tuple = (None,) * 4) -> str:
        cells = (
            f"{psnr:.1f} / {ssim:.3f}" + (f" ({theirs:.2f})" if theirs else "")
            for (psnr, ssim), theirs in zip(means, published, strict=False)
        )
        return f"| {title} | {' | '.join(cells)} |"

    def means(method: str, prior: str | None = None) -> list[np.ndarray]:
        return [ledger.scores(study, method, case, prior).mean(0) for case in study.cases.values()]

    yield f"### {study.title}, {len(study.images)} images\n"
    yield f"| | {' | '.join(study.cases)} |\n|{' --- |' * (1 + len(study.cases))}"
    flat = np.mean([scores(np.full_like(x, x.mean()), x) for x in study.images], axis=0)
    yield line("Best constant image", [flat] * len(study.cases))
    for method, published in zip(METHODS, study.poster or [(None,) * 4] * 6, strict=True):
        title = METHOD_TITLES[method] + (", VAE" if method in PRIOR_METHODS else "")
        yield line(title, means(method), published)
    for method in ("deep-ptych", "deep-ptych+") if study.gan else ():
        yield line(f"{METHOD_TITLES[method]}, GAN", means(method, study.gan))
    free = [means(method) for method in METHODS if method not in PRIOR_METHODS]
    yield line(
        "Best prior-free method", [max(c, key=lambda s: s[0]) for c in zip(*free, strict=True)]
    )
    yield ""


def digit_details(study: Study, ledger: Ledger) -> Iterator[str]:
    for method in ("deep-ptych", "deep-ptych+"):
        poor = np.count_nonzero(ledger.scores(study, method, (0.01, 0))[:, 0] < 25)
        half = ledger.scores(study, method, (0.005, 0))[:, 0].mean()
        counted = ledger.scores(study, method, (0.01, 0, 40_000))[:, 0].mean()
        yield (
            f"- {METHOD_TITLES[method]} at 1% kept: {poor} below 25 dB, and {counted:.1f} dB from "
            f"16-bit intensities. At 0.5% kept: {half:.1f} dB."
        )
    yield ""


def figures(study: Study, ledger: Ledger) -> None:
    count = min(CURVE_DIGITS, len(study.images))

    def curves(cases: list[tuple]) -> dict[str, list[float]]:
        return {
            METHOD_TITLES[method]: [
                ledger.scores(study, method, case, count=count)[:, 1].mean() for case in cases
            ]
            for method in METHODS
        }

    by_ratio, by_noise = curves([(r, 0) for r in RATIOS]), curves([(0.1, n) for n in NOISES])
    draw_curves(RATIOS, by_ratio, NOISES, by_noise, DOCS / "images/poster-ssim.png")
    shown = range(min(8, count))
    for name, case in {"kept": (0.02, 0), "noise": (0.1, 0.025)}.items():
        rows = {"Truth": [study.images[i] for i in shown]}
        for method in METHODS:
            rows[METHOD_TITLES[method]] = [
                study.reconstruct(i, method, study.prior, case) for i in shown
            ]
        draw_grid(rows, DOCS / f"images/poster-digits-{name}.png")


def main(
    mnist: Path,
    gan: str | None = None,
    faces: Path | None = None,
    face_prior: str | None = None,
    cells: Path | None = None,
    digit_count: int = 100,
    face_count: int = 12,
    cell_count: int = 6,
    ledger: Path | None = None,
) -> None:
    """Score every method with its defaults, and rewrite docs/benchmarks-poster.md."""
    book, images = Ledger(ledger), scored_images("digits", mnist, digit_count)
    digits = Study("MNIST digits", images, DIGIT_ARRAY, "digits", poster=POSTER_DIGITS, gan=gan)
    lines = [*table(digits, book), *digit_details(digits, book)]
    figures(digits, book)
    if faces and face_prior:
        images = scored_images("faces", faces, face_count)
        for aperture in (18.7, 16):
            title = f"CelebA faces in colour, aperture {aperture} px"
            lines += table(
                Study(title, images, Array(aperture, 5.6), face_prior, poster=POSTER_FACES), book
            )
    if cells:
        images, cases = scored_images("cells", cells, cell_count), {"1% kept": CASES["1% kept"]}
        lines += table(
            Study("Blood cells in colour", images, Array(32, 11.2), "blood-cells", cases), book
        )
    page, text = DOCS / "benchmarks-poster.md", "\n".join(lines)
    generated = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- /generated -->)", re.DOTALL)
    page.write_text(generated.sub(lambda _: text + "\n", page.read_text("utf-8")), "utf-8")
    print(text)


if __name__ == "__main__":
    typer.run(main)
