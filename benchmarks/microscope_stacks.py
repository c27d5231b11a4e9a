"""The public real stacks as their data sheets describe them, and agreement on hidden blocks."""

from pathlib import Path

import numpy as np
import scipy.io
import tifffile

import napari_deepptych as dp

SMEARS = ("bloodsmear_red", "bloodsmear_green", "blood_aberration")
NAMES = (*SMEARS, "pathware-smear", "phase-target")


def load(folder: Path, name: str) -> dp.Acquisition:
    """Open one stack. Its defocus and its measured pupil are withheld."""
    if name in SMEARS:
        stored = scipy.io.loadmat(folder / "blood-smear" / f"{name}.mat", squeeze_me=True)
        optics = dp.LedArray.from_grid(
            grid=(15, 15),
            pitch_mm=4,
            distance_mm=90.88,
            slide_mm=1,
            order="spiral",
            offset_mm=(stored["yint"], stored["xint"]),
            rotation_deg=stored["theta"],
            wavelength_nm=1e9 * stored["wlength"],
            na=0.1,
            pixel_um=1.845,
        )
        return dp.Acquisition(np.moveaxis(stored["imlow_HDR"], -1, 0), optics, kind="amplitude")
    if name == "pathware-smear":
        sines = np.loadtxt(folder / name / "illumination.csv", delimiter=",", skiprows=1)
        optics = dp.LedArray(illumination_na=sines, wavelength_nm=533, na=0.1, pixel_um=1.186)
        return dp.Acquisition(
            tifffile.imread(folder / name / "stack.tif"), optics, kind="amplitude"
        )
    optics = dp.LedArray.from_rings(
        counts=(1, 8, 12, 16, 24, 32),
        radii_mm=(0, 9, 18, 27, 36, 45),
        start="down",
        distance_mm=110,
        wavelength_nm=523,
        na=0.1,
        camera_pixel_um=4,
        magnification=4,
    )
    frames = [tifffile.imread(folder / name / f"225.000_{n}.TIF") for n in range(1, 94)]
    return dp.Acquisition(np.array(frames), optics)


def hidden_blocks(shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Mark one square in each frame, a quarter of the side wide, somewhere in the interior."""
    hidden, side = np.zeros(shape, bool), shape[-1]
    corners = np.random.default_rng(seed).integers(side // 8, side * 5 // 8, (len(hidden), 2))
    for frame, (row, column) in zip(hidden, corners, strict=True):
        frame[row : row + side // 4, column : column + side // 4] = True
    return hidden


def agreement(acquisition: dp.Acquisition, predicted: np.ndarray, hidden: np.ndarray) -> float:
    """Correlate measured and predicted amplitude in each square, and average over frames.

    A square in which either is constant counts as zero.
    """
    measured, predicted = (
        acquisition.replace(frames=frames).amplitudes()[hidden].reshape(len(hidden), -1)
        for frames in (acquisition.frames, predicted)
    )
    measured, predicted = (v - v.mean(1, keepdims=True) for v in (measured, predicted))
    norms = np.linalg.norm(measured, axis=1) * np.linalg.norm(predicted, axis=1)
    return float(np.mean((measured * predicted).sum(1) / np.maximum(norms, 1e-20)))
