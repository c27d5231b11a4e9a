import json
import subprocess
import sys

import numpy as np
import pytest

import napari_deepptych as dp

LEDS = dp.LedArray(illumination_na=[(0, 0), (0.05, -0.1)], wavelength_nm=500, na=0.1, pixel_um=2)


def test_cameras_are_numbered_row_by_row_at_unrounded_centres():
    pupils = dp.CameraArray(grid=(2, 3), aperture_px=15, overlap=0.65).pupils((56, 56))
    np.testing.assert_allclose(
        pupils.centres[[0, 1, 5]], [(-2.625, -5.25), (-2.625, 0), (2.625, 5.25)]
    )
    assert pupils.overlap == pytest.approx(0.65)


def test_an_leds_pupil_scales_with_the_field_along_each_axis():
    centres, radii = LEDS.pupils((50, 100))
    np.testing.assert_allclose([centres[1], radii], [(10, -40), (20, 40)])


def test_the_posters_array_needs_no_upsampling_but_a_wider_one_does():
    arrays = (dp.CameraArray(grid=(n, n), aperture_px=15) for n in (9, 11))
    assert [optics.pupils((56, 56)).upsample((56, 56)) for optics in arrays] == [1, 2]


def test_lenses_give_the_aperture_of_their_angle():
    optics = dp.CameraArray.from_lenses(
        grid=(3, 3), diameter_mm=10, baseline_mm=4, distance_m=10, wavelength_nm=500, pixel_um=100,
        frame_shape=(64, 64),
    )  # fmt: skip
    assert (optics.aperture_px, optics.overlap) == pytest.approx((12.8, 0.6))


@pytest.mark.parametrize(
    "optics",
    [
        LEDS.replace(defocus_um=-3, zernike_rad=(0, 0.5), pupil=np.arange(6).reshape(2, 3) * 1j),
        dp.LedArray.from_rings(
            counts=(1, 4), radii_mm=(0, 5), distance_mm=60, slide_mm=1, wavelength_nm=(630, 470),
            na=0.1, pixel_um=1,
        ),
        dp.CameraArray(grid=(1, 2), aperture_px=(8, 9), shifts_px=[(0, 0), (0.5, 1)]),
    ],
)  # fmt: skip
def test_an_instrument_survives_as_plain_json(optics):
    assert type(optics)(**json.loads(json.dumps(optics.changed()))) == optics


def test_only_what_differs_from_the_defaults_is_saved():
    assert set(LEDS.changed()) == {"illumination_na", "wavelength_nm", "na", "pixel_um"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"illumination_na": [(4, 0)]}, "sines"),
        ({"illumination_na": [0.1, 0.2]}, "shape"),
        ({"illumination_na": [(0, np.nan)]}, "NaN"),
        ({"wavelength_nm": 0.532}, "wavelength_nm"),
        ({"pupil": np.zeros((4, 4))}, "all zero"),
        ({"positions_mm": [(0, 0, 50)]}, "one row for each"),
    ],
)
def test_an_impossible_microscope_names_the_cause(changes, cause):
    with pytest.raises(dp.InputError, match=cause):
        LEDS.replace(**changes)


def test_describing_a_stack_does_not_import_torch():
    code = "import sys, napari_deepptych.phase, napari_deepptych.acquisition\n"
    code += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
