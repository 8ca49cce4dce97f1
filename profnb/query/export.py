"""The one way in which results are written to files. It never replaces a notebook or a profiler's file."""

from __future__ import annotations

import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError
from profnb.formats.written_by_profiler import has_profiler_content, has_profiler_name, is_in_profiler_folder

PathLike = str | os.PathLike[str]

BEGINNING_BYTES = 2**16
NOTEBOOK = re.compile(rb'\W*\{.*?"(cells"\s*:\s*\[|nbformat"\s*:)', re.DOTALL)
#: How our traces begin, which tells them from a profiler's.
TRACE_OPENING = '{"displayTimeUnit":"ns","otherData":{"profile": '
#: How our other exports begin.
OWN_EXPORT = re.compile(
    rb"""<!DOCTYPE\ html>                      # a page
    | PAR1                                     # Parquet
    | \[(\]|\{"[^"\n]*":\ .*\}[,\]])\n         # JSON, with a row on each line
    | [a-z_][^\r\n]*\r\n                       # CSV: unlike a profiler's, our column names are in lower case
    | (.*\n){1,3}-+(\ \ -+)*\n                 # a table for people
    | 1\.\ .*\n\ \ \ | No\ known\ fix          # findings for people
    """,
    re.VERBOSE,
)
FORMULA_SIGNS = ("=", "+", "-", "@")


def destination(path: PathLike, *, is_own_copy: bool = False) -> Path:
    """Where to write. Call it before long work, to be refused early.

    `is_own_copy` is for a copy of a capture: the caller has made sure that any file there is an earlier such copy.
    """
    if not isinstance(path, str | os.PathLike):
        raise ProfnbError(f"{path!r} is not a path. Give the name of the file to write.")
    target = Path(path).expanduser()
    try:
        obstacle = _obstacle(target)
        loss = None if obstacle or is_own_copy else _loss(target)
    except OSError as error:
        obstacle, loss = error.strerror or str(error), None
    if obstacle:
        raise ProfnbError(f"{target} cannot be written: {obstacle}. Choose another path.")
    if loss:
        raise ProfnbError(f"{target} {loss}. Choose another path.")
    return target


def write_atomically(path: PathLike, write: Callable[[Path], object], *, is_own_copy: bool = False) -> Path:
    """Have `write` fill a draft, which then takes the path. The file appears whole or not at all."""
    target = destination(path, is_own_copy=is_own_copy)
    draft = target.parent / f".{uuid.uuid4().hex}{target.suffix}"
    try:
        try:
            write(draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ProfnbError(f"{target} cannot be written ({error.strerror or error}). Choose another path.") from error
    return target


def write_bytes(path: PathLike, content: bytes) -> Path:
    return write_atomically(path, lambda draft: draft.write_bytes(content))


def write_csv(frame: pd.DataFrame, path: PathLike) -> Path:
    return write_bytes(path, csv_text(frame).encode())


def csv_text(frame: pd.DataFrame) -> str:
    """CSV in which no text can run as a spreadsheet formula: such a cell gets a leading backslash."""
    safe = frame.copy()
    for i, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(i, pd.Series(_without_formulas(frame.iloc[:, i].tolist()), index=frame.index, dtype=object))
    return safe.to_csv(index=False, header=_without_formulas(frame.columns), lineterminator="\r\n")


def _without_formulas(cells: Iterable[Any]) -> list[Any]:
    return ["\\" + c if isinstance(c, str) and c.lstrip().startswith(FORMULA_SIGNS) else c for c in cells]


def _obstacle(target: Path) -> str | None:
    if target.is_dir():
        return "it is a folder"
    if not target.parent.is_dir():
        return "its folder does not exist"
    if target.exists() and not target.is_file():
        return "it is not a regular file"
    return None


def _loss(target: Path) -> str | None:
    """What writing would destroy. The path counts both as it is spelt and with its links followed."""
    spellings = (Path(os.path.abspath(target)), Path(os.path.realpath(target)))
    is_named = any(map(has_profiler_name, spellings))
    is_inside = any(map(is_in_profiler_folder, spellings))
    if not target.exists():
        return "would be taken for the profiler's own file, and change the capture" if is_named and is_inside else None
    beginning = _beginning(target)
    if any(path.suffix.lower() == ".ipynb" for path in spellings) or NOTEBOOK.match(beginning):
        return "is a notebook, which would be lost"
    if is_named and is_inside:
        is_profilers = True
    elif beginning.startswith(TRACE_OPENING.encode()):
        is_profilers = False
    elif has_profiler_content(beginning):
        is_profilers = True
    else:
        is_profilers = (is_named or is_inside) and not OWN_EXPORT.match(beginning)
    return "is a profiler's file, which would be lost" if is_profilers else None


def _beginning(path: Path) -> bytes:
    """The first bytes of a file, unpacked if it is gzipped."""
    with path.open("rb") as file:
        beginning = file.read(BEGINNING_BYTES)
    with suppress(zlib.error):
        return zlib.decompressobj(wbits=31).decompress(beginning, BEGINNING_BYTES) or beginning
    return beginning
