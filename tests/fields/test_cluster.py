import os

import numpy as np
import psutil
import pytest

import napari_deepptych as dp

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_series_runs_at_an_address_and_skips_a_bad_stack(client, stack, tmp_path):
    stacks = [stack, stack.replace(frames=0 * stack.frames), stack, stack]
    settings = {"effort": "fast", "steps": 2}
    with distributed.get_task_stream(client) as stream:
        entries = dp.reconstruct_series(
            stacks, tmp_path / "out", cluster=client.scheduler.address, **settings
        )
    assert len(stream.data) == 4
    assert [entry.error is None for entry in entries] == [True, False, True, True]
    assert entries[1].error.startswith("Every measured pixel is black")
    here = dp.reconstruct(stack.replace(optics=entries[0].load().optics), **settings)
    np.testing.assert_allclose(entries[3].load().field, here.field, atol=0.1)


def test_workers_share_the_batches_of_swept_tiles(client, stack, quick, tmp_path):
    settings = quick | {"steps": None}
    with distributed.get_task_stream(client) as stream:
        field = dp.reconstruct_field(stack, tmp_path / "field.ome.zarr", cluster=client, **settings)
    assert 2 < len(stream.data) < 9
    np.testing.assert_allclose(field.field, dp.reconstruct(stack, **settings).field, atol=0.1)


def test_killing_a_busy_worker_changes_nothing(client, stack, quick, in_memory, tmp_path):
    pids, killed = client.run(os.getpid), None
    run = dp.FieldRun(stack, tmp_path / "field.ome.zarr", dp.Settings(**quick), cluster=client)
    address, pid = next(iter(pids.items()))
    for _ in run:
        if killed is None and run.tiles:
            psutil.Process(pid).suspend()  # so that it dies with a tile still to do
            if client.processing()[address]:
                killed = len(run.tiles)
                psutil.Process(pid).kill()
    assert 0 < killed < 9
    np.testing.assert_allclose(run.result().field, in_memory.field, atol=0.1)
