"""Steps, the step of each piece of device work, and its wait time."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from profnb.model.sqltext import integers, literal
from profnb.store.shortcuts import launches

if TYPE_CHECKING:
    import pyarrow as pa

    from profnb.query.intervals import Times
    from profnb.store.job import Builder, Job, Rows


def step(job: Job) -> str | None:
    """The profiler's steps or, if the user named a range, its outermost occurrences from 0."""
    if not job.settings.step:
        return job.reader.select("step")
    has_name = f"name = {literal(job.settings.step)}"
    rows = f"SELECT rank, start_ns, dur_ns FROM mstx WHERE {has_name}"
    marked = {rank for (rank,) in job.rows(f"SELECT DISTINCT rank FROM ({rows})")}
    if unmarked := [rank.rank for rank in job.ranks if rank.rank not in marked]:
        others = integers(unmarked)
        rows += f" UNION ALL SELECT rank, start_ns, dur_ns FROM host_op WHERE {has_name} AND rank IN ({others})"
    ends = ", ".join(f"({rank.rank}, {rank.source.end_ns or 0})" for rank in job.ranks)
    return f"""
        SELECT rank, row_number() OVER in_order - 1 AS step, start_ns,
            if(dur_ns > 0, dur_ns, coalesce(lead(start_ns) OVER in_order, greatest(start_ns, end_ns)) - start_ns)
                AS dur_ns
        FROM (FROM ({rows}) QUALIFY coalesce(start_ns >= max(start_ns + dur_ns) OVER (PARTITION BY rank
            ORDER BY start_ns, dur_ns DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true))
        JOIN (VALUES {ends}) AS ends(rank, end_ns) USING (rank)
        WINDOW in_order AS (PARTITION BY rank ORDER BY start_ns)"""


def in_step(rows: str, time: str, steps: str = "step") -> str:
    """Rows that have a `rank`, each with the `step` whose range holds their column `time`, ends included."""
    return f"""SELECT r.*, if(r.{time} <= s.start_ns + s.dur_ns, s.step, NULL) AS step
        FROM {rows} r ASOF LEFT JOIN {steps} s ON r.rank = s.rank AND r.{time} >= s.start_ns"""


def launch(job: Job, table: str, key: str, task: str) -> Rows:
    if job.format == "text" and (recorded := job.reader.select(f"{table}.launch")):
        return recorded
    return job.by_rank(
        partial(_launched, key),
        f"SELECT rank, {key}, coalesce(connection_id, -1), coalesce({task}, -1), greatest(start_ns, -1) FROM {table}",
        f"SELECT rank, connection_id, start_ns FROM ({launches(job, table)}) WHERE start_ns NOT NULL",
        "SELECT rank, start_ns, start_ns + dur_ns, step FROM step WHERE start_ns NOT NULL",
    )


def _launched(key: str, work: pa.Table, calls: pa.Table, steps: pa.Table) -> pa.Table:
    """The rule of `in_step`, by binary search: joins over millions of launches take four times as long."""
    import numpy as np
    import pyarrow as pa

    def last_up_to(rows: pa.Table, wanted: Times) -> list[Times]:
        """For each wanted value, the row whose first column is the greatest not above it; all -2 if there is none."""
        keys, *values = (np.concatenate([[-2], column.to_numpy()]) for column in rows.columns)
        order = np.argsort(keys, kind="stable")
        found = order[np.searchsorted(keys[order], wanted, side="right") - 1]
        return [column[found] for column in (keys, *values)]

    ids, links, tasks, starts = (column.to_numpy() for column in work.columns)
    # A replayed graph's one launch says nothing about when each execution was asked for.
    order = np.lexsort((tasks, links))
    again = (np.diff(links[order]) == 0) & (np.diff(tasks[order]) == 0) & (links[order][1:] >= 0)
    replayed = np.zeros(len(ids), dtype=bool)
    replayed[order[1:][again]] = replayed[order[:-1][again]] = True

    link, called_ns = last_up_to(calls, links)
    launched = (link == links) & ~replayed
    at_ns = np.where(launched, called_ns, starts)
    _, ends, step = last_up_to(steps, at_ns)
    in_steps = pa.array(step, mask=at_ns > ends)
    return pa.table({key: ids, "step": in_steps, "launch_ns": pa.array(at_ns, mask=~launched), "replayed": replayed})


def wait(job: Job, table: str, key: str) -> str:
    return f"""
        SELECT rank, id AS {key}, wait_ns FROM (
            SELECT rank, kind, id, if(start_ns IS NULL, NULL, greatest(0,
                start_ns - lag(start_ns + dur_ns) OVER (PARTITION BY rank ORDER BY start_ns, kind, id))) AS wait_ns
            FROM (SELECT rank, 'kernel' AS kind, task_id AS id, start_ns, dur_ns FROM kernel
                UNION ALL SELECT rank, 'comm_op', op_id, start_ns, dur_ns FROM comm_op))
        WHERE kind = '{table}'"""


BUILDERS: dict[str, Builder] = {
    "step": step,
    "kernel.launch": partial(launch, table="kernel", key="task_id", task="global_task_id"),
    "comm_op.launch": partial(launch, table="comm_op", key="op_id", task="connection_id"),
    "kernel.wait": partial(wait, table="kernel", key="task_id"),
    "comm_op.wait": partial(wait, table="comm_op", key="op_id"),
}
