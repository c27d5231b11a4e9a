"""Make the simulated samples: python sample_data/make_samples.py t10k-images-idx3-ubyte.gz"""

import gzip
import sys
from pathlib import Path

import numpy as np
import tifffile
from skimage import data
from skimage.color import rgb2gray
from skimage.transform import downscale_local_mean, resize

import napari_deepptych as dp

FOLDER = Path(__file__).parent
LEVELS = 2**11  # finer would be more exact, and compress less


def digit(mnist: Path) -> tuple[dp.Acquisition, np.ndarray]:
    """The first of MNIST's test digits, under the poster's camera array."""
    pixels = np.frombuffer(gzip.decompress(mnist.read_bytes()), np.uint8, 28 * 28, offset=16)
    image = resize(pixels.reshape(28, 28), (56, 56), order=1, mode="edge").astype(np.float32)
    optics = dp.CameraArray(grid=(9, 9), aperture_px=15, overlap=0.65)
    return dp.simulate(image, optics, ratio=0.01), image


def amplitude_and_phase() -> tuple[dp.Acquisition, np.ndarray]:
    """Two unrelated pictures, so that any leak from one into the other shows."""
    portrait = resize(rgb2gray(data.astronaut())[:320, 64:384], (192, 192))
    cell = resize(data.cell()[240:510, 280:550], (192, 192))
    field = ((0.3 + 0.7 * portrait) * np.exp(2j * cell)).astype(np.complex64)
    optics = dp.CameraArray(grid=(9, 9), aperture_px=48, overlap=0.65)
    return rounded(dp.simulate(field, optics, upsample=3)), field


def resolution_target() -> tuple[dp.Acquisition, np.ndarray]:
    """Groups of three bars. The objective alone resolves only the largest few."""
    board = {"grid": (13, 13), "pitch_mm": 4, "distance_mm": 70}
    optics = dp.LedArray.from_grid(**board, wavelength_nm=532, na=0.1, pixel_um=1.625)
    upsample, fine = 3, 8
    chart = np.ones((80 * upsample * fine,) * 2, np.float32)
    per_um = upsample * fine / optics.pixel_um
    widths = iter(np.round(4.0 * per_um * 2 ** (-np.arange(12) / 5)).astype(int))  # 4 to 0.87 µm
    for left_um, groups in ((8, 4), (70, 8)):
        left, top = round(left_um * per_um), round(12 * per_um)
        for _ in range(groups):
            width = next(widths)
            for start in range(0, 5 * width, 2 * width):
                chart[top + start : top + start + width, left : left + 5 * width] = 0.2
                across = left + 7 * width + start
                chart[top : top + 5 * width, across : across + width] = 0.2
            top += 5 * width + round(6 * per_um)
    image = downscale_local_mean(chart, fine).astype(np.float32)
    stack = dp.simulate(image, optics, upsample=upsample)
    return rounded(stack).replace(specimen="complex"), image


def rounded(acquisition: dp.Acquisition) -> dp.Acquisition:
    """Digitise the amplitudes, as a camera would."""
    return acquisition.replace(frames=np.round(acquisition.frames * LEVELS) / LEVELS)


def save(key: str, acquisition: dp.Acquisition, truth: np.ndarray) -> None:
    """Write the stack and its truth."""
    acquisition.save(FOLDER / f"{key}.tif", overwrite=True)
    tifffile.imwrite(FOLDER / f"{key}-truth.tif", truth, compression="zlib")


if __name__ == "__main__":
    save("digit", *digit(Path(sys.argv[1])))
    save("amplitude-phase", *amplitude_and_phase())
    save("resolution-target", *resolution_target())
