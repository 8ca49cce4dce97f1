"""Queries over the cells of CSV files, with SQL that undoes what spreadsheets and people do to a cell."""

from __future__ import annotations

import string
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from profnb.formats.ascend_text import cells
from profnb.formats.ascend_text.sheet import GROUPED, IN_NUMBERS, OTHER_MARK, PADDING, Sheet, key_of
from profnb.formats.protocol import Workspace
from profnb.model.sqltext import literal

CHUNK_BYTES = 64 * 2**20  # of cells, in one query
ASCII = string.ascii_letters + string.digits + "._;"
FULL_WIDTH = "".join(chr(ord(character) + 0xFEE0) for character in ASCII)  # as Chinese input methods type them
# In these, `@` stands for the cell.
TRIMMED = f"trim(@, {literal(PADDING)})"
IS_BARE = "ascii(@) > 32 AND strlen(@) = length(@) AND NOT (suffix(@, ' ') OR suffix(@, E'\\t') OR suffix(@, E'\\r'))"
TOTALS = "(?i)(grand |sub)?totals?:?|sum|合计|总计|汇总"
UNITS = {"us": "[uµμ]s", "kb": "kb", "mb": "mb", "utilization": "%"}


class Columns:
    """SQL for the cells of one sheet, by the layout's name or by place. Only those that are asked for get read."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.used: set[int] = set()

    def _place(self, column: str | int) -> int | None:
        return self.sheet.places.get(column) if isinstance(column, str) else column

    def _cell(self, column: str | int, is_clean: str, clean: str, mended: str) -> str:
        """Nearly all cells are clean, and skip the costly mending."""
        place = self._place(column)
        if place is None:
            return "NULL::VARCHAR"
        self.used.add(place)
        cases = f"(CASE WHEN @ = 'N/A' OR @ = '' THEN NULL WHEN {is_clean} THEN {clean} ELSE {mended} END)"
        return cases.replace("@", f"c{place}")

    def text(self, column: str | int) -> str:
        return self._cell(column, IS_BARE, "@", f"nullif(nullif(nfc_normalize({TRIMMED}), ''), 'N/A')")

    def word(self, column: str) -> str:
        """A cell that holds one of the profiler's own terms, such as AI_CORE, however it was typed."""
        mended = f"nullif(nullif(upper(rtrim(nfc_normalize({_narrow(TRIMMED)}), '.')), ''), 'N/A')"
        return self._cell(column, f"{IS_BARE} AND NOT suffix(@, '.')", "upper(@)", mended)

    def number(self, column: str | int) -> str:
        """A cell with a decimal point, no grouping and no unit, still as text."""
        place = self._place(column)
        if place is None:
            return "NULL::VARCHAR"
        mark = self.sheet.decimal_mark(place)
        group = OTHER_MARK[mark]
        unit = UNITS.get(key_of(self.sheet.header[place]).rpartition("_")[2], "")
        bare = f"regexp_replace({_narrow('@')}, {literal(f'[{IN_NUMBERS}]|{unit}$')}, '', 'gi')"
        mended = f"""replace(CASE WHEN regexp_full_match({bare}, '{GROUPED[mark]}')
            THEN replace({bare}, '{group}', '') ELSE {bare} END, ',', '.')"""
        clean = "replace(@, E'\\t', '')" if mark == "." else "replace(replace(@, E'\\t', ''), ',', '.')"
        is_clean = f"NOT contains(@, '{group}') AND NOT contains(@, ' ') AND TRY_CAST({clean} AS DOUBLE) NOT NULL"
        return self._cell(place, is_clean, clean, mended)

    def typed(self, column: str | int, sql_type: str) -> str:
        """`number` as a value of a type. It is quicker than a cast of that, as most cells need no more than a cast."""
        place = self._place(column)
        mended = f"TRY_CAST({self.number(column)} AS {sql_type})"
        if place is None or self.sheet.decimal_mark(place) != ".":
            return mended
        return f"(CASE WHEN c{place} <> 'N/A' THEN coalesce(TRY_CAST(c{place} AS {sql_type}), {mended}) END)"

    def is_data(self) -> str:
        """A data row has a label or a measure. Empty rows, units, totals and repeated headers have not."""
        places = self.sheet.places
        label, measure = self.sheet.layout.required
        # The first column of a row of totals says so, unless it is a column that the profiler did not write.
        captions = {places[label]} | ({0} & set(places.values()))
        is_total = " OR ".join(f"regexp_full_match({self.text(place)}, '{TOTALS}')" for place in sorted(captions))
        is_typed = f"{self.text('type')} NOT NULL"
        title = literal(self.sheet.header[places[label]].strip(PADDING).replace("\0", ""))
        has_measure = f"{self.typed(measure, 'DOUBLE')} NOT NULL"
        filled = " + ".join(f"({self.text(place)} NOT NULL)::INT" for place in sorted(self.used))
        return f"""CASE WHEN {has_measure} THEN CASE WHEN {is_typed} THEN true ELSE NOT coalesce({is_total}, false) END
            ELSE {filled} > 1 AND {self.text(label)} <> {title} END"""


#: SQL over the relation `cells`, which also has `member`, `line` (from 1, on through a member's sheets) and `ragged`.
Query = Callable[[Columns], str]


def _narrow(text: str) -> str:
    return f"translate({text}, '{FULL_WIDTH}', '{ASCII}')"


def run(members: Iterable[Collection[Sheet]], query: Query, workspace: Workspace) -> Iterator[pa.Table]:
    """A query's rows for each chunk of the sheets. Plain sheets with one header share their chunks."""
    waiting: list[pa.RecordBatch] = []
    size, sql, kind = 0, "", None

    def answer() -> pa.Table:
        nonlocal size
        workspace.connection.register("cells", pa.Table.from_batches(waiting))
        waiting.clear()
        size = 0
        try:
            return workspace.connection.execute(sql).to_arrow_table()
        finally:
            workspace.connection.unregister("cells")

    for member, sheets in enumerate(members):
        lines = 0
        for sheet in sheets:
            if kind != (its_kind := sheet.header if sheet.is_plain else sheet.path):
                if waiting:
                    yield answer()
                columns = Columns(sheet)
                kind, sql, places = its_kind, query(columns), sorted(columns.used)
                waiting.append(_numbered(_no_rows(places), member, lines))
            for batch in cells.read(sheet, places):
                if workspace.interrupted:
                    raise KeyboardInterrupt
                waiting.append(_numbered(batch, member, lines))
                lines += len(batch)
                size += batch.get_total_buffer_size()
                if size > CHUNK_BYTES:
                    yield answer()
    if waiting:
        yield answer()


def _no_rows(places: list[int]) -> pa.RecordBatch:
    types = {f"c{place}": pa.string() for place in places}
    return pa.RecordBatch.from_pylist([], pa.schema({**types, "ragged": pa.bool_()}))


def _numbered(batch: pa.RecordBatch, member: int, before: int) -> pa.RecordBatch:
    lines = np.arange(before + 1, before + 1 + len(batch), dtype=np.int64)
    return batch.append_column("line", pa.array(lines)).append_column("member", pa.array(np.full_like(lines, member)))


def write(members: Iterable[Collection[Sheet]], query: Query, workspace: Workspace, destination: Path) -> None:
    """Save a query's rows as Parquet."""
    chunks = run(members, query, workspace)
    first = next(chunks)
    with pq.ParquetWriter(destination, first.schema, compression="lz4", write_statistics=False) as writer:
        writer.write_table(first)
        for chunk in chunks:
            writer.write_table(chunk)
