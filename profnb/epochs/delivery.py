"""Handing an epoch's records to the trainer, provided that its slices still are what was read.

Workers do not talk to each other: each lists the slices and works out its own share. So each lists them again just
before it hands the records over, and once more when the trainer is through with them. If two workers got different
files, the change came between their two deliveries, and the one that delivered first finds it before it moves on.
"""

from __future__ import annotations

from profnb.epochs.changes import Change, changes_since, recent_latecomer
from profnb.epochs.detector import Detector
from profnb.epochs.errors import DatasetClosed, EpochError
from profnb.epochs.listing import Listing
from profnb.epochs.records import Records
from profnb.epochs.settings import warn
from profnb.epochs.threads import Cancelled
from profnb.epochs.window import Slot, Window
from profnb.errors import ProfnbError


class Delivery:
    """The checks list directories, so call them without the lock."""

    def __init__(self, window: Window, detector: Detector) -> None:
        self._window = window
        self._job = window.job
        self._detector = detector
        self._in_use: dict[int, list[Listing]] = {}  # what each delivered epoch was read from
        self._accepted: set[int] = set()

    def accept_as_it_is(self, epoch: int) -> None:
        """The user vouches for the epoch's files as they are now. The caller holds the lock."""
        self._in_use.pop(epoch, None)
        self._accepted.add(epoch)

    def check_before(self, slot: Slot) -> bool:
        """Whether the slot can be handed over. If not, it has been marked as failed, or dropped to be read again."""
        try:
            listings = self._list_again(slot.epoch)
            changes = self._changes(slot.listings, listings)
            if loss := next((change for change in changes if change.is_loss), None):
                raise ProfnbError(f"{loss.description} after its slice was done. If that is meant, call retry(epoch).")
            if self._job.world_size > 1 and slot.epoch not in self._accepted:
                _refuse_latecomers(listings)
        except DatasetClosed:
            return False
        except ProfnbError as error:
            with self._job.changed:
                if not slot.dropped.is_set():
                    self._window.fail(slot, str(error))
            return False
        if not changes:
            return True
        with self._job.changed:
            if not slot.dropped.is_set():
                self._window.drop(slot)
                self._detector.resume(follow=False)
        warn(f"{self._window.title(slot.epoch)} is read again: {changes[0].description}.")
        return False

    def hand_over(self, slot: Slot) -> Records:
        """The records of a slot that has loaded, or the error of one that has failed. The caller holds the lock."""
        title = self._window.title(slot.epoch)
        is_first = not slot.fetched
        slot.fetched = True
        if slot.loaded is None:
            raise EpochError(f"{title} could not be read: {slot.error}")
        records, rejected = slot.loaded
        self._in_use[slot.epoch] = slot.listings
        if is_first:
            self._window.announce(slot, "fetched")
            if rejected:
                warn(f"{title}: {records.skipped:,} line(s) skipped, such as {rejected}")
        return records

    def epochs_in_use(self) -> list[int]:
        with self._job.changed:
            return list(self._in_use)

    def check_after(self, epoch: int) -> None:
        """Raises an EpochError, once, if the epoch's slices have changed since its records were handed over."""
        with self._job.changed:
            delivered = self._in_use.pop(epoch, None)
        if delivered is None:
            return
        title = self._window.title(epoch)
        try:
            changes = self._changes(delivered, self._list_again(epoch))
        except DatasetClosed:
            return
        except ProfnbError as error:
            raise EpochError(f"{title} could not be checked for files that came late: {error}") from None
        if not changes:
            return
        with self._job.changed:
            if slot := self._window.slot(epoch):
                self._window.drop(slot)
            self._window.log(epoch, "failed", error=changes[0].description)
        raise EpochError(
            f"{title} changed after its records were delivered: {changes[0].description}. Records may be missing or "
            "repeated. Go back to the last checkpoint, and have the producer write the done file last."
        )

    def _list_again(self, epoch: int) -> list[Listing | None]:
        attempt = 0
        while True:
            try:
                return self._detector.list_epoch(epoch, self._window.closed)
            except Cancelled:
                raise DatasetClosed from None
            except ProfnbError:
                if attempt == self._job.retries:
                    raise
            if self._window.closed.wait(self._job.backoff(attempt)):
                raise DatasetClosed
            attempt += 1

    def _changes(self, earlier: list[Listing], current: list[Listing | None]) -> list[Change]:
        """Clearing away data that has been read is no change, unless it shifts the other workers' shares."""
        changes: list[Change] = []
        for before, now in zip(earlier, current, strict=True):
            if now and now.done:
                changes += changes_since(before, now, count_removed=self._job.world_size > 1)
        return changes


def _refuse_latecomers(listings: list[Listing | None]) -> None:
    for listing in listings:
        if listing and listing.done and (file := recent_latecomer(listing)):
            raise ProfnbError(
                f"{listing.path_of(file.name)} arrived after its slice's done file, so another worker may have "
                f"shared out the files without it. Once the slice is whole, touch {listing.done.name} and restart "
                "all workers."
            )
