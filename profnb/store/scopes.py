"""Which host ranges enclose a time on a thread, by sweeps over windows of bounded size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from profnb.store import engine
from profnb.store.nesting import Ints, groups, nest, stacking_order

if TYPE_CHECKING:
    from profnb.store.job import RankJob

THREAD = "(hash(pid, tid) >> 1)::BIGINT"
SPAN = f"{THREAD} AS thread, start_ns, start_ns + dur_ns AS end_ns"
WINDOW_ROWS = 1_000_000
MAX_DEPTH = 1000
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Spans(NamedTuple):
    thread: Ints
    start: Ints
    end: Ints

    @staticmethod
    def of(rows: pa.Table) -> Spans:
        return Spans(*(rows[name].to_numpy() for name in ("thread", "start_ns", "end_ns")))


class Window(NamedTuple):
    """The ranges that start between two times, after the `carried` ones that are still open from before."""

    low: int
    high: int
    rows: pa.Table
    carried: int


class Enclosing(NamedTuple):
    """For each span: `paths[path[i]]` names the ranges around it, outermost first."""

    path: Ints
    paths: list[tuple[str, ...]]
    inherited: dict[str, Ints]  # the value of the innermost range that has one, or -1


def windows(job: RankJob, name: str, ranges: str) -> Iterator[Window]:
    """The rows of a query with `thread, start_ns, end_ns, name`, which is cached under `name`, piece by piece."""
    saved = engine.scan([job.save(name, lambda: f"FROM ({ranges}) WHERE start_ns NOT NULL")])
    count = job.rows(f"SELECT count(*) FROM {saved}")[0][0]
    edges = []
    if count > WINDOW_ROWS:
        sample = job.arrow(f"SELECT start_ns FROM {saved} WHERE hash(start_ns) % 64 = 0 ORDER BY 1")[0].to_numpy()
        edges = np.unique(sample[:: max(1, WINDOW_ROWS // 64)][1:]).tolist()
    still_open = None
    for low, high in zip([-(2**63) + 1, *edges], [*edges, 2**63 - 1], strict=True):
        rows = job.arrow(f"FROM {saved} WHERE start_ns >= {low} AND start_ns < {high}")
        if still_open is not None:
            rows = pa.concat_tables([still_open, rows])
        yield Window(low, high, rows, 0 if still_open is None else len(still_open))
        still_open = rows.filter(rows["end_ns"].to_numpy() >= high)


def encoded(names: pa.ChunkedArray) -> tuple[Ints, list[str]]:
    """Each name's position in a list of the distinct ones."""
    coded = names.fill_null("").combine_chunks().dictionary_encode()
    return coded.indices.to_numpy().astype(np.int64), coded.dictionary.to_pylist()


def enclosing(job: RankJob, name: str, ranges: str, spans: Spans, inherit: Sequence[str] = ()) -> Enclosing:
    """The ranges, given as for `windows`, that hold each span wholly."""
    path = np.zeros(len(spans.start), np.int64)
    inherited = {column: np.full(len(path), -1, np.int64) for column in inherit}
    known: dict[tuple[str, ...], int] = {(): 0}
    for window in windows(job, name, ranges):
        asked = np.flatnonzero((spans.start >= window.low) & (spans.start < window.high))
        if not len(asked) or not len(window.rows):
            continue
        rows = Spans.of(window.rows)
        parent = nest(rows.start, rows.end, rows.thread).parent
        inner = _innermost(rows, parent, Spans(*(column[asked] for column in spans)))
        codes, names = encoded(window.rows["name"])
        values = {column: window.rows[column].fill_null(-1).to_numpy() for column in inherit}
        key = np.zeros(len(asked), np.uint64)
        for who, row in _climb(parent, inner):
            key[who] = (key[who] ^ (key[who] >> np.uint64(29))) * _MIX + codes[row].astype(np.uint64) + np.uint64(1)
            for column, found in inherited.items():
                found[asked[who]] = np.where(found[asked[who]] < 0, values[column][row], found[asked[who]])
        _, examples, same = np.unique(key, return_index=True, return_inverse=True)
        chains: list[list[str]] = [[] for _ in examples]
        for who, row in _climb(parent, inner[examples]):
            for example, code in zip(who.tolist(), codes[row].tolist(), strict=True):
                chains[example].append(names[code])
        path[asked] = np.array([known.setdefault(tuple(reversed(chain)), len(known)) for chain in chains])[same]
    return Enclosing(path, list(known), inherited)


def _innermost(rows: Spans, parent: Ints, spans: Spans) -> Ints:
    inner = np.full(len(spans.start), -1, np.int64)
    lanes = {int(rows.thread[members[0]]): members for members in groups(rows.thread)}
    for asked in groups(spans.thread):
        if (members := lanes.get(int(spans.thread[asked[0]]))) is not None:
            members = members[stacking_order(rows.start[members], rows.end[members])]
            inner[asked] = np.r_[-1, members][np.searchsorted(rows.start[members], spans.start[asked], "right")]
    short = np.arange(len(inner))
    while len(short := short[(inner[short] >= 0) & (rows.end[inner[short]] < spans.end[short])]):
        inner[short] = parent[inner[short]]
    return inner


def _climb(parent: Ints, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Level by level outwards: the positions in `rows` that still have an ancestor, and that ancestor."""
    who = np.arange(len(rows))
    for _ in range(MAX_DEPTH):
        who, rows = who[rows >= 0], rows[rows >= 0]
        if not len(who):
            return
        yield who, rows
        rows = parent[rows]
