"""Reading some columns of CSV files as text. Other columns are never decoded, so they may hold anything."""

from __future__ import annotations

import csv
import io
import itertools
import statistics
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.csv

from profnb.errors import ProfnbError
from profnb.formats import text_files
from profnb.formats.ascend_text.sheet import Sheet

BLOCK_BYTES = 2 * 2**20
MAX_LINE_BYTES = 2 * 10**6
SLOW_ROWS = 20_000  # in one batch
TINY_BYTES = 2**13  # Python has read so much before Arrow has begun


def read(sheet: Sheet, places: Sequence[int]) -> Iterator[pa.RecordBatch]:
    """Every row after the header that is not empty: `cN` for the cell at place N, and `ragged`.

    A row is ragged if it has too few or too many cells. Arrow reads up to the first such row or undecodable cell;
    Python's `csv` is slower, but goes on from there.
    """
    done = 0
    is_tiny = sheet.look.is_whole and len(sheet.look.windows[0]) < TINY_BYTES
    is_padded = any(title.startswith(" ") for title in sheet.header)
    if sheet.header_line == 1 and not is_tiny and not is_padded:
        try:
            for batch in _regular_rows(sheet, places):
                yield batch
                done += len(batch)
            return
        except (pa.ArrowInvalid, OSError):
            pass
    yield from _any_rows(sheet, places, done)


def _regular_rows(sheet: Sheet, places: Sequence[int]) -> Iterator[pa.RecordBatch]:
    wanted = [f"c{place}" for place in places]
    names = [f"c{place}" for place in range(len(sheet.header))]
    compression = "gzip" if text_files.is_gzip(sheet.path) else None
    with pa.input_stream(sheet.path, compression=compression) as file:
        for batch in pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(skip_rows=1, column_names=names, block_size=BLOCK_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=sheet.separator),
            pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
        ):
            yield batch.append_column("ragged", pa.repeat(False, len(batch)))


def _any_rows(sheet: Sheet, places: Sequence[int], skipped: int) -> Iterator[pa.RecordBatch]:
    width = len(sheet.header)
    # A row shorter than most has lost a cell, and those after it stand under the wrong titles.
    least = min(width, max(statistics.multimode(map(len, sheet.first_rows)), default=width))
    rows = itertools.islice(_numbered_rows(sheet), skipped, None)
    while some := list(itertools.islice(rows, SLOW_ROWS)):
        columns = {f"c{place}": _column(sheet, some, place) for place in places}
        ragged = [len(row) < least or bool("".join(row[width:]).strip()) for _, row in some]
        yield pa.record_batch({**columns, "ragged": ragged})


def _numbered_rows(sheet: Sheet) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of the line that it begins in."""
    number = sheet.header_line + 1
    with text_files.opened(sheet.path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
        lines = itertools.islice(iter(partial(text.readline, MAX_LINE_BYTES), ""), sheet.header_line, None)
        reader = csv.reader(lines, delimiter=sheet.separator, skipinitialspace=True)
        try:
            for row in reader:
                following = sheet.header_line + reader.line_num + 1
                if following > number + 1 and len(row) != len(sheet.header):
                    raise csv.Error("a quote is never closed")
                if row:
                    yield number, row
                number = following
        except csv.Error as error:
            raise ProfnbError(
                f"{sheet.path} cannot be read as CSV in line {number:,} ({error}). "
                "Mend that line, keeping each cell under 128 kB, or copy the file again."
            ) from error


def _column(sheet: Sheet, rows: list[tuple[int, list[str]]], place: int) -> pa.Array:
    cells = [row[place] if place < len(row) else None for _, row in rows]
    try:
        return pa.array(cells, pa.string())
    except UnicodeEncodeError as error:
        line, _ = rows[cells.index(error.object)]
        shown = error.object[:40].encode(errors="surrogateescape").decode(errors="replace")
        raise ProfnbError(
            f"{sheet.path} has text that is not UTF-8 in line {line:,} under {sheet.header[place].strip()!r} "
            f"({shown!r}). In a spreadsheet, save it as 'CSV UTF-8'."
        ) from error
