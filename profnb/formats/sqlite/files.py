"""Reading a SQLite file without leaving a trace beside it."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from profnb.errors import ProfnbError

MAGIC = b"SQLite format 3\0"


def wal_of(path: Path) -> Path:
    real = path.resolve() if path.is_symlink() else path
    return real.with_name(real.name + "-wal")


def _size(path: Path) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(100)


def is_sqlite(path: Path) -> bool:
    try:
        return _header(path).startswith(MAGIC)
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> ProfnbError:
    return ProfnbError(f"{path} cannot be read ({error.strerror}). Check the path and its permissions.")


def is_wal_mode(path: Path) -> bool:
    return _header(path)[18:19] == b"\2"


def damaged(path: Path, error: Exception) -> ProfnbError:
    return ProfnbError(f"{path} is damaged ({error}). Copy it again, export it again, or leave it out.")


def check(path: Path) -> None:
    """Refuse what is not a whole SQLite file."""
    header, size = _header(path), _size(path)
    if not header.startswith(MAGIC):
        what = "is not a SQLite file" if size else "is empty"
        raise ProfnbError(f"{path} {what}. Copy it again, or export the profile again.")
    page_size = int.from_bytes(header[16:18], "big")
    expected = (65536 if page_size == 1 else page_size) * int.from_bytes(header[28:32], "big")
    if size < max(expected, 512) and not _size(wal_of(path)):
        raise ProfnbError(
            f"{path} is truncated: it has {size:,} of {max(expected, 512):,} bytes. "
            "Copy it again, or wait until the profiler has written it."
        )
    journal = path.with_name(path.name + "-journal")
    if _size(journal) and any(_header(journal)[:8]):
        raise ProfnbError(
            f"{path} is still being written, or its export was cut short ({journal.name} lies beside it). "
            "Wait for the export, or run it again."
        )


def snapshot(path: Path, copy: Path) -> None:
    """Copy a database with its write-ahead log, into one plain file."""
    shutil.copyfile(path, copy)
    if _size(wal_of(path)):
        shutil.copyfile(wal_of(path), wal_of(copy))
    with closing(sqlite3.connect(copy)) as db:
        db.execute("PRAGMA journal_mode = DELETE")


def connect(path: Path) -> sqlite3.Connection:
    """Takes no lock and ignores a write-ahead log."""
    db = sqlite3.connect(path.absolute().as_uri() + "?immutable=1", uri=True)
    db.text_factory = lambda raw: raw.decode(errors="replace")
    return db


@contextmanager
def peek(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection that sees every committed row."""
    if not _size(wal_of(path)):
        with closing(connect(path)) as db:
            yield db
        return
    with tempfile.TemporaryDirectory(prefix="profnb-") as folder:
        copy = Path(folder, "snapshot.db")
        snapshot(path, copy)
        with closing(connect(copy)) as db:
            yield db


@contextmanager
def inspected(path: Path) -> Iterator[sqlite3.Connection]:
    """`peek`, for a file that may be anything. Every failure is explained."""
    try:
        check(path)
        with peek(path) as db:
            yield db
    except (sqlite3.Error, UnicodeDecodeError) as error:  # the latter where SQLite's message quotes the damage
        raise damaged(path, error) from error
    except OSError as error:
        raise unreadable(path, error) from error


def read(db: sqlite3.Connection, query: str) -> list[Any]:
    """The rows of a query; none if this version of the format lacks its table or a column."""
    try:
        return db.execute(query).fetchall()
    except sqlite3.OperationalError as error:
        if not str(error).startswith(("no such column", "no such table")):
            raise
        return []


def has_rows(db: sqlite3.Connection, table: str) -> bool:
    return bool(read(db, f"SELECT 1 FROM {table} LIMIT 1"))


def table_names(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
