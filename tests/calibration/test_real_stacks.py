import numpy as np
import pytest

import napari_deepptych as dp


@pytest.fixture(scope="module")
def smear(real_data):
    """The middle of a blood smear that is out of focus, from its 49 innermost LEDs."""
    whole = dp.read(real_data / "blood-smear" / "bloodsmear_red.mat")
    optics = whole.optics.replace(
        illumination_na=whole.optics.illumination_na[:49], positions_mm=None, defocus_um=0
    )
    return dp.Acquisition(whole.frames[:49, 24:104, 24:104], optics, kind=whole.kind)


def test_a_real_stack_passes_as_described_and_fails_with_its_axes_swapped(smear):
    swapped = smear.optics.replace(illumination_na=smear.optics.illumination_na[:, ::-1])
    assert dp.check(smear).ok
    assert "swapped" in str(dp.check(smear.replace(optics=swapped)))


def test_real_amplitudes_taken_for_intensities_are_not_trusted(smear):
    report = dp.reconstruct(smear.replace(kind="intensity"), method="fp-tv").report
    assert not report.trusted
    assert "Set kind to amplitude" in report.reason


def test_calibration_predicts_hidden_pixels_of_a_real_stack(smear):
    hidden = np.zeros(smear.frames.shape, bool)
    for frame, (row, column) in zip(
        hidden, np.random.default_rng(0).integers(10, 50, (49, 2)), strict=True
    ):
        frame[row : row + 20, column : column + 20] = True
    predicted = dp.reconstruct(smear.replace(mask=~hidden)).predicted
    pairs = zip(smear.frames, predicted, hidden, strict=True)
    assert np.mean([np.corrcoef(seen[at], told[at])[0, 1] for seen, told, at in pairs]) > 0.88
