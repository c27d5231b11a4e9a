"""Whole fields: error along seams, time against area, and peak memory.

    python benchmarks/whole_field.py seams [--effort standard]
    python benchmarks/whole_field.py scaling
    python benchmarks/whole_field.py memory FOLDER

Frames come from a plain NumPy microscope that lights the specimen with spherical waves, so the
angles change across the field as they do in a real one.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.fft
import tifffile
from scipy import ndimage

import napari_deepptych as dp
from napari_deepptych.fields.plan import Plan

BOARD = {"pitch_mm": 4.0, "distance_mm": 70.0, "wavelength_nm": 532, "na": 0.1, "pixel_um": 1.625}
# The camera sees all but this many pixels on each side, so its frames are not periodic.
MARGIN = 32
FINE = 3  # simulated pixels per frame pixel


def board(leds: int) -> dp.LedArray:
    return dp.LedArray.from_grid(grid=(leds, leds), **BOARD)


def specimen(side: int, seed: int) -> np.ndarray:
    """A texture that is alike everywhere, so that seams and the rest are equally hard."""
    noise = np.random.default_rng(seed).standard_normal((2, *2 * [(side + 2 * MARGIN) * FINE]))
    fine, coarse = (ndimage.gaussian_filter(noise, (0, s, s)) for s in (1.5, 6))
    texture = fine / fine.std() + coarse / coarse.std()
    return ((0.7 + 0.2 * np.tanh(texture[0] / 2)) * np.exp(0.3j * texture[1])).astype(np.complex64)


def record(field: np.ndarray, optics: dp.LedArray, defocus_um: float = 0, seed: int = 0):
    """Photon counts, 10,000 per pixel in the bright field."""
    wide, wavelength_um = len(field) // FINE, 1e-3 * optics.wavelength_nm
    places = (np.arange(len(field)) - len(field) / 2) * optics.pixel_um / FINE
    index = np.fft.fftfreq(wide, 1 / wide).round().astype(int)
    sines = np.hypot(index[:, None], index) * wavelength_um / (wide * optics.pixel_um)
    pupil = (sines <= optics.na) * np.exp(-1j * np.pi * defocus_um / wavelength_um * sines**2)
    frames = []
    for row, column, distance in 1e3 * optics.positions_mm:
        path = np.sqrt((places[:, None] - row) ** 2 + (places - column) ** 2 + distance**2)
        wave = np.exp(2j * np.pi * (path / wavelength_um % 1).astype(np.float32))
        spectrum = scipy.fft.fft2(field * wave)[np.ix_(index, index)]
        frames.append(
            np.abs(scipy.fft.ifft2(spectrum * pupil))[MARGIN:-MARGIN, MARGIN:-MARGIN] ** 2
        )
    frames = np.array(frames)
    frames *= 1e4 / frames[len(frames) // 2].mean()
    return np.random.default_rng(seed).poisson(frames).astype(np.uint16)


def visible(field: np.ndarray, optics: dp.LedArray, upsample: int) -> np.ndarray:
    """The specimen as far as the synthetic aperture and the camera reach, on the result's grid."""
    wide = len(field) // FINE
    index = np.fft.fftfreq(wide * upsample, 1 / (wide * upsample)).round().astype(int)
    sines = index * 1e-3 * optics.wavelength_nm / (wide * optics.pixel_um)
    seen = np.zeros((len(index),) * 2, bool)
    for row, column in optics.illumination_na:
        seen |= (sines[:, None] - row) ** 2 + (sines - column) ** 2 <= optics.na**2
    inner = slice(MARGIN * upsample, -MARGIN * upsample)
    return scipy.fft.ifft2(scipy.fft.fft2(field)[np.ix_(index, index)] * seen)[inner, inner]


def seam_errors(result: dp.Reconstruction, truth: np.ndarray) -> dict[str, tuple[float, float]]:
    """RMS errors within 4 frame pixels of a seam, and elsewhere; the field's rim is left out.

    `phase` forgives phase that is slow over 12 object pixels; `all phase` only piston and tilt.
    """
    plan, upsample = Plan.of(result.source, result.settings), result.upsample
    near = [
        np.abs(np.arange(axis.side * upsample)[:, None] / upsample - axis.seams).min(1) <= 4
        for axis in (plan.rows, plan.columns)
    ]
    inner = (slice(12 * upsample, -12 * upsample),) * 2
    seams = (near[0][:, None] | near[1])[inner]
    ratio = (result.field * truth.conj())[inner]
    ours, theirs = result.amplitude[inner], np.abs(truth[inner])
    slow = np.unwrap(np.unwrap(np.angle(ndimage.gaussian_filter(ratio, 12)), axis=0), axis=1)
    fast = np.angle(ratio * np.exp(-1j * slow))
    design = np.column_stack([np.ones(slow.size), *np.indices(slow.shape).reshape(2, -1)])
    plane = (design @ np.linalg.lstsq(design, slow.ravel())[0]).reshape(slow.shape)
    errors = {
        "amplitude": ours / ours.mean() - theirs / theirs.mean(),
        "phase": fast,
        "all phase": fast + slow - plane,
    }
    return {
        name: (float(np.sqrt(np.mean(e[seams] ** 2))), float(np.sqrt(np.mean(e[~seams] ** 2))))
        for name, e in errors.items()
    }


def seams(effort: str, side: int, seed: int) -> None:
    optics, field = board(7), specimen(side, seed)
    frames = record(field, optics, defocus_um=20, seed=seed)
    began = time.process_time()
    result = dp.reconstruct(dp.Acquisition(frames, optics), effort=effort)
    print(result.report, f"{time.process_time() - began:.1f} s of CPU", sep="\n")
    for name, (on, off) in seam_errors(result, visible(field, optics, result.upsample)).items():
        print(f"{name}: {on:.4f} along seams, {off:.4f} elsewhere, ratio {on / off:.2f}")


def patch(leds: int) -> tuple[np.ndarray, dp.LedArray]:
    """Frames to repeat across a large field, and an instrument whose angles stay the same."""
    optics = board(leds)
    return record(specimen(128, 0), optics), optics.replace(positions_mm=None)


def scaling() -> None:
    frames, optics = patch(15)
    dp.reconstruct(dp.Acquisition(frames, optics), effort="fast")  # warm up
    for side in (512, 1024, 2048):
        acquisition = dp.Acquisition(np.tile(frames, (1, side // 128, side // 128)), optics)
        with tempfile.TemporaryDirectory() as folder:
            began = time.process_time()
            path = Path(folder) / "field.ome.zarr"
            dp.reconstruct_field(acquisition, path, effort="fast")
            seconds = time.process_time() - began
        print(f"{side}²: {seconds:.1f} s of CPU, {1e6 * seconds / side**2:.1f} s per megapixel")


def memory(folder: Path, side: int) -> None:
    """Read, solve and export a stack larger than the bound."""
    frames, optics = patch(15)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch) / "stack.tif"
        pages = (np.tile(frame, 2 * [side // 128]).astype(float) for frame in frames)
        tifffile.imwrite(path, pages, shape=(225, side, side), dtype=float, bigtiff=True)
        began = time.process_time()
        acquisition = dp.read(path, optics)
        field = dp.reconstruct_field(acquisition, path.with_suffix(".zarr"), effort="fast")
        field.save(path.with_name("field.ome.tif"))
        print(
            f"{path.stat().st_size / 1e9:.2f} GB of frames to {field.amplitude.shape} in "
            f"{time.process_time() - began:.0f} s of CPU; "
            f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["seams", "scaling", "memory"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path())
    parser.add_argument("--effort", default="fast")
    parser.add_argument("--side", type=int)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if given.what == "seams":
        seams(given.effort, given.side or 512, given.seed)
    elif given.what == "scaling":
        scaling()
    else:
        memory(given.folder, given.side or 1408)
