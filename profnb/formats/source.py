"""What is known about a capture before any table is read, and what a reader of it offers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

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
    shared: bool = False  # the file holds other devices too
    recorded_rank: int | None = None
    host: str | None = None
    host_id: str | None = None
    chip: str | None = None
    level: str | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    taken: str = ""  # the time in the folder's or file's name, in digits
    no_times: str = ""  # why the start times are unknown, if they are
    roles: tuple[str, ...] = ()  # for text, what each of `files` is
    form: str = ""  # equal for databases that can be read as one table; empty if this must be read alone

    @property
    def has_unix_clock(self) -> bool:
        return (self.end_ns or self.start_ns or 0) > UNIX_CLOCK_NS


class Problem(NamedTuple):
    """Input that could not be used."""

    path: Path
    reason: str


class Workspace(Protocol):
    """What the store lends a reader."""

    interrupted: bool  # for long work outside `connection` to check

    @property
    def connection(self) -> DuckDBPyConnection: ...

    def rows(self, query: str, /, **params: Any) -> list[tuple[Any, ...]]:
        """Run a query, which may name the rank's model tables."""

    def scratch(self, name: str, write: Callable[[Path], object]) -> Path:
        """A cached file that depends on the source's files alone; `write` makes it if it is absent."""


class Reader(Protocol):
    def select(self, part: str) -> str | None:
        """SQL for a recorded table (`kernel`) or part (`kernel.detail`); None if there is nothing.

        It may name other model tables. Columns left out are NULL. A row whose times are unusable
        has a NULL `dur_ns`: it is counted and hidden. A reader of several ranks adds `rank`.
        """

    def recover(self, error: Exception) -> bool:
        """Prepare for another try after a failed read. False if there is no point."""

    def close(self) -> None: ...
