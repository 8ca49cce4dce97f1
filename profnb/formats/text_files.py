"""Opening text files, plain or gzipped, and a quick look into large ones."""

from __future__ import annotations

import glob
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from profnb.errors import ProfnbError
from profnb.model.sqltext import literal

MAX_FILE_BYTES = 10**12
WHOLE_BYTES = 4 * 2**20  # a file up to this size is looked at in full
WINDOW_BYTES = 2**16
WINDOWS = 16
GZIP_MAGIC = b"\x1f\x8b"


class Look(NamedTuple):
    """A whole file, or windows spread over it. The first is its beginning."""

    windows: list[bytes]
    is_whole: bool
    has_end: bool


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == GZIP_MAGIC


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_FILE_BYTES:
                raise ProfnbError(f"{path} has {size:,} bytes; the limit is 1 TB a file. Profile fewer steps.")
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ProfnbError(
            f"{path} is a damaged or cut-off gzip file ({error}). Copy it again, or unpack what is left and open that."
        ) from error
    except OSError as error:
        raise ProfnbError(f"{path} cannot be read ({error.strerror}). Check the path and its permissions.") from error


def look(path: Path, *, ends_only: bool = False) -> Look:
    """A gzipped file has no windows but its beginning."""
    with opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        is_packed = isinstance(file, gzip.GzipFile)
        whole_bytes = 2 * WINDOW_BYTES if ends_only and not is_packed else WHOLE_BYTES
        if is_packed or size <= whole_bytes:
            start = file.read(whole_bytes + 1 if is_packed else size)
            if not start or start.isspace():
                raise ProfnbError(f"{path} is empty. Copy it again, or export the profile again.")
            is_whole = len(start) <= whole_bytes
            return Look([start], is_whole, has_end=is_whole)
        windows = [file.read(WINDOW_BYTES if ends_only else 4 * WINDOW_BYTES)]
        for number in [WINDOWS] if ends_only else range(1, WINDOWS + 1):
            file.seek((size - WINDOW_BYTES) * number // WINDOWS)
            windows.append(file.read(WINDOW_BYTES))
        return Look(windows, is_whole=False, has_end=True)


def exact_path(path: Path) -> str:
    """A file as the first arguments of a DuckDB reader, which would see patterns and partitions in its path."""
    return f"{literal(glob.escape(str(path)))}, hive_partitioning = false"
