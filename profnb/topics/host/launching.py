"""The host's side of device work: time in host ops, and the queue between launch and start."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from profnb.query.analysis import analysis
from profnb.query.arguments import key_columns, one_of, whole
from profnb.query.nesting import nest
from profnb.query.paging import costliest, matching
from profnb.query.scope import Scope, among, share_of
from profnb.store import RankJob, Selection, Store, remembered, stacked
from profnb.store.engine import to_frame
from profnb.store.pieces import stream
from profnb.topics.host.tables.enclosing import SPAN, STACKING, Window, stretches, windows
from profnb.topics.steps.assignment import step_at, steps_of

KINDS = ("op", "python", "queue")
MAX_BINS = 100_000


@analysis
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
        rank: with `per_rank`.
        name, count: the op and its calls. `ProfilerStep#n` are one row, whose self time is that outside all ops.
        total_ns, mean_ns, max_ns: its duration, with the ops that it calls.
        self_ns, share: without those, and that as a part of all self time, or of its rank's with `per_rank`.
    """
    found = _host_ops(profile, ranks, steps, one_of(kind, KINDS, "kind"), bool(per_rank))
    return costliest(matching(found, search, ["name"]).reset_index(drop=True), top, per_rank=per_rank)


@remembered
def _host_ops(profile: Store, ranks: Selection, steps: Selection, kind: str, per_rank: bool) -> pd.DataFrame:
    scope = Scope.of(profile, ranks, steps)
    scope = scope if per_rank else scope.pooling("host_op")
    parts = stacked(profile.per_rank(_self_times, kind, scope.steps, ranks=scope.ranks, label="Nesting host ops"))
    keys = ", ".join([*key_columns(per_rank), "name"])
    return profile.query(
        f"""SELECT {keys}, count, total_ns, self_ns, {share_of("self_ns", per_rank)} AS share,
            total_ns / count AS mean_ns, max_ns
        FROM (SELECT {keys}, sum(count)::BIGINT AS count, sum(total_ns)::BIGINT AS total_ns,
            sum(self_ns)::BIGINT AS self_ns, max(max_ns) AS max_ns FROM parts GROUP BY ALL)
        WHERE count > 0 ORDER BY self_ns DESC, {keys}""",
        tables={"parts": parts},
    )


def _self_times(job: RankJob, kind: str, steps: list[int] | None) -> pa.Table:
    where = f"kind = '{kind}' AND start_ns NOT NULL"
    if steps is not None:
        where += _reach_of(job, where, steps)

    def ops(*conditions: str) -> pa.Table:
        return job.shared(f"""
            SELECT rank, host_op_id AS id, if(starts_with(name, 'ProfilerStep#'), 'ProfilerStep', name) AS name, {SPAN}
            FROM host_op WHERE {" AND ".join(conditions)} ORDER BY {STACKING}""")

    pieces = [ops(where)] if job.is_shared else (ops(where, *stretch) for stretch in stretches(job, where))
    return pa.concat_tables(_by_name(window, job, steps) for window in windows(pieces))


def _reach_of(job: RankJob, where: str, steps: list[int]) -> str:
    """A condition that spares a large rank the ops before these steps, and those after their last op has ended."""
    if job.is_shared or not job.rows(f"SELECT 1 FROM step WHERE NOT {among('step', steps)} LIMIT 1"):
        return ""
    ((first, last),) = job.rows(f"SELECT min(start_ns), max(start_ns + dur_ns) FROM step WHERE {among('step', steps)}")
    within = f"start_ns BETWEEN {first or 0} AND {last or 0}"
    ((end,),) = job.rows(f"SELECT max(start_ns + dur_ns) FROM host_op WHERE {where} AND {within}")
    return f" AND start_ns BETWEEN {first or 0} AND {end or 0}"


def _by_name(window: Window, job: RankJob, steps: list[int] | None) -> pa.Table:
    (thread, start, end), (codes, names) = window.spans, window.names
    dur, is_new = end - start, np.arange(len(start)) >= window.carried
    # A child is taken off its parent in the window in which the child starts.
    parent, own = nest(start, end, thread).parent, dur * is_new
    children = np.flatnonzero(is_new & (parent >= 0))
    np.subtract.at(own, parent[children], dur[children])
    counts: Any = slice(None)
    if steps is not None:
        counts = np.asarray(pc.is_in(step_at(steps_of(job), start), pa.array(steps)))
    sums = {"name": pa.array([name or None for name in names], pa.string())}
    for name, values in {"count": is_new * 1, "total_ns": dur * is_new, "self_ns": own, "max_ns": dur}.items():
        sums[name] = np.zeros(len(names), np.int64)
        (np.maximum if name == "max_ns" else np.add).at(sums[name], codes[counts], values[counts])
    return pa.table(sums)


@analysis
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
    return to_frame(stacked(profile.per_rank(_queue, rows, count, ranks=scope.ranks, label="Queueing")))


def _queue(job: RankJob, rows: str, bins: int) -> pa.Table:
    extent = job.shared(f"SELECT rank, min(launch_ns), max(run_ns) - min(launch_ns) + 1 FROM ({rows}) GROUP BY rank")
    first, span = extent.to_pylist()[0].values() if len(extent) else (0, 0)
    events = f"""SELECT rank, unnest([launch_ns, run_ns]) AS at_ns, unnest([1, -1])::BIGINT AS change,
        run_ns - launch_ns AS delay_ns FROM ({rows}) ORDER BY at_ns, change"""
    width = max(1, -(-span // bins))
    size = -(-span // width)
    launches, longest, deepest, net, at_edge = np.zeros((5, size), np.int64)
    delays, area = np.zeros((2, size))
    for piece in stream(job, events):
        at, change, delay = (column.to_numpy() for column in piece.columns)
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
            "start_ns": first + width * np.arange(size),
            "dur_ns": np.full(size, width),
            "launches": launches,
            "mean_delay_ns": pa.array(delays / np.maximum(launches, 1), mask=launches == 0),
            "max_delay_ns": pa.array(longest, mask=launches == 0),
            "mean_depth": before + area / width,
            "max_depth": np.maximum(deepest, before + at_edge),
        }
    )
