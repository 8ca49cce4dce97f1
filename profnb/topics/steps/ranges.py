"""How long annotated regions take."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from profnb.store import Job, Selection, Store, remembered
from profnb.topics.communication.tables import step_of
from profnb.topics.steps.breakdown import among, chosen_steps
from profnb.topics.steps.tables import in_step

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

IS_RANGE = "(kind IN ('push/pop', 'start/end') OR dur_ns > 0)"


@remembered
def mstx_stats(
    profile: Store, ranks: Selection = None, steps: Selection = None, *, per_rank: bool = False, per_step: bool = False
) -> pd.DataFrame:
    """Statistics of MSTX ranges, and of marker pairs named `X_start` and `X_stop`, most host time first.

    A range belongs to the step in which it began on the host.

    Columns:
        name, domain: the key, after `rank` and `step` if asked for.
        count, total_ns, mean_ns, min_ns, median_ns, max_ns, std_ns: on the host.
        self_ns: the total without the ranges inside it.
        device_count, device_total_ns, device_mean_ns, device_min_ns, device_median_ns, device_max_ns: on the device,
            for ranges that were given a stream.
        slowest_rank: the rank with the longest one, on the device where that is recorded.
    """
    chosen = among("step", chosen_steps(profile, steps))
    ranges = profile.gather(_ranges, ranks=ranks, label="Reading ranges")
    keys = ", ".join(["rank"] * bool(per_rank) + ["step"] * bool(per_step) + ["name", "domain"])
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
        WHERE {chosen} GROUP BY {keys} ORDER BY total_ns DESC, {keys}"""
    return profile.query(query, tables={"ranges": ranges})


def _ranges(job: Job) -> pa.Table:
    import numpy as np
    import pyarrow as pa

    from profnb.query.nesting import nest

    opened: dict[tuple[object, ...], list[int]] = defaultdict(list)
    pairs = []
    for event, name, *where in job.rows(f"""SELECT event_id, name, rank, tid, domain FROM mstx
        WHERE NOT coalesce({IS_RANGE}, false) AND regexp_matches(name, '._(start|stop)$')
        ORDER BY start_ns, event_id"""):
        stem, _, edge = name.rpartition("_")
        if edge == "start":
            opened[(stem, *where)].append(event)
        elif opened[(stem, *where)]:
            pairs.append((where[0], opened[(stem, *where)].pop(), event))
    columns = np.array(pairs, np.int64).reshape(-1, 3).T.copy()
    job.connection.register("pair", pa.table(list(columns), ["rank", "first", "last"]))
    # A replayed graph runs a range's task again: the mean of its executions counts.
    linked = job.rows("SELECT 1 FROM mstx WHERE connection_id NOT NULL LIMIT 1")
    tasks = "task" if linked else "(SELECT 0 AS rank, 0 AS connection_id, 0 AS start_ns, 0 AS dur_ns WHERE false)"
    ranges = f"""(
        WITH events AS (FROM mstx LEFT JOIN (
            SELECT rank, connection_id, min(start_ns) AS at_ns, avg(dur_ns)::BIGINT AS ran_ns
            FROM {tasks} SEMI JOIN mstx USING (rank, connection_id) GROUP BY ALL) USING (rank, connection_id))
        SELECT rank, name, domain, tid, start_ns, dur_ns, ran_ns AS device_ns FROM events WHERE {IS_RANGE}
        UNION ALL SELECT a.rank, a.name[:-7], a.domain, a.tid, a.start_ns, b.start_ns - a.start_ns, b.at_ns - a.at_ns
        FROM pair p JOIN events a ON a.rank = p.rank AND a.event_id = first
            JOIN events b ON b.rank = p.rank AND b.event_id = last)"""
    rows = job.arrow(f"""SELECT rank, {step_of(job)}::BIGINT AS step, name, domain, start_ns, dur_ns, device_ns,
        (hash(rank, coalesce(tid, 0)) >> 1)::BIGINT AS tid FROM ({in_step(ranges, "start_ns")})""")
    starts, durations, threads = (rows[name].to_numpy() for name in ("start_ns", "dur_ns", "tid"))
    own = nest(starts, starts + durations, threads).self_ns
    return rows.drop_columns(["start_ns", "tid"]).append_column("own_ns", [own])
