"""A reconstruction in tiles: calibrate one, work outward from it, then match and blend."""

import math
import time
from collections.abc import Generator, Iterator, MutableMapping
from functools import partial

import numpy as np

from ..acquisition import Acquisition
from ..devices import choose_device
from ..errors import InputError
from ..io.guards import require_room
from ..optics.aberrations import centred_pupils
from ..optics.instruments import Instrument, LedArray
from ..pipeline.run import Run, filled_in, prior_in_use, require_acquisition
from ..pipeline.sizing import batch_size
from ..pipeline.swept import sweeps_suffice
from ..priors.prior import Prior
from ..progress import Progress, finish, relayed
from ..result import Reconstruction, Report
from ..settings import Settings
from .blending import blended
from .matching import Light
from .plan import Place, Plan, Window, middle, scaled, toward
from .regions import carried, central_frame, crop, flat_level, is_periodic, whole
from .scheduling import Cluster, Outcome, Pool, Task, connected
from .tiles import Tile, detail, solving, sweeping

# The first tile is the most central one with this share of the best contrast.
ENOUGH_CONTRAST = 0.5
# The share of the progress bar that matching and blending take.
BLENDING_SHARE = 0.02
PREVIEW_SIDE = 2048
# Camera arrays and periodic simulations are the same all over, so tiles only save them memory.
LARGEST_UNIFORM_PX = 512
# A tile with less than this share of the first one's detail has nothing to be tested on.
BLANK_DETAIL = 0.2
BLANK = "It is nearly blank."
PLANE_WAVES = "The frames are periodic, as only simulations are, so all tiles share their angles."


class Tiling:
    """The work on a field of tiles. A subclass says where tiles and field are kept.

    Each tile starts from the instrument of its neighbour toward the first, so the result does
    not depend on the order in which tiles finish.
    """

    def __init__(
        self,
        acquisition: Acquisition,
        settings: Settings,
        prior: Prior | None,
        cluster: Cluster,
        inherited: bool,
    ) -> None:
        require_acquisition(acquisition)
        if settings.examine:
            raise InputError(
                "A tiled field cannot be examined. Examine a crop of up to 256 pixels."
            )
        self._began = time.perf_counter()
        prior = prior_in_use(settings, prior)
        self.acquisition, self.plan = acquisition, Plan.of(acquisition, settings, prior)
        self.tiles: MutableMapping[Place, Tile] = {}
        self._prior, self._cluster, self._inherited = prior, cluster, inherited
        frame, optics = central_frame(acquisition), acquisition.optics
        placed = isinstance(optics, LedArray) and optics.positions_mm is not None
        self._curved = placed and not is_periodic(frame)
        self._notes = [PLANE_WAVES] * (placed and not self._curved)
        self._first, self._frame = self._choose_first(frame), frame
        part = self._crop(self._first)
        choose_device(settings.device)  # refused now, before anything is written
        self.settings = filled_in(settings, part, prior)
        self.upsample = self.settings.upsample or 1
        self._swept = sweeps_suffice(part, self.settings)
        self._tile_frames = part.frames.shape
        self.shape = (acquisition.channels, *(n * self.upsample for n in acquisition.frame_shape))
        self.finished = False
        self._steps = self._advance()

    def __iter__(self) -> Iterator[Progress]:
        return self._steps

    def close(self) -> None:
        """Go no further, and let go of the cluster."""
        self._steps.close()

    def _write(self, window: Window, field: np.ndarray) -> None:
        """Put (channels, rows, columns) into the field, at these object pixels."""
        raise NotImplementedError

    def _choose_first(self, frame: np.ma.MaskedArray) -> Place:
        plan, centre = self.plan, middle(whole(self.acquisition))
        contrast = {p: float(np.ma.filled(frame[plan.window(p)].std(), 0)) for p in plan.places}
        enough = ENOUGH_CONTRAST * max(contrast.values())
        rich = [place for place in plan.places if contrast[place] >= enough]
        return min(rich, key=lambda place: math.dist(middle(plan.window(place)), centre))

    def _carry(self, optics: Instrument, source: Window, target: Window) -> Instrument:
        fixed = isinstance(optics, LedArray) and not self._curved
        return optics if fixed else carried(optics, source, target)

    def _start_of(self, place: Place) -> Instrument:
        """The instrument that a tile starts from."""
        optics, source = self.acquisition.optics, whole(self.acquisition)
        if place != self._first:
            neighbour = toward(place, self._first)
            optics, source = self.tiles[neighbour].optics, self.plan.window(neighbour)
        return self._carry(optics, source, self.plan.window(place))

    def _crop(self, place: Place) -> Acquisition:
        part = crop(self.acquisition, *self.plan.window(place))
        return part.replace(optics=self._start_of(place))

    def _tasks(self, parts: dict[Place, Acquisition]) -> Iterator[tuple[list[Place], Task]]:
        """One batch of the tiles for which sweeps suffice, and a task for each of the others."""
        swept = [place for place, part in parts.items() if sweeps_suffice(part, self.settings)]
        if swept:
            yield (
                swept,
                partial(sweeping, [parts[place] for place in swept], self.settings, self._curved),
            )
        for place, part in parts.items():
            if place not in swept:
                inherited = self._inherited or place != self._first
                yield [place], partial(solving, [part], self.settings, self._prior, inherited)

    def _advance(self) -> Generator[Progress]:
        yield from self._solve_tiles()
        misfit, count = self.report().misfit, len(self.plan.places)
        for done, (window, field) in enumerate(self._blended(), 1):
            self._write(window, field)
            yield Progress("Blending", 1 - BLENDING_SHARE * (1 - done / count), misfit)
        self.finished = True

    def _blended(self) -> Iterator[tuple[Window, np.ndarray]]:
        fast = self.settings.effort == "fast"
        light: Light = "flat" if fast else "curved" if self._curved else "unknown"
        return blended(self.plan, self.tiles, self.upsample, light)

    def _solve_tiles(self) -> Iterator[Progress]:
        first, level = self._first, flat_level(self.acquisition)
        waiting = [place for place in self.plan.places if place not in self.tiles]
        waiting.sort(key=lambda place: math.dist(place, first))
        gains: dict[Place, float] = {}
        with connected(self._cluster) as client:
            pool = Pool[Place](client)
            while waiting or len(pool):
                ready = [p for p in waiting if p == first or toward(p, first) in self.tiles]
                if pool.full or not ready:
                    for place, outcome in (yield from relayed(pool.collect(), self._overall)):
                        self._keep(place, outcome, gains.pop(place))
                    continue
                parts = {}
                for place in ready[: min(self._room(), math.ceil(len(ready) / pool.workers))]:
                    waiting.remove(place)
                    try:
                        parts[place] = self._crop(place)
                    except InputError as error:
                        self._keep(place, error, 1.0)
                    else:
                        gains[place] = level / flat_level(parts[place])
                for places, task in self._tasks(parts):
                    pool.submit(places, task)

    def _room(self) -> int:
        """How many tiles to take at once, in the memory that is free now."""
        if not self._swept:
            return 1
        device, size = choose_device(self.settings.device), self.acquisition.frames.itemsize
        return batch_size(self._tile_frames, size, self.upsample, device)

    def _overall(self, step: Progress) -> Progress:
        done, count = len(self.tiles), len(self.plan.places)
        fraction = (1 - BLENDING_SHARE) * (done + step.fraction) / count
        return Progress(f"Tile {done + 1} of {count}: {step.stage}", fraction, step.misfit)

    def _keep(self, place: Place, outcome: Outcome, gain: float) -> None:
        """Keep a tile. One without usable frames stays black, and the report says so."""
        window = self.plan.window(place)
        if isinstance(outcome, Reconstruction):
            learnt = outcome.report.trusted or place == self._first
            optics = outcome.optics if learnt else self._start_of(place)
            field = gain * outcome.field.reshape(-1, *outcome.field.shape[-2:])
            report = outcome.report
            if not learnt and self._is_blank(place, field):
                report = report.model_copy(update={"trusted": True, "reason": BLANK})
            tile = Tile(field, outcome.pupil, optics, report)
        elif isinstance(outcome, InputError) and place != self._first:
            first = self.tiles[self._first]
            report = Report(trusted=False, reason=f"Left black. {outcome}", misfit=0, seconds=0)
            tile = Tile(np.zeros_like(first.field), first.pupil, self._start_of(place), report)
        else:
            raise outcome
        core = self.plan.core(place)
        self._write(
            scaled(core, self.upsample), tile.field[:, *scaled(core, self.upsample, window)]
        )
        self.tiles[place] = tile

    def _is_blank(self, place: Place, field: np.ndarray) -> bool:
        """Whether both the central frame and the result are, beside a trusted first tile."""
        first = self.tiles[self._first]
        parts = (self._frame[self.plan.window(one)] for one in (place, self._first))
        seen = [detail(part.filled(part.mean())) for part in parts]
        found = [detail(one, self.upsample) for one in (field, first.field)]
        return first.report.trusted and all(a < BLANK_DETAIL * b for a, b in (seen, found))

    @property
    def optics(self) -> Instrument:
        """The instrument as the first tile calibrated it, for the whole frame."""
        if self._first not in self.tiles:
            return self.acquisition.optics
        found, window = self.tiles[self._first].optics, self.plan.window(self._first)
        return self._carry(found, window, whole(self.acquisition))

    def report(self) -> Report:
        """The verdict on the field: trusted only if every tile is."""
        reports = {place: self.tiles[place].report for place in sorted(self.tiles)}
        count, doubted = len(self.plan.places), [p for p in reports if not reports[p].trusted]
        blank = sum(report.reason == BLANK for report in reports.values())
        reason = f"Each of the {count} tiles explains its frames{', or is blank' * bool(blank)}."
        if not self.finished:
            reason = f"The run was stopped after {len(reports)} of {count} tiles."
        elif doubted:
            reason = f"{len(doubted)} of {count} tiles are in doubt. {reports[doubted[0]].reason}"
        rows, columns = (span.stop - span.start for span in self.plan.window(self._first))
        notes = [f"Solved in {count} tiles of {rows} × {columns} frame pixels.", *self._notes]
        notes += reports[self._first].notes if reports else ()
        if blank:
            notes.append(
                f"Too blank to be tested: {blank} of the tiles. Faint detail there may be false."
            )
        if doubted:
            centres = ("({:.0f}, {:.0f})".format(*middle(self.plan.window(p))) for p in doubted)
            notes.append(f"The tiles in doubt are centred on frame pixels {', '.join(centres)}.")
        return Report(
            trusted=self.finished and not doubted,
            reason=reason,
            misfit=math.sqrt(np.mean([r.misfit**2 for r in reports.values()] or 1)),
            seconds=time.perf_counter() - self._began,
            stopped=not self.finished,
            notes=tuple(notes),
        )


class TiledRun(Tiling):
    """A `Run` in tiles, with its field in memory."""

    def __init__(
        self,
        acquisition: Acquisition,
        settings: Settings,
        prior: Prior | None = None,
        *,
        cluster: Cluster = None,
        inherited: bool = False,
    ) -> None:
        super().__init__(acquisition, settings, prior, cluster, inherited)
        try:
            require_room((2, *self.shape), np.complex64)  # the tiles, and the field
        except InputError:
            raise InputError(
                "A field of {} × {} does not fit in memory. Write it to disk as it is made, with "
                "reconstruct_field, the field command or the Whole field widget, or check the "
                "instrument's units.".format(*self.shape[1:])
            ) from None
        self._field = np.zeros(self.shape, np.complex64)

    def _write(self, window: Window, field: np.ndarray) -> None:
        self._field[:, *window] = field

    def preview(self) -> np.ndarray:
        """The tiles so far, thinned out to a size that is quick to show."""
        step = math.ceil(max(self.shape) / PREVIEW_SIDE)
        return self.acquisition.like_frames(self._field[:, ::step, ::step].copy())

    def result(self) -> Reconstruction:
        """The reconstruction so far. Tiles that were not reached are black."""
        if self.finished:
            field = self._field
        else:
            field = np.zeros_like(self._field)
            for window, part in self._blended():
                field[:, *window] = part
        if self._first in self.tiles:
            pupil = self.tiles[self._first].pupil
        else:
            stated = [self.optics.channel(index) for index in range(self.shape[0])]
            pupil = self.acquisition.like_frames(
                centred_pupils(stated, self.acquisition.frame_shape)
            )
        return Reconstruction(
            self.acquisition.like_frames(field),
            self.optics,
            pupil,
            self.settings,
            self.report(),
            self._predict,
            self.acquisition,
        )

    def _predict(self) -> np.ndarray:
        """Solve each tile again, since keeping every tile's model would outgrow the stack."""
        frames = np.zeros(self.acquisition.frames.shape, np.float32)
        for place in (place for place, tile in self.tiles.items() if tile.field.any()):
            ((_, task),) = self._tasks({place: self._crop(place)})
            core, (result,) = self.plan.core(place), finish(task())
            if isinstance(result, Exception):
                raise result
            frames[..., *core] = result.predicted[..., *scaled(core, 1, self.plan.window(place))]
        return frames


def needs_tiles(acquisition: Acquisition, settings: Settings, prior: Prior | None) -> bool:
    """Whether the frames are larger than a tile, and gain from being cut."""
    if not Plan.of(acquisition, settings, prior).places[1:]:
        return False
    if settings.tile_px or max(acquisition.frame_shape) > LARGEST_UNIFORM_PX:
        return True
    return isinstance(acquisition.optics, LedArray) and not is_periodic(central_frame(acquisition))


def start_run(
    acquisition: Acquisition, settings: Settings | None = None, prior: Prior | None = None
) -> Run | TiledRun:
    """Begin the run that `reconstruct` makes: in tiles if the frames are large."""
    settings = settings or Settings()
    prior = prior_in_use(settings, prior)
    if isinstance(acquisition, Acquisition) and needs_tiles(acquisition, settings, prior):
        return TiledRun(acquisition, settings, prior)
    return Run(acquisition, settings, prior)
