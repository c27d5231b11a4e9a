"""Training images: from a folder, files or an array, to batches of one size in [0, 1]."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from natsort import natsorted
from skimage.io import imread
from torch import Tensor

from ..errors import InputError

SUFFIXES = {".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp"}
MIN_IMAGES = 50
MIN_SIDE, MAX_SIDE = 16, 512
VALIDATION_SHARE, MAX_VALIDATION = 0.1, 2000
# Sizes this close are a difference in framing, which a central crop removes.
SIZE_TOLERANCE = 1.1


@dataclass
class TrainingSet:
    """Images as (channels, rows, columns), split so that no pixel is in both parts."""

    training: list[Tensor]
    validation: list[Tensor]
    shape: tuple[int, int, int]
    white: float
    is_complex: bool
    notes: list[str] = field(default_factory=list)

    def batch(self, count: int, random: torch.Generator, *, unseen: bool = False) -> Tensor:
        """Draw images, or patches of them, in [0, 1]."""
        images = self.validation if unseen else self.training
        _, rows, columns = self.shape
        picks = torch.randperm(max(len(images), count), generator=random)[:count] % len(images)
        corners = torch.rand(count, 2, generator=random).tolist()
        patches = []
        for pick, (down, across) in zip(picks.tolist(), corners, strict=True):
            image = images[pick]
            top = int(down * (image.shape[1] - rows + 1))
            left = int(across * (image.shape[2] - columns + 1))
            patches.append(image[:, top : top + rows, left : left + columns])
        batch = torch.stack(patches) / self.white
        return (batch + 1) / 2 if self.is_complex else batch

    def fingerprint(self) -> int:
        """A checksum that tells whether a checkpoint belongs to these images."""
        checksum = len(self.training)
        for image in self.validation:
            checksum = zlib.crc32(image.numpy().tobytes(), checksum)
        return checksum


def gather(source: Any, *, size: int | None, patches: bool, seed: int) -> TrainingSet:
    """Load and check training images, and set a tenth of them aside."""
    notes: list[str] = []
    if patches and size is None:
        raise InputError("Patches need a size. Give size, in pixels.")
    images, kinds = [], set()
    for array in _arrays(source, notes):
        kinds.add("complex" if array.dtype.kind == "c" else _depth(array))
        image = _channels_first(array)
        images.append(image if patches or size is None else _resized(image, size))
    if not images:
        raise InputError("There are no readable images to train on. " + " ".join(notes))
    if len(kinds) > 1:
        raise InputError(f"The images mix {' and '.join(sorted(kinds))} values. Use one kind.")
    if {len(image) for image in images} == {1, 3}:
        notes.append("Grey images among the colour ones were taken as colourless.")
        images = [image.expand(3, -1, -1) for image in images]

    if size is None:
        images = _same_size(images, notes)
    shape = (len(images[0]), size or images[0].shape[1], size or images[0].shape[2])
    if not MIN_SIDE <= min(shape[1:]) <= max(shape[1:]) <= MAX_SIDE:
        raise InputError(
            f"Images of {shape[1]} × {shape[2]} are outside the {MIN_SIDE} to {MAX_SIDE} pixels "
            "a side that a prior can have. Give size, to resize them or to cut patches."
        )
    training, validation = _split(images, shape[1:], seed)
    is_complex = kinds == {"complex"}
    if not is_complex and min(float(image.min()) for image in images) < 0:
        raise InputError("The images have negative values. Shift them so that 0 is the lowest.")
    white = max(float(image.abs().max()) for image in images)
    if white == 0:
        raise InputError("The images are all black. Check the folder or the layer.")
    return TrainingSet(training, validation, shape, white, is_complex, notes)


def _arrays(source: Any, notes: list[str]) -> Iterator[np.ndarray]:
    if isinstance(source, str | PathLike):
        folder = Path(source).expanduser()
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give a folder of images, or an array.")
        source = image_files(folder)
    elif not isinstance(source, Sequence):
        source = np.asarray(source)
        if source.ndim == 2 or (source.ndim == 3 and source.shape[-1] in (3, 4)):
            source = [source]
    unreadable = []
    for item in source:
        if not isinstance(item, str | PathLike):
            yield np.asarray(item)
            continue
        try:
            array = imread(item)
        except Exception:  # noqa: BLE001 - each decoder has error types of its own
            unreadable.append(Path(item).name)
        else:
            yield array
    if unreadable:
        notes.append(
            f"{len(unreadable)} unreadable files were left out: {', '.join(unreadable[:5])}."
        )


def image_files(folder: Path) -> list[Path]:
    """List the images in a folder and its subfolders, in natural order."""
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    return natsorted((path for path in paths if not path.name.startswith(".")), key=Path.as_posix)


def _depth(array: np.ndarray) -> str:
    return "floating-point" if array.dtype.kind == "f" else f"{8 * array.itemsize}-bit"


def _channels_first(array: np.ndarray) -> Tensor:
    if array.ndim == 3 and array.shape[-1] in (1, 3, 4):
        array = np.moveaxis(array[..., :3], -1, 0)
    elif array.ndim == 2:
        array = array[None]
    if array.ndim != 3 or len(array) not in ((1,) if array.dtype.kind == "c" else (1, 3)):
        raise InputError(f"An image has shape {array.shape}. Each must be grey, RGB or complex.")
    if not np.isfinite(array).all():
        raise InputError("An image holds NaN or infinite values. Remove or repair it.")
    if array.dtype.kind == "c":
        array = np.concatenate([array.real, array.imag])
    elif len(array) == 3 and (array == array[0]).all():
        array = array[:1]
    return torch.from_numpy(array.astype(np.uint8 if array.dtype == np.uint8 else np.float32))


def _centre(image: Tensor, rows: int, columns: int) -> Tensor:
    top, left = (image.shape[1] - rows) // 2, (image.shape[2] - columns) // 2
    return image[:, top : top + rows, left : left + columns]


def _resized(image: Tensor, size: int) -> Tensor:
    side = min(image.shape[1:])
    square = _centre(image, side, side)[None].float()
    resized = torch.nn.functional.interpolate(square, size, mode="bilinear", antialias=True)[0]
    return resized.round().byte() if image.dtype == torch.uint8 else resized


def _same_size(images: list[Tensor], notes: list[str]) -> list[Tensor]:
    sizes = np.array([image.shape[1:] for image in images])
    (rows, columns), largest = sizes.min(0).tolist(), sizes.max(0)
    if (largest > SIZE_TOLERANCE * sizes.min(0)).any():
        raise InputError(
            f"The images range from {rows} × {columns} to {largest[0]} × {largest[1]} pixels. "
            "Give size, to resize them or to cut patches."
        )
    if (sizes != sizes[0]).any():
        notes.append(f"The images were cropped to their common {rows} × {columns} pixels.")
    return [_centre(image, rows, columns) for image in images]


def _split(
    images: list[Tensor], size: tuple[int, ...], seed: int
) -> tuple[list[Tensor], list[Tensor]]:
    """Cut large images into regions two patches wide, then split whole regions."""
    if any(image.shape[1] < size[0] or image.shape[2] < size[1] for image in images):
        raise InputError(f"Some images are smaller than a patch of {size[0]}. Use a smaller size.")
    regions = [
        region
        for image in images
        for strip in image.tensor_split(max(1, image.shape[1] // (2 * size[0])), dim=1)
        for region in strip.tensor_split(max(1, image.shape[2] // (2 * size[1])), dim=2)
    ]
    count = sum((region.shape[1] // size[0]) * (region.shape[2] // size[1]) for region in regions)
    if count < MIN_IMAGES or len(regions) < 2:
        raise InputError(
            f"{count} images or separate patches are too few to learn from. Give at least "
            f"{MIN_IMAGES} (thousands are better), or cut smaller patches."
        )
    order = np.random.default_rng(seed).permutation(len(regions))
    held = min(MAX_VALIDATION, max(1, round(VALIDATION_SHARE * len(regions))))
    return [regions[i] for i in order[held:]], [regions[i] for i in order[:held]]
