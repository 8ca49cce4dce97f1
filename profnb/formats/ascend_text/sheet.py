"""A CSV file as the profiler wrote it or as a spreadsheet saved it: finding its table, and reading its cells."""

from __future__ import annotations

import csv
import io
import itertools
import re
import statistics
import string
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from profnb.errors import ProfnbError
from profnb.formats import text_files as files
from profnb.model.sqltext import literal

MAX_LINE_BYTES = 2 * 10**6
MAX_COLUMNS = 2000
HEADER_WITHIN = 50  # lines
SAMPLE_ROWS = 200
EDGE_ROWS, EDGE_BYTES = 20, 2**14
SEPARATORS = ",;\t|"
PADDING = " \t\r\n\u00a0\u202f"
IN_NUMBERS = PADDING + "'"  # what stands around a number or between its thousands
ASCII = string.ascii_letters + string.digits + "._;"
TRIMMED = f"trim(@, {literal(PADDING)})"
IS_BARE = "ascii(@) > 32 AND strlen(@) = length(@) AND NOT (suffix(@, ' ') OR suffix(@, E'\\t') OR suffix(@, E'\\r'))"
OTHER_MARK = {".": ",", ",": "."}
TOTALS = "(?i)(grand |sub)?totals?:?|sum|合计|总计|汇总"
#: By decimal mark: a number whose thousands are grouped with the other mark.
GROUPED = {".": r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", ",": r"-?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"}


@lru_cache(maxsize=4096)
def key_of(title: str) -> str:
    """`Start Time(us)`, `start_time_us` and `START TIME （µs）` are one column."""
    return "_".join(re.findall("[a-z0-9]+", unicodedata.normalize("NFKC", title).lower().replace("μ", "u")))


class Layout(NamedTuple):
    """The columns of one kind of file: for each, the titles that it has had."""

    what: str
    titles: Mapping[str, tuple[str, ...]]
    required: tuple[str, ...]

    def find(self, header: list[str]) -> dict[str, int]:
        keys = [key_of(title).replace("_", "") for title in header]
        places = {
            name: [keys.index(key) for title in titles if (key := key_of(title).replace("_", "")) in keys]
            for name, titles in self.titles.items()
        }
        return {name: found[0] for name, found in places.items() if found}


@dataclass(frozen=True)
class Sheet:
    path: Path
    look: files.Look
    separator: str
    header_line: int  # from 1
    header: list[str]
    places: dict[str, int]  # of the layout's columns

    @staticmethod
    def open(path: Path, layout: Layout) -> Sheet:
        look = files.look(path)
        if b"\0" in look.windows[0][:20]:
            raise ProfnbError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.")
        best: dict[str, int] = {}
        for number, line in enumerate(itertools.islice(_lines(look.windows[0]), HEADER_WITHIN), 1):
            separator = max(SEPARATORS, key=line.count)
            if line.count(separator) >= MAX_COLUMNS:
                raise ProfnbError(f"{path} has over {MAX_COLUMNS:,} columns in line {number}. Give the exported file.")
            header = next(_rows([line], separator), [])
            places = layout.find(header)
            if all(name in places for name in layout.required):
                return Sheet(path, look, separator, number, header, places)
            best = max(best, places, key=len)
        absent = " and ".join(repr(layout.titles[name][0]) for name in layout.required if name not in best)
        raise ProfnbError(
            f"{path} is not {layout.what}: its first {HEADER_WITHIN} lines have no header with {absent}. "
            "Give the file that the profiler wrote, or its folder."
        )

    def _whole_rows(self, raw: bytes, skipped: int) -> Iterator[list[str]]:
        lines = itertools.islice(_lines(raw), skipped, None)
        return (row for row in _rows(lines, self.separator) if len(row) > max(self.places.values()))

    @cached_property
    def first_rows(self) -> list[list[str]]:
        return list(itertools.islice(self._whole_rows(self.look.windows[0], self.header_line), SAMPLE_ROWS))

    @cached_property
    def edge_rows(self) -> list[list[str]]:
        """A few of the first rows and of the last."""
        first = list(itertools.islice(self._whole_rows(self.look.windows[0], self.header_line), EDGE_ROWS + 1))
        if len(first) <= EDGE_ROWS:
            return first
        return first[:EDGE_ROWS] + list(self._whole_rows(self.look.windows[-1][-EDGE_BYTES:], 1))[-EDGE_ROWS:]

    def seen(self, name: str, *, everywhere: bool = False) -> list[str]:
        """A column's values in the edge rows, or in all that was looked at."""
        if name not in self.places:
            return []
        windows = (self._whole_rows(raw, 1 if i else self.header_line) for i, raw in enumerate(self.look.windows))
        rows = itertools.chain.from_iterable(windows) if everywhere else self.edge_rows
        return [row[self.places[name]].strip(PADDING) for row in rows]

    def _spellings(self, place: int) -> tuple[dict[str, str], list[str]]:
        """Among a column's first numbers: one that proves each decimal mark, and those that could have either."""
        proofs: dict[str, str] = {}
        unclear = []
        for row in self.first_rows:
            cell = re.sub(f"[{IN_NUMBERS}]", "", "".join(row[place : place + 1]))
            if match := re.fullmatch(r"-?[0-9.,]{0,40}([.,])[0-9]+", cell):
                if re.fullmatch(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}", cell):
                    unclear.append(cell)
                else:
                    is_grouping = cell.count(match[1]) > 1
                    proofs.setdefault(OTHER_MARK[match[1]] if is_grouping else match[1], cell)
        return proofs, unclear

    @cached_property
    def _proofs(self) -> dict[str, str]:
        """Of the measured columns. Spreadsheets keep points in time as text, so those say nothing about the rest."""
        measured = [i for i, title in enumerate(self.header) if re.search("_(us|[km]b)$|ratio|rate", key_of(title))]
        return {mark: cell for i in measured for mark, cell in self._spellings(i)[0].items() if len(cell) < 16}

    def decimal_mark(self, place: int) -> str:
        """`53,741` alone could be either. The column's other numbers tell, or else the file's."""
        proofs, unclear = self._spellings(place)
        proofs = proofs or self._proofs
        if len(proofs) == 1:
            return next(iter(proofs))
        commas = [cell for cell in unclear if "," in cell]
        if unclear and (proofs or (commas and self.separator != ";")):
            raise ProfnbError(
                f"{self.path} has {(commas or unclear)[0]!r} under {self.header[place].strip()!r}, and its other "
                "numbers do not tell decimals from thousands. Save it with decimal points and no thousands separators."
            )
        return "," if commas else "."

    def _cell(self, column: str | int, is_clean: str, clean: str, mended: str) -> str:
        """SQL for a cell, written `@` in the three expressions. Nearly all are clean, and skip the costly mending."""
        place = self.places.get(column) if isinstance(column, str) else column
        if place is None:
            return "NULL::VARCHAR"
        cases = f"(CASE WHEN @ = 'N/A' OR @ = '' THEN NULL WHEN {is_clean} THEN {clean} ELSE {mended} END)"
        return cases.replace("@", f"c{place}")

    def text(self, column: str | int) -> str:
        """SQL for a cell of `scan`, by the layout's name or by position."""
        return self._cell(column, IS_BARE, "@", f"nullif(nullif(nfc_normalize({TRIMMED}), ''), 'N/A')")

    def word(self, column: str) -> str:
        """A cell that holds one of the profiler's own terms, such as AI_CORE, however it was typed."""
        mended = f"nullif(nullif(upper(rtrim(nfc_normalize({_narrow(TRIMMED)}), '.')), ''), 'N/A')"
        return self._cell(column, f"{IS_BARE} AND NOT suffix(@, '.')", "upper(@)", mended)

    def number(self, column: str | int) -> str:
        """A cell with a decimal point, no grouping and no unit, still as text."""
        place = self.places.get(column) if isinstance(column, str) else column
        if place is None:
            return "NULL::VARCHAR"
        mark = self.decimal_mark(place)
        group = OTHER_MARK[mark]
        unit = {"us": "[uµμ]s", "kb": "kb", "mb": "mb"}.get(key_of(self.header[place]).rpartition("_")[2], "")
        bare = f"regexp_replace({_narrow('@')}, {literal(f'[{IN_NUMBERS}]|{unit}$')}, '', 'gi')"
        mended = f"""replace(CASE WHEN regexp_full_match({bare}, '{GROUPED[mark]}')
            THEN replace({bare}, '{group}', '') ELSE {bare} END, ',', '.')"""
        clean = "replace(@, E'\\t', '')" if mark == "." else "replace(replace(@, E'\\t', ''), ',', '.')"
        is_clean = f"NOT contains(@, '{group}') AND NOT contains(@, ' ') AND TRY_CAST({clean} AS DOUBLE) NOT NULL"
        return self._cell(place, is_clean, clean, mended)

    def scan(self, label: str, measure: str) -> str:
        """The data rows, with `line` for their order and `ragged` where cells are missing or too many.

        A data row has a `label` or a number in `measure`. Empty rows, units, totals and repeated headers have not.
        """
        width = len(self.header)
        columns = ", ".join(f"c{i}: 'VARCHAR'" for i in range(width + 1))
        # A row shorter than most has lost a cell, and those after it stand under the wrong titles.
        closing = min(width, max(statistics.multimode(map(len, self.first_rows)), default=width)) - 1
        numeric = f"TRY_CAST({self.number(measure)} AS DOUBLE) NOT NULL"
        filled = " + ".join(f"({self.text(place)} NOT NULL)::INT" for place in sorted(self.places.values()))
        is_total = " OR ".join(f"regexp_full_match({self.text(c)}, '{TOTALS}')" for c in (0, label))
        named = f"{self.text('type')} NOT NULL" if "type" in self.places else "false"
        title = literal(self.header[self.places[label]].strip(PADDING).replace("\0", ""))
        return f"""(
            SELECT *, row_number() OVER () AS line, c{closing} IS NULL OR trim(coalesce(c{width}, '')) <> '' AS ragged
            FROM read_csv({files.exact_path(self.path)}, columns = {{{columns}}}, auto_detect = false, header = false,
                skip = {self.header_line}, delim = {literal(self.separator)}, quote = '"', escape = '"',
                nullstr = E'\\x01', null_padding = true, strict_mode = false, parallel = false,
                max_line_size = {MAX_LINE_BYTES}, compression = '{"gzip" if files.is_gzip(self.path) else "none"}')
            WHERE CASE WHEN {numeric} THEN NOT coalesce({is_total}, false) OR {named}
                ELSE {filled} > 1 AND {self.text(label)} <> {title} END)"""


def _narrow(text: str) -> str:
    """SQL that replaces full-width characters, as Chinese input methods type them."""
    return f"translate({text}, '{''.join(chr(ord(c) + 0xFEE0) for c in ASCII)}', '{ASCII}')"


def _lines(raw: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(raw), encoding="utf-8-sig", errors="replace")


def _rows(lines: Iterator[str] | list[str], separator: str) -> Iterator[list[str]]:
    """As far as they can be split: the full read reports what is wrong."""
    try:
        yield from csv.reader(lines, delimiter=separator, skipinitialspace=True)
    except csv.Error:
        return
