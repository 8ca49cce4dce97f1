"""Steps, the step of each piece of device work, and its wait time."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from profnb.model.sqltext import literal

if TYPE_CHECKING:
    from profnb.store.intervals import Times
    from profnb.store.job import Builder, RankJob, Rows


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


def launch(job: RankJob, table: str, key: str, task: str) -> Rows:
    """The rule of `in_step`, by binary search: joins over millions of launches take four times as long."""
    import numpy as np
    import pyarrow as pa

    if job.rank.source.format == "text" and (recorded := job.reader.select(f"{table}.launch")):
        return recorded

    def columns(query: str) -> list[Times]:
        return [column.to_numpy() for column in job.arrow(query).columns]

    def last_up_to(keys: Times, wanted: Times) -> Times:
        """The position of the greatest key that is not above each wanted one; the first key is below all."""
        order = np.argsort(keys, kind="stable")
        return order[np.searchsorted(keys[order], wanted, side="right") - 1]

    ids, links, tasks, starts = columns(
        f"SELECT {key}, coalesce(connection_id, -1), coalesce({task}, -1), greatest(start_ns, -1) FROM {table}"
    )
    # A replayed graph's one launch says nothing about when each execution was asked for.
    order = np.lexsort((tasks, links))
    again = (np.diff(links[order]) == 0) & (np.diff(tasks[order]) == 0) & (links[order][1:] >= 0)
    replayed = np.zeros(len(ids), dtype=bool)
    replayed[order[1:][again]] = replayed[order[:-1][again]] = True

    calls, called_ns = columns(f"""SELECT -2::BIGINT, 0::BIGINT
        UNION ALL SELECT connection_id, start_ns FROM launch
        WHERE connection_id IN (SELECT connection_id FROM {table}) AND start_ns NOT NULL""")
    call = last_up_to(calls, links)
    launched = (calls[call] == links) & ~replayed
    at_ns = np.where(launched, called_ns[call], starts)

    steps, begins, ends = columns("""SELECT 0::BIGINT, -2::BIGINT, -2::BIGINT
        UNION ALL SELECT step, start_ns, start_ns + dur_ns FROM step WHERE start_ns NOT NULL""")
    step = last_up_to(begins, at_ns)
    in_steps = pa.array(steps[step], mask=at_ns > ends[step])
    return pa.table({key: ids, "step": in_steps, "launch_ns": pa.array(at_ns, mask=~launched), "replayed": replayed})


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
    "kernel.launch": partial(launch, table="kernel", key="task_id", task="global_task_id"),
    "comm_op.launch": partial(launch, table="comm_op", key="op_id", task="connection_id"),
    "kernel.wait": partial(wait, table="kernel", key="task_id"),
    "comm_op.wait": partial(wait, table="comm_op", key="op_id"),
}
