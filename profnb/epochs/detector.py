"""Finding out which of a window's epochs are complete on disk."""

from __future__ import annotations

import threading
import time

from profnb.epochs.changes import SETTLED_NS, is_settled
from profnb.epochs.errors import EpochError
from profnb.epochs.events import HEARTBEAT_SECONDS
from profnb.epochs.folder import Folder
from profnb.epochs.listing import Listing
from profnb.epochs.loader import Loader
from profnb.epochs.schedule import slice_starts
from profnb.epochs.settings import warn
from profnb.epochs.threads import in_parallel, spawn
from profnb.epochs.window import Window
from profnb.errors import ProfnbError

FIRST_PAUSE_SECONDS = 0.01


class Detector:
    """Hands complete epochs to the loader: when asked to or, while it follows, from a thread of its own.

    Attributes:
        following: a trainer waits or trains, so new data is looked for.
        error: why the first wanted epoch cannot be listed, once the retries are used up.
    """

    def __init__(self, window: Window, loader: Loader) -> None:
        self._window = window
        self._loader = loader
        self._source = window.source
        self._job = window.job
        self.layout = self._source.layout(self._job.schedule.time_zone_seconds)
        self.thread: threading.Thread | None = None
        self.following = False
        self.error = ""
        self._lacking = (-1, "")  # the epoch that detection stopped at, and why
        self._last_logged = 0.0  # when the log last heard that the trainer wants data

    def slices(self, epoch: int) -> list[tuple[Folder, str]]:
        """Root and directory of each slice that the epoch owns: by root, then by time."""
        starts = slice_starts(epoch, self._job.schedule.epoch_seconds, self._source.slice_seconds)
        names = [name for _, name in self.layout.named(starts)]
        return [(root, name) for root in self._source.roots for name in names]

    def why_undetected(self, epoch: int) -> str:
        stopped_at, reason = self._lacking
        return reason if stopped_at == epoch else "is still being listed"

    def log_demand(self, epoch: int, event: str) -> None:
        self._last_logged = time.monotonic()
        self._window.log(epoch, event)

    def resume(self, *, follow: bool) -> None:
        """For after each request. The caller holds the lock."""
        self.error = ""
        self.following |= follow
        if self.following and self.thread is None and self._window.first_undetected() is not None:
            self.thread = spawn(f"detector-{self._window.name}", self._run)

    def detect(self) -> None:
        """Detects the wanted epochs in order, up to the first incomplete one. The lock is not held while listing."""
        window = self._window
        while True:
            with self._job.changed:
                if (epoch := window.first_undetected()) is None:
                    return
            try:
                found = self._complete_listings(epoch)
            except ProfnbError as error:
                if epoch != window.wanted.start:
                    return  # reported if it still fails when its turn comes
                window.log(epoch, "failed", error=str(error))
                raise EpochError(f"{window.title(epoch)} could not be listed: {error}") from None
            with self._job.changed:
                if found is None:
                    if epoch == window.wanted.start and time.monotonic() - self._last_logged > HEARTBEAT_SECONDS:
                        self.log_demand(epoch, "waiting")
                    return
                if epoch in window.wanted and not window.slot(epoch):
                    window.admit(epoch, found)
                    self._loader.start()

    def list_epoch(self, epoch: int, cancel: threading.Event | None = None) -> list[Listing | None]:
        """The listing of each of `slices`. `cancel` ends the wait for a remote file system."""
        threads = max(root.listing_threads for root in self._source.roots)
        if threads == 1:
            cancel = None
        return in_parallel(lambda place: self._source.list_slice(*place), self.slices(epoch), threads, cancel)

    def _complete_listings(self, epoch: int) -> list[Listing] | None:
        """The listings of the epoch's slices, or None while one of them is incomplete."""
        for root, directory in reversed(self.slices(epoch)):  # the last is the likeliest to be missing
            if reason := self._why_incomplete(root, directory):
                self._lacking = (epoch, reason)
                return None
        # A listing that ran while the producer was finishing may show the done file yet miss a data file.
        listings = self.list_epoch(epoch)
        complete = [listing for listing in listings if listing and listing.is_complete]
        if len(complete) < len(listings):
            return None
        if not any(listing.files for listing in complete) and any(listing.without_prefix for listing in complete):
            warn(f"{self._window.title(epoch)} is empty: no file starts with the prefix {self._source.prefix!r}.")
        return complete

    def _why_incomplete(self, root: Folder, directory: str) -> str | None:
        listing = self._source.list_slice(root, directory)
        if listing is None or listing.done is None:
            return f"lacks {root.join(directory.rstrip('/'))}/{self._source.done_file}"
        if not listing.copying:
            return None
        path = listing.path_of(listing.copying[0].name)
        if all(map(is_settled, listing.copying)):
            raise ProfnbError(
                f"{path} is an unfinished copy that has not changed for {SETTLED_NS // 60_000_000_000} minutes. "
                "Copy the file again, or give it its final name if it is whole."
            )
        return f"waits for the copy {path} to finish"

    def _run(self) -> None:
        window, job = self._window, self._job
        failures, pause = 0, FIRST_PAUSE_SECONDS

        def asked_again() -> bool:
            return window.wanted is not wanted  # each request makes a new range

        while True:
            wanted, error = window.wanted, ""
            try:
                self.detect()
            except Exception as failure:
                error = str(failure)
            failures = failures + 1 if error else 0
            with job.changed:
                if failures > job.retries and not asked_again():
                    self.error = error
                if self.error or not self.following or window.first_undetected() is None:
                    self.thread = None
                    job.changed.notify_all()
                    return
                delay = job.backoff(failures - 1) if error else min(pause, job.poll_seconds)
                woken = job.changed.wait_for(lambda: asked_again() or not self.following, delay)
                pause = FIRST_PAUSE_SECONDS if woken else min(pause * 1.5, HEARTBEAT_SECONDS)
