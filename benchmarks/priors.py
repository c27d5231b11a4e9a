"""The general prior beside total variation, and how often the verdict on a prior is right."""

from pathlib import Path

import numpy as np
import typer
from datasets import scored_images
from microscope_simulator import picture
from PIL import Image, ImageDraw, ImageFont
from poster_simulator import DIGIT_ARRAY, Array, psnr_db
from skimage.draw import random_shapes

import napari_deepptych as dp

PICTURES = ("camera", "immunohistochemistry", "text", "cell")
CASES = {"1% kept": (0.01, 0), "3% kept, 1% noise": (0.03, 0.01), "10% kept, 5% noise": (0.1, 0.05)}


def foreign(index: int, random: np.random.Generator) -> np.ndarray:
    """In turn a letter, some shapes, part of a photograph and part of a cell, at 56²."""
    if index % 4 == 0:
        page, letter = Image.new("L", (56, 56)), str(random.choice(list("ADEFHKMNPRUVWXY")))
        font = ImageFont.load_default(int(random.integers(36, 50)))
        ImageDraw.Draw(page).text((28, 28), letter, 255, font, "mm", stroke_width=1)
        return np.asarray(page) / 255
    if index % 4 == 1:
        options = {"min_size": 12, "channel_axis": None, "intensity_range": (0, 150)}
        return 1 - random_shapes((56, 56), 3, min_shapes=2, rng=random, **options)[0] / 255
    top, left = random.integers(0, 56, 2)
    return picture("camera" if index % 4 == 2 else "cell", 112)[top : top + 56, left : left + 56]


def verdicts(mnist: Path, count: int) -> None:
    random = np.random.default_rng(0)
    groups = {
        "digits trusted": (scored_images("digits", mnist, count), True),
        "foreign specimens distrusted": ([foreign(i, random) for i in range(count)], False),
    }
    for title, (images, expected) in groups.items():
        right = 0
        for seed, image in enumerate(images):
            ratio, noise = 10 ** random.uniform(-2, -1), random.choice([0, 0.01])
            stack = DIGIT_ARRAY.record(image, ratio, noise, seed)
            right += dp.reconstruct(stack, "deep-ptych", "digits").report.trusted == expected
        print(f"{right} of {count} {title}")


def main(mnist: Path, count: int = 100) -> None:
    """Print mean PSNR on a camera array, then the verdicts."""
    images = [picture(name, 64) for name in PICTURES]
    for title, case in CASES.items():
        stacks = [Array(18.7, 5.6).record(image, *case, seed) for seed, image in enumerate(images)]
        for method in ("fp-tv", "deep-ptych+"):
            results = [dp.reconstruct(stack, method).amplitude for stack in stacks]
            psnr = np.array(list(map(psnr_db, results, images, strict=True)))
            print(f"{title}, {method}: {psnr.mean():.1f} dB, of {psnr.round(1)}")
    verdicts(mnist, count)


if __name__ == "__main__":
    typer.run(main)
