import numpy as np
import pytest

import napari_deepptych as dp
from napari_deepptych.calibration.glare import glare

HAUNTED = 6  # a corner of the board


@pytest.fixture(scope="module")
def haunted(stack):
    rows, columns = np.indices(stack.frame_shape)
    ghost = np.exp(-(((rows - 30) / 14) ** 2) - ((columns - 40) / 12) ** 2)
    frames = stack.frames.copy()
    frames[HAUNTED] += np.random.default_rng(0).poisson(1200 * ghost)
    return stack.replace(frames=frames)


def test_check_masks_the_patch_in_that_frame_alone(haunted):
    (finding,) = dp.check(haunted).findings
    assert f"glare, in frame {HAUNTED}." in finding.message
    kept = finding.apply(haunted).measured
    assert np.flatnonzero(~kept.all((1, 2))).tolist() == [HAUNTED]
    assert not kept[HAUNTED, 20:40, 30:].any()
    assert kept[HAUNTED, :, :8].all()


def test_glare_leaves_no_stripes(bench, stack, haunted):
    clean, result = (dp.reconstruct(one, method="fp-tv", upsample=2) for one in (stack, haunted))
    assert "glare" in str(result.report)
    assert bench.error(result.field) < 1.15 * bench.error(clean.field)


@pytest.mark.parametrize("thinned", [False, True])
@pytest.mark.parametrize("stripes", ["dark", "clear", "prism"])
def test_real_stripes_are_no_glare(bench, stripes, thinned):
    rows, columns = np.indices(bench.field.shape)
    inside, angle = (rows > 72) & (columns > 72), 1.35 * (rows + columns)
    factor = {
        "dark": 1 + 0.2 * np.cos(angle),
        "clear": np.exp(0.2j * np.cos(angle)),
        "prism": np.exp(1j * angle),
    }[stripes]
    stack = bench.record(field=bench.field * np.where(inside, factor, 1))
    kept = ~(thinned & (np.indices((7, 7)) % 3).any(0)).ravel()
    mask = stack.measured & kept[:, None, None]
    assert stack.frames[0, 32:, 32:].mean() + stack.frames[-1, 32:, 32:].mean() > 300
    assert not glare(stack.frames * mask, mask, stack.optics).any()


def test_even_stray_light_is_no_glare(stack):
    frames = stack.frames.copy()
    frames[HAUNTED] += 500
    assert not glare(frames, stack.measured, stack.optics).any()
