"""When a device runs nothing, and why."""

from __future__ import annotations

import pandas as pd

from profnb.model.diagnosis import CAUSES
from profnb.query.analysis import analysis, covering
from profnb.query.arguments import key_columns, one_of, top_count, whole
from profnb.query.scope import Scope
from profnb.store import RankJob, Selection, Store, remembered
from profnb.topics.host.tables.origins import at_times

QUICK_BYTES = 100_000_000
MOST_KEPT = 100_000  # by DuckDB's `max(value, n)`
PARTS = ", ".join(CAUSES.values())
SUMMED_PARTS = ", ".join(f"sum({part})::BIGINT AS {part}" for part in CAUSES.values())
LARGEST = f"CASE greatest({PARTS}) {' '.join(f'WHEN {part} THEN {cause!r}' for cause, part in CAUSES.items())} END"


def gap_rows(scope: Scope) -> str:
    """Whole gaps, or as much of them as lies in the chosen steps."""
    rows = scope.rows("idle")
    return f"""(
        SELECT rank, step, start_ns, dur_ns, position, {PARTS} {rows} AND split_from_ns IS NULL
        UNION ALL SELECT rank, arg_max(step, start_ns), min(start_ns), sum(dur_ns)::BIGINT, any_value(position),
            {SUMMED_PARTS} {rows} AND split_from_ns NOT NULL GROUP BY rank, split_from_ns)"""


@analysis
def idle_gaps(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    top: int | None = None,
    *,
    per_rank: bool = False,
    cause: str | None = None,
    min_ns: int = 0,
    parts: bool = False,
) -> pd.DataFrame:
    """Every time in which a device runs no kernel and no communication op, longest first.

    That is from the start of the first step to the end of the last; with `steps`, gaps are cut to those.
    `top` keeps the longest, of each rank if `per_rank`. `cause` keeps the gaps in which it has a part,
    largest part first, and adds a column for it. `parts` adds those of all causes; they add up to `dur_ns`.

    Columns:
        rank, start_ns, dur_ns: the gap.
        cause, cause_ns: the cause with the largest part, and that part: data loader, garbage collection,
            compilation, synchronisation, allocation, copy, launch-bound host or unknown.
        step: the last step that it lies in.
        position: `before` a step's first work, `between` work, or `after` all work.
    """
    profile.need_times()
    scope, limit = Scope.of(profile, ranks, steps), top_count(top)
    size = "dur_ns" if cause is None else CAUSES[one_of(cause, CAUSES, "cause")]
    order = f"ORDER BY {size} DESC, rank, start_ns"
    columns = f"rank, start_ns, dur_ns, {LARGEST} AS cause, greatest({PARTS}) AS cause_ns, step, position"
    if parts or cause is not None:
        columns += f", {PARTS if parts else size}"
    query = f"""SELECT {columns} FROM {gap_rows(scope)} WHERE {size} > 0 AND dur_ns >= {whole(min_ns, "min_ns", 0)}"""
    if limit is None:
        found = profile.query(f"{query} {order}", ranks=scope.ranks)
    elif per_rank:
        found = _longest_of_each(profile, query, size, limit, scope.ranks)
    else:
        found = _longest(profile, query, size, limit, scope.ranks)
    return covering(found, profile, scope.ranks, "kernel", "kernels")


@remembered
def _longest(profile: Store, query: str, size: str, limit: int, ranks: list[int]) -> pd.DataFrame:
    """The first `limit` gaps. Their least size is found first, so that the others' columns are not read."""
    sizes = profile.arrow(f"SELECT {size} FROM ({query}) ORDER BY 1 DESC LIMIT {limit}", ranks=ranks)[0]
    least_ns = sizes[-1].as_py() if len(sizes) else 0
    kept = f"{query} AND {size} >= {least_ns} ORDER BY {size} DESC, rank, start_ns LIMIT {limit}"
    return profile.query(kept, ranks=ranks)


@remembered
def _longest_of_each(profile: Store, query: str, size: str, limit: int, ranks: list[int]) -> pd.DataFrame:
    """The first `limit` gaps of each rank. Their least size is found first, which spares sorting millions."""
    least = f"SELECT rank, list_min(max({size}, {min(limit, MOST_KEPT)})) AS least_ns FROM ({query}) GROUP BY rank"
    if limit <= MOST_KEPT:
        query = f"SELECT * EXCLUDE (least_ns) FROM ({query}) JOIN ({least}) USING (rank) WHERE {size} >= least_ns"
    order = f"ORDER BY {size} DESC, rank, start_ns"
    kept = f"FROM ({query}) QUALIFY row_number() OVER (PARTITION BY rank {order}) <= {limit}"
    return profile.query(f"FROM found {order}", tables={"found": profile.arrow(kept, ranks=ranks, by_rank=True)})


@analysis
@remembered
def idle_causes(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    *,
    per_rank: bool = False,
    per_step: bool = False,
    by_step: bool = False,
) -> pd.DataFrame:
    """Idle time by cause, largest first. A gap with several causes is split among them, so the sum is the idle time.

    `per_step` divides `total_ns` and `gaps` by the number of steps; `by_step` gives rows for each step.

    Columns:
        rank, step: if `per_rank`, if `by_step`.
        cause, total_ns, share: its time, also as a part of the idle time of the same rank and step.
        gaps, max_ns: the number of gaps that it has a part in, and its largest part of one.
    """
    profile.need_times()
    scope = Scope.of(profile, ranks, steps)
    scope = scope.within_steps() if per_step else scope
    rows = scope.rows("idle_total")
    if not by_step:  # the pieces of a gap count as one
        rows = f"""FROM (SELECT rank, cause, total_ns, gaps, max_ns {rows} AND split_from_ns IS NULL
            UNION ALL SELECT rank, cause, sum(total_ns)::BIGINT, 1, sum(total_ns)::BIGINT
            {rows} AND split_from_ns NOT NULL GROUP BY rank, cause, split_from_ns)"""
    keys = key_columns(per_rank, by_step)
    listed = ", ".join([*keys, "cause"])
    frame = profile.query(
        f"""SELECT {listed}, total_ns, total_ns / sum(total_ns) OVER (PARTITION BY {", ".join([*keys, "0"])}) AS share,
            gaps, max_ns
        FROM (SELECT {listed}, sum(total_ns)::BIGINT AS total_ns, sum(gaps)::BIGINT AS gaps, max(max_ns) AS max_ns
            {rows} GROUP BY ALL)
        ORDER BY {", ".join([*keys, "total_ns DESC", "cause"])}""",
        ranks=scope.ranks,
    )
    if per_step and not by_step:
        frame = scope.per_step(frame, ["total_ns", "gaps"])
    return covering(frame, profile, scope.ranks, "kernel", "kernels")


def host_origin(profile: Store, rank: int, start_ns: int, end_ns: int, cause: str) -> str:
    """The op and source line in which the host spent a gap's cause; nothing if that takes long to read."""
    is_known = cause not in ("compilation", "launch-bound host", "unknown")  # those are many calls, or another thread's
    if not (is_known and profile.has("host_op") and profile.first_within([rank], QUICK_BYTES)):
        return ""
    return profile.per_rank(_host_origin, start_ns, end_ns, cause, ranks=rank)[rank]


def _host_origin(job: RankJob, start: int, end: int, cause: str) -> str:

    middle = job.rows(
        f"""SELECT arg_max(a + (b - a) // 2, b - a) FROM (
            SELECT greatest(start_ns, {start}) AS a, least(start_ns + dur_ns, {end}) AS b FROM stall
            WHERE cause = $cause AND found_in <> 'task') WHERE a < b""",
        cause=cause,
    )[0][0]
    origin = at_times(job, [middle or (start + end) // 2]).to_pylist()[0]
    op = None if cause == "data loader" else origin["op"] or origin["mstx"]
    return " at ".join(filter(None, [op, origin["source"]]))
