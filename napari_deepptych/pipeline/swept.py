"""Runs at fast effort that sweeps alone complete, for one stack or a batch of them."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from ..acquisition import Acquisition, Specimen
from ..calibration.procedure import in_all_colours, require_order
from ..calibration.quality import SMALLEST_SIDE, frame_counts, signed_square
from ..calibration.recording import Recording
from ..calibration.sweeping import MOST_DETAIL_LEFT, Sweeps, pupil_summary
from ..optics.aberrations import centred_pupils
from ..progress import Progress
from ..result import Reconstruction
from ..settings import Settings
from .findings import Findings, fields_of, findings_of
from .prepare import require_light
from .verdict import Verdict, judge, report_on

# Sweeps slow down with the share of a frame that is masked; below this, a descent does better.
LEAST_KEPT = 0.75
# Whoever sets one of these asks for the descent, which alone can follow it.
DESCENT_SETTINGS = {
    "steps",
    "tv_weight",
    "objective",
    "optimiser",
    "noise",
    "white_level",
    "examine",
}


def sweeps_suffice(acquisition: Acquisition, settings: Settings) -> bool:
    """Whether a run is fast, has no prior, and has nearly whole frames."""
    if (settings.effort, settings.chosen_method) != ("fast", "fp-tv"):
        return False
    if DESCENT_SETTINGS & settings.changed().keys() or min(acquisition.frame_shape) < SMALLEST_SIDE:
        return False
    measured = acquisition.measured
    if acquisition.kind == "amplitude" and (acquisition.frames < 0).any(where=measured):
        return False  # noise on amplitudes, which sweeps would bias by working on intensities
    for mask in _by_channel(measured):
        counts = frame_counts(mask)
        if counts.sum() <= LEAST_KEPT * np.count_nonzero(counts) * mask[0].size:
            return False
    return True


class SweptRuns:
    """The work behind the `Run` of each of some stacks of one kind of specimen.

    Tiles are `cut_out` of larger frames. With `curved`, their light spreads from the LEDs.
    """

    def __init__(
        self,
        acquisitions: Sequence[Acquisition],
        settings: Settings,
        device: torch.device,
        *,
        cut_out: bool = False,
        curved: bool = False,
    ) -> None:
        self._began = time.perf_counter()
        self.acquisitions, self.settings, self._finished = acquisitions, settings, False
        kinds: dict[Hashable, list[Recording]] = defaultdict(list)
        self._channels = [
            self._recordings(acquisition, device, cut_out) for acquisition in acquisitions
        ]
        for channels in self._channels:
            for recording in channels:
                kinds[recording.kind].append(recording)
        self._sweeps = [
            Sweeps(alike, fit_pupil=settings.calibrate, curved=curved) for alike in kinds.values()
        ]

    def _recordings(
        self, acquisition: Acquisition, device: torch.device, cut_out: bool
    ) -> list[Recording]:
        recordings, stacks = [], _by_channel(acquisition.corrected())
        for index, (frames, mask) in enumerate(
            zip(stacks, _by_channel(acquisition.measured), strict=True)
        ):
            intensities = frames if acquisition.kind == "intensity" else signed_square(frames)
            recordings.append(
                Recording.of(
                    intensities, mask, acquisition.optics.channel(index), device, cut_out=cut_out
                )
            )
        require_light(max(one.scale for one in recordings))
        if self.settings.calibrate:
            middle = recordings[len(recordings) // 2]
            require_order(middle.brightness, middle.optics)
        return recordings

    def __iter__(self) -> Iterator[Progress]:
        for place, sweeps in enumerate(self._sweeps):
            for done in sweeps:  # the misfit is not known, since reading it would stall a GPU
                yield Progress("Sweeping", (place + done) / len(self._sweeps), 1.0)
        self._finished = True

    def preview(self) -> np.ndarray:
        """The first stack's field so far."""
        return self.acquisitions[0].like_frames(np.stack(self._by_stack(fields_of)[0]))

    def result(self) -> Reconstruction:
        """The first stack's reconstruction so far."""
        return self.results()[0]

    def results(self) -> list[Reconstruction]:
        """Every stack's reconstruction so far."""
        return list(map(self._result, self.acquisitions, self._by_stack(findings_of), strict=True))

    def _by_stack[Item](
        self, read: Callable[[Sweeps, Specimen, int], list[Item]]
    ) -> list[list[Item]]:
        """Read something of each recording, and sort it by stack and channel."""
        found: dict[Recording, Item] = {}
        for sweeps in self._sweeps:
            items = read(sweeps, self.acquisitions[0].specimen, self.settings.upsample or 1)
            found.update(zip(sweeps.recordings, items, strict=True))
        return [[found[one] for one in channels] for channels in self._channels]

    def _result(self, acquisition: Acquisition, channels: list[Findings]) -> Reconstruction:
        middle = channels[len(channels) // 2].optics
        verdicts = [_judge(one) for one in channels if one.redundancy]
        report = report_on(
            [one.residuals for one in channels],
            [one.used for one in channels],
            len(middle),
            verdicts if self._finished else [],
            seconds=(time.perf_counter() - self._began) / len(self.acquisitions),
            notes=(pupil_summary(middle),) * self.settings.calibrate,
        )
        pupils = centred_pupils([one.optics for one in channels], acquisition.frame_shape)
        return Reconstruction(
            acquisition.like_frames(np.stack([one.field for one in channels])),
            in_all_colours(middle, acquisition.optics),
            acquisition.like_frames(pupils),
            self.settings,
            report,
            partial(_predict, acquisition, channels),
            acquisition,
        )


def _judge(found: Findings) -> Verdict:
    trusted, reason = judge(found.residuals, found.redundancy)
    if trusted and found.unexplained > MOST_DETAIL_LEFT:
        return False, (
            f"The result leaves {min(found.unexplained, 1):.0%} of the central frames' detail "
            "unexplained. Use standard effort, which searches for the focus and the board's "
            "orientation and place."
        )
    return trusted, reason


def _predict(acquisition: Acquisition, channels: list[Findings]) -> np.ndarray:
    frames = np.stack([one.render() for one in channels])
    return acquisition.in_frame_units(acquisition.like_frames(frames))


def _by_channel(stack: np.ndarray) -> np.ndarray:
    return stack if stack.ndim == 4 else stack[None]
