"""Which host ranges enclose a time on a thread, by sweeps over windows of bounded size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from profnb.query.intervals import joined
from profnb.query.nesting import Ints, groups
from profnb.store.job import Job

THREAD = "(hash(rank, pid, tid) >> 1)::BIGINT"
SPAN = f"{THREAD} AS thread, start_ns, start_ns + dur_ns AS end_ns"
STACKING = "start_ns, end_ns DESC, id"
WINDOW_ROWS = 250_000
TICK_NS = 50_000_000
MAX_DEPTH = 1000
NEVER = 2**63 - 1
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Spans(NamedTuple):
    thread: Ints
    start: Ints
    end: Ints

    @staticmethod
    def of(rows: pa.Table) -> Spans:
        return Spans(*(rows[name].to_numpy() for name in ("thread", "start_ns", "end_ns")))

    def take(self, positions: Ints) -> Spans:
        return Spans(*(column[positions] for column in self))

    def then(self, other: Spans) -> Spans:
        return Spans(*(joined(*columns) for columns in zip(self, other, strict=True)))


class Paths(NamedTuple):
    """For each span: `paths[path[i]]` names the ranges around it, outermost first."""

    path: Ints
    paths: list[tuple[str, ...]]


class Window:
    """Ranges in stacking order, the first of them `carried` over from earlier windows. Later ones start from `high`."""

    def __init__(self, rows: pa.Table, carried: int, high: int) -> None:
        self.rows, self.carried, self.high = rows, carried, high
        self.spans = Spans.of(rows)

    def column(self, name: str) -> Ints:
        """With -1 for NULL."""
        return self.rows[name].fill_null(-1).to_numpy()

    def still_open(self) -> NDArray[np.bool_]:
        return self.spans.end >= self.high

    @cached_property
    def names(self) -> tuple[Ints, list[str]]:
        """Each name's position in a list of the distinct ones."""
        coded = self.rows["name"].fill_null("").dictionary_encode().combine_chunks()
        return coded.indices.to_numpy().astype(np.int64), coded.dictionary.to_pylist()

    @cached_property
    def lanes(self) -> dict[int, Ints]:
        return {int(self.spans.thread[members[0]]): members for members in groups(self.spans.thread)}

    @cached_property
    def parent(self) -> Ints:
        """The latest range of the thread that holds each wholly, or -1. Ranges that merely cross it have no say."""
        ends, needed = self.spans.end, np.maximum(self.spans.end, self.spans.start + 1)
        parent = np.full(len(ends), -1, np.int64)
        for members in self.lanes.values():
            held = np.maximum.accumulate(ends[members])[:-1] >= needed[members[1:]]
            parent[members[1:][held]] = members[:-1][held]
        return self._outwards(parent, parent, needed)

    def latest(self, spans: Spans, among: NDArray[np.bool_] | None = None) -> Ints:
        """The last range to start on each span's thread, up to the span's start, or -1."""
        found = np.full(len(spans.start), -1, np.int64)
        for asked in groups(spans.thread):
            if (members := self.lanes.get(int(spans.thread[asked[0]]))) is not None:
                members = members if among is None else members[among[members]]
                found[asked] = joined(-1, members)[self.spans.start[members].searchsorted(spans.start[asked], "right")]
        return found

    def innermost(self, spans: Spans) -> Ints:
        """The latest range that holds each span wholly, or -1."""
        return self._outwards(self.latest(spans), self.parent, spans.end)

    def _outwards(self, rows: Ints, parent: Ints, needed: Ints) -> Ints:
        """Move each of `rows`, in place, from parent to parent until it ends late enough."""
        short = np.flatnonzero(rows >= 0)
        while len(short := short[self.spans.end[rows[short]] < needed[short]]):
            rows[short] = parent[rows[short]]
            short = short[rows[short] >= 0]
        return rows

    def climb(self, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Level by level outwards: the positions in `rows` that still have an ancestor, and that ancestor."""
        who = np.arange(len(rows))
        for _ in range(MAX_DEPTH):
            who, rows = who[rows >= 0], rows[rows >= 0]
            if not len(who):
                return
            yield who, rows
            rows = self.parent[rows]

    def inherited(self, name: str, rows: Ints) -> Ints:
        """A column's value in each row or else in its nearest ancestor that has one; -1 without."""
        values, found = self.column(name), np.full(len(rows), -1, np.int64)
        for who, row in self.climb(rows):
            found[who] = np.where(found[who] < 0, values[row], found[who])
        return found

    def paths(self, rows: Ints) -> Paths:
        """The names of each row's ancestors, and its own."""
        codes, names = self.names
        key = np.zeros(len(rows), np.uint64)
        for who, row in self.climb(rows):
            key[who] = _mixed(key[who], codes[row])
        _, examples, path = np.unique(key, return_index=True, return_inverse=True)
        chains: list[list[str]] = [[] for _ in examples]
        for who, row in self.climb(rows[examples]):
            for example, code in zip(who.tolist(), codes[row].tolist(), strict=True):
                chains[example].append(names[code])
        return Paths(path, [tuple(reversed(names)) for names in chains])


def windows(
    pieces: Iterable[pa.Table], keep: Callable[[Window], NDArray[np.bool_]] = Window.still_open
) -> Iterator[Window]:
    """A window for each piece of rows in stacking order. `keep` says which rows of one the next needs."""
    window = None
    for rows, following in pairwise(chain(pieces, [None])):
        assert rows is not None
        kept = rows[:0] if window is None else window.rows.filter(keep(window))
        high = NEVER if following is None else following["start_ns"][0].as_py()
        yield (window := Window(pa.concat_tables([kept, rows]), len(kept), high))


def stretches(job: Job, where: str) -> list[tuple[str, str]]:
    """Conditions on the ids and on the starts of these host ops, for each of one or more windows in order.

    A stretch of time has a narrow range of ids, so a query for it reads, joins and sorts little.
    """
    found = job.rows(f"""
        SELECT min(a), max(b), min(c), max(d) FROM (
            SELECT min(start_ns) AS a, max(start_ns) AS b, min(host_op_id) AS c, max(host_op_id) AS d,
                sum(count(*)) OVER (ORDER BY a) // {WINDOW_ROWS} AS stretch
            FROM host_op WHERE {where} AND start_ns NOT NULL GROUP BY start_ns // {TICK_NS})
        GROUP BY stretch ORDER BY 1""")
    return [
        (f"host_op_id BETWEEN {first_id} AND {last_id}", f"start_ns BETWEEN {first_ns} AND {last_ns}")
        for first_ns, last_ns, first_id, last_id in found or [(1, 0, 1, 0)]
    ]


class Ranges:
    """The rows of a query with `id, thread, start_ns, end_ns`, cached in stacking order."""

    def __init__(self, job: Job, name: str, query: str) -> None:
        # What is named after a table belongs to the pack; a rank's own must not take its place.
        name = f"{'scopes' if len(job.ranks) == 1 else 'attribution'}.{name}"
        self.path = job.save(name, lambda: f"FROM ({query}) WHERE start_ns NOT NULL ORDER BY {STACKING}")

    def pieces(self, times: Ints | None = None) -> Iterator[pa.Table]:
        """One piece or more. With sorted `times`, stretches that hold none of them are passed over."""
        with pq.ParquetFile(self.path, pre_buffer=False) as file:
            stored = map(file.metadata.row_group, range(file.num_row_groups))
            if chosen := [i for i, group in enumerate(stored) if times is None or _reaches(group, times)]:
                yield from map(pa.table, file.iter_batches(WINDOW_ROWS, chosen, use_threads=False))
            else:
                yield file.schema_arrow.empty_table()

    def around(self, spans: Spans) -> Paths:
        """The names of the ranges that hold each span wholly."""
        path = np.zeros(len(spans.start), np.int64)
        known: dict[tuple[str, ...], int] = {(): 0}
        order = np.argsort(spans.start, kind="stable")
        times, done = spans.start[order], 0
        for window in windows(self.pieces(times)):
            asked = order[done : np.searchsorted(times, window.high)]
            if len(asked) and len(window.rows):
                found = window.paths(window.innermost(spans.take(asked)))
                path[asked] = np.array([known.setdefault(names, len(known)) for names in found.paths])[found.path]
            done += len(asked)
        return Paths(path, list(known))


def _reaches(group: pq.RowGroupMetaData, times: Ints) -> bool:
    columns = {column.path_in_schema: column for column in map(group.column, range(group.num_columns))}
    first, last = columns["start_ns"].statistics.min, columns["end_ns"].statistics.max
    return bool(np.searchsorted(times, first) < np.searchsorted(times, last, "right"))


def distinct(keys: Sequence[Ints]) -> tuple[Ints, Ints]:
    """One position of each combination of the keys, and for every position the number of its combination."""
    mixed = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        mixed = _mixed(mixed, key)
    return np.unique(mixed, return_index=True, return_inverse=True)[1:]


def _mixed(hashes: NDArray[np.uint64], codes: Ints) -> NDArray[np.uint64]:
    return (hashes ^ (hashes >> np.uint64(29))) * _MIX + codes.astype(np.uint64) + np.uint64(1)
