import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import napari_deepptych as dp
from napari_deepptych.devices import available_devices
from napari_deepptych.gui import jobs
from napari_deepptych.gui.jobs import checking, guarded, reconstructing, saving, single_step
from napari_deepptych.gui.result_layers import RESULT
from napari_deepptych.gui.threads import dismiss_helpers


def drive(job, on_update=lambda update, stop: None):
    """Run a job as the worker does, but in a plain thread."""

    def run():
        stop = Event()
        steps = guarded(job, stop)
        try:
            while True:
                on_update(next(steps), stop)
        except StopIteration as end:
            return end.value

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


@pytest.mark.parametrize("device", [name for name in available_devices() if ":" not in name])
def test_the_worker_s_job_gives_what_the_function_gives(cameras, device):
    settings = dp.Settings(device=device, effort="fast")
    result = drive(partial(reconstructing, lambda: cameras, settings))[0][1]["metadata"][RESULT]
    expected = dp.reconstruct(cameras, device=device, effort="fast")
    np.testing.assert_array_equal(result.field, expected.field)


def test_a_job_stopped_before_its_first_step_still_has_an_estimate(cameras):
    def job(stop):
        stop.set()
        return reconstructing(lambda: cameras, dp.Settings(), stop)

    result = drive(job)[0][1]["metadata"][RESULT]
    assert result.report.stopped
    assert np.isfinite(result.field).all()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_dismissed_helpers_end_and_torch_goes_on():
    def work():
        torch.set_num_threads(2)
        total, before = torch.ones(10**6).sum(), set(Path("/proc/self/task").iterdir())
        dismiss_helpers()
        return before - set(Path("/proc/self/task").iterdir()), total == torch.ones(10**6).sum()

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(1) as pool:
        ended, same = pool.submit(work).result()
    torch.set_num_threads(threads)
    assert ended
    assert same


def test_a_check_can_be_stopped_part_way(leds, monkeypatch):
    steps, stops = [], []

    def counted(acquisition):
        for step in range(100):
            steps.append(step)
            if step == 2:
                stops[0].set()
            yield

    monkeypatch.setattr("napari_deepptych.calibration.check.checking", counted)
    failure = drive(partial(checking, lambda: leds), lambda update, stop: stops.append(stop))
    assert (failure.message, steps) == ("The check was stopped.", [0, 1, 2])


def test_a_stopped_save_leaves_the_earlier_file_and_nothing_else(cameras, tmp_path):
    result, path = dp.reconstruct(cameras, effort="fast"), tmp_path / "result.ome.tif"
    path.write_text("earlier")
    failure = drive(partial(saving, lambda: result, path), lambda update, stop: stop.set())
    assert "Nothing was saved" in failure.message
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_memory_is_said_in_words(allocate):
    assert drive(single_step("", lambda: allocate(2**55))).message.startswith("Out of memory")


def test_an_error_that_napari_would_swallow_is_reported():
    failure = drive(single_step("", lambda: torch.ones(2) @ torch.ones(3)))
    assert "RuntimeError" in failure.message


@pytest.mark.parametrize("showing", [0.002, 0.03])
def test_a_slow_display_gets_fewer_updates(showing, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(jobs, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def minute():
        for step in range(600):
            clock.now += 0.1
            yield SimpleNamespace(fraction=step / 600, misfit=1 / (1 + step))

    updates = []
    for update in jobs.paced(minute(), "misfit", lambda: "picture", Event()):
        clock.now += showing * (8 if update.preview else 1)
        updates.append(update)
    assert clock.now < 60 * 1.06
    assert len(updates) > 30
    assert sum(bool(update.preview) for update in updates) > 5
    assert sum(len(update.values) for update in updates) == 600
