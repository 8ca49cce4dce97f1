"""Reading a window's detected epochs in the background, one after the other."""

from __future__ import annotations

import threading

from profnb.epochs.errors import Refused
from profnb.epochs.reader import EpochReader
from profnb.epochs.threads import Cancelled, spawn
from profnb.epochs.window import DatasetStatus, Slot, Window
from profnb.errors import ProfnbError


class Loader:
    """It has a thread only while there is something to read."""

    def __init__(self, window: Window) -> None:
        self._window, self._job = window, window.job
        self.thread: threading.Thread | None = None

    def start(self) -> None:
        """The caller holds the lock."""
        if self.thread is None:
            self.thread = spawn(f"loader-{self._window.name}", self._run)

    def _run(self) -> None:
        while slot := self._take():
            self._load(slot)

    def _take(self) -> Slot | None:
        with self._job.changed:
            for slot in self._window.slots():
                if slot.status is DatasetStatus.DETECTED and not slot.error:
                    slot.status = DatasetStatus.DOWNLOADING
                    self._window.announce(slot, "downloading")
                    return slot
            self.thread = None
            return None

    def _load(self, slot: Slot) -> None:
        window, job = self._window, self._job
        for attempt in range(job.retries + 1):
            loaded, error = None, ""
            is_last = attempt == job.retries
            try:
                loaded = EpochReader(job, window.name, window.source, slot.epoch, slot.files, slot.dropped).read()
            except Cancelled:
                return
            except BaseException as failure:  # a user's converter may even call sys.exit
                error = str(failure) if isinstance(failure, ProfnbError) else repr(failure)
                is_last |= isinstance(failure, Refused)
            with job.changed:
                if slot.dropped.is_set():
                    return
                if loaded:
                    slot.loaded, slot.status = loaded, DatasetStatus.READY
                    window.announce(slot, "ready")
                    return
                if is_last:
                    window.fail(slot, error)
                    return
                window.announce(slot, "retry", error=error)
            if slot.dropped.wait(job.backoff(attempt)):
                return
