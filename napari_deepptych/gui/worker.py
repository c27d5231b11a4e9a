"""Running a job in a napari thread worker, and showing what it makes without holding the window."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from threading import Event
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtWidgets import QWidget

from .jobs import Failure, Job, Steps, guarded
from .pauses import shorten_collections
from .threads import dismiss_helpers

# Work for the window's thread. At each yield the window repaints and takes input.
Turns = Iterator[None]
# The most seconds that a job waits for the window to show one update.
PATIENCE = 0.3
# After a turn of more seconds than this, such as adding a layer, the repaint gets its own.
LONG_TURN = 0.04


class Worker(QObject):
    """Runs one job at a time and relays what it says to the main thread."""

    advanced = Signal(object)
    failed = Signal(str)
    busy_changed = Signal(bool)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._widget = parent
        self._stop, self._shown = Event(), Event()
        self._then: Callable[[Any], object] | None = None
        self._turns: deque[Turns] = deque()
        self._timer = QTimer(self)
        self._timer.setInterval(2)  # in ms: a repaint then comes between turns, not along with one
        self._timer.timeout.connect(self._take_turn)
        self.busy = self._outlasts = False

    def start(
        self, job: Job[Any], then: Callable[[Any], object], *, outlasts: bool = False
    ) -> None:
        """Run `job`, and hand what it returns to `then`, which may give `Turns`.

        A job that `outlasts` the widget goes on when that is closed.
        """
        self._stop.clear()
        self._then, self._outlasts, self.busy = then, outlasts, True
        self.busy_changed.emit(True)
        dismiss_helpers()
        worker = create_worker(self._in_step, job, _start_thread=False)
        worker.finished.connect(shorten_collections())  # also if the widget is gone by then
        worker.yielded.connect(self._relay)
        worker.returned.connect(self._deliver)
        worker.finished.connect(self._finish)
        worker.start()

    def in_turns(self, turns: Turns) -> None:
        """Queue work for the window. The job waits for it, and counts as busy until it is done."""
        self._turns.append(turns)
        self._timer.start()

    def stop(self) -> None:
        """Ask the job to return what it has."""
        self._stop.set()

    def abandon(self) -> None:
        """Stop, and deliver nothing more."""
        self._then = None
        if not self._outlasts:
            self.stop()

    def _in_step(self, job: Job[Any]) -> Steps[Any]:
        """Rest after each update, so as not to compete with the window that shows it."""
        steps = guarded(job, self._stop)
        while True:
            try:
                update = next(steps)
            except StopIteration as end:
                dismiss_helpers()
                return end.value
            self._shown.clear()
            yield update
            self._shown.wait(PATIENCE)

    def _relay(self, update: Any) -> None:
        if self._then is not None:
            self.advanced.emit(update)
        self._timer.start()  # its first turn comes after the repaint

    def _take_turn(self) -> None:
        while self._turns:
            turns = self._turns.popleft()  # so that one which raises is not tried again
            began = time.perf_counter()
            for _ in turns:
                if time.perf_counter() - began > LONG_TURN:
                    _postpone_painting(self._widget)
                    turns = chain([None, None], turns)  # one to resume in, and one to repaint
                self._turns.appendleft(turns)
                self._timer.start()
                return
        self._timer.stop()
        self._shown.set()

    def _deliver(self, outcome: Any) -> None:
        then, self._then = self._then, None
        if then is not None and isinstance(outcome, Failure):
            self.failed.emit(outcome.message)
        elif then is not None and isinstance(turns := then(outcome), Iterator):
            self.in_turns(turns)

    def _finish(self) -> None:
        self._then = None
        self.in_turns(self._ending())

    def _ending(self) -> Turns:
        self.busy = False
        self.busy_changed.emit(False)
        yield


def _postpone_painting(widget: QWidget) -> None:
    """Let the widget's window take input before it repaints, even if the widget is gone by then."""
    window = widget.window()
    assert window is not None
    window.setUpdatesEnabled(False)
    timer = QTimer(window)
    timer.setSingleShot(True)
    timer.timeout.connect(lambda: window.setUpdatesEnabled(True))
    timer.timeout.connect(timer.deleteLater)
    timer.start(1)
