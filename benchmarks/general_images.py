"""What the general prior learns from: cells, tissue, photographs, textures, shapes and targets."""

from pathlib import Path

import numpy as np
from datasets import training_images
from PIL import Image
from skimage import data, draw, filters, transform
from skimage.io import imread
from skimage.util import img_as_ubyte

# Public domain or CC0, bundled with scikit-image, and scored by no benchmark.
PHOTOGRAPHS = ("astronaut", "coffee", "rocket", "hubble_deep_field", "retina", "brick", "grass")
CELLS, DRAWINGS, TEXTURES, SIDE = 100, 70, 90, 288


def general_images(folder: Path) -> list[np.ndarray]:
    """Gather 8-bit pictures, from `cells`, `tissue`, `gb82` and `clic` in a folder, and drawn."""
    random = np.random.default_rng(0)
    paths = training_images("cells", folder / "cells")
    chosen = random.choice(len(paths), CELLS, replace=False)
    images = [_reduced(imread(paths[i]), random.uniform(1.4, 2.6)) for i in chosen]
    for index, path in enumerate(sorted((folder / "gb82" / "png").glob("*.png"))):
        images.append(_reduced(imread(path)[..., :3], 1.3 if index % 2 else 1))
    for path in sorted((folder / "clic").rglob("*.png")):
        with Image.open(path) as photograph:
            images.append(np.array(photograph.convert("RGB").reduce(int(random.integers(2, 4)))))
    with Image.open(folder / "tissue" / "CMU-1-Small-Region.svs") as slide:
        for factor in (1, 1.4, 2, 2.8):
            images += _stained(_reduced(np.array(slide), factor))
    images += [(_texture if index % 2 else _fibres)(random) for index in range(TEXTURES)]
    for name in PHOTOGRAPHS:
        picture = getattr(data, name)()
        images.append(_reduced(picture, 2 if len(picture) > 800 else 1))
    for index in range(DRAWINGS):
        images.append(_reduced(_bars(random) if index % 4 == 0 else _leaves(random), 2))
    return images


def _reduced(image: np.ndarray, factor: float) -> np.ndarray:
    axis = -1 if image.ndim == 3 else None
    return img_as_ubyte(transform.rescale(image, 1 / factor, channel_axis=axis).clip(0, 1))


def _stained(slide: np.ndarray) -> list[np.ndarray]:
    """The squares of a slide that are mostly tissue."""
    rows, columns = (range(0, side - SIDE + 1, SIDE) for side in slide.shape[:2])
    squares = (slide[y : y + SIDE, x : x + SIDE] for y in rows for x in columns)
    return [square for square in squares if (square[..., 1] < 220).mean() > 0.5]


def _fibres(random: np.random.Generator) -> np.ndarray:
    """Streaks or waves of any direction and strength, as in muscle, wood or water."""
    sizes = 2 ** random.uniform(-0.8, 1), 2 ** random.uniform(0.5, 4)
    grain = filters.gaussian(random.normal(size=(SIDE, SIDE)), sizes)
    grain -= random.random() ** 0.5 * filters.gaussian(grain, 1.6 * sizes[0])
    grain = transform.rotate(grain, random.uniform(0, 180), order=3, mode="reflect")
    shade, swell = filters.gaussian(random.normal(size=(2, SIDE, SIDE)), 12, channel_axis=0)
    grain *= np.exp(0.5 * swell / swell.std()) / grain.std()
    picture = 0.5 + 2 ** random.uniform(-6, -2.5) * grain + 0.08 * shade / shade.std()
    return img_as_ubyte(picture.clip(0, 1))


def _texture(random: np.random.Generator) -> np.ndarray:
    """Grain of two sizes, more or less hardened into patches."""
    sizes = 2 ** random.uniform(-1, 1, 2), 2 ** (random.uniform(0.5, 3) + random.normal(0, 0.3, 2))
    fine, coarse = (filters.gaussian(random.normal(size=(SIDE, SIDE)), size) for size in sizes)
    grain = np.tanh(2 ** random.uniform(-2, 2) * coarse / coarse.std())
    grain += 2 ** random.uniform(-5, -1) * grain.std() * fine / fine.std()
    return img_as_ubyte((0.5 + random.uniform(0.05, 0.22) * grain / grain.std()).clip(0, 1))


def _leaves(random: np.random.Generator) -> np.ndarray:
    """Ellipses and triangles of all sizes that hide one another, flat or domed."""
    image = np.full((2 * SIDE, 2 * SIDE), random.random())
    smallest = random.uniform(3, 12)
    for _ in range(int(10 ** random.uniform(1.5, 3.3))):
        radius = min(120, smallest / np.sqrt(random.random()))
        centre = random.uniform(0, 2 * SIDE, 2)
        if random.random() < 0.7:
            turn, narrow = random.uniform(-3, 3), radius * random.uniform(0.2, 1)
            pixels = draw.ellipse(*centre, radius, narrow, image.shape, turn)
        else:
            corners = centre[:, None] + random.uniform(-2, 2, (2, 3)) * radius
            pixels = draw.polygon(*corners, image.shape)
        rim = np.hypot(pixels[0] - centre[0], pixels[1] - centre[1]) / radius
        image[pixels] = random.random() + random.choice([0, random.normal(0, 0.2)]) * rim**2
    return filters.gaussian(image.clip(0, 1), random.uniform(0, 1.5))


def _bars(random: np.random.Generator) -> np.ndarray:
    """Groups of three bars, as on a resolution target."""
    image = np.zeros((2 * SIDE, 2 * SIDE))
    for _ in range(90):
        width, (top, left) = int(2 ** random.uniform(1.3, 4)), random.integers(0, 2 * SIDE, 2)
        view = image if random.random() < 0.5 else image.T
        view[max(0, top - width) : top + 6 * width, max(0, left - width) : left + 6 * width] = 0
        for bar in range(3):
            view[top + 2 * bar * width : top + (2 * bar + 1) * width, left : left + 5 * width] = 1
    return transform.rotate(image, random.choice([0, random.uniform(-45, 45)]), mode="reflect")
