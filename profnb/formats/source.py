"""What is known about a capture before any table is read."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

Stamp = tuple[tuple[int, ...], ...]
UNIX_CLOCK_NS = 10**17


def stamp(files: Iterable[Path | str]) -> Stamp:
    """Changes whenever one of the files does. An empty file counts as absent."""
    found = []
    for file in files:
        try:
            status = os.stat(file)
        except OSError:
            status = None
        found.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status and status.st_size else ())
    return tuple(found)


@dataclass(frozen=True)
class Source:
    """One device's share of a capture file or folder."""

    path: Path
    format: str
    files: tuple[Path, ...]  # all that is read
    stamp: Stamp  # of `files`, taken before reading them
    folder: Path  # the rank folder, or the file itself if it lies loose
    tables: frozenset[str]  # the recorded model tables that it can fill
    device: int | None = None
    shared: bool = False  # the file holds other ranks too
    recorded_rank: int | None = None
    host: str | None = None
    host_id: str | None = None
    chip: str | None = None
    level: str | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    taken: str = ""  # the time in the folder's or file's name, in digits
    platform: str = "ascend"  # a key of `model.platforms.PLATFORMS`
    presumes_tables: bool = False  # the file is too large to look through, so some of `tables` may prove empty
    no_times: str = ""  # why the start times are unknown, if they are
    roles: tuple[str, ...] = ()  # what each of `files` is, in its format's words
    lacking: tuple[str, ...] = ()  # files that the profiler wrote with these options, but that are absent
    steps: tuple[int, ...] = ()  # the lowest and highest profiler step number seen on opening; () if none
    job_size: int | None = None  # the recorded number of ranks in the job
    has_other_devices: bool = False  # a database with tasks of other devices, whether ranks or not
    process: int | None = None  # where one file holds several, which may give one number to different devices
    slow_tables: tuple[str, ...] = ()  # those that need a large file parsed, though `kernel` does not
    is_complete: bool = False  # no other export in its rank folder could hold more, so none is looked into
    stands_alone: bool = False  # other captures in its folder are not exports of the same one
    form: str = ""  # equal for databases that can be read as one table; empty if this must be read alone

    @property
    def has_unix_clock(self) -> bool:
        return (self.end_ns or self.start_ns or 0) > UNIX_CLOCK_NS

    def paths(self, role: str) -> list[Path]:
        return [path for path, its in zip(self.files, self.roles, strict=False) if its == role]


class Problem(NamedTuple):
    """Input that could not be used."""

    path: Path
    reason: str
