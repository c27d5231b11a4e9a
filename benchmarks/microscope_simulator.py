"""A plain NumPy LED microscope and the scores of its reconstructions. Shares no product code."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage import color, data, registration, transform, util


@dataclass(frozen=True)
class Microscope:
    """The numbers on the data sheet."""

    leds: int = 15
    pitch_mm: float = 4
    distance_mm: float = 70
    wavelength_nm: float = 532
    na: float = 0.1
    pixel_um: float = 1.625
    side: int = 128
    upsample: int = 4

    @property
    def wide(self) -> int:
        """Frames are cut from the middle of wider ones, so that they are not periodic."""
        return self.side * 3 // 2

    def sines(self, turn_deg: float = 0, shift_mm: complex = 0) -> np.ndarray:
        rows, columns = np.indices((self.leds, self.leds)).reshape(2, -1) - (self.leds - 1) / 2
        points = (
            self.pitch_mm * (columns + 1j * rows) * np.exp(1j * np.radians(turn_deg)) + shift_mm
        )
        points /= np.hypot(np.abs(points), self.distance_mm)
        return np.stack([points.imag, points.real], axis=1)

    def middle(self, image: np.ndarray) -> np.ndarray:
        """Cut what the camera sees out of a wide frame or object."""
        margin = image.shape[-1] // 6
        return image[..., margin:-margin, margin:-margin]


def picture(name: str, side: int) -> np.ndarray:
    """One of scikit-image's pictures, grey, square and in [0, 1]."""
    image = getattr(data, name)()
    grey = color.rgb2gray(image) if image.ndim == 3 else util.img_as_float(image)
    short = min(grey.shape)
    return transform.resize(grey[:short, :short], (side, side), order=3)


def specimen(
    scope: Microscope, amplitude: str = "camera", phase: str = "immunohistochemistry"
) -> np.ndarray:
    side = scope.wide * scope.upsample
    return (0.3 + 0.7 * picture(amplitude, side)) * np.exp(2j * picture(phase, side))


def disc_distances_um(scope: Microscope, side: int) -> np.ndarray:
    return np.hypot(*(np.indices((side, side)) - side // 2)) * scope.pixel_um / scope.upsample


def phase_disc(scope: Microscope) -> np.ndarray:
    """A clear disc, 10 µm across and 1 rad high."""
    return np.exp(1j * (disc_distances_um(scope, scope.wide * scope.upsample) <= 5))


def disc_height_rad(scope: Microscope, field: np.ndarray) -> float:
    """The phase of the disc's core over that of the ring from 10 to 20 µm around it."""
    distances = disc_distances_um(scope, scope.side * scope.upsample)
    field = resampled(field, len(distances))
    around = field[(distances > 10) & (distances < 20)].mean()
    return float(np.angle(field[distances < 3.5].mean() / around))


def record(
    scope: Microscope,
    field: np.ndarray,
    *,
    seed: int = 0,
    photons: float = 10_000,
    aberration_rad: float = 0.4,
    defocus_um: float = 0,
    misaligned: bool = False,
    stray_photons: float = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the photon counts of every frame, and the sines at which they were really lit."""
    rng = np.random.default_rng(seed)
    mix = rng.normal(size=5)
    sines, brightness = scope.sines(), np.ones(scope.leds**2)
    if misaligned:
        sines = scope.sines(2, np.exp(2j * np.pi * rng.random()))
        brightness = rng.uniform(0.7, 1.3, len(sines))

    wavelength_um = 1e-3 * scope.wavelength_nm
    frequencies = np.fft.fftfreq(scope.wide, scope.pixel_um)
    y, x = np.meshgrid(*2 * [frequencies * wavelength_um / scope.na], indexing="ij")
    r2 = x**2 + y**2
    terms = [3**0.5 * (2 * r2 - 1), 6**0.5 * 2 * x * y, 6**0.5 * (x**2 - y**2)]
    terms += [8**0.5 * (3 * r2 - 2) * axis for axis in (y, x)]
    phase = np.tensordot(aberration_rad * mix / np.linalg.norm(mix), terms, 1)
    phase += 2 * np.pi * defocus_um / wavelength_um * np.sqrt(1 - scope.na**2 * np.minimum(r2, 1))
    pupil = (r2 <= 1) * np.exp(1j * phase)

    # The spectrum is summed at each LED's own frequencies, so no angle is rounded to a grid.
    places_um = np.arange(len(field)) * scope.pixel_um / scope.upsample
    waves = np.exp(-2j * np.pi * np.outer(frequencies, places_um)).astype(np.complex64)
    tilts = np.exp(-2j * np.pi * sines[..., None] / wavelength_um * places_um).astype(np.complex64)
    field = field.astype(np.complex64)
    spectra = ((waves * rows) @ field @ (waves * columns).T for rows, columns in tilts)
    frames = np.array([scope.middle(np.abs(np.fft.ifft2(pupil * s)) ** 2) for s in spectra])
    frames *= brightness[:, None, None]
    counts = rng.poisson(frames * photons / frames[len(frames) // 2].mean() + stray_photons)
    return counts.astype(np.float32), sines


def visible_truth(scope: Microscope, field: np.ndarray, sines: np.ndarray) -> np.ndarray:
    """The part of the object in the camera's view, limited to the synthetic aperture."""
    axis = np.fft.fftfreq(len(field), scope.pixel_um / scope.upsample) * 1e-3 * scope.wavelength_nm
    seen = np.zeros(field.shape, bool)
    for row, column in sines:
        seen |= (axis[:, None] - row) ** 2 + (axis - column) ** 2 <= scope.na**2
    return scope.middle(np.fft.ifft2(np.fft.fft2(field) * seen))


def resampled(field: np.ndarray, side: int) -> np.ndarray:
    """Bring a field to another number of pixels by padding or cutting its spectrum."""
    spectrum, gap = np.fft.fftshift(np.fft.fft2(field)), (side - len(field)) // 2
    spectrum = np.pad(spectrum, gap) if gap >= 0 else spectrum[-gap:gap, -gap:gap]
    return np.fft.ifft2(np.fft.ifftshift(spectrum))


def errors(estimate: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Relative L2 errors over the central 3/4: forgiving slow phase, and only piston and tilt."""
    estimate = resampled(estimate, len(truth))
    inner = (slice(len(truth) // 8, -len(truth) // 8),) * 2
    window = np.outer(*2 * [np.hanning(len(truth))])
    shift = registration.phase_cross_correlation(
        *((image - image.mean()) * window for image in (np.abs(truth), np.abs(estimate))),
        upsample_factor=50,
        normalization=None,
    )[0]
    estimate = np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(estimate), shift))
    slow = np.angle(ndimage.gaussian_filter(estimate * truth.conj(), 12))
    rows, columns = np.indices(truth.shape)
    design = np.stack([np.ones(truth.shape), rows, columns], axis=-1)
    unwrapped = np.unwrap(np.unwrap(slow[inner], axis=0), axis=1)
    plane = design @ np.linalg.lstsq(design[inner].reshape(-1, 3), unwrapped.ravel())[0]

    def error(phase: np.ndarray) -> float:
        ours, theirs = (estimate * np.exp(-1j * phase))[inner], truth[inner]
        factor = np.vdot(ours, theirs) / np.vdot(ours, ours)
        return float(np.linalg.norm(factor * ours - theirs) / np.linalg.norm(theirs))

    return error(slow), error(plane)
