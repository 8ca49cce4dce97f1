"""The disposable cache: private, published by rename, capped in size."""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import re
import shutil
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import platformdirs

from profnb.errors import ProfnbError, ProfnbWarning

DEFAULT_LIMIT = "20GB"
ENTRY = re.compile(r"[0-9a-f]{32}")
SPILL = "spill"  # holds a folder for each process whose queries outgrow memory
ABANDONED_AFTER_S = 24 * 3600
UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


def parse_size(text: str, what: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(I?)B?", str(text).strip().upper())
    if not match:
        raise ProfnbError(f"{what}={text!r} is not a size. Write it like '2GB' or '500MB'.")
    unit = 1024 ** list(UNITS).index(match[2]) if match[3] else UNITS[match[2]]
    return int(float(match[1]) * unit)


@functools.cache
def code_version(*packages: str) -> str:
    """A hash of the code that makes cached files, so that no release reads another's."""
    root = Path(__file__).parents[1]
    files = sorted(file for package in packages for file in (root / package).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def _seal(size: int) -> int:
    """A published file's modification time is set from its size, so any later write or cut shows."""
    return 10**9 + size % 10**8 * 2


def is_intact(path: Path) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return status.st_mtime == _seal(status.st_size)


def touch(folders: Iterable[Path]) -> None:
    """Mark entries as recently used."""
    for folder in folders:
        with suppress(OSError):
            os.utime(folder)


class Entry(NamedTuple):
    used: float
    size: int
    path: Path


@dataclass(frozen=True)
class Cache:
    root: Path
    limit: int

    @staticmethod
    def default() -> Cache:
        root = Path(os.environ.get("PROFNB_CACHE") or platformdirs.user_cache_dir("profnb")).expanduser().absolute()
        limit = parse_size(os.environ.get("PROFNB_CACHE_LIMIT", DEFAULT_LIMIT), "PROFNB_CACHE_LIMIT")
        with suppress(OSError):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not root.is_dir() or not os.access(root, os.W_OK):
            message = f"The cache folder {root} is not writable, so a temporary one is used. Set PROFNB_CACHE."
            warnings.warn(message, ProfnbWarning, stacklevel=4)
            root = _temporary_root()
        return Cache(root, limit)

    def folder(self, key: str) -> Path:
        """The entry for a key, and for this code."""
        return self.root / digest(key, code_version("model", "formats", "store", "query", "topics"))

    def publish(self, path: Path, write: Callable[[Path], object]) -> Path:
        """Make `path`, a file in an entry's folder, unless it is there and intact."""
        if is_intact(path):
            return path
        draft = path.with_name(f"{uuid.uuid4().hex}.draft")
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            write(draft)
            os.utime(draft, (time.time(), _seal(draft.stat().st_size)))
            _put_in_place(draft, path)
        finally:
            with suppress(OSError):
                draft.unlink()
        return path

    def was_lost(self, error: Exception) -> bool:
        """Whether an error is about a cached file, which is then removed so that another try rebuilds it."""
        files = re.findall(r"[0-9a-f]{32}[/\\][\w.+@-]+\w", str(error))
        for file in files:
            with suppress(OSError):
                (self.root / file).unlink()
        return bool(files) and "No space" not in str(error)

    def entries(self) -> list[Entry]:
        """Least recently used first. Nothing else in the folder is ever counted or removed."""
        found = []
        for folder in self.root.iterdir() if self.root.is_dir() else ():
            if ENTRY.fullmatch(folder.name):
                with suppress(OSError):  # another process may be evicting it
                    found.append(Entry(folder.stat().st_mtime, _sweep(folder), folder))
        return sorted(found)

    def trim(self, keep: Callable[[], Collection[Path]] = set) -> None:
        """Remove the least recently used entries beyond the limit, but none of those that `keep` gives."""
        for folder in (self.root / SPILL).glob("*"):
            with suppress(OSError):
                if ENTRY.fullmatch(folder.name) and folder.stat().st_mtime < time.time() - ABANDONED_AFTER_S:
                    shutil.rmtree(folder)
        entries = self.entries()
        excess = sum(entry.size for entry in entries) - self.limit
        kept = keep() if excess > 0 else ()
        for entry in entries:
            if excess > 0 and entry.path not in kept:
                shutil.rmtree(entry.path, ignore_errors=True)
                excess -= entry.size

    def clear(self) -> None:
        Cache(self.root, -1).trim()


def _put_in_place(draft: Path, path: Path) -> None:
    """The first writer wins: DuckDB opens a file several times, so one that is replaced in use reads as garbage."""
    try:
        os.link(draft, path)
    except OSError:  # it exists, or the file system has no links
        if not is_intact(path):
            os.replace(draft, path)


def _sweep(folder: Path) -> int:
    """The size of an entry, after removing what killed processes left in it."""
    size = 0
    for file in os.scandir(folder):
        status = file.stat()
        if ".draft" in file.name and status.st_ctime < time.time() - ABANDONED_AFTER_S:
            os.unlink(file)
        else:
            size += status.st_size
    return size


@functools.cache
def _temporary_root() -> Path:
    root = tempfile.mkdtemp(prefix="profnb-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return Path(root)
