"""A dataset's state as frames. Nothing here loads an epoch."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping

import pandas as pd

from profnb.epochs.container import DatasetContainer
from profnb.epochs.errors import UnknownSource
from profnb.epochs.events import event_frame
from profnb.epochs.history import History
from profnb.epochs.job import Job
from profnb.epochs.progress import Finished, ProgressLog
from profnb.epochs.reader import file_readers, first_records
from profnb.epochs.schedule import EpochLike
from profnb.epochs.settings import seconds, whole
from profnb.epochs.survey import Survey, choose_span, inferred_lanes
from profnb.errors import ProfnbError

When = EpochLike | None
MAX_WORKERS = 1 << 20


class DatasetFrames:
    """The part of `Dataset` that reports.

    `start` and `stop` are any moments, `stop` excluded; left out, they span what the folders hold, up to the latest
    31 days. `source` picks one source.
    """

    def __init__(self, containers: dict[str, DatasetContainer], job: Job, progress: ProgressLog | None) -> None:
        self._containers = containers
        self._job = job
        self._progress = progress
        self.schedule = job.schedule
        self._history: tuple[object, History] | None = None

    def __getitem__(self, source: str) -> DatasetContainer:
        if source not in self._containers:
            raise UnknownSource(f"There is no source {source!r}. The sources are: {', '.join(self._containers)}.")
        return self._containers[source]

    def __iter__(self) -> Iterator[str]:
        return iter(self._containers)

    def __len__(self) -> int:
        return len(self._containers)

    def _chosen(self, source: str | None) -> Mapping[str, DatasetContainer]:
        return self._containers if source is None else {source: self[source]}

    def history(self) -> History:
        """The events, replayed. It is the same object until there are new ones."""
        revision = self._job.log.revision()
        if self._history is None or self._history[0] != revision:
            self._history = revision, History(self._job.log.entries())
        return self._history[1]

    def absent_log(self) -> str | None:
        """The path of the log that was given, while there is no such file."""
        return self._job.log.absent()

    def finished(self) -> list[Finished]:
        """The lines of the progress log."""
        return self._progress.read() if self._progress else []

    def span(self, start: When = None, stop: When = None, source: str | None = None) -> range:
        """The ids of the epochs that the frames cover."""
        first = None if start is None else self.schedule.containing(start)
        end = None if stop is None else self.schedule.instant(stop)
        if first is not None and end is not None and end <= first:
            raise ProfnbError(f"stop, {stop}, must be later than start, {start}.")
        return choose_span(list(self._chosen(source).values()), self.schedule, self.history(), first, end)

    def survey(self, start: When, stop: When, source: str | None, earlier: Survey | None = None) -> Survey:
        return Survey(self._chosen(source), self.schedule, self.span(start, stop, source), earlier)

    def status(
        self, start: When = None, stop: When = None, source: str | None = None, late_after: float | None = None
    ) -> pd.DataFrame:
        """One row per epoch.

        Columns:
            epoch, start: its id, and the same as a datetime.
            state: failed, trained, ready, downloading or detected if a trainer has dealt with it; otherwise complete,
                incomplete, missing or pending, by its folders.
            status: the lowest `DatasetStatus` name over sources and workers.
            slices, done, late, unfinished, missing, pending: counts of its slices; done includes late.
            files, bytes: data files on disk.
            records, skipped, error: from the events.
        """
        survey = self.survey(start, stop, source)
        return survey.status(survey.slices(self.history(), _lateness(late_after)), self.history(), self.finished())

    def slices(
        self, start: When = None, stop: When = None, source: str | None = None, late_after: float | None = None
    ) -> pd.DataFrame:
        """One row per slice of each root.

        Columns:
            source, root, epoch, start, directory: the slice.
            state: done, late, unfinished (no done file), missing (no directory), pending (not due) or unreadable.
            files, bytes: its data files.
            done_ns, lag_ns: when its done file appeared, and how long after the slice's end.
            error: why it is unreadable.

        A slice is late if its lag exceeds `late_after` seconds or, by default, its root's usual lag by over a slice.
        """
        return self.survey(start, stop, source).slices(self.history(), _lateness(late_after))

    def workers(self, world_size: int | None = None) -> int:
        """The number of workers that the frames assume: as given, or as in the events, or this dataset's."""
        if world_size is not None:
            return whole("world_size", world_size, 1, MAX_WORKERS)
        logged = max((worker.world_size for worker in self.history().workers.values()), default=self._job.world_size)
        return min(max(logged, 1), MAX_WORKERS)

    def balance(
        self, start: When = None, stop: When = None, source: str | None = None, world_size: int | None = None
    ) -> pd.DataFrame:
        """What each worker reads: source, rank, files, bytes, and share of the source's bytes."""
        return self.survey(start, stop, source).balance(self.workers(world_size))

    def files(self, epoch: EpochLike, source: str | None = None, world_size: int | None = None) -> pd.DataFrame:
        """An epoch's data files in listing order: source, root, directory, file, bytes, and the rank that reads it."""
        epoch = self.schedule.epoch_id(epoch)
        survey = self.survey(epoch, epoch + 1, source)
        rows = []
        for name, container in self._chosen(source).items():
            files = survey.data_files(name, epoch)
            ranks = file_readers(container.source, files, self.workers(world_size))
            for file, rank in zip(files, ranks, strict=True):
                rows.append((name, file.root.name, file.directory, file.name, file.size, rank))
        frame = pd.DataFrame(rows, columns=["source", "root", "directory", "file", "bytes", "rank"])
        return frame.astype({"bytes": "int64", "rank": "int64"})

    def head(self, epoch: EpochLike, count: int = 10, source: str | None = None) -> pd.DataFrame:
        """The first records of each source in an epoch, unshuffled: source, file and the record's fields."""
        epoch, count = self.schedule.epoch_id(epoch), whole("count", count, 1, 10**6)
        survey = self.survey(epoch, epoch + 1, source)
        rows = []
        for name, container in self._chosen(source).items():
            files = survey.data_files(name, epoch)
            for file, record in first_records(container.source, files, count, self._job.max_epoch_bytes):
                fields = record._asdict() if hasattr(record, "_asdict") else {"record": record}
                rows.append({**fields, "source": name, "file": file.inside})
        columns = dict.fromkeys(["source", "file", *(column for row in rows for column in row)])
        return pd.DataFrame(rows, columns=pd.Index(columns), dtype=object)

    def events(self) -> pd.DataFrame:
        """One row per state change: time_ns, run, source, rank, world_size, epoch, event, files, bytes, records,
        skipped and error. With a log, those of all its workers and runs."""
        return event_frame(self._job.log.entries())

    def window(self, source: str | None = None) -> pd.DataFrame:
        """The prefetch window of each source and worker.

        Columns:
            source, rank, ahead, epoch: `ahead` is 0 for the epoch that the trainer asked for.
            status, fetched: its `DatasetStatus` name, and whether the trainer has it.
            files, bytes, records, skipped, error: this worker's share.
            closed: the worker has closed, and this is its last window.
        """
        prefetch = {name: container.source.prefetch for name, container in self._chosen(source).items()}
        return self.history().window(prefetch, self.schedule.epoch_seconds)

    def lanes(self, source: str | None = None) -> pd.DataFrame:
        """Spans of wall-clock time. Without events they are inferred from the progress log and the done files.

        Columns:
            source, rank, epoch, start_ns, dur_ns: the span.
            state: of the trainer, waiting (for data to arrive), blocked (on its being read) or training; of an epoch
                in the window, loading, ready (but unused) or failed.
            open: it has not ended.
        """
        chosen = self._chosen(source)
        finished = [] if self.history().workers else self.finished()
        if len(finished) > 1:
            end = max(line.epoch for line in finished) + 1
            return inferred_lanes(self.slices(None, end, source), finished)
        lanes = self.history().lanes(time.time_ns())
        return lanes[lanes["source"].isin(list(chosen))].reset_index(drop=True)

    def progress(self) -> pd.DataFrame:
        """The progress log: date, finished (Unix seconds), checkpoint_path, epoch, checkpoint_epoch, model_key."""
        return pd.DataFrame(self.finished(), columns=Finished._fields)


def _lateness(late_after: float | None) -> float | None:
    return None if late_after is None else seconds("late_after", late_after)
