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

from profnb.epochs.delivery import Delivery
from profnb.epochs.detector import Detector
from profnb.epochs.errors import DatasetClosed, EpochError, EpochTimeout
from profnb.epochs.job import Job
from profnb.epochs.loader import Loader
from profnb.epochs.records import Records
from profnb.epochs.schedule import EpochLike
from profnb.epochs.settings import seconds
from profnb.epochs.source import Source
from profnb.epochs.window import DatasetStatus, Window
from profnb.errors import ProfnbError

CLOSE_SECONDS = 0.2  # then a thread that is stuck in a read is left behind


class DatasetContainer:
    """Keeps a window of one source's epochs in memory, filled by background threads. Thread-safe.

    Every method takes an epoch as an id, a datetime or a date string.
    """

    def __init__(self, name: str, source: Source, job: Job) -> None:
        self.name, self.source = name, source
        self._changed = job.changed
        self._epoch_id = job.schedule.epoch_id
        self._window = Window(name, source, job)
        self._loader = Loader(self._window)
        self._detector = Detector(self._window, self._loader)
        self._delivery = Delivery(self._window, self._detector)
        self.layout = self._detector.layout
        self._closed = False
        self._pid = 0  # of the process whose threads fill the window
        _containers.add(self)

    def __del__(self) -> None:
        with suppress(Exception):  # else its threads would go on, and a watcher would see it running for ever
            close_all([self])

    def __repr__(self) -> str:
        with self._changed:
            held = {slot.epoch: slot.status.name for slot in self._window.slots()}
        return f"<DatasetContainer {self.name!r}: {'closed' if self._closed else held or 'empty'}>"

    def __enter__(self) -> DatasetContainer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def epoch_data_path(self, epoch_id: EpochLike) -> list[str]:
        """The epoch's directories: by root, then by time. Touches no file system."""
        return [root.join(name) for root, name in self._detector.slices(self._epoch_id(epoch_id))]

    def epoch_data_status(self, epoch_id: EpochLike) -> DatasetStatus:
        """EMPTY unless the window holds the epoch. One that failed to load is DETECTED, and `fetch` says why."""
        with self._changed:
            slot = self._window.slot(self._epoch_id(epoch_id))
            return slot.status if slot else DatasetStatus.EMPTY

    def pre_detect_data(self, epoch_id: EpochLike) -> None:
        """Moves the window to start at the epoch, and has its complete epochs loaded, up to the first that is not."""
        epoch = self._epoch_id(epoch_id)
        self.check_open()
        self._check_delivered(except_epoch=epoch)
        self._request(epoch)
        self._detector.detect()

    def fetch(self, epoch_id: EpochLike) -> Records | None:
        """This worker's records if the epoch is READY, else None. It never waits for a read.

        The first call lists the slices again. If a file has come or grown since, it gives None and reads them anew.

        Raises:
            EpochError: the epoch could not be read. Asking for it again starts a new round of attempts.
        """
        epoch = self._epoch_id(epoch_id)
        with self._changed:
            slot = self._window.slot(epoch)
            if slot is None or not (slot.loaded or slot.error):
                return None
        if not self._is_current(epoch) and slot.dropped.is_set():
            self._detector.detect()
        with self._changed:
            return self._delivery.hand_over(slot) if slot.loaded or slot.error else None

    def wait(self, epoch_id: EpochLike, timeout: float | None = None) -> Records:
        """Blocks until the epoch is READY and fetches it. Later epochs of the window load as their data arrives."""
        return wait_for([self], self._epoch_id(epoch_id), timeout)[0]

    def retry(self, epoch_id: EpochLike) -> None:
        """Forgets the epoch and lists its directories afresh: for after a bad file was removed or replaced."""
        epoch, window = self._epoch_id(epoch_id), self._window
        self.check_open()
        with self._changed:
            if slot := window.slot(epoch):
                window.drop(slot)
            self._delivery.accept_as_it_is(epoch)
            first = window.wanted.start if epoch in window.wanted else epoch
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

    def _request(self, epoch: int, stop: int | None = None, *, follow: bool = False) -> None:
        window = self._window
        self.check_open()  # after a fork the lock may be held for good
        with self._changed:
            self.check_open()
            self._pid = os.getpid()
            moved = not window.wanted or epoch != window.wanted.start
            if moved or (follow and not self._detector.following):
                self._detector.log_demand(epoch, "requested")
            window.move(epoch, stop)
            if slot := window.slot(epoch):
                if slot.error and (moved or slot.fetched):  # a new round of attempts
                    slot.error, slot.fetched = "", False
                    self._loader.start()
                elif moved:
                    slot.fetched = False
            self._detector.resume(follow=follow)
            self._changed.notify_all()

    def _is_ready(self, epoch: int) -> bool:
        """Raises whatever keeps the epoch from ever becoming ready."""
        self.check_open()
        if self._detector.error:
            raise EpochError(self._detector.error)
        slot = self._window.slot(epoch)
        if slot and slot.error:
            self._delivery.hand_over(slot)
        if slot is None and epoch not in self._window.wanted:
            title = self._window.title(epoch)
            raise EpochError(f"{title} left the window: another thread asked for a different epoch.")
        return bool(slot and slot.loaded)

    def _is_current(self, epoch: int) -> bool:
        """Whether the epoch has loaded, from the files that its slices hold now. Call it without the lock."""
        with self._changed:
            slot = self._window.slot(epoch)
            if slot is None or not slot.loaded:
                return False
        return slot.fetched or self._delivery.check_before(slot)

    def _check_delivered(self, except_epoch: int | None = None) -> None:
        for epoch in self._delivery.epochs_in_use():
            if epoch != except_epoch:
                self._delivery.check_after(epoch)

    def _why_late(self, epoch: int) -> str:
        title = self._window.title(epoch)
        if slot := self._window.slot(epoch):
            return f"{title} is still being read ({len(slot.own_sizes)} files, {sum(slot.own_sizes):,} bytes)"
        return f"{title} {self._detector.why_undetected(epoch)}"

    def _finish(self) -> None:
        with self._changed:
            if self._detector.following:
                self._window.log(self._window.wanted.start, "finished")
            self._detector.following = False
            self._changed.notify_all()

    def _stop(self) -> list[threading.Thread]:
        """Closes it without waiting, and returns the threads that are about to end."""
        if self._closed or self._is_forked:
            return []
        with self._changed:
            self._closed, self._detector.following = True, False
            self._window.close()
            self._changed.notify_all()
            return [thread for thread in (self._loader.thread, self._detector.thread) if thread]


def wait_for(
    containers: Sequence[DatasetContainer], epoch: int, timeout: float | None, stop: int | None = None
) -> list[Records]:
    """The epoch's records from each container of one dataset. Nothing from `stop` on is prefetched."""
    deadline = time.monotonic() + (math.inf if timeout is None else seconds("timeout", timeout))
    for container in containers:
        container.check_open()
        container._check_delivered()
    changed = containers[0]._changed
    with changed:
        for container in containers:
            container._request(epoch, stop, follow=True)
    while True:
        with changed:
            while late := [container for container in containers if not container._is_ready(epoch)]:
                seconds_left = deadline - time.monotonic()
                if seconds_left <= 0:
                    causes = "; ".join(container._why_late(epoch) for container in late)
                    raise EpochTimeout(f"Not ready after {timeout} s: {causes}.")
                changed.wait(min(seconds_left, 1))
            slots = [slot for container in containers if (slot := container._window.slot(epoch))]
        if all(container._is_current(epoch) for container in containers):
            with changed:
                if all(slot.loaded for slot in slots):
                    return [each._delivery.hand_over(slot) for each, slot in zip(containers, slots, strict=True)]


def check_delivered(containers: Sequence[DatasetContainer], epoch: int) -> None:
    """The trainer is through with the epoch. Raises an EpochError if its files changed while it was in use."""
    for container in containers:
        if not container._is_forked:
            container._delivery.check_after(epoch)


def finish_all(containers: Sequence[DatasetContainer]) -> None:
    """The training loop is over, so nothing looks for new data any more."""
    for container in containers:
        if not container._is_forked:
            container._finish()


def close_all(containers: Sequence[DatasetContainer]) -> None:
    threads = [thread for container in containers for thread in container._stop()]
    deadline = time.monotonic() + CLOSE_SECONDS
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(max(deadline - time.monotonic(), 0))


_containers: weakref.WeakSet[DatasetContainer] = weakref.WeakSet()
atexit.register(lambda: close_all(list(_containers)))
