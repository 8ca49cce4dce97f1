"""Steps, the step of each row, and the wait before each piece of device work."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow as pa

from profnb.formats.llm_names import GRAPH_TASK
from profnb.model import TABLES
from profnb.model.device import LAUNCH
from profnb.query.intervals import Times
from profnb.store import Job, RankJob, stacked
from profnb.store.building import Rows
from profnb.store.job import Builder
from profnb.topics.steps.assignment import NO_TIME, follow_device, step_at, stepped_rows, steps_of
from profnb.topics.steps.finding.load import load
from profnb.topics.steps.finding.search import found_step
from profnb.topics.steps.finding.table import step
from profnb.topics.steps.lost_work import lost_work
from profnb.topics.steps.step_time import step_time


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
    is_listed = job.has(table) and job.settings.step is None  # a kernel list has the profiler's step numbers
    if is_listed and (recorded := job.read(lambda: job.reader.select(f"{table}.launch"))):
        return recorded
    key, rows = TABLES[table].key.name, job.stored(table)
    in_graph = "model_id NOT NULL" if table == "kernel" else "false"
    work = f"""SELECT rank, {key}, coalesce(connection_id, -1) AS link, coalesce({task}, -1) AS task,
        {in_graph} AS in_graph,
        greatest(start_ns, {NO_TIME}) AS begun_ns FROM {rows} WHERE dur_ns NOT NULL"""
    calls = shortcut and job.shortcut(shortcut, instead_of="launch")
    if not calls:  # leaving out the calls that launched none of them pays only for the few communication ops
        calls = f"FROM launch WHERE connection_id IN (SELECT connection_id FROM {rows})" if shortcut else "FROM launch"
    calls = f"SELECT rank, connection_id, start_ns FROM ({calls}) WHERE start_ns NOT NULL"
    return stacked(job.each(_launched, key, work, calls))


def _launched(job: RankJob, key: str, work_query: str, calls_query: str) -> pa.Table:
    """By binary search: joins over millions of launches take four times as long."""
    ids, links, tasks, in_graph, starts = (column.to_numpy() for column in job.shared(work_query).columns)
    # A replayed kernel's own launch, if any, is the one that recorded the graph.
    order = np.lexsort((tasks, links))
    again = (np.diff(links[order]) == 0) & (np.diff(tasks[order]) == 0) & (tasks[order][1:] >= 0)
    replayed = np.zeros(len(ids), dtype=bool)
    replayed[order[1:][again]] = replayed[order[:-1][again]] = True
    link, called_ns = _last_up_to(job.shared(calls_query), links)
    launched = (link == links) & ~replayed

    steps = steps_of(job)
    at_ns = starts
    if not follow_device(steps):
        at_ns = np.where(launched, called_ns, starts)
        if launched.any():  # calls are numbered in order, so these were launched before the capture began
            is_earlier = (links >= 0) & (links < links[launched].min()) & (starts < starts[launched].min())
            at_ns[is_earlier & ~replayed & ~in_graph] = NO_TIME
        if (of_graph := (replayed | in_graph) & ~launched).any():
            at_ns[of_graph] = _graph_launches(job, starts[of_graph])
    launch_ns = pa.array(called_ns, mask=~launched)
    return pa.table({key: ids, "step": step_at(steps, at_ns), "launch_ns": launch_ns, "replayed": replayed})


def _graph_launches(job: RankJob, starts: Times) -> Times:
    """When the host asked for the replays that run kernels at these times; the times themselves if unknown."""
    replays = job.shared(f"""SELECT rank, task.start_ns, min(launch.start_ns) AS called_ns
        FROM task JOIN launch USING (rank, connection_id)
        WHERE task_type = '{GRAPH_TASK}' AND task.start_ns NOT NULL AND launch.start_ns NOT NULL GROUP BY ALL""")
    _, called_ns = _last_up_to(replays, starts)
    return np.where(called_ns < 0, starts, called_ns)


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
    "step.load": load,
    "found_step": found_step,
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
