"""Opening text files, plain or gzipped, and a quick look into large ones."""

from __future__ import annotations

import glob
import gzip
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


class Look(NamedTuple):
    """A whole file, or windows spread over it. The first is its beginning."""

    windows: list[bytes]
    is_whole: bool
    has_end: bool


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def opened(path: Path, limit: int | None = MAX_FILE_BYTES) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        if limit and (size := path.stat().st_size) > limit:
            raise ProfnbError(f"{path} has {size:,} bytes; the limit is 1 TB a file. Profile fewer steps.")
        with gzip.open(path) if is_gzip(path) else path.open("rb") as file:
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ProfnbError(
            f"{path} is a damaged or cut-off gzip file ({error}). Copy it again, or unpack what is left and open that."
        ) from error
    except OSError as error:
        raise ProfnbError(f"{path} cannot be read ({error.strerror}). Check the path and its permissions.") from error


def look(path: Path) -> Look:
    with opened(path) as file:
        size, packed = path.stat().st_size, isinstance(file, gzip.GzipFile)
        if packed or size <= WHOLE_BYTES:
            start = file.read(WHOLE_BYTES + 1 if packed else size)
            if not start or start.isspace():
                raise ProfnbError(f"{path} is empty. Copy it again, or export the profile again.")
            return Look([start], len(start) <= WHOLE_BYTES, len(start) <= WHOLE_BYTES)
        windows = [file.read(4 * WINDOW_BYTES)]
        for number in range(1, WINDOWS + 1):
            file.seek((size - WINDOW_BYTES) * number // WINDOWS)
            windows.append(file.read(WINDOW_BYTES))
        return Look(windows, False, True)


def exact_path(path: Path) -> str:
    """A file as the first arguments of a DuckDB reader, which would see patterns and partitions in its path."""
    return f"{literal(glob.escape(str(path)))}, hive_partitioning = false"
