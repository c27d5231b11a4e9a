"""Running a job in a napari thread worker."""

from collections.abc import Callable
from threading import Event
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, Signal

from .jobs import Failure, Job, guarded


class Worker(QObject):
    """Runs one job at a time and relays what it says to the main thread."""

    advanced = Signal(object)
    failed = Signal(str)
    busy_changed = Signal(bool)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._stop = Event()
        self._then: Callable[[Any], object] | None = None
        self.busy = False

    def start(self, job: Job[Any], then: Callable[[Any], object]) -> None:
        """Run `job`, and hand what it returns to `then`."""
        self._stop.clear()
        self._then, self.busy = then, True
        self.busy_changed.emit(True)
        worker = create_worker(guarded, job, self._stop, _start_thread=False)
        worker.yielded.connect(self._relay)
        worker.returned.connect(self._deliver)
        worker.finished.connect(self._finish)
        worker.start()

    def stop(self) -> None:
        """Ask the job to return what it has."""
        self._stop.set()

    def abandon(self) -> None:
        """Stop, and deliver nothing more."""
        self._then = None
        self.stop()

    def _relay(self, update: Any) -> None:
        if self._then is not None:
            self.advanced.emit(update)

    def _deliver(self, outcome: Any) -> None:
        then, self._then = self._then, None
        if then is not None and isinstance(outcome, Failure):
            self.failed.emit(outcome.message)
        elif then is not None:
            then(outcome)

    def _finish(self) -> None:
        self._then, self.busy = None, False
        self.busy_changed.emit(False)
