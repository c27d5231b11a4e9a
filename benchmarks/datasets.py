"""The benchmarks' images, split once into those for training and those that are scored."""

import gzip
from pathlib import Path

import numpy as np
from skimage.io import imread
from skimage.transform import resize

from napari_deepptych.training.images import image_files

SIZES = {"digits": 56, "faces": 64, "cells": 128}
# Every tenth file, in natural order, is scored and never trained on.
SCORED_EVERY = 10


def mnist(folder: Path, part: str) -> np.ndarray:
    """Read MNIST's "train" or "t10k" images."""
    data = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(data, np.uint8, offset=16).reshape(-1, 28, 28)


def training_images(name: str, folder: Path) -> np.ndarray | list[Path]:
    """What a prior may learn from."""
    if name == "digits":
        return mnist(folder, "train")
    return [path for index, path in enumerate(image_files(folder)) if index % SCORED_EVERY]


def scored_images(name: str, folder: Path, count: int) -> list[np.ndarray]:
    """Images in [0, 1], colour ones with their channels first."""
    shape = (SIZES[name], SIZES[name])
    if name == "digits":
        return [
            resize(digit, shape, order=1, mode="edge") for digit in mnist(folder, "t10k")[:count]
        ]
    paths = image_files(folder)[::SCORED_EVERY]
    images = []
    for index in np.linspace(0, len(paths), count, endpoint=False).astype(int):  # all the classes
        image = imread(paths[index])
        side = min(image.shape[:2])
        top, left = ((n - side) // 2 for n in image.shape[:2])
        images.append(
            np.moveaxis(resize(image[top : top + side, left : left + side], shape), -1, 0)
        )
    return images
