"""How long annotated regions take."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from profnb.model import TABLES
from profnb.model.sqltext import no_rows
from profnb.query.analysis import analysis
from profnb.query.arguments import key_columns
from profnb.query.nesting import nest
from profnb.query.scope import Scope, among
from profnb.store import RankJob, Selection, Store, remembered, stacked

IS_RANGE = "(kind IN ('push/pop', 'start/end') OR dur_ns > 0)"
TOTALS = ["count", "total_ns", "self_ns", "device_count", "device_total_ns"]


@analysis
@remembered
def mstx_stats(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    *,
    per_rank: bool = False,
    per_step: bool = False,
    by_step: bool = False,
) -> pd.DataFrame:
    """Statistics of MSTX ranges, and of marker pairs named `X_start` and `X_stop`, most host time first.

    A range belongs to the step in which it began on the host. `per_step` divides counts and totals by the number of
    steps; `by_step` gives a row for each step.

    Columns:
        rank, step: with `per_rank`, and with `by_step`.
        name, domain: the key.
        count, total_ns, mean_ns, min_ns, median_ns, max_ns, std_ns: on the host.
        self_ns: the total without the ranges inside it.
        device_count, device_total_ns, device_mean_ns, device_min_ns, device_median_ns, device_max_ns: on the device,
            for ranges that were given a stream.
        slowest_rank: the rank with the longest one, on the device where that is recorded.
    """
    scope = Scope.of(profile, ranks, steps)
    scope = scope.within_steps() if per_step else scope
    ranges = stacked(profile.per_rank(_ranges, ranks=ranks, label="Reading ranges"))
    keys = ", ".join([*key_columns(per_rank, by_step), "name", "domain"])
    on_host = among("rank", None if per_rank else profile.host_ranks(ranks))

    def statistics(column: str, prefix: str) -> str:
        functions = {"total": "sum", "mean": "avg", "min": "min", "median": "median", "max": "max"}
        named = (f"{function}({column}) AS {prefix}{name}_ns" for name, function in functions.items())
        return f"count({column}) AS {prefix}count, {', '.join(named)}"

    query = f"""
        SELECT {keys}, {statistics("dur_ns", "")}, stddev_samp(dur_ns) AS std_ns, sum(own_ns) AS self_ns,
            {statistics("device_ns", "device_")},
            arg_max(rank, (coalesce(device_ns, -1), dur_ns, -rank)) AS slowest_rank
        FROM (SELECT * REPLACE (if({on_host}, dur_ns, NULL) AS dur_ns, if({on_host}, own_ns, NULL) AS own_ns)
            FROM ranges)
        WHERE {among("step", scope.steps)} GROUP BY {keys} ORDER BY total_ns DESC, {keys}"""
    frame = profile.query(query, tables={"ranges": ranges})
    return scope.per_step(frame, TOTALS) if per_step and not by_step else frame


def _ranges(job: RankJob) -> pa.Table:
    # A replayed graph runs a range's task again: the mean of its executions counts.
    is_linked = len(job.shared("SELECT DISTINCT rank, true FROM mstx WHERE connection_id NOT NULL")) > 0
    tasks = "task" if is_linked else f"({no_rows(TABLES['task'].all_columns)})"
    events = job.shared(f"""
        SELECT rank, step, name, domain, coalesce(tid, 0) AS tid, start_ns, dur_ns, ran_ns AS device_ns, ran_at_ns,
            coalesce({IS_RANGE}, false) AS is_range
        FROM mstx LEFT JOIN (
            SELECT rank, connection_id, min(start_ns) AS ran_at_ns, avg(dur_ns)::BIGINT AS ran_ns
            FROM {tasks} SEMI JOIN mstx USING (rank, connection_id) GROUP BY ALL) USING (rank, connection_id)
        WHERE is_range OR regexp_matches(name, '._(start|stop)$') ORDER BY start_ns, event_id""")
    is_range = events["is_range"]
    rows = pa.concat_tables([events.filter(is_range), _between_markers(events.filter(pc.invert(is_range)))])
    starts, durations, threads = (rows[name].to_numpy() for name in ("start_ns", "dur_ns", "tid"))
    own = nest(starts, starts + durations, threads).self_ns
    return rows.select(["step", "name", "domain", "dur_ns", "device_ns"]).append_column("own_ns", [own])


def _between_markers(markers: pa.Table) -> pa.Table:
    """A range from each `X_start` to its `X_stop`."""
    opened: dict[tuple[object, ...], list[dict[str, Any]]] = defaultdict(list)
    ranges = []
    for marker in markers.to_pylist():
        stem, _, edge = marker["name"].rpartition("_")
        waiting = opened[stem, marker["tid"], marker["domain"]]
        if edge == "start":
            waiting.append(marker)
        elif waiting:
            first = waiting.pop()
            on_device = None not in (first["ran_at_ns"], marker["ran_at_ns"])
            device_ns = marker["ran_at_ns"] - first["ran_at_ns"] if on_device else None
            lengths = {"dur_ns": marker["start_ns"] - first["start_ns"], "device_ns": device_ns}
            ranges.append(first | lengths | {"name": stem})
    return pa.Table.from_pylist(ranges, markers.schema)
