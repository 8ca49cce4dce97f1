"""A CSV file as the profiler wrote it or as a spreadsheet saved it: finding its table, and how it spells numbers."""

from __future__ import annotations

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from profnb.errors import ProfnbError
from profnb.formats import text_files

MAX_COLUMNS = 2000
HEADER_WITHIN = 50  # lines
SAMPLE_ROWS = 200
EDGE_ROWS, EDGE_BYTES = 12, 2**13
SEPARATORS = ",;\t|"
PADDING = " \t\r\n\u00a0\u202f"
IN_NUMBERS = PADDING + "'"  # what stands around a number or between its thousands
OTHER_MARK = {".": ",", ",": "."}
#: By decimal mark: a number whose thousands are grouped with the other mark.
GROUPED = {".": r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", ",": r"-?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"}


@lru_cache(maxsize=4096)
def key_of(title: str) -> str:
    """`Start Time(us)`, `start_time_us` and `START TIME （µs）` are one column."""
    return "_".join(re.findall("[a-z0-9]+", unicodedata.normalize("NFKC", title).lower().replace("μ", "u")))


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of one kind of file: for each, the titles that it has had.

    A data row has the first required column as its label, and a number in the second.
    """

    what: str
    titles: Mapping[str, tuple[str, ...]]
    required: tuple[str, ...]


@lru_cache(maxsize=64)
def _places(layout: Layout, header: tuple[str, ...]) -> dict[str, int]:
    """Where each column of the layout stands in a header that has it."""
    keys = [key_of(title).replace("_", "") for title in header]
    places: dict[str, int] = {}
    for name, titles in layout.titles.items():
        for title in titles:
            if (key := key_of(title).replace("_", "")) in keys:
                places.setdefault(name, keys.index(key))
    return places


@lru_cache(maxsize=64)
def _measured(header: tuple[str, ...]) -> list[int]:
    """The places of the columns whose numbers have decimals."""
    return [
        place for place, title in enumerate(header) if re.search("_(us|[km]b)$|ratio|rate|^computing$", key_of(title))
    ]


@dataclass(frozen=True)
class Sheet:
    path: Path
    layout: Layout
    look: text_files.Look
    separator: str
    header_line: int  # from 1
    header: tuple[str, ...]
    places: dict[str, int]  # of the layout's columns

    @staticmethod
    def open(path: Path, layout: Layout, *, ends_only: bool = False) -> Sheet:
        look = text_files.look(path, ends_only=ends_only)
        if b"\0" in look.windows[0][:20]:
            raise ProfnbError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.")
        best: dict[str, int] = {}
        for number, line in enumerate(itertools.islice(_lines(look.windows[0]), HEADER_WITHIN), 1):
            separator = max(SEPARATORS, key=line.count)
            if line.count(separator) >= MAX_COLUMNS:
                raise ProfnbError(f"{path} has over {MAX_COLUMNS:,} columns in line {number}. Give the exported file.")
            header = tuple(next(_rows([line], separator), []))
            places = _places(layout, header)
            if all(name in places for name in layout.required):
                return Sheet(path, layout, look, separator, number, header, places)
            best = max(best, places, key=len)
        absent = " and ".join(repr(layout.titles[name][0]) for name in layout.required if name not in best)
        raise ProfnbError(
            f"{path} is not {layout.what}: its first {HEADER_WITHIN} lines have no header with {absent}. "
            "Give the file that the profiler wrote, or its folder."
        )

    def _whole_rows(self, raw: bytes, skipped: int) -> Iterator[list[str]]:
        lines = itertools.islice(_lines(raw), skipped, None)
        last_place = max(self.places.values())
        return (row for row in _rows(lines, self.separator) if len(row) > last_place)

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
        proofs = (self._spellings(place)[0] for place in _measured(self.header))
        return {mark: cell for found in proofs for mark, cell in found.items() if len(cell) < 16}

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is written as the profiler writes: commas between cells, and decimal points in them."""
        cells = "".join(row[place] for row in self.edge_rows for place in _measured(self.header) if place < len(row))
        return self.separator == "," and self.header_line == 1 and "." in cells and "," not in cells

    def decimal_mark(self, place: int) -> str:
        """`53,741` alone could be either. The column's other numbers tell, or else the file's."""
        if self.is_plain:
            return "."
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


def _lines(raw: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(raw), encoding="utf-8-sig", errors="replace")


def _rows(lines: Iterator[str] | list[str], separator: str) -> Iterator[list[str]]:
    """As far as they can be split: the full read reports what is wrong."""
    try:
        yield from csv.reader(lines, delimiter=separator, skipinitialspace=True)
    except csv.Error:
        return
