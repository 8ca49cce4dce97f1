"""The epochs of one source that are wanted, and those that are held."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from profnb.epochs.events import logger
from profnb.epochs.job import Job
from profnb.epochs.listing import DataFile, Listing
from profnb.epochs.reader import Loaded, file_readers
from profnb.epochs.source import Source


class DatasetStatus(IntEnum):
    EMPTY = 0
    DETECTED = 1
    DOWNLOADING = 2
    READY = 3


@dataclass(eq=False)
class Slot:
    """A detected epoch."""

    epoch: int
    listings: list[Listing]
    files: list[DataFile]  # of all workers
    own_sizes: list[int]  # of the files that this worker reads
    status: DatasetStatus = DatasetStatus.DETECTED
    loaded: Loaded | None = None
    error: str = ""
    fetched: bool = False  # the trainer has had the records, or the error
    dropped: threading.Event = field(default_factory=threading.Event)


class Window:
    """A ring of `prefetch` slots. A loaded epoch that is no longer wanted stays until its place is needed.

    Whoever reads or changes it holds `job.changed`.
    """

    def __init__(self, name: str, source: Source, job: Job) -> None:
        self.name, self.source, self.job = name, source, job
        self.wanted = range(0)  # empty before the first request, and after closing
        self.closed = threading.Event()
        self._ring: dict[int, Slot] = {}

    def title(self, epoch: int) -> str:
        return f"Epoch {epoch} ({self.job.schedule.start(epoch):%Y-%m-%d %H:%M}) of {self.name!r}"

    def _place(self, epoch: int) -> int:
        return epoch // self.job.schedule.epoch_seconds % self.source.prefetch

    def slot(self, epoch: int) -> Slot | None:
        slot = self._ring.get(self._place(epoch))
        return slot if slot and slot.epoch == epoch else None

    def slots(self) -> list[Slot]:
        """Earliest first."""
        return sorted(self._ring.values(), key=lambda slot: slot.epoch)

    def first_undetected(self) -> int | None:
        return next((epoch for epoch in self.wanted if not self.slot(epoch)), None)

    def move(self, epoch: int, stop: int | None) -> None:
        """Wants the epochs from this one on, but none from `stop` on. Unfinished reads of others are given up."""
        step = self.job.schedule.epoch_seconds
        end = epoch + self.source.prefetch * step
        self.wanted = range(epoch, end if stop is None else min(end, stop), step)
        for slot in self.slots():
            if slot.epoch not in self.wanted and not slot.loaded:
                self.drop(slot)

    def admit(self, epoch: int, listings: list[Listing]) -> None:
        if previous := self._ring.get(self._place(epoch)):
            self.drop(previous)
        files = [file for listing in listings for file in listing.data_files()]
        ranks = file_readers(self.source, files, self.job.world_size)
        own_sizes = [file.size for file, rank in zip(files, ranks, strict=True) if rank == self.job.rank]
        slot = Slot(epoch, listings, files, own_sizes)
        self._ring[self._place(epoch)] = slot
        if self.job.rank == 0:
            self.announce(slot, "detected", done_ns=[listing.done.mtime_ns for listing in listings if listing.done])
        else:
            self.announce(slot, "detected")

    def fail(self, slot: Slot, error: str) -> None:
        slot.loaded = None
        slot.error = error
        slot.status = DatasetStatus.DETECTED
        logger.error("%s could not be read: %s", self.title(slot.epoch), error)
        self.announce(slot, "failed", error=error)

    def drop(self, slot: Slot) -> None:
        self._free(slot)
        self.announce(slot, "dropped")

    def close(self) -> None:
        self.closed.set()
        for slot in self.slots():
            self._free(slot)
        if self.wanted:
            self.log(self.wanted.start, "closed")
        self.wanted = range(0)

    def _free(self, slot: Slot) -> None:
        del self._ring[self._place(slot.epoch)]
        slot.dropped.set()
        slot.loaded = None

    def log(self, epoch: int, event: str, **details: Any) -> None:
        self.job.log.record(self.name, epoch, event, **details)

    def announce(self, slot: Slot, event: str, **details: Any) -> None:
        """Logs a change of a slot, and wakes those who wait for one."""
        if slot.loaded:
            details |= {"records": len(slot.loaded.records), "skipped": slot.loaded.records.skipped}
        self.log(slot.epoch, event, files=len(slot.own_sizes), bytes=sum(slot.own_sizes), **details)
        self.job.changed.notify_all()
