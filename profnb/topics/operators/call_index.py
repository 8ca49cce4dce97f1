"""Millions of calls, ready to be searched and paged in any order within a click.

The calls are saved as numbers alone: `kind` stands for each distinct combination of texts, so a text is searched or
compared once per kind. An order is found a chunk at a time, keeping only the rows that may reach the page.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profnb.model.sqltext import integers
from profnb.query.intervals import joined
from profnb.query.paging import Page, containing
from profnb.store import Store

CHUNK_ROWS = 1 << 16  # small enough for the processor's cache
READ_ROWS = 1 << 20
KEPT_READS = 48
FEW_ROWS = 2000
MISSING = np.iinfo(np.int64).min
#: An array for the chunk of calls that starts at a position.
ByChunk = Callable[[int], NDArray[Any]]


@dataclass(frozen=True)
class CallIndex:
    """`calls` is a saved relation in the order of its `position`, and `kinds` one in the order of its `kind`."""

    store: Store
    ranks: tuple[int, ...]
    calls: str
    kinds: str

    def query(self, query: str) -> pa.Table:
        return self.store.arrow(query, ranks=self.ranks)

    def __len__(self) -> int:
        return _count(self)

    def _chunk(self, expression: str, start: int) -> NDArray[Any]:
        part, at = divmod(start, READ_ROWS)
        return _read(self, expression, part)[at : at + CHUNK_ROWS]

    def _kinds_of(self, kind: str, start: int) -> NDArray[Any]:
        """-1 for the missing side of a pair, which picks the extra last item of an array by kind."""
        return self._chunk(f"coalesce({kind}, -1)", start)

    def read_ahead(self, numbers: Sequence[str], kinds: Sequence[str]) -> None:
        """Have the first sort or search by each as quick as the next, if memory allows."""
        starts = range(0, len(self), READ_ROWS)
        for start in starts if len(starts) * (len(numbers) + len(kinds)) <= KEPT_READS else ():
            for number in numbers:
                self._chunk(number, start)
            for kind in kinds:
                self._kinds_of(kind, start)

    def by_number(self, expression: str, ascending: bool) -> ByChunk:
        """Sort keys from SQL over the calls."""
        return lambda start: _as_keys(self._chunk(expression, start), ascending)

    def by_text(self, column: str, kind: str, ascending: bool) -> ByChunk:
        """Sort keys from a column of the kinds. `kind` is SQL over the calls."""
        places = _places(self, column, ascending)
        return lambda start: places.take(self._kinds_of(kind, start))

    def holding(self, text: str, columns: Sequence[str], kinds: Sequence[str]) -> ByChunk:
        """Whether a call has the text in one of the columns, of one of its `kinds`."""
        found = joined(containing([_kinds(self)[column] for column in columns], text), False)
        return functools.cache(
            lambda start: functools.reduce(np.logical_or, (found.take(self._kinds_of(k, start)) for k in kinds))
        )

    def among(self, positions: NDArray[Any]) -> ByChunk:
        return lambda start: np.isin(np.arange(start, min(start + CHUNK_ROWS, len(self))), positions, kind="table")

    def count(self, kept: ByChunk | None) -> int:
        return len(self) if kept is None else sum(int(np.count_nonzero(kept(start))) for start in self._starts)

    @property
    def _starts(self) -> range:
        return range(0, len(self), CHUNK_ROWS)

    def positions(self, keys: ByChunk, kept: ByChunk | None, page: Page) -> NDArray[Any]:
        """Of a page of the kept calls, by key and then by position. Late pages are found from the end."""
        after = page.total - page.offset - page.size
        backwards = after < page.offset
        wanted = min(after, page.offset) + page.size
        best, positions = np.zeros(0, np.int64), np.zeros(0, np.int64)
        for start in self._starts[:: -1 if backwards else 1] if wanted else ():
            chunk = _reversed(keys(start)) if backwards else keys(start)
            keep = np.ones(len(chunk), bool) if len(best) < wanted else chunk < best.max()
            at = np.flatnonzero(keep if kept is None else keep & kept(start))[:: -1 if backwards else 1]
            at = at[_least(chunk[at], wanted)]
            best, positions = joined(best, chunk[at]), joined(positions, start + at)
            chosen = _least(best, wanted)
            best, positions = best[chosen], positions[chosen]
        return positions[np.argsort(best, kind="stable")][wanted - page.size :][:: -1 if backwards else 1]

    def rows(self, positions: NDArray[Any]) -> pa.Table:
        if len(positions) > FEW_ROWS:
            return self.query(f"FROM {self.calls}").take(positions)
        rows = self.query(f"FROM {self.calls} WHERE position IN ({integers(positions)})")
        return rows.take(np.searchsorted(np.sort(positions), positions))

    def texts(self, kinds: pa.ChunkedArray) -> pa.Table:
        return _kinds(self).take(kinds)


def _least(keys: NDArray[Any], count: int) -> NDArray[Any]:
    """Where the `count` least keys stand; of equal ones, the first."""
    if len(keys) <= count:
        return np.arange(len(keys))
    edge = np.partition(keys, count - 1)[count - 1]
    below = np.flatnonzero(keys < edge)
    return np.sort(joined(below, np.flatnonzero(keys == edge)[: count - len(below)]))


def _reversed(keys: NDArray[Any]) -> NDArray[Any]:
    return -keys if keys.dtype.kind == "f" else ~keys


def _as_keys(values: NDArray[Any], ascending: bool) -> NDArray[Any]:
    """The least key comes first, and missing values last either way: MISSING - 1 wraps around."""
    if values.dtype.kind == "f":
        return np.nan_to_num(values if ascending else -values, nan=np.inf)
    wide = values.astype(np.int64, copy=False)
    return wide - 1 if ascending else ~wide


@functools.lru_cache(maxsize=KEPT_READS)
def _read(index: CallIndex, expression: str, part: int) -> NDArray[Any]:
    within = f"position BETWEEN {part * READ_ROWS} AND {(part + 1) * READ_ROWS - 1}"
    values = index.query(f"SELECT {expression} FROM {index.calls} WHERE {within}")[0]
    if pa.types.is_floating(values.type):
        return values.to_numpy()
    values = values.cast(pa.int64()).fill_null(MISSING).to_numpy()
    narrow = values.astype(np.int32)
    return narrow if np.array_equal(narrow, values) else values


@functools.lru_cache(maxsize=4)
def _kinds(index: CallIndex) -> pa.Table:
    return index.query(f"SELECT * EXCLUDE (kind) FROM {index.kinds}").combine_chunks()


@functools.lru_cache(maxsize=4)
def _places(index: CallIndex, column: str, ascending: bool) -> NDArray[Any]:
    texts = _kinds(index)[column]
    places = pc.rank(texts, "ascending" if ascending else "descending", tiebreaker="dense").to_numpy()
    return joined(np.where(texts.is_null(), len(texts) + 1, places), len(texts) + 1).astype(np.int32)


@functools.lru_cache(maxsize=64)
def _count(index: CallIndex) -> int:
    return index.query(f"SELECT count(*) FROM {index.calls}")[0][0].as_py()
