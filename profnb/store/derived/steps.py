"""Steps, the step of each piece of device work, and its wait time."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from profnb.model.sqltext import literal

if TYPE_CHECKING:
    from profnb.store.job import Builder, RankJob


def step(job: RankJob) -> str | None:
    """The profiler's steps or, if the user named a range, its outermost occurrences from 0."""
    if not job.settings.step:
        return job.reader.select("step")
    name = literal(job.settings.step)
    table = "mstx" if job.rows(f"SELECT 1 FROM mstx WHERE name = {name} LIMIT 1") else "host_op"
    return f"""
        SELECT row_number() OVER (ORDER BY start_ns) - 1 AS step, start_ns,
            if(dur_ns > 0, dur_ns, coalesce(lead(start_ns) OVER (ORDER BY start_ns),
                greatest(start_ns, {job.rank.source.end_ns or 0})) - start_ns) AS dur_ns
        FROM (SELECT start_ns, dur_ns FROM {table} WHERE name = {name}
            QUALIFY coalesce(start_ns >= max(start_ns + dur_ns) OVER (
                ORDER BY start_ns, dur_ns DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true))"""


def in_step(rows: str, time: str, steps: str = "step") -> str:
    """Rows that have a `rank`, each with the `step` whose range holds their column `time`, ends included."""
    return f"""SELECT r.*, if(r.{time} <= s.start_ns + s.dur_ns, s.step, NULL) AS step
        FROM {rows} r ASOF LEFT JOIN {steps} s ON r.rank = s.rank AND r.{time} >= s.start_ns"""


def launch(job: RankJob, table: str, key: str, same_work: str) -> str:
    """A replayed graph's one launch says nothing about when each execution was asked for."""
    if job.rank.source.format == "text" and (recorded := job.reader.select(f"{table}.launch")):
        return recorded
    launched = f"""(
        SELECT w.rank, {key}, repeated.connection_id NOT NULL AS replayed, if(replayed, NULL, l.start_ns) AS launch_ns,
            coalesce(launch_ns, w.start_ns) AS at_ns
        FROM (SELECT rank, {key}, {same_work}, start_ns FROM {table}) w
        LEFT JOIN (SELECT {same_work} FROM {table} GROUP BY ALL HAVING count(*) > 1) repeated USING ({same_work})
        LEFT JOIN launch l ON l.connection_id = w.connection_id)"""
    return in_step(launched, "at_ns")


def wait(job: RankJob, table: str, key: str) -> str:
    return f"""
        SELECT id AS {key}, wait_ns FROM (
            SELECT kind, id, if(start_ns IS NULL, NULL, greatest(0,
                start_ns - lag(start_ns + dur_ns) OVER (ORDER BY start_ns, kind, id))) AS wait_ns
            FROM (SELECT 'kernel' AS kind, task_id AS id, start_ns, dur_ns FROM kernel
                UNION ALL SELECT 'comm_op', op_id, start_ns, dur_ns FROM comm_op))
        WHERE kind = '{table}'"""


BUILDERS: dict[str, Builder] = {
    "step": step,
    "kernel.launch": partial(launch, table="kernel", key="task_id", same_work="connection_id, global_task_id"),
    "comm_op.launch": partial(launch, table="comm_op", key="op_id", same_work="connection_id"),
    "kernel.wait": partial(wait, table="kernel", key="task_id"),
    "comm_op.wait": partial(wait, table="comm_op", key="op_id"),
}
