"""A dataset: named sources on one grid of epochs."""

from __future__ import annotations

import difflib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from profnb.epochs import safe_yaml
from profnb.epochs.config import dataset_arguments
from profnb.epochs.container import DatasetContainer, check_delivered, close_all, finish_all, wait_for
from profnb.epochs.errors import DatasetClosed, SettingError
from profnb.epochs.events import EventLog
from profnb.epochs.folder import Folder, is_local
from profnb.epochs.job import Job, half_of_memory
from profnb.epochs.progress import ProgressLog
from profnb.epochs.records import Records
from profnb.epochs.schedule import LAST_SECOND, EpochLike, Schedule
from profnb.epochs.settings import seconds, text, whole
from profnb.epochs.source import Converter, ParserLike, PathLike, Source
from profnb.epochs.status import MAX_WORKERS, DatasetFrames, When
from profnb.epochs.window import DatasetStatus
from profnb.errors import ProfnbError

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from profnb.epochs.chart import DatasetPlots
    from profnb.epochs.view import DatasetView


class DatasetOptions(TypedDict, total=False):
    """The arguments of `Dataset`. Given beside a config, they override it."""

    sources: Mapping[str, Source]
    epoch_seconds: int
    time_zone_seconds: int
    hourly: bool
    model_root: PathLike | None
    progress_file: str
    checkpoint_seconds: int
    rank: int
    world_size: int
    seed: int
    log: str | os.PathLike | None
    retries: int
    retry_seconds: float
    poll_seconds: float
    max_epoch_bytes: int | None


class Epoch(Mapping[str, Records]):
    """One epoch's records, by source.

    Attributes:
        id, label, start: the epoch's id, its label and its start as a datetime.
    """

    def __init__(self, dataset: Dataset, epoch: int, records: dict[str, Records]) -> None:
        self._dataset, self._records = dataset, records
        self.id, self.label, self.start = epoch, dataset.schedule.label(epoch), dataset.schedule.start(epoch)

    def __getitem__(self, source: str) -> Records:
        return self._records[self._dataset[source].name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(records):,} {name}" for name, records in self.items())
        return f"<Epoch {self.label}: {counts}>"

    @property
    def checkpoint_due(self) -> bool:
        return self._dataset.checkpoint_due(self.id)

    def done(self, checkpoint: str | os.PathLike | None = None, model_key: object = None) -> None:
        """See `Dataset.done`."""
        self._dataset.done(self.id, checkpoint, model_key)


class Dataset(DatasetFrames):
    """Sources that are read epoch by epoch. Creating one starts no thread and writes nothing.

    Args:
        sources: each `Source` by its name.
        epoch_seconds: the length of an epoch, a multiple of 60.
        time_zone_seconds: the zone, east of UTC, of directory names, labels and dates without a zone.
        hourly: label epochs as HourlyEpochAccessor does.
        model_root, progress_file: where the progress log is.
        checkpoint_seconds: data time between checkpoints, for `checkpoint_due`.
        rank, world_size: this worker, and how many share the data.
        seed: of the shufflers; the same on all workers.
        log: a JSON Lines file that state changes are added to. `{rank}` in it gives each worker its own.
        retries, retry_seconds: how often a failed read is repeated, and the first pause, which then doubles.
        poll_seconds: the longest pause between looks for data that has not arrived.
        max_epoch_bytes: a larger share of one source's epoch, decompressed, is refused. By default half the memory.
    """

    def __init__(
        self,
        sources: Mapping[str, Source],
        epoch_seconds: int,
        *,
        time_zone_seconds: int = 0,
        hourly: bool = False,
        model_root: PathLike | None = None,
        progress_file: str = "epoch_donefile.txt",
        checkpoint_seconds: int = 64_800,
        rank: int = 0,
        world_size: int = 1,
        seed: int = 0,
        log: str | os.PathLike | None = None,
        retries: int = 3,
        retry_seconds: float = 0.25,
        poll_seconds: float = 1,
        max_epoch_bytes: int | None = None,
    ) -> None:
        if not (isinstance(sources, Mapping) and sources and all(isinstance(s, Source) for s in sources.values())):
            raise SettingError("sources", "must map one or more names to a Source, as in {'clicks': Source(...)}")
        schedule = Schedule(epoch_seconds, time_zone_seconds, hourly)
        self.world_size = whole("world_size", world_size, 1, MAX_WORKERS)
        self.rank = whole("rank", rank, 0, self.world_size - 1)
        self._checkpoint_seconds = whole("checkpoint_seconds", checkpoint_seconds, 1, 2**40)
        if max_epoch_bytes is None:
            max_epoch_bytes = half_of_memory()
        job = Job(
            schedule=schedule,
            rank=self.rank,
            world_size=self.world_size,
            seed=whole("seed", seed, 0, 2**64),
            retries=whole("retries", retries, 0, 10_000),
            retry_seconds=seconds("retry_seconds", retry_seconds),
            poll_seconds=max(seconds("poll_seconds", poll_seconds), 0.001),
            max_epoch_bytes=whole("max_epoch_bytes", max_epoch_bytes, 1, 2**62),
            log=EventLog(log, self.rank, self.world_size),
        )
        progress = None
        if model_root is not None:
            folder = model_root if isinstance(model_root, Folder) else Folder(model_root)
            progress = ProgressLog(folder, text("progress_file", progress_file), schedule)
        containers = {
            name: DatasetContainer(text("a source's name", name), source, job) for name, source in sources.items()
        }
        super().__init__(containers, job, progress)

    @classmethod
    def from_yaml(
        cls,
        path: str | os.PathLike,
        *,
        parsers: Mapping[str, ParserLike] | None = None,
        converters: Mapping[str, Converter] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        base_dir: str | os.PathLike | None = None,
        **options: Unpack[DatasetOptions],
    ) -> Dataset:
        """Reads a PaddlePaddle feed config. Nothing in it is executed.

        Args:
            parsers: your own parsers, by the class name that the config uses or by source.
            converters: by source, the function that stands in for its `pipeline_cmd`.
            storage_options: passed to the fsspec driver.
            base_dir: where relative paths start. By default the config's folder or the working directory, whichever
                holds the roots.
            options: any argument of `Dataset`, such as `rank`, `world_size`, `seed` or `log`.
        """
        parent, name = os.path.split(os.fspath(path))
        folder = Folder(parent or ".", storage_options)
        with folder.access(name) as (fs, file):
            content = fs.cat_file(file, end=safe_yaml.MAX_BYTES + 1)
        if base_dir is not None:
            bases = [os.path.abspath(os.path.expanduser(base_dir))]
        else:
            bases = [os.path.abspath(folder.url), os.getcwd()] if is_local(parent) else [os.getcwd()]
        return cls._configured(
            folder.join(name), lambda: safe_yaml.load(content), bases, parsers, converters, storage_options, options
        )

    @classmethod
    def from_dict(
        cls,
        config: Mapping[str, Any],
        *,
        parsers: Mapping[str, ParserLike] | None = None,
        converters: Mapping[str, Converter] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **options: Unpack[DatasetOptions],
    ) -> Dataset:
        """`from_yaml` for a config that is already loaded. Relative paths start at the working directory."""
        return cls._configured("config", lambda: config, [os.getcwd()], parsers, converters, storage_options, options)

    @classmethod
    def _configured(
        cls,
        origin: str,
        load: Callable[[], Any],
        bases: list[str],
        parsers: Mapping[str, ParserLike] | None,
        converters: Mapping[str, Converter] | None,
        storage_options: Mapping[str, Any] | None,
        options: DatasetOptions,
    ) -> Dataset:
        known = [*inspect.signature(cls).parameters, "parsers", "converters"]
        if option := next((name for name in options if name not in known), None):
            near = difflib.get_close_matches(option, known, 1)
            raise ProfnbError(f"There is no option {option!r}. " + (f"Did you mean {near[0]}?" if near else ""))
        for setting, given in (("parsers", parsers), ("converters", converters)):
            if not isinstance(given, Mapping | None):
                raise SettingError(setting, "must be a dict, as in {'clicks': function}")
        try:
            arguments = dataset_arguments(load(), bases, parsers or {}, converters or {}, storage_options)
        except ProfnbError as error:
            raise ProfnbError(f"{origin}: {error}") from None
        return cls(**{**arguments, **options})

    def __repr__(self) -> str:
        every = f"epochs of {self.schedule.epoch_seconds} s"
        return f"<Dataset {', '.join(self)}: {every}, rank {self.rank} of {self.world_size}>"

    def __enter__(self) -> Dataset:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops all loading at once, and ends a loop over `epochs` in any thread. It may be called again."""
        close_all(list(self._containers.values()))

    def pre_detect_data(self, epoch_id: EpochLike) -> None:
        """`pre_detect_data` on every source."""
        for container in self._containers.values():
            container.pre_detect_data(epoch_id)

    def epoch_data_status(self, epoch_id: EpochLike) -> DatasetStatus:
        """The lowest status of the sources."""
        return min(container.epoch_data_status(epoch_id) for container in self._containers.values())

    def wait(self, epoch_id: EpochLike, timeout: float | None = None) -> Epoch:
        """Blocks until every source has the epoch.

        Raises:
            EpochTimeout: after `timeout` seconds; it names the done file that is missing.
            EpochError: a read kept failing, or the files of the epoch before changed while it was in use.
        """
        return self._wait(self.schedule.epoch_id(epoch_id), timeout, None)

    def _wait(self, epoch: int, timeout: float | None, stop: int | None) -> Epoch:
        records = wait_for(list(self._containers.values()), epoch, timeout, stop)
        return Epoch(self, epoch, dict(zip(self._containers, records, strict=True)))

    def epochs(
        self,
        start: When = None,
        stop: When = None,
        *,
        count: int | None = None,
        timeout: float | None = None,
        resume: bool = False,
    ) -> Iterator[Epoch]:
        """Consecutive epochs, each as `wait` gives it, while the next ones load.

        Args:
            start: the first epoch; by default `resume_epoch()`.
            stop, count: end before this moment, or after this many epochs; by default never.
            timeout: seconds to wait for each epoch.
            resume: begin after the progress log's checkpoint, and at `start` only if there is none.
        """
        for container in self._containers.values():
            container.check_open()
        first = self.resume_epoch(start) if resume or start is None else self.schedule.epoch_id(start)
        if first == 0:  # the feed trainer's id for a fresh start
            first = self.schedule.next(0)
        ends = []
        if stop is not None:
            ends.append(self.schedule.instant(stop))
        if count is not None:
            ends.append(first + whole("count", count, 0, 10**9) * self.schedule.epoch_seconds)
        if timeout is not None:
            timeout = seconds("timeout", timeout)
        return self._iterate(first, min(ends, default=None), timeout)

    def _iterate(self, first: int, stop: int | None, timeout: float | None) -> Iterator[Epoch]:
        try:
            for epoch in range(first, LAST_SECOND if stop is None else stop, self.schedule.epoch_seconds):
                yield self._wait(epoch, timeout, stop)
                check_delivered(list(self._containers.values()), epoch)
        except DatasetClosed:
            return
        finally:
            finish_all(list(self._containers.values()))

    def resume_epoch(self, default: When = None) -> int:
        """The epoch after the progress log's last checkpoint.

        Without a checkpoint it is `default`, or else the log's first epoch. If `model_root` exists and holds no log,
        it is `default` or today's UTC midnight.
        """
        if self._progress is None:
            raise ProfnbError(
                "There is no progress log to resume from. Set model_root (epoch.model_root_path in a config), "
                "or give the first epoch as `start`, without resume=True."
            )
        return self._progress.resume_epoch(None if default is None else self.schedule.epoch_id(default))

    def checkpoint_due(self, epoch_id: EpochLike) -> bool:
        """True for a day's last epoch and every `checkpoint_seconds` after it; the same on all workers."""
        every = max(self._checkpoint_seconds // self.schedule.epoch_seconds, 1)
        delta = self.schedule.delta(epoch_id)
        return self.schedule.is_last(epoch_id) or (delta % every == 0 and (delta > 0 or every == 1))

    def done(self, epoch_id: EpochLike, checkpoint: str | os.PathLike | None = None, model_key: object = None) -> None:
        """Adds a trained epoch to the progress log, with its checkpoint's path if it has one. Only rank 0 writes.

        Raises:
            EpochError: the epoch's files changed after it was delivered. No line is added.
        """
        if self._progress is None:
            raise ProfnbError("There is no progress log. Set model_root (epoch.model_root_path in a config).")
        epoch = self.schedule.epoch_id(epoch_id)
        check_delivered(list(self._containers.values()), epoch)
        if self.rank == 0:
            path = None if checkpoint is None else os.fspath(checkpoint)
            self._progress.append(epoch, path, model_key)

    def watch(self, log: str | os.PathLike) -> Dataset:
        """Takes the events from another process's log, which is never written to. Returns this dataset."""
        self._job.log.watch(log)
        self._history = None
        return self

    # The view and the charts are imported on first use, so that a trainer loads no widget or plotting library.

    def view(
        self,
        *,
        tab: str = "calendar",
        source: str | None = None,
        start: When = None,
        stop: When = None,
        late_after: float | None = None,
        epoch: When = None,
        workers: int | None = None,
        live: bool = True,
    ) -> DatasetView:
        """A widget that shows which data has arrived and what the trainer does. It reads no records by itself.

        Args:
            tab: calendar, slices, sizes, window or lanes.
            source, start, stop, late_after: as for `status`.
            epoch: an epoch whose files and first records are shown.
            workers: how many workers the balance assumes; by default as in the events.
            live: follow the folders and the events while the widget is on screen.
        """
        from profnb.epochs.view import DatasetView

        scope = {"source": source, "start": start, "stop": stop, "late_after": late_after}
        return DatasetView(self, tab=tab, epoch=epoch, workers=workers, live=live, **scope)

    @property
    def plot(self) -> DatasetPlots:
        """The frames as plotly figures: `calendar`, `slices`, `sizes`, `balance`, `window`, `lanes` and `files`."""
        from profnb.epochs.chart import DatasetPlots

        return DatasetPlots(self)
