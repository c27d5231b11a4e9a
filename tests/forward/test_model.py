import numpy as np
import pytest
import torch
from scipy.stats import poisson

import napari_deepptych as dp
from napari_deepptych.devices import available_devices
from napari_deepptych.forward import detectors
from napari_deepptych.forward.model import Model, render, spectrum_of
from napari_deepptych.forward.windows import Windows
from napari_deepptych.pipeline.prepare import prepare

LEDS = np.array([[0, 0], [0.07, -0.02], [-0.13, 0.16], [0.4, 0]])
SETUPS = {
    "even": (dp.CameraArray(grid=(3, 3), aperture_px=10, overlap=0.5), (24, 24), 1),
    "odd, oblong": (dp.CameraArray(grid=(2, 3), aperture_px=7.3, overlap=0.4), (21, 27), 1),
    "past the rim": (
        dp.CameraArray(centres_px=[[0, 0], [9, -10], [40, 0]], aperture_px=9),
        (20, 23),
        1,
    ),
    "aliased": (dp.CameraArray(grid=(2, 2), aperture_px=19), (14, 15), 2),
    "leds": (
        dp.LedArray(illumination_na=LEDS, wavelength_nm=500, na=0.1, pixel_um=1.5),
        (18, 23),
        3,
    ),
}
PATHS = {
    0.02: detectors.SampledDetector,
    0.25: detectors.PickedDetector,
    0.7: detectors.DenseDetector,
}


def numpy_frames(field, optics, upsample):
    """The definition, with full-size FFTs and centred spectra."""
    shape = np.array(field.shape)
    if isinstance(optics, dp.LedArray):
        per_sine = shape / upsample * optics.pixel_um / (optics.wavelength_nm / 1000)
        centres, radii = optics.illumination_na * per_sine, optics.na * per_sine
    else:
        centres, radii = optics.centres_px, np.full(2, optics.aperture_px / 2)
        if centres is None:
            steps = np.argwhere(np.ones(optics.grid)) - (np.array(optics.grid) - 1) / 2
            centres = steps * optics.aperture_px * (1 - optics.overlap)
    frequencies = np.moveaxis(np.indices(shape), 0, -1) - shape // 2
    pupils = [(((frequencies - centre) / radii) ** 2).sum(-1) <= 1 + 1e-9 for centre in centres]
    spectra = np.fft.fftshift(np.fft.fft2(field)) * pupils
    return np.abs(np.fft.ifft2(np.fft.ifftshift(spectra, (1, 2))))[:, ::upsample, ::upsample]


def random_field(shape, seed):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]


@pytest.fixture(params=SETUPS)
def setup(request):
    optics, frame_shape, upsample = SETUPS[request.param]
    return optics, random_field([n * upsample for n in frame_shape], 0), upsample


@pytest.fixture(params=available_devices())
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=PATHS)
def case(request, setup, device, monkeypatch):
    optics, field, upsample = setup
    monkeypatch.setattr(detectors, "BLOCK_PIXELS", {"cpu": 1000, "gpu": 1000})
    monkeypatch.setattr(detectors, "DENSE_PIXEL_COST", 1e9 if request.param < 0.1 else 0)
    frames = numpy_frames(field, optics, upsample)
    mask = np.random.default_rng(1).random(frames.shape) < request.param
    acquisition = dp.Acquisition(frames / frames[mask].max(), optics, mask, "amplitude")
    (model,) = prepare(acquisition, upsample, device).models
    assert type(model.detectors[0]) is PATHS[request.param]

    def misfit(guess):
        return ((numpy_frames(guess, optics, upsample) - acquisition.frames)[mask] ** 2).sum()

    return model, misfit


def test_simulated_frames_follow_the_definition(setup):
    optics, field, upsample = setup
    frames = dp.simulate(field, optics, upsample=upsample).frames
    np.testing.assert_allclose(frames, numpy_frames(field, optics, upsample), atol=1e-5)


def test_misfit_and_gradient_of_a_batch_match_numpy(case):
    model, misfit = case
    guesses, direction = random_field((2, *model.shape), 2), random_field(model.shape, 3)
    fields = torch.tensor(guesses, dtype=torch.cfloat, device=model.device, requires_grad=True)
    values = model.misfit(spectrum_of(fields))
    values.sum().backward()
    for guess, value, gradient in zip(
        guesses, values.tolist(), fields.grad.cpu().numpy(), strict=True
    ):
        assert value == pytest.approx(misfit(guess), rel=1e-4)
        slope = (misfit(guess + 1e-6 * direction) - misfit(guess - 1e-6 * direction)) / 2e-6
        assert np.vdot(gradient, direction).real == pytest.approx(slope, rel=1e-3, abs=1e-3)


def test_the_adjoint_is_the_adjoint(case):
    model, _ = case

    def tensor(shape, seed):
        return torch.tensor(random_field(shape, seed), dtype=torch.cfloat, device=model.device)

    spectrum = tensor((2, *model.shape), 4)
    for block in model.detectors:
        fields = block.forward(model.windows.cut(spectrum, block.frames))
        probe, back = tensor(fields.shape, 5), torch.zeros_like(spectrum)
        model.windows.paste(back, block.adjoint(probe), block.frames)
        there, here = (fields.conj() * probe).sum(), (spectrum.conj() * back).sum()
        assert complex(there) == pytest.approx(complex(here), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(("ratio", "path"), [(0.01, 0.02), (0.15, 0.25), (1, 0.7)])
def test_the_path_follows_from_the_share_kept(ratio, path):
    stack = dp.simulate(np.ones((64, 64)), dp.CameraArray(grid=(9, 9), aperture_px=16), ratio)
    assert type(prepare(stack, 1, torch.device("cpu")).models[0].detectors[0]) is PATHS[path]


def test_counted_photons_have_poissons_likelihood(device):
    optics, shape, upsample = SETUPS["leds"]
    guesses = random_field((2, shape[0] * upsample, shape[1] * upsample), 6)
    rates = numpy_frames(guesses[0], optics, upsample) ** 2
    counts = np.random.default_rng(0).poisson(rates + 0.1)
    mask = np.random.default_rng(1).random(counts.shape) < 0.8
    windows = Windows.of_optics(optics, shape, upsample, device)
    model = Model(windows, np.sqrt(counts, dtype="f"), mask, np.full(4, 0.1), shot_variance=0.25)

    def deviance(guess):
        predicted = numpy_frames(guess, optics, upsample) ** 2 + 0.1
        return 2 * (poisson.logpmf(counts, counts) - poisson.logpmf(counts, predicted))[mask].sum()

    field = torch.tensor(guesses[1:], dtype=torch.cfloat, device=device, requires_grad=True)
    misfit = model.misfit(spectrum_of(field))
    misfit.backward()
    assert 4 * misfit.item() == pytest.approx(deviance(guesses[1]), rel=1e-4)
    ahead, behind = (deviance(guesses[1] + step * guesses[0]) for step in (1e-6, -1e-6))
    slope = np.vdot(field.grad.cpu().numpy(), guesses[0]).real
    assert 4 * slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-3)


@pytest.mark.parametrize("shot_variance", [0, 0.25])
def test_backgrounds_rise_to_the_light_that_the_field_leaves(shot_variance, device):
    optics, shape, upsample = SETUPS["leds"]
    field = random_field((shape[0] * upsample, shape[1] * upsample), 6)
    frames = np.sqrt(numpy_frames(field, optics, upsample) ** 2 + [[[0.5]], [[0.1]], [[1]], [[9]]])
    mask = np.random.default_rng(1).random(frames.shape) < [[[0.8]], [[0.8]], [[0.8]], [[0]]]
    windows = Windows.of_optics(optics, shape, upsample, device)
    model = first = Model(windows, frames.astype("f"), mask, np.full(4, 0.3), shot_variance)
    spectrum = spectrum_of(torch.tensor(field[None], dtype=torch.cfloat, device=device))
    for _ in range(6):
        model = model.with_backgrounds_for(spectrum, first)
    # The second may not fall, and the last was not measured.
    assert model.keeping(mask).all_backgrounds() == pytest.approx([0.5, 0.3, 1, 0.3], rel=1e-3)
    assert first.all_backgrounds() == pytest.approx(0.3)


def test_roughness_tells_a_wrong_model_from_noise():
    random, cpu = np.random.default_rng(0), torch.device("cpu")
    optics = dp.CameraArray(grid=(3, 3), aperture_px=12)
    right, wrong = (
        Windows.of_optics(one, (48, 48), 1, cpu)
        for one in (optics, optics.replace(zernike_rad=(0.3,)))
    )
    spectrum = spectrum_of(torch.tensor(random.random((1, 48, 48)), dtype=torch.cfloat))
    frames = render(right, spectrum[0], (48, 48))
    frames += random.normal(0, 0.002, frames.shape)
    mask = random.random(frames.shape) < 0.9
    assert abs(Model(right, frames, mask).roughness(spectrum)) < 0.03
    assert Model(wrong, frames, mask).roughness(spectrum) > 0.5
