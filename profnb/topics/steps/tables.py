"""Steps, the step of each row, and the wait before each piece of device work."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow as pa

from profnb.model import TABLES
from profnb.model.device import LAUNCH
from profnb.model.sqltext import integers, literal, no_rows
from profnb.model.steps import WHOLE_CAPTURE
from profnb.query.intervals import Times
from profnb.store import Job, RankJob, stacked
from profnb.store.building import Rows
from profnb.store.job import Builder
from profnb.store.pieces import stage
from profnb.topics.steps.assignment import NO_TIME, step_at, stepped_rows, steps_of
from profnb.topics.steps.lost_work import lost_work
from profnb.topics.steps.step_time import step_time


def step(job: Job) -> str:
    """The profiler's steps or those that the user named. A rank without any is one step, 0."""
    if job.settings.step:
        marked, found_by = _named_steps(job), job.settings.step
    else:
        marked, found_by = job.reader.select("step") if job.has("step") else None, "profiler"
    rows = job.with_rank(marked or no_rows(TABLES["step"].all_columns), TABLES["step"].columns)
    stage(job, "marked_steps", f"SELECT * REPLACE ({literal(found_by)} AS found_by) FROM ({rows})")
    divided = {rank for (rank,) in job.rows("SELECT DISTINCT rank FROM marked_steps WHERE dur_ns NOT NULL")}
    spans = [
        f"({rank.rank}, {rank.source.start_ns or 'NULL'}::BIGINT, {rank.source.end_ns or 'NULL'}::BIGINT)"
        for rank in job.ranks
        if rank.rank not in divided
    ]
    if not spans:
        return "FROM marked_steps"
    return f"""
        FROM marked_steps UNION ALL BY NAME
        SELECT rank, 0 AS step, '{WHOLE_CAPTURE}' AS found_by, if(sum_ns IS NULL, begun_ns, first_ns) AS start_ns,
            coalesce(last_ns - first_ns, sum_ns, ended_ns - begun_ns, 0) AS dur_ns
        FROM (VALUES {", ".join(spans)}) spans(rank, begun_ns, ended_ns)
        LEFT JOIN (SELECT rank, min(start_ns) AS first_ns, max(start_ns + dur_ns) AS last_ns, sum(dur_ns) AS sum_ns
            FROM (SELECT rank, start_ns, dur_ns FROM kernel UNION ALL SELECT rank, start_ns, dur_ns FROM comm_op)
            GROUP BY rank) USING (rank)"""


def _named_steps(job: Job) -> str:
    """The outermost occurrences of the range that the user named, from 0."""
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


def kernel_launch(job: Job) -> Rows:
    return _launches(job, "kernel", "global_task_id", None)


def comm_op_launch(job: Job) -> Rows:
    """An op that is a kernel was launched as that kernel."""
    recorded = _launches(job, "comm_op", "connection_id", "comm_launch")
    if not job.rows("SELECT 1 FROM comm_op WHERE task_id NOT NULL LIMIT 1"):
        return recorded
    if not isinstance(recorded, str):
        job.connection.register("recorded_launches", recorded)
        recorded = "FROM recorded_launches"
    own = job.with_rank(recorded, [TABLES["comm_op"].key, *LAUNCH])
    kernels = "(SELECT rank, op_id, task_id FROM comm_op WHERE task_id NOT NULL)"
    return f"""FROM ({own}) ANTI JOIN {kernels} USING (rank, op_id)
        UNION ALL BY NAME SELECT rank, op_id, {", ".join(column.name for column in LAUNCH)}
        FROM {kernels} JOIN {job.stored("kernel", "launch")} USING (rank, task_id)"""


def _launches(job: Job, table: str, task: str, shortcut: str | None) -> Rows:
    """`task` is the column that repeats when a graph is replayed."""
    if job.has(table) and (recorded := job.read(lambda: job.reader.select(f"{table}.launch"))):
        return recorded
    key, rows = TABLES[table].key.name, job.stored(table)
    work = f"""SELECT rank, {key}, coalesce(connection_id, -1) AS link, coalesce({task}, -1) AS task,
        greatest(start_ns, {NO_TIME}) AS begun_ns FROM {rows} WHERE dur_ns NOT NULL"""
    calls = shortcut and job.shortcut(shortcut, instead_of="launch")
    calls = calls or f"FROM launch WHERE connection_id IN (SELECT connection_id FROM {rows})"
    calls = f"SELECT rank, connection_id, start_ns FROM ({calls}) WHERE start_ns NOT NULL"
    return stacked(job.each(_launched, key, work, calls))


def _launched(job: RankJob, key: str, work_query: str, calls_query: str) -> pa.Table:
    """By binary search: joins over millions of launches take four times as long."""
    ids, links, tasks, starts = (column.to_numpy() for column in job.shared(work_query).columns)
    # A replayed graph's one launch says nothing about when each execution was asked for.
    order = np.lexsort((tasks, links))
    again = (np.diff(links[order]) == 0) & (np.diff(tasks[order]) == 0) & (links[order][1:] >= 0)
    replayed = np.zeros(len(ids), dtype=bool)
    replayed[order[1:][again]] = replayed[order[:-1][again]] = True
    link, called_ns = _last_up_to(job.shared(calls_query), links)
    launched = (link == links) & ~replayed
    at_ns = np.where(launched, called_ns, starts)
    return pa.table(
        {
            key: ids,
            "step": step_at(steps_of(job), at_ns),
            "launch_ns": pa.array(at_ns, mask=~launched),
            "replayed": replayed,
        }
    )


def _last_up_to(rows: pa.Table, wanted: Times) -> list[Times]:
    """For each wanted value, the row whose first column is the greatest not above it; all -2 if there is none."""
    keys, *values = (np.concatenate([[-2], column.to_numpy()]) for column in rows.columns)
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys[order], wanted, side="right") - 1]
    return [column[found] for column in (keys, *values)]


def begun_in(job: Job, table: str, time: str = "start_ns") -> Rows:
    return stepped_rows(job, f"SELECT rank, {TABLES[table].key.name}, {time} FROM {table}", time)


def step_memory(job: Job) -> Rows:
    return stepped_rows(job, "FROM memory", "ts_ns")


def wait(job: Job, table: str, key: str) -> str:
    return f"""
        SELECT rank, id AS {key}, wait_ns FROM (
            SELECT rank, kind, id, if(start_ns IS NULL, NULL, greatest(0,
                start_ns - lag(start_ns + dur_ns) OVER (PARTITION BY rank ORDER BY start_ns, kind, id))) AS wait_ns
            FROM (SELECT rank, 'kernel' AS kind, task_id AS id, start_ns, dur_ns FROM kernel
                UNION ALL SELECT rank, 'comm_op', op_id, start_ns, dur_ns FROM comm_op WHERE NOT is_fused))
        WHERE kind = '{table}'"""


BUILDERS: dict[str, Builder] = {
    "step": step,
    "step_time": step_time,
    "lost_work": lost_work,
    "kernel.launch": kernel_launch,
    "comm_op.launch": comm_op_launch,
    "api_call.step": partial(begun_in, table="api_call"),
    "host_op.step": partial(begun_in, table="host_op"),
    "mstx.step": partial(begun_in, table="mstx"),
    "allocation.step": partial(begun_in, table="allocation", time="allocated_ns"),
    "step_memory": step_memory,
    "kernel.wait": partial(wait, table="kernel", key="task_id"),
    "comm_op.wait": partial(wait, table="comm_op", key="op_id"),
}
