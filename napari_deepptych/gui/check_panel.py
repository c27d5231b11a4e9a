"""The tab that shows what `check` found, with a button for each fix."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..acquisition import Acquisition
from .acquisition_form import AcquisitionForm
from .controls import Text, button, column, row
from .dock import Dock, scrolling
from .jobs import checking
from .plots import PupilPlot

if TYPE_CHECKING:
    from ..calibration.check import Check, Finding

# The range of brightness that the colours span, in powers of ten.
DECADES = 4
PROMPT = "Press Check to compare the frames with the instrument."


class CheckPanel:
    """A fix changes the form, never the frames, and is followed by a new check."""

    def __init__(self, dock: Dock, form: AcquisitionForm) -> None:
        self._dock, self._form = dock, form
        self.plot = PupilPlot(
            170,
            f"Each frame's brightness at its pupil's centre, over {DECADES} decades. "
            "The bright frames belong inside the circle.",
        )
        self.summary = Text(PROMPT)
        self.findings = column()
        self._holder = column(self.findings)
        self.native = scrolling(row(self.plot, self.summary), self._holder)
        dock.worker.busy_changed.connect(self._holder.setDisabled)
        form.changed.connect(self.clear)

    def run(self) -> None:
        """Check the stack as the form describes it, before any random mask."""
        acquire = self._form.call(thinned=False)
        self.clear()
        self._dock.worker.start(partial(checking, acquire), partial(self._show, self._form.edits))

    def clear(self) -> None:
        """Drop findings that the form has moved on from."""
        self.plot.show_pupils(None)
        self.summary.setText(PROMPT)
        self._list([])

    def _show(self, edits: int, outcome: tuple[Acquisition, Check]) -> None:
        if edits != self._form.edits:
            self._dock.say("The form changed during the check. Press Check again.")
            return
        acquisition, found = outcome
        decades = np.log10(np.clip(np.nan_to_num(found.brightness), 10.0**-DECADES, 1))
        self.plot.show_pupils(
            acquisition.optics.pupils(acquisition.frame_shape),
            kept=np.isfinite(found.brightness),
            shades=1 + decades / DECADES,
        )
        self.summary.setText(found.summary)
        parts: list[object] = []
        for finding in found.findings:
            parts.append(Text(finding.message, bold=finding.serious))
            if finding.fix:
                fix = partial(self._fix, acquisition, finding)
                parts.append(button(finding.fix, "Make this change, and check again.", fix))
        self._list(parts)
        verdict = "Nothing found stands in the way." if found.ok else found.findings[0].message
        self._dock.say(verdict, alarm=not found.ok)

    def _list(self, parts: list[object]) -> None:
        self.findings.hide()
        self.findings.deleteLater()
        self.findings = column(*parts)
        self._holder.layout().addWidget(self.findings)  # type: ignore[union-attr]

    def _fix(self, before: Acquisition, finding: Finding) -> None:
        with self._dock.explaining():
            after = finding.apply(before)
            unmasked = np.array_equal(before.mask, after.mask)  # type: ignore[arg-type]
            bad = None if unmasked else _per_frame(before.measured & ~after.measured)
            optics = None if after.optics is before.optics else after.optics
            self._form.adopt(optics, after.kind, bad)
            self.run()


def _per_frame(samples: np.ndarray) -> np.ndarray:
    return np.asarray(samples.reshape(-1, *samples.shape[-3:]).any(0))
