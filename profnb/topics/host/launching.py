"""The host's side of device work: time in host ops, and the queue between launch and start."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from profnb.query.arguments import one_of, top_count, whole
from profnb.query.paging import matching
from profnb.query.scope import Scope
from profnb.store import Job, Selection, Store, remembered
from profnb.store.engine import to_frame
from profnb.store.pieces import stream
from profnb.topics.steps.breakdown import among

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from profnb.query.intervals import Intervals
    from profnb.topics.host.tables.enclosing import Window

KINDS = ("op", "python", "queue")
MAX_BINS = 100_000


def host_ops(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    top: int | None = None,
    *,
    kind: str = "op",
    search: str = "",
    per_rank: bool = False,
) -> pd.DataFrame:
    """Host time by name, most self time first. `kind` is `op`, `python` (calls) or `queue` (task-queue entries).

    Columns:
        name, count: the op and its calls. `ProfilerStep#n` are one row, whose self time is that outside all ops.
        total_ns, mean_ns, max_ns: its duration, with the ops that it calls.
        self_ns, share: without those, and that as a part of all self time.
    """
    found = _host_ops(profile, ranks, steps, one_of(kind, KINDS, "kind"), bool(per_rank))
    return matching(found, search, ["name"]).iloc[: top_count(top)].reset_index(drop=True)


@remembered
def _host_ops(profile: Store, ranks: Selection, steps: Selection, kind: str, per_rank: bool) -> pd.DataFrame:
    scope = Scope.of(profile, ranks, steps)
    scope = scope if per_rank else scope.pooling("host_op")
    parts = profile.gather(_self_times, kind, scope.steps, ranks=scope.ranks, label="Nesting host ops")
    keys = "rank, " * per_rank + "name"
    return profile.query(
        f"""SELECT {keys}, count, total_ns, self_ns, coalesce(self_ns / nullif(sum(self_ns) OVER (), 0), 0) AS share,
            total_ns / count AS mean_ns, max_ns
        FROM (SELECT {keys}, sum(count)::BIGINT AS count, sum(total_ns)::BIGINT AS total_ns,
            sum(self_ns)::BIGINT AS self_ns, max(max_ns) AS max_ns FROM parts GROUP BY ALL)
        WHERE count > 0 ORDER BY self_ns DESC, {keys}""",
        tables={"parts": parts},
    )


def _self_times(job: Job, kind: str, steps: list[int] | None) -> pa.Table:
    import pyarrow as pa

    from profnb.query.intervals import Intervals
    from profnb.topics.host.tables.enclosing import SPAN, STACKING, stretches, windows

    where = f"kind = '{kind}' AND start_ns NOT NULL"
    chosen: Sequence[Intervals | None] = [None] * len(job.ranks)
    if steps:
        found = job.split(f"SELECT rank, start_ns, dur_ns FROM step WHERE {among('step', steps)}")
        chosen = intervals = [Intervals.of(rows) for rows in found]
        starts, ends = reduce(or_, intervals)
        where += f" AND start_ns >= {starts.min(initial=2**62)}"
        last = f"SELECT max(start_ns + dur_ns) FROM host_op WHERE {where} AND start_ns <= {ends.max(initial=0)}"
        where += f" AND start_ns <= {job.rows(last)[0][0] or 0}"

    def ops(*conditions: str) -> list[pa.Table]:
        return job.split(f"""
            SELECT rank, host_op_id AS id, if(starts_with(name, 'ProfilerStep#'), 'ProfilerStep', name) AS name, {SPAN}
            FROM host_op WHERE {" AND ".join(conditions)} ORDER BY {STACKING}""")

    pieces: list[Iterable[pa.Table]]
    if len(job.ranks) == 1:
        pieces = [(ops(where, *stretch)[0] for stretch in stretches(job, where))]
    else:
        pieces = [[rows] for rows in ops(where)]
    return pa.concat_tables(
        _by_name(rank.rank, window, own_steps)
        for rank, own, own_steps in zip(job.ranks, pieces, chosen, strict=True)
        for window in windows(own)
    )


def _by_name(rank: int, window: Window, chosen: Intervals | None) -> pa.Table:
    import numpy as np
    import pyarrow as pa

    from profnb.query.nesting import nest

    (thread, start, end), (codes, names) = window.spans, window.names
    dur, is_new = end - start, np.arange(len(start)) >= window.carried
    # A child is taken off its parent in the window in which the child starts.
    parent, own = nest(start, end, thread).parent, dur * is_new
    children = np.flatnonzero(is_new & (parent >= 0))
    np.subtract.at(own, parent[children], dur[children])
    counts = chosen.covered(start, start + 1) > 0 if chosen else slice(None)
    sums = {"rank": np.full(len(names), rank), "name": pa.array([name or None for name in names], pa.string())}
    for name, values in {"count": is_new * 1, "total_ns": dur * is_new, "self_ns": own, "max_ns": dur}.items():
        sums[name] = np.zeros(len(names), np.int64)
        (np.maximum if name == "max_ns" else np.add).at(sums[name], codes[counts], values[counts])
    return pa.table(sums)


@remembered
def launch_queue(profile: Store, ranks: Selection = None, steps: Selection = None, bins: int = 400) -> pd.DataFrame:
    """Launch delay and queue depth over time, in `bins` equal intervals of each rank.

    The queue holds the kernels and communication ops that are launched and have not started. While it is
    empty, the device depends on the host's pace. Work without a launch, as in a replayed graph, is left out.

    Columns:
        rank, start_ns, dur_ns: the interval.
        launches, mean_delay_ns, max_delay_ns: the work launched in it, and the time from its launch to its start.
        mean_depth, max_depth: the length of the queue.
    """
    profile.need_times()
    scope, count = Scope.of(profile, ranks, steps), whole(bins, "bins", 1, MAX_BINS)
    rows = " UNION ALL ".join(
        f"SELECT rank, launch_ns, greatest(start_ns, launch_ns) AS run_ns {scope.rows(table)} AND launch_ns NOT NULL"
        for table in ("kernel", "comm_op")
    )
    return to_frame(profile.gather(_queues, rows, count, ranks=scope.ranks, label="Queueing"))


def _queues(job: Job, rows: str, bins: int) -> pa.Table:
    import pyarrow as pa

    found = job.rows(f"SELECT rank, min(launch_ns), max(run_ns) - min(launch_ns) + 1 FROM ({rows}) GROUP BY rank")
    extents = {rank: extent for rank, *extent in found}
    events = f"""SELECT rank, unnest([launch_ns, run_ns]) AS at_ns, unnest([1, -1])::BIGINT AS change,
        run_ns - launch_ns FROM ({rows}) ORDER BY rank, at_ns, change"""
    queues = [_queue(rank, pieces, bins, *extents[rank]) for rank, pieces in stream(job, events)]
    return pa.concat_tables(queues or [_queue(0, iter(()), bins, 0, 0)])


def _queue(rank: int, events: Iterator[pa.Table], bins: int, first: int, span: int) -> pa.Table:
    import numpy as np
    import pyarrow as pa

    width = max(1, -(-span // bins))
    size = -(-span // width)
    launches, longest, deepest, net, at_edge = np.zeros((5, size), np.int64)
    delays, area = np.zeros((2, size))
    for piece in events:
        _, at, change, delay = (column.to_numpy() for column in piece.columns)
        (home, offset), joins = np.divmod(at - first, width), change > 0
        np.maximum.at(deepest, home[joins], (net.sum() + np.cumsum(change))[joins])
        np.maximum.at(longest, home[joins], delay[joins])
        launches += np.bincount(home[joins], minlength=size)
        delays += np.bincount(home[joins], delay[joins], size)
        area += np.bincount(home, change * (width - offset), size)
        np.add.at(net, home, change)
        np.add.at(at_edge, home[offset == 0], change[offset == 0])
    before = np.cumsum(net) - net
    return pa.table(
        {
            "rank": np.full(size, rank),
            "start_ns": first + width * np.arange(size),
            "dur_ns": np.full(size, width),
            "launches": launches,
            "mean_delay_ns": pa.array(delays / np.maximum(launches, 1), mask=launches == 0),
            "max_delay_ns": pa.array(longest, mask=launches == 0),
            "mean_depth": before + area / width,
            "max_depth": np.maximum(deepest, before + at_edge),
        }
    )
