from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import numpy as np
import pytest
import torch

import napari_deepptych as dp
from napari_deepptych.devices import available_devices
from napari_deepptych.gui.jobs import guarded, reconstructing, single_step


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
    result = drive(partial(reconstructing, lambda: cameras, settings))
    expected = dp.reconstruct(cameras, device=device, effort="fast")
    np.testing.assert_array_equal(result.field, expected.field)


def test_a_job_stopped_before_its_first_step_still_has_an_estimate(cameras):
    job = partial(reconstructing, lambda: cameras, dp.Settings())
    result = drive(job, lambda update, stop: stop.set())
    assert result.report.stopped
    assert np.isfinite(result.field).all()


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_memory_is_said_in_words(allocate):
    assert drive(single_step("", lambda: allocate(2**55))).message.startswith("Out of memory")


def test_an_error_that_napari_would_swallow_is_reported():
    failure = drive(single_step("", lambda: torch.ones(2) @ torch.ones(3)))
    assert "RuntimeError" in failure.message
