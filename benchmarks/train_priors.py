"""Train a shipped prior, or one that only the benchmarks use, on images that none scores."""

from pathlib import Path

import torch
import typer
from datasets import SIZES, training_images
from general_images import general_images

import napari_deepptych as dp

MNIST = "MNIST training set, by Y. LeCun, C. Cortes and C. Burges."
CELLS = (
    "Peripheral blood cell images by A. Acevedo, A. Merino, S. Alférez, Á. Molina, L. Boldú and "
    "J. Rodellar (2020), CC BY 4.0; resized."
)
GENERAL = (
    f"{CELLS} A tissue section from OpenSlide's test data (CMU-1), CC0. "
    "Public-domain and CC0 photographs from scikit-image and GB82. "
    "Photographs of CLIC 2025, under the Unsplash License. Drawn shapes and textures."
)
RECIPES = {
    "general": (
        "general",
        {"minutes": 540, "credit": GENERAL, "kind": "general", "half_precision": True},
    ),
    "digits": ("digits", {"minutes": 10, "credit": MNIST}),
    "digits-gan": ("digits", {"minutes": 8, "credit": MNIST, "kind": "gan"}),
    "blood-cells": ("cells", {"minutes": 20, "credit": CELLS}),
    "faces": ("faces", {"minutes": 12, "width": 24, "credit": "CelebA: non-commercial research."}),
}


def main(name: str, images: Path, output: Path, checkpoint: str | None = None) -> None:
    """Train NAME (a key of RECIPES) from the folder IMAGES, on one thread."""
    torch.set_num_threads(1)
    dataset, settings = RECIPES[name]
    source = general_images(images) if name == "general" else training_images(dataset, images)
    dp.train_prior(source, size=SIZES.get(dataset), checkpoint=checkpoint, **settings).save(output)


if __name__ == "__main__":
    typer.run(main)
