"""The prefetching container of one source."""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from profnb.epochs.events import HEARTBEAT_SECONDS, logger
from profnb.epochs.folder import Folder
from profnb.epochs.job import Job
from profnb.epochs.reader import EpochReader, Loaded, file_readers
from profnb.epochs.records import Records
from profnb.epochs.schedule import EpochLike, slice_starts
from profnb.epochs.settings import Refused, seconds, warn
from profnb.epochs.source import DataFile, Source
from profnb.epochs.threads import Cancelled, in_parallel, spawn
from profnb.errors import ProfnbError

CLOSE_SECONDS = 0.2  # then a thread that is stuck in a read is left behind


class DatasetStatus(IntEnum):
    EMPTY = 0
    DETECTED = 1
    DOWNLOADING = 2
    READY = 3


class EpochError(ProfnbError):
    """An epoch could not be listed or read. None of its records was delivered."""


class EpochTimeout(ProfnbError, TimeoutError):
    """An epoch was not ready in time."""


class DatasetClosed(ProfnbError):
    """The dataset was used after `close`."""


@dataclass(eq=False)
class _Slot:
    epoch: int
    files: list[DataFile]
    share: dict[str, int]  # this worker's files and bytes
    status: DatasetStatus = DatasetStatus.DETECTED
    loaded: Loaded | None = None
    error: str = ""
    seen: bool = False  # fetch has delivered the records, or the error
    dropped: threading.Event = field(default_factory=threading.Event)


class DatasetContainer:
    """Keeps a window of one source's epochs in memory, filled by a background thread. Thread-safe.

    Every method takes an epoch as an id, a datetime or a date string.
    """

    def __init__(self, name: str, source: Source, job: Job) -> None:
        self.name, self.source, self._job = name, source, job
        self.layout = source.layout(job.schedule.time_zone_seconds)
        self._changed = job.changed
        self._ring: dict[int, _Slot] = {}
        self._window = range(0)
        self._loader: threading.Thread | None = None
        self._detector: threading.Thread | None = None
        self._following = self._closed = False
        self._lacking: tuple[int, str] = (-1, "")  # the epoch that detection stopped at, and the done file it lacks
        self._listing_error = ""
        self._last_word = 0.0  # when the log last heard that the trainer wants data
        self._pid = 0  # of the process whose threads fill the window
        _containers.add(self)

    def __del__(self) -> None:
        with suppress(Exception):  # else a watcher would see it running for ever
            close_all([self])

    def __repr__(self) -> str:
        with self._changed:
            held = {slot.epoch: slot.status.name for slot in sorted(self._ring.values(), key=lambda slot: slot.epoch)}
        return f"<DatasetContainer {self.name!r}: {'closed' if self._closed else held or 'empty'}>"

    def __enter__(self) -> DatasetContainer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def slices(self, epoch: EpochLike) -> list[tuple[Folder, str]]:
        """Root and directory of each slice that the epoch owns: by root, then by time."""
        schedule = self._job.schedule
        starts = slice_starts(schedule.epoch_id(epoch), schedule.epoch_seconds, self.source.slice_seconds)
        names = [name for _, name in self.layout.named(starts)]
        return [(root, name) for root in self.source.roots for name in names]

    def epoch_data_path(self, epoch_id: EpochLike) -> list[str]:
        """The epoch's directories. Touches no file system."""
        return [root.join(name) for root, name in self.slices(epoch_id)]

    def epoch_data_status(self, epoch_id: EpochLike) -> DatasetStatus:
        """EMPTY unless the window holds the epoch. One that failed to load is DETECTED, and `fetch` says why."""
        with self._changed:
            slot = self._slot(self._job.schedule.epoch_id(epoch_id))
            return slot.status if slot else DatasetStatus.EMPTY

    def pre_detect_data(self, epoch_id: EpochLike) -> None:
        """Moves the window to start at the epoch, and has its complete epochs loaded, up to the first that is not."""
        self._request(self._job.schedule.epoch_id(epoch_id))
        self._detect()

    def fetch(self, epoch_id: EpochLike) -> Records | None:
        """This worker's records if the epoch is READY, else None. Never blocks.

        Raises:
            EpochError: the epoch could not be read. Asking for it again starts a new round of attempts.
        """
        with self._changed:
            slot = self._slot(self._job.schedule.epoch_id(epoch_id))
            if slot is None or not (slot.loaded or slot.error):
                return None
            first, slot.seen = not slot.seen, True
            if slot.loaded is None:
                raise EpochError(f"{self._title(slot.epoch)} could not be read: {slot.error}")
            records, rejected = slot.loaded
            if first:
                self._record(slot, "fetched")
        if first and rejected:
            warn(f"{self._title(slot.epoch)}: {records.skipped:,} line(s) skipped, such as {rejected}")
        return records

    def wait(self, epoch_id: EpochLike, timeout: float | None = None) -> Records:
        """Blocks until the epoch is READY and fetches it. Later epochs of the window load as their data arrives."""
        return wait_for([self], self._job.schedule.epoch_id(epoch_id), timeout)[0]

    def retry(self, epoch_id: EpochLike) -> None:
        """Forgets the epoch and lists its directories afresh: for after a bad file was removed or replaced."""
        epoch = self._job.schedule.epoch_id(epoch_id)
        with self._changed:
            if slot := self._slot(epoch):
                self._drop(slot)
            first = self._window.start if epoch in self._window else epoch
        self.pre_detect_data(first)

    def close(self) -> None:
        """Stops loading and frees the window, at once. Records already fetched stay valid."""
        close_all([self])

    @property
    def _is_forked(self) -> bool:
        return self._pid not in (0, os.getpid())

    def check_open(self) -> None:
        if self._is_forked:
            raise ProfnbError(f"Source {self.name!r} began loading before a fork. Create a Dataset in each process.")
        if self._closed:
            raise DatasetClosed(f"Source {self.name!r} is closed. Create a new Dataset to read it again.")

    def _title(self, epoch: int) -> str:
        return f"Epoch {epoch} ({self._job.schedule.start(epoch):%Y-%m-%d %H:%M}) of {self.name!r}"

    def _position(self, epoch: int) -> int:
        return epoch // self._job.schedule.epoch_seconds % self.source.prefetch

    def _slot(self, epoch: int) -> _Slot | None:
        slot = self._ring.get(self._position(epoch))
        return slot if slot and slot.epoch == epoch else None

    def _record(self, slot: _Slot, event: str, **details: Any) -> None:
        if slot.loaded:
            details |= {"records": len(slot.loaded.records), "skipped": slot.loaded.records.skipped}
        self._job.log.record(self.name, slot.epoch, event, **slot.share, **details)
        self._changed.notify_all()

    def _drop(self, slot: _Slot, *, quietly: bool = False) -> None:
        del self._ring[self._position(slot.epoch)]
        slot.dropped.set()
        slot.loaded = None
        if not quietly:
            self._record(slot, "dropped")

    def _request(self, epoch: int, stop: int | None = None, *, follow: bool = False) -> None:
        step = self._job.schedule.epoch_seconds
        end = epoch + self.source.prefetch * step
        self.check_open()  # after a fork the lock may be held for good
        with self._changed:
            self.check_open()
            self._pid = os.getpid()
            moved = not self._window or epoch != self._window.start
            if moved or (follow and not self._following):
                self._last_word = time.monotonic()
                self._job.log.record(self.name, epoch, "requested")
            self._window = range(epoch, end if stop is None else min(end, stop), step)
            self._listing_error = ""
            for slot in list(self._ring.values()):
                if slot.epoch not in self._window and not slot.loaded:
                    self._drop(slot)
                elif slot.epoch == epoch and slot.error and (moved or slot.seen):
                    slot.error, slot.seen = "", False
                    self._start_loader()
                elif slot.epoch == epoch and moved:
                    slot.seen = False
            self._following |= follow
            if self._following and self._detector is None and self._undetected() is not None:
                self._detector = spawn(f"detector-{self.name}", self._keep_detecting)
            self._changed.notify_all()

    def _finish(self) -> None:
        """The training loop is over, so nothing looks for new data any more."""
        with self._changed:
            if self._following and not self._closed:
                self._job.log.record(self.name, self._window.start, "finished")
            self._following = False
            self._changed.notify_all()

    def _undetected(self) -> int | None:
        return next((epoch for epoch in self._window if not self._slot(epoch)), None)

    def _detect(self) -> None:
        """Detects the window's epochs in order. The lock is not held while listing."""
        while True:
            with self._changed:
                if (epoch := self._undetected()) is None:
                    return
            try:
                found = self._list(epoch)
            except ProfnbError as error:
                if epoch != self._window.start:
                    return  # reported if it still fails when its turn comes
                self._job.log.record(self.name, epoch, "failed", error=str(error))
                raise EpochError(f"{self._title(epoch)} could not be listed: {error}") from None
            with self._changed:
                if found is None:
                    if epoch == self._window.start and time.monotonic() - self._last_word > HEARTBEAT_SECONDS:
                        self._last_word = time.monotonic()
                        self._job.log.record(self.name, epoch, "waiting")
                    return
                if epoch in self._window and not self._slot(epoch):
                    self._admit(epoch, *found)

    def _list(self, epoch: int) -> tuple[list[DataFile], list[int | None]] | None:
        """The epoch's files and the times of its done files, or None while one of those is missing."""
        source, slices = self.source, self.slices(epoch)
        for root, name in reversed(slices):  # the last is the likeliest to be missing
            listing = source.list_slice(root, name)
            if not (listing and listing.done):
                self._lacking = (epoch, root.join(f"{name.rstrip('/')}/{source.done_file}"))
                return None
        # A listing that ran while the producer was finishing may show the done file yet miss a data file.
        listings = in_parallel(lambda pair: source.list_slice(*pair), slices, source.roots[0].listing_threads)
        files, done_ns = [], []
        for (root, name), listing in zip(slices, listings, strict=True):
            if not (listing and listing.done):
                return None
            files += [DataFile(root, name, file.name, file.size, at) for at, file in enumerate(listing.files)]
            done_ns.append(listing.done.mtime_ns)
        if not files and any(listing and listing.others for listing in listings):
            warn(f"{self._title(epoch)} is empty: no file starts with the prefix {source.prefix!r}.")
        return files, done_ns

    def _admit(self, epoch: int, files: list[DataFile], done_ns: list[int | None]) -> None:
        if previous := self._ring.get(self._position(epoch)):
            self._drop(previous)
        ranks = file_readers(self.source, files, self._job.world_size)
        sizes = [file.size for file, rank in zip(files, ranks, strict=True) if rank == self._job.rank]
        slot = self._ring[self._position(epoch)] = _Slot(epoch, files, {"files": len(sizes), "bytes": sum(sizes)})
        self._record(slot, "detected", **({"done_ns": done_ns} if self._job.rank == 0 else {}))
        self._start_loader()

    def _keep_detecting(self) -> None:
        failures, pause = 0, 0.01
        while True:
            window, error = self._window, ""
            try:
                self._detect()
            except Exception as failure:
                error = str(failure)
            failures = failures + 1 if error else 0
            with self._changed:
                if failures > self._job.retries and window is self._window:
                    self._listing_error = error
                if self._listing_error or not self._following or self._undetected() is None:
                    self._detector = None
                    self._changed.notify_all()
                    return
                delay = self._backoff(failures - 1) if error else min(pause, self._job.poll_seconds)
                moved = self._changed.wait_for(lambda w=window: w is not self._window or not self._following, delay)  # type: ignore[misc]
                pause = 0.01 if moved else min(pause * 1.5, HEARTBEAT_SECONDS)

    def _backoff(self, attempt: int) -> float:
        return min(self._job.retry_seconds * 2 ** min(attempt, 20), max(self._job.retry_seconds, 30))

    def _start_loader(self) -> None:
        if self._loader is None:
            self._loader = spawn(f"loader-{self.name}", self._keep_loading)

    def _keep_loading(self) -> None:
        """Loads the earliest detected epoch until there is none; an idle container has no thread."""
        while True:
            with self._changed:
                todo = [s for s in self._ring.values() if s.status is DatasetStatus.DETECTED and not s.error]
                if not todo:
                    self._loader = None
                    return
                slot = min(todo, key=lambda slot: slot.epoch)
                slot.status = DatasetStatus.DOWNLOADING
                self._record(slot, "downloading")
            self._load(slot)

    def _load(self, slot: _Slot) -> None:
        for attempt in range(self._job.retries + 1):
            loaded, error, final = None, "", attempt == self._job.retries
            try:
                loaded = EpochReader(self._job, self.name, self.source, slot.epoch, slot.files, slot.dropped).read()
            except Cancelled:
                return
            except BaseException as failure:  # a user's converter may even call sys.exit
                error = str(failure) if isinstance(failure, ProfnbError) else repr(failure)
                final |= isinstance(failure, Refused)
            with self._changed:
                if slot.dropped.is_set():
                    return
                if loaded:
                    slot.loaded, slot.status = loaded, DatasetStatus.READY
                    return self._record(slot, "ready")
                if final:
                    slot.error, slot.status = error, DatasetStatus.DETECTED
                    logger.error("%s could not be read: %s", self._title(slot.epoch), error)
                    return self._record(slot, "failed", error=error)
                self._record(slot, "retry", error=error)
            if slot.dropped.wait(self._backoff(attempt)):
                return

    def _is_ready(self, epoch: int) -> bool:
        """Raises whatever keeps the epoch from ever becoming ready."""
        self.check_open()
        if self._listing_error:
            raise EpochError(self._listing_error)
        slot = self._slot(epoch)
        if slot and slot.error:
            self.fetch(epoch)
        if slot is None and epoch not in self._window:
            raise EpochError(f"{self._title(epoch)} left the window: another thread asked for a different epoch.")
        return bool(slot and slot.loaded)

    def _obstacle(self, epoch: int) -> str:
        if slot := self._slot(epoch):
            return f"is still being read ({slot.share['files']} files, {slot.share['bytes']:,} bytes)"
        return f"lacks {self._lacking[1]}" if self._lacking[0] == epoch else "is still being listed"


def wait_for(
    containers: Sequence[DatasetContainer], epoch: int, timeout: float | None, stop: int | None = None
) -> list[Records]:
    """The epoch's records from each container of one dataset. Nothing from `stop` on is prefetched."""
    deadline = time.monotonic() + (math.inf if timeout is None else seconds("timeout", timeout))
    containers[0].check_open()
    changed = containers[0]._changed
    with changed:
        for container in containers:
            container._request(epoch, stop, follow=True)
        while late := [container for container in containers if not container._is_ready(epoch)]:
            if (left := deadline - time.monotonic()) <= 0:
                causes = "; ".join(f"{each._title(epoch)} {each._obstacle(epoch)}" for each in late)
                raise EpochTimeout(f"Not ready after {timeout} s: {causes}.")
            changed.wait(min(left, 1))
        return [records for container in containers if (records := container.fetch(epoch)) is not None]


def finish_all(containers: Sequence[DatasetContainer]) -> None:
    for container in containers:
        container._finish()


def close_all(containers: Sequence[DatasetContainer]) -> None:
    threads = []
    for container in (each for each in containers if not each._is_forked):
        with container._changed:
            for slot in list(container._ring.values()):
                container._drop(slot, quietly=True)
            if container._window:
                container._job.log.record(container.name, container._window.start, "closed")
            if not container._closed:
                threads += [container._loader, container._detector]
            container._closed, container._following, container._window = True, False, range(0)
            container._changed.notify_all()
    deadline = time.monotonic() + CLOSE_SECONDS
    for thread in threads:
        if thread and thread is not threading.current_thread():
            thread.join(max(deadline - time.monotonic(), 0))


_containers: weakref.WeakSet[DatasetContainer] = weakref.WeakSet()
atexit.register(lambda: close_all(list(_containers)))
