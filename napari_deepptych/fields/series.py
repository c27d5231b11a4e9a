"""Many stacks from one instrument: calibrate the first, and start the rest from it."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..acquisition import Acquisition
from ..atomic import PathLike, require_writable
from ..errors import InputError
from ..io.contents import Stack
from ..io.ome_zarr import SUFFIX, WholeField, read_field
from ..io.results import read_result
from ..io.series import split_stack, stack_paths
from ..io.stacks import read_stack
from ..optics.instruments import Instrument
from ..pipeline.joint import joint_size
from ..pipeline.run import named_prior, prior_in_use
from ..priors.prior import Prior
from ..progress import Progress, relayed
from ..result import Reconstruction, Report
from ..settings import Settings
from .scheduling import Cluster, Pool, connected
from .stored import FieldRun
from .tiled import needs_tiles
from .tiles import solving

Source = PathLike | Acquisition | Stack | np.ndarray
Describe = Callable[[Stack], Instrument | None]


@dataclass(frozen=True)
class Entry:
    """What became of one stack: its file and report, or the reason why there are none."""

    name: str
    path: Path | None = None
    report: Report | None = None
    error: str | None = None

    def load(self) -> Reconstruction | WholeField:
        """Open the result."""
        if self.path is None:
            raise InputError(f"{self.name} has no result. {self.error}")
        return read_field(self.path) if self.path.is_dir() else read_result(self.path)

    def __str__(self) -> str:
        outcome = f"Failed. {self.error}" if self.report is None else str(self.report)
        return f"{self.name}: {outcome.splitlines()[0]}"


class SeriesRun:
    """A series under way. Iterate to advance it; `entries` holds the stacks that are done.

    `reconstruct_series` describes the arguments. `optics` may also be a function that is given
    each `Stack`.
    """

    def __init__(
        self,
        stacks: Source | Iterable[Source],
        folder: PathLike,
        settings: Settings | None = None,
        prior: Prior | None = None,
        *,
        optics: Instrument | Describe | None = None,
        recording: dict[str, Any] | None = None,
        cluster: Cluster = None,
        overwrite: bool = False,
    ) -> None:
        self.folder, self.settings = Path(folder).expanduser(), settings or Settings()
        self._sources = _listed(stacks, self.folder)
        self._prior = prior_in_use(self.settings, prior)
        self._optics, self._recording = optics, recording or {}
        self._cluster, self._overwrite = cluster, overwrite
        try:
            self.folder.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(
                f"The folder {self.folder} cannot be made: {error.strerror}."
            ) from None
        self._entries: dict[str, Entry | None] = {}  # in the order of the stacks
        # Stated and calibrated: a stack of another instrument gets its own calibration.
        self._calibrations: list[tuple[Instrument, Instrument]] = []
        self._stated: dict[str, Instrument] = {}
        self._batch: dict[str, Acquisition] = {}  # stacks that wait to be solved together
        self._share = 0.0, 0.0  # of the progress bar: where the present work begins and ends
        self._steps = self._advance()

    def __iter__(self) -> Iterator[Progress]:
        return self._steps

    def close(self) -> None:
        """Go no further, and let go of the cluster."""
        self._steps.close()

    @property
    def entries(self) -> list[Entry]:
        """The stacks that have been reconstructed or have failed, in their order."""
        return [entry for entry in self._entries.values() if entry is not None]

    def summary(self) -> str:
        """Count the results, those in doubt and the failures."""
        reports = [entry.report for entry in self.entries if entry.report]
        return (
            f"{len(reports)} of {len(self.entries)} stacks were saved in {self.folder}; "
            f"{sum(not report.trusted for report in reports)} of them are not trusted."
        )

    def _advance(self) -> Generator[Progress]:
        with connected(self._cluster) as client:
            pool = Pool[str](client)
            for name, acquire in self._stacks():
                self._entries[name] = None
                try:
                    inherited = yield from self._begin(name, acquire(), pool, client)
                except Exception as error:  # noqa: BLE001 - one bad stack does not end the series
                    self._fail(name, error)
                    continue
                while len(pool) and (pool.full or not inherited):
                    yield from self._collect(name, pool)
            self._submit(pool)
            while len(pool):
                yield from self._collect(name, pool)

    def _stacks(self) -> Iterator[tuple[str, Callable[[], Acquisition]]]:
        """Each stack under a name of its own. Files are opened one at a time."""
        for number, source in enumerate(self._sources):
            name = _name(source, number)
            try:
                parts = self._parts(source, name)
            except InputError as error:
                self._fail(self._unused(name), error)
                continue
            for index, (name, acquire) in enumerate(parts):
                end = (number + (index + 1) / len(parts)) / len(self._sources)
                self._share = self._share[not self._batch], end
                yield self._unused(name), acquire

    def _parts(self, source: Source, name: str) -> list[tuple[str, Callable[[], Acquisition]]]:
        if isinstance(source, Acquisition):
            given = {"optics": self._optics} if isinstance(self._optics, Instrument) else {}
            return [(name, partial(source.replace, **given, **self._recording))]
        if isinstance(source, np.ndarray):
            source = Stack(source)
        stack = replace(source if isinstance(source, Stack) else read_stack(source), name=name)
        optics = self._optics(stack) if callable(self._optics) else self._optics
        return [
            (part.name, partial(part.acquisition, optics, **self._recording))
            for part in split_stack(stack, optics)
        ]

    def _unused(self, name: str) -> str:
        taken = {known.casefold() for known in self._entries}
        names = [name, *(f"{name} ({number})" for number in range(2, len(taken) + 2))]
        return next(name for name in names if name.casefold() not in taken)

    def _begin(
        self, name: str, acquisition: Acquisition, pool: Pool[str], client: Any
    ) -> Generator[Progress, None, bool]:
        """Hand a small stack to the pool, or work through the tiles of a large one."""
        stated = self._stated[name] = acquisition.optics
        known = [found for other, found in self._calibrations if other == stated]
        if known:
            acquisition = acquisition.replace(optics=known[0])
        settings, prior, inherited = self.settings, self._prior, bool(known)
        if not needs_tiles(acquisition, settings, prior):
            require_writable(self._tiff(name), overwrite=self._overwrite)
            size = joint_size(acquisition, settings, prior) // pool.workers if inherited else 1
            if size <= 1:  # it goes alone, after those that wait
                self._submit(pool)
            self._batch[name] = acquisition
            if len(self._batch) >= size:
                self._submit(pool, inherited=inherited)
            return inherited
        path = self.folder / f"{name}{SUFFIX}"
        run = FieldRun(
            acquisition,
            path,
            settings,
            prior,
            cluster=client,
            overwrite=self._overwrite,
            inherited=inherited,
        )
        yield from map(partial(self._overall, name), run)
        self._succeed(name, path, run.result())
        return inherited

    def _submit(self, pool: Pool[str], *, inherited: bool = True) -> None:
        if self._batch:
            names, stacks = zip(*self._batch.items(), strict=True)
            pool.submit(names, partial(solving, stacks, self.settings, self._prior, inherited))
            self._batch = {}

    def _collect(self, latest: str, pool: Pool[str]) -> Iterator[Progress]:
        for name, outcome in (yield from relayed(pool.collect(), partial(self._overall, latest))):
            if isinstance(outcome, Exception):
                self._fail(name, outcome)
                continue
            try:
                outcome.save(self._tiff(name), overwrite=self._overwrite)
            except InputError as error:
                self._fail(name, error)
            else:
                self._succeed(name, self._tiff(name), outcome)

    def _tiff(self, name: str) -> Path:
        return self.folder / f"{name}.ome.tif"

    def _overall(self, name: str, step: Progress) -> Progress:
        begin, end = self._share
        return Progress(f"{name}: {step.stage}", begin + (end - begin) * step.fraction, step.misfit)

    def _succeed(self, name: str, path: Path, result: Reconstruction | WholeField) -> None:
        self._entries[name], stated = Entry(name, path, result.report), self._stated.pop(name)
        if result.report.trusted and all(other != stated for other, _ in self._calibrations):
            self._calibrations.append((stated, result.optics))

    def _fail(self, name: str, error: Exception) -> None:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        self._entries[name] = Entry(name, error=" ".join(cause.split()))


def _listed(stacks: Source | Iterable[Source], output: Path) -> list[Source]:
    sources: list[Source]
    if isinstance(stacks, str | os.PathLike) and Path(stacks).expanduser().is_dir():
        found = stack_paths(Path(stacks).expanduser())
        sources = [path for path in found if path.resolve() != output.resolve()]
    elif isinstance(stacks, str | os.PathLike | Acquisition | Stack | np.ndarray):
        sources = [stacks]
    else:
        sources = list(stacks)
    if not sources:
        raise InputError("The series is empty. Give at least one stack.")
    for path in (Path(s).expanduser() for s in sources if isinstance(s, str | os.PathLike)):
        if output.resolve() in (path.resolve(), path.resolve().parent):
            raise InputError(
                f"{output} holds stacks of the series. Choose another for the results."
            )
    return sources


def _name(source: Source, number: int) -> str:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser().absolute()
        return path.name if path.is_dir() else path.stem.removesuffix(".ome")
    if isinstance(source, Acquisition):
        return f"stack-{number:03}"
    return Path(source.name).name if isinstance(source, Stack) else "stack"


def reconstruct_series(
    stacks: Source | Iterable[Source],
    folder: PathLike,
    *,
    optics: Instrument | None = None,
    recording: dict[str, Any] | None = None,
    prior: str | os.PathLike[str] | Prior | None = None,
    cluster: Cluster = None,
    overwrite: bool = False,
    **settings: Any,
) -> list[Entry]:
    """Reconstruct many stacks into a folder, with one calibration.

    Parameters
    ----------
    stacks : folder of stacks, file, array, or a list of paths, arrays and acquisitions
        In a file or an array, time points, positions and channels lie in front of the frames.
    folder : path
        Receives ``NAME.ome.tif`` for each stack, or ``NAME.ome.zarr`` if it needs tiles.
    optics : CameraArray or LedArray, optional
        Needed unless the stacks state their instrument.
    recording : dict, optional
        Other arguments of `Acquisition`, such as `kind` or `dark`, for every stack.
    cluster : dask.distributed.Client, cluster or scheduler's address, optional
    **settings
        Any other field of `Settings`.

    Returns
    -------
    list of Entry
        One for each stack. A stack that fails has an `error`, and does not stop the rest.
    """
    run = SeriesRun(
        stacks,
        folder,
        *named_prior(prior, settings),
        optics=optics,
        recording=recording,
        cluster=cluster,
        overwrite=overwrite,
    )
    for _ in run:
        pass
    return run.entries
