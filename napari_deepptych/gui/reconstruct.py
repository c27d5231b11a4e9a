"""The Reconstruct dock widget."""

from functools import partial
from typing import Any

from napari.layers import Image
from qtpy.QtWidgets import QApplication, QTabWidget

from ..settings import BASIC, Settings
from .acquisition_form import AcquisitionForm
from .check_panel import CheckPanel
from .controls import Rows, button, row
from .dock import Dock, scrolling
from .forms import FoldedForm
from .jobs import Update, reconstructing, single_step
from .layers import LayerData, adding, refill
from .memory import recall, remember
from .plots import Curve
from .result_layers import RESULT
from .result_panel import ResultPanel
from .script import Call, script
from .stack_layers import STACK, description_of, is_slow_to_describe, show_bright_frame
from .worker import Turns

# These suit any stack, so they outlast a change of layer.
LASTING = ("device", "effort")


class ReconstructWidget(Dock):
    """From a layer of frames to layers of amplitude and phase."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.stack = self.layer_choice(
            lambda layer: isinstance(layer, Image) and RESULT not in layer.metadata,
            label="stack",
            tooltip="The Image layer that holds the frames.",
        )
        self.acquisition = AcquisitionForm(self)
        self.settings = FoldedForm(Settings, BASIC)
        self.settings.fill(recall("lasting"))
        self.check = CheckPanel(self, self.acquisition)
        self.result = ResultPanel(self)
        self.curve = Curve(
            "misfit {:.3g}",
            "The residual's norm over the measured amplitudes' norm, on a logarithmic scale.",
            logarithmic=True,
        )
        self.check_button = self.action(
            "Check", "Compare the frames with the instrument, in seconds.", self.run_check
        )
        self.run_button = self.action("Reconstruct", "Recover amplitude and phase.", self.run)
        self.copy_button = button(
            "Copy Python",
            "Copy the code that runs this form in napari's console.",
            self.copy_python,
        )
        self.tabs = QTabWidget()
        set_up = Rows([self.stack]), self.acquisition, self.settings, self.acquisition.corrections
        self.tabs.addTab(scrolling(*set_up), "Set-up")
        self.tabs.addTab(self.check.native, "Findings")
        self.tabs.addTab(self.result.native, "Result")
        buttons = row(self.check_button, self.run_button, self.stop_button, self.copy_button)
        self.arrange(self.tabs, buttons, self.progress, self.curve, self.message)

        self.stack.changed.connect(self._show_layer)
        stacks = [layer for layer in self.stack.choices if _is_stack(layer)]
        if stacks:
            with self.stack.changed.blocked():
                self.stack.value = stacks[0]
        self._show_layer()

    def reset_choices(self, event: Any = None) -> None:
        """Follow the layer list, and turn to a stack when it is opened."""
        super().reset_choices()
        added = event.value if event is not None and event.type == "inserted" else None
        if added is not None and added in self.stack.choices and _is_stack(added):
            self.stack.value = added

    def run(self) -> None:
        """Start reconstructing what the form describes."""
        acquire, settings = self.described()
        job = partial(reconstructing, acquire, settings)
        self.worker.start(job, partial(self._show_result, script(acquire, settings)))

    def described(self) -> tuple[Call, Settings]:
        """Read the form for a run that is about to start, and remember it."""
        acquire, settings = self.acquisition.call(), Settings(**self.settings.read())
        remember("lasting", self._lasting())
        if not self._is_sample():  # expert settings suit one stack only, and could spoil the next
            remember(
                self._key(),
                self.acquisition.worth_remembering() | {"settings": self.settings.basic.read()},
            )
        self.curve.clear()
        return acquire, settings

    def run_check(self) -> None:
        """Start checking what the form describes."""
        self.check.run()
        self.tabs.setCurrentWidget(self.check.native)

    def copy_python(self) -> None:
        """Put the code for the form as it stands on the clipboard."""
        with self.explaining():
            code = script(self.acquisition.call(), Settings(**self.settings.read()))
            QApplication.clipboard().setText(code)  # type: ignore[union-attr]
            self.say(f"Copied:\n{code}")

    def advance(self, update: Update) -> None:
        super().advance(update)
        self.curve.extend(update.values)

    def _show_result(self, code: str, described: list[LayerData]) -> Turns:
        for _, options, _ in described:
            options["metadata"]["python"] = code
        layers = []
        if (preview := self.keep_preview()) is not None:  # it becomes the amplitude
            data, options, _ = described.pop(0)
            refill(preview, data, options["contrast_limits"])
            preview.metadata, preview.name = options["metadata"], options["name"]
            layers = [preview]
            yield
        layers += yield from adding(self.viewer, described)
        self.result.choose(layers[0])
        if self.tabs.currentWidget() is self.check.native:
            self.tabs.setCurrentWidget(self.result.native)
        report = layers[0].metadata[RESULT].report
        self.say(str(report), alarm=not report.trusted)

    def _show_layer(self) -> None:
        layer = self.stack.value
        if self.acquisition.layer is not None:  # one stack's settings may not suit the next
            self.settings.fill(self._lasting())
        self.acquisition.clear()
        if not self.worker.busy:
            self.curve.clear()
            self.curve.hide()
        if layer is not None and is_slow_to_describe(layer) and not self.worker.busy:
            job = single_step("Reading", partial(description_of, layer))
            self.worker.start(job, lambda _: self._describe(layer))
        elif layer is not None:
            self._describe(layer)

    def _describe(self, layer: Any) -> None:
        if layer is not self.stack.value:
            return
        with self.explaining():
            remembered = {} if self._is_sample() else recall(self._key())
            self.acquisition.show_layer(layer, remembered)
            stack = description_of(layer)
            show_bright_frame(self.viewer, layer)
            suggested = stack.settings if stack else {}
            settings = suggested or remembered.get("settings", self.settings.read())
            self.settings.fill(settings | self._lasting() | suggested)
            notes = list(stack.notes) if stack else []
            if remembered:
                notes.append("The form is filled in as you last ran a stack of this shape.")
            self.say(" ".join(notes))

    def _lasting(self) -> dict[str, Any]:
        return {name: self.settings[name].value for name in LASTING}

    def _is_sample(self) -> bool:
        return self.stack.value.source.sample is not None

    def _key(self) -> str:
        return "stack " + " ".join(map(str, self.stack.value.data.shape))


def _is_stack(layer: Any) -> bool:
    return bool(layer.ndim > 2 or STACK in layer.metadata)
