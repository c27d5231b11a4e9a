import numpy as np
import pytest
import torch
from dask.callbacks import Callback

import napari_deepptych as dp
from napari_deepptych.fields import tiles
from napari_deepptych.pipeline.sizing import batch_size

SWEPT = {"effort": "fast", "tile_px": 32, "overlap_px": 16, "device": "cpu"}


@pytest.fixture(scope="module")
def swept(stack):
    return dp.reconstruct(stack, **SWEPT)


@pytest.fixture
def batches(monkeypatch):
    """The sizes of the batches that were tried. Those above `room` run out of memory."""

    class Limited(tiles.SweptRuns):
        sizes, room = [], 9

        def __iter__(self):
            self.sizes.append(len(self.acquisitions))
            for progress in super().__iter__():
                if progress.fraction > 0.1 and len(self.acquisitions) > self.room:
                    raise torch.cuda.OutOfMemoryError("CUDA out of memory")
                yield progress

    monkeypatch.setattr(tiles, "SweptRuns", Limited)
    return Limited


def test_a_batch_is_halved_until_it_fits_and_the_field_stays_the_same(stack, swept, batches):
    batches.room = 2
    result = dp.reconstruct(stack, **SWEPT)
    assert batches.sizes == [1, 8, 4, 2, 2, 4, 2, 2]
    np.testing.assert_allclose(result.field, swept.field, atol=1e-3 * swept.amplitude.mean())


def test_a_tile_that_does_not_fit_alone_ends_the_run(stack, batches):
    batches.room = 0
    with pytest.raises(torch.cuda.OutOfMemoryError):
        dp.reconstruct(stack, **SWEPT)


def test_batches_follow_the_memory_that_cuda_has_free(monkeypatch):
    def tiles_with(free):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (free, 80e9))
        return batch_size((225, 304, 304), 1, 4, torch.device("cuda"))

    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 0)
    assert [tiles_with(free) for free in (0, 2e9, 4e9)] == [1, 4, 8]


def test_a_black_tile_does_not_spoil_its_batch(stack, swept):
    frames = stack.frames.copy()
    frames[:, :32, :32] = 0
    result = dp.reconstruct(stack.replace(frames=frames), **SWEPT)
    assert "(16, 16)" in str(result.report)
    assert not result.amplitude[: 16 * result.upsample, : 16 * result.upsample].any()
    assert result.amplitude[48 * result.upsample :].all()


def test_swept_tiles_start_from_their_neighbour_and_refine_its_pupil(microscope):
    optics = microscope.board(5)
    frames = microscope.record(microscope.specimen(144, 0), optics, defocus_um=30)[:, :64]
    run = dp.start_run(
        dp.Acquisition(frames, optics), dp.Settings(**SWEPT | {"tile_px": 64, "overlap_px": 24})
    )
    next(step for step in run if run.tiles)
    assert run._start_of((0, 0)).defocus_um == run.tiles[0, 1].optics.defocus_um
    list(run)
    found = [tile.optics.defocus_um for tile in run.tiles.values()]
    assert len(set(found)) == 3
    assert found == pytest.approx([30] * 3, abs=4)
    assert np.corrcoef(run.result().predicted[11].ravel(), frames[11].ravel())[0, 1] > 0.98


def test_a_run_that_is_stopped_inside_a_batch_resumes(stack, swept, tmp_path):
    run = dp.FieldRun(stack, tmp_path / "field.ome.zarr", dp.Settings(**SWEPT))
    next(step for step in run if run.tiles)
    run.close()
    assert len(run.tiles) == 1
    field = dp.reconstruct_field(stack, tmp_path / "field.ome.zarr", **SWEPT)
    np.testing.assert_allclose(field.field, swept.field, atol=1e-3 * swept.amplitude.mean())


def test_tiles_and_stacks_are_dask_tasks_without_a_cluster(stack, tmp_path):
    outcomes = []
    with Callback(posttask=lambda key, answer, *_: outcomes.append(answer)):
        dp.reconstruct(stack, **SWEPT)
        dp.reconstruct_series([stack, stack], tmp_path / "out", effort="fast")
    assert [len(answer) for answer in outcomes if isinstance(answer, list)] == [1, 8, 1, 1]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_gives_the_field_that_the_cpu_does(stack, swept):
    result = dp.reconstruct(stack, **SWEPT | {"device": "cuda"})
    np.testing.assert_allclose(result.field, swept.field, atol=1e-2 * swept.amplitude.mean())
