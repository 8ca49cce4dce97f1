"""The record of state changes: in memory, and in a JSON Lines file that another process can follow."""

from __future__ import annotations

import glob
import json
import logging
import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from profnb.epochs.settings import warn
from profnb.errors import ProfnbError

FORMAT, VERSION = "profnb.epochs", 1
HEARTBEAT_SECONDS = 30  # a trainer that waits for data says so this often
KEPT_IN_MEMORY = 200_000
LONGEST_LINE = 16 << 20

_REQUIRED = {"time_ns": int, "run": str, "source": str, "rank": int, "world_size": int, "epoch": int, "event": str}
_COUNTS = ("files", "bytes", "records", "skipped")
_OPTIONAL = {**dict.fromkeys(_COUNTS, int), "error": str, "done_ns": list}
COLUMNS = [*_REQUIRED, *_COUNTS, "error"]

Event = dict[str, Any]
logger = logging.getLogger("profnb.epochs")


class EventLog:
    """Collects one worker's events. `{rank}` in `path` gives each worker a file of its own."""

    def __init__(self, path: str | os.PathLike | None, rank: int, world_size: int) -> None:
        self._identity = {"run": uuid.uuid4().hex[:8], "rank": rank, "world_size": world_size}
        self._events: deque[Event] = deque(maxlen=KEPT_IN_MEMORY)
        self._lock, self._count = threading.RLock(), 0  # a container that is collected meanwhile records too
        self._followed = None if path is None else LogReader(path)
        self._path = None if self._followed is None else Path(self._followed.pattern.replace("{rank}", str(rank)))
        self._opened = self._torn = False

    def watch(self, path: str | os.PathLike) -> None:
        self._followed = LogReader(path)

    def record(self, source: str, epoch: int, event: str, **details: Any) -> None:
        with self._lock:
            entry = {"time_ns": time.time_ns(), **self._identity, "source": source, "epoch": epoch, "event": event}
            if self._path:
                self._append(self._path, json.dumps({"format": FORMAT, "version": VERSION, **entry, **details}))
            self._events.append(entry | details)
            self._count += 1

    def _append(self, path: Path, line: str) -> None:
        try:
            if not self._opened:
                path.parent.mkdir(parents=True, exist_ok=True)
                _refuse_other_file(path)
            with open(path, "a+b", buffering=0) as file:
                if (self._torn or not self._opened) and file.tell():
                    file.seek(-1, os.SEEK_END)
                    if file.read(1) != b"\n":
                        line = f"\n{line}"
                file.write(f"{line}\n".encode())
            self._opened, self._torn = True, False
        except OSError as error:
            if not self._opened:
                raise ProfnbError(f"Cannot write the log {path}: {error.strerror}. Choose another `log`.") from None
            if not self._torn:  # a full disk must not stop training
                logger.warning("Cannot write the log %s: %s", path, error.strerror)
            self._torn = True

    def entries(self) -> list[Event]:
        """The events in the log, from all its workers and runs, or else those in memory; oldest first."""
        if self._followed:
            return self._followed.entries()
        with self._lock:
            return list(self._events)

    def absent(self) -> str | None:
        """The path of the log that is followed, while there is no such file."""
        return self._followed.pattern if self._followed and not self._followed.paths() else None

    def revision(self) -> int:
        """A number that changes when there are new events."""
        return self._followed.update() if self._followed else self._count


def _refuse_other_file(path: Path) -> None:
    if path.is_file():
        start = json.dumps({"format": FORMAT})[:-1].encode()
        with open(path, "rb") as file:
            if not start.startswith(file.read(len(start))):
                raise ProfnbError(f"{path} exists and is not an epochs log. Choose another `log`.")


class LogReader:
    """Follows a log as it grows, reading each line once. `{rank}` in the path stands for every worker."""

    def __init__(self, path: str | os.PathLike) -> None:
        if "://" in os.fspath(path):
            raise ProfnbError("The log must be a local or mounted path, not a URL.")
        self.pattern = os.path.abspath(os.path.expanduser(path))
        self._files: dict[str, tuple[int, int, list[Event]]] = {}  # inode, bytes read, events
        self._lock, self._revision = threading.Lock(), 0

    def paths(self) -> list[str]:
        return sorted(glob.glob(glob.escape(self.pattern).replace("{rank}", "[0-9]*")))

    def update(self) -> int:
        with self._lock:
            for path in self.paths():
                try:
                    self._read(path)
                except OSError as error:
                    raise ProfnbError(f"Cannot read the log {path}: {error.strerror}.") from None
            return self._revision

    def entries(self) -> list[Event]:
        self.update()
        with self._lock:
            events = [event for _, _, events in self._files.values() for event in events]
        return sorted(events, key=lambda event: event["time_ns"])

    def _read(self, path: str) -> None:
        stat = os.stat(path)
        inode, offset, events = self._files.get(path, (stat.st_ino, 0, []))
        if inode != stat.st_ino or stat.st_size < offset:  # replaced
            offset, events = 0, []
        if stat.st_size == offset and path in self._files:
            return
        fresh, damaged = [], 0
        with open(path, "rb") as file:
            file.seek(offset)
            while line := file.readline(LONGEST_LINE):
                event = _parse(path, line)
                if event is None and not line.endswith(b"\n") and len(line) < LONGEST_LINE:
                    break  # still being written
                offset += len(line)
                if event:
                    fresh.append(event)
                elif line.strip():
                    damaged += 1
                    if damaged > 100 and not (events or fresh):
                        break
        if damaged and not (events or fresh):
            raise ProfnbError(f"{path} is not an epochs log. Give the path that the trainer passed as `log`.")
        self._files[path] = (stat.st_ino, offset, events + fresh)
        if fresh or not offset:
            self._revision += 1
        if damaged:
            warn(f"{path}: {damaged} damaged line(s) left out.")


def _parse(path: str, line: bytes) -> Event | None:
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(event, dict) or event.get("format") != FORMAT:
        return None
    if event.get("version") != VERSION:
        raise ProfnbError(f"{path} is a version {event.get('version')} log; this profnb reads {VERSION}. Upgrade it.")
    has_required = all(type(event.get(key)) is kind for key, kind in _REQUIRED.items())
    optional_fit = all(type(event[key]) is kind for key, kind in _OPTIONAL.items() if key in event)
    return event if has_required and optional_fit else None


def event_frame(events: Iterable[Event]) -> pd.DataFrame:
    """One row per state change.

    Columns:
        time_ns: wall clock, in Unix time.
        run: tells one life of a process from the next.
        source, rank, world_size, epoch: whose change it is.
        event: requested, waiting, detected, downloading, retry, failed, ready, fetched, finished, dropped or closed.
        files, bytes: this worker's share on disk.
        records, skipped: what it held.
        error: why a read failed.
    """
    frame = pd.DataFrame(list(events), columns=COLUMNS)
    whole_numbers = {key: "int64" for key, kind in _REQUIRED.items() if kind is int}
    return frame.astype(whole_numbers | dict.fromkeys(_COUNTS, "Int64") | {"error": "string"})


def read_log(path: str | os.PathLike) -> pd.DataFrame:
    """The events of a trainer's log, as `Dataset.events` gives them."""
    reader = LogReader(path)
    if not reader.paths():
        raise ProfnbError(f"There is no log at {path}. Give the path that the trainer passed as `log`.")
    return event_frame(reader.entries())
