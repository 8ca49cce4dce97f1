"""How a slice differs from an earlier listing of it, and which of its files came after its done file."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Iterator
from typing import NamedTuple

from profnb.epochs.folder import Entry
from profnb.epochs.listing import Listing

#: A file that has not changed for this long is taken to be as it will stay.
SETTLED_NS = 600 * 10**9
#: File times are no finer than the kernel's clock tick.
_TICK_NS = 10 * 10**6


class Change(NamedTuple):
    description: str
    is_loss: bool  # listing the slice again would give fewer records


def changes_since(before: Listing, now: Listing, *, count_removed: bool) -> Iterator[Change]:
    earlier = {file.name: file for file in before.files}
    for file in now.files + now.copying:
        old = earlier.pop(file.name, None)
        if old is None:
            yield Change(f"{now.path_of(file.name)} arrived after its slice's done file", is_loss=False)
        elif file.size != old.size:
            description = f"{now.path_of(file.name)} went from {old.size:,} to {file.size:,} bytes"
            yield Change(description, is_loss=file.size < old.size)
        elif file.mtime_ns != old.mtime_ns:
            yield Change(f"{now.path_of(file.name)} was written again", is_loss=False)
    if count_removed:
        for name in earlier:
            yield Change(f"{now.path_of(name)} was removed", is_loss=True)


def is_settled(file: Entry) -> bool:
    """False for a file of unknown age."""
    touched_ns = file.ctime_ns or file.mtime_ns
    return touched_ns is not None and time.time_ns() - touched_ns > SETTLED_NS


def recent_latecomer(listing: Listing) -> Entry | None:
    """A file that joined the others after the done file, so lately that another worker may not have seen it.

    If every file is newer than the done file, the slice is a copy that was made in alphabetical order.
    """
    for clock in ("mtime_ns", "ctime_ns"):  # moving a file into the slice keeps its mtime
        done_ns = getattr(listing.done, clock)
        if done_ns is None:
            continue
        deadline_ns = done_ns + _TICK_NS
        late = [file for file in listing.files if (getattr(file, clock) or 0) > deadline_ns]
        if len(late) == len(listing.files):
            continue
        for file in late:
            if not is_settled(file) and _may_be_new(listing, file, deadline_ns):
                return file
    return None


def _may_be_new(listing: Listing, file: Entry, since_ns: int) -> bool:
    """A file that was only corrected in place leaves its directory's time as it was."""
    directory_ns = listing.root.directory_mtime_ns(posixpath.join(listing.directory, posixpath.dirname(file.name)))
    return directory_ns is None or directory_ns > since_ns
