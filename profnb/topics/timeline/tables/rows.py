"""SQL for the slices of those families whose rows are not simply a model table's."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from profnb.formats.source import Source
from profnb.query.intervals import Intervals
from profnb.store.job import RankJob
from profnb.topics.layers.structure import Structure
from profnb.topics.layers.work import has_slow_host, read_work

OVERLAP_LANES = ("Computing", "Communication", "Communication(Not Overlapped)", "Free")
LAYER_LANES = ("Passes", "Layers", "Blocks")
#: Tasks that do not stretch the Free lane: the profiler's own, and wrappers of kernels.
OUTSIDE_SPAN = """('PROFILING_ENABLE', 'PROFILING_DISABLE', 'FFTS_PLUS', 'KERNEL_AICORE', 'KERNEL_AIVEC',
    'KERNEL_MIX_AIC', 'KERNEL_MIX_AIV')"""
#: Each marker with the time from which the tasks with its id are its own.
MARKS = """(SELECT connection_id, name, coalesce(domain, '') AS domain,
        if(start_ns = min(start_ns) OVER (PARTITION BY connection_id), -1, start_ns) AS since_ns
    FROM (SELECT connection_id, name, domain, start_ns FROM mstx WHERE connection_id NOT NULL
        QUALIFY row_number() OVER (PARTITION BY connection_id, start_ns ORDER BY event_id) = 1))"""
SAMPLES = """
    SELECT family AS label, series, unit, ts_ns AS start_ns, 0 AS dur_ns, value FROM reading WHERE isfinite(value)
    UNION ALL SELECT 'Framework memory', concat_ws(' ', component, total), 'B', ts_ns, 0, value
    FROM (SELECT component, ts_ns, allocated_bytes AS allocated, reserved_bytes AS reserved, active_bytes AS active
        FROM memory) UNPIVOT (value FOR total IN (allocated, reserved, active))"""
#: Neighbouring spans of one pass, layer or block make a slice. Each ends where the next starts, so a lane has one row.
LAYERS = f"""
    WITH named AS (
        SELECT span_id, step, microbatch, direction, layer, start_ns, start_ns + dur_ns AS end_ns, level,
            CASE level
                WHEN 1 THEN if(draft, 'Draft', upper(direction[1]) || direction[2:] || coalesce(' ' || microbatch, ''))
                WHEN 2 THEN 'Layer ' || layer
                ELSE block END AS name
        FROM layer_span, range(1, 4) levels(level)),
    marked AS (
        SELECT *, level = 3 OR (step, microbatch, direction, name)
            IS DISTINCT FROM lag((step, microbatch, direction, name)) OVER lane AS is_first
        FROM named WHERE name NOT NULL WINDOW lane AS (PARTITION BY level ORDER BY span_id)),
    runs AS (
        SELECT level, name, min(span_id) AS span_id, min(start_ns) AS start_ns, max(end_ns) AS end_ns
        FROM (SELECT *, sum(is_first::INT) OVER (PARTITION BY level ORDER BY span_id) AS run FROM marked)
        GROUP BY level, run, name)
    SELECT span_id * 3 + level - 1 AS n, name, {list(LAYER_LANES)}[level] AS label, start_ns,
        least(end_ns, lead(start_ns) OVER (PARTITION BY level ORDER BY span_id)) - start_ns AS dur_ns
    FROM runs"""


def has_tasks_apart(source: Source) -> bool:
    """Whether the streams show kernels alone, because the other tasks would take long to read."""
    return "task" in source.slow_tables


def streams(job: RankJob) -> str:
    if job.has("task") and not has_tasks_apart(job.rank.source):
        return _tasks(job)
    return f"""SELECT task_id AS n, name, start_ns, dur_ns, stream, NULL::VARCHAR AS label
        FROM {job.stored("kernel")} WHERE dur_ns NOT NULL"""


def other_tasks(job: RankJob) -> str:
    return f"{_tasks(job)} WHERE k.task_id IS NULL"


def _tasks(job: RankJob) -> str:
    """One row for each task. Of markers that share an id, a task takes the last one before it, else the first."""
    if job.has("mstx"):
        marks = f"ASOF LEFT JOIN {MARKS} m ON m.connection_id = t.connection_id AND t.start_ns >= m.since_ns"
    else:
        marks = ", (SELECT NULL::VARCHAR AS name, NULL::VARCHAR AS domain) m"
    return f"""SELECT t.task_id AS n, coalesce(k.name, m.name, t.schedule_name, t.task_type) AS name,
            t.start_ns, t.dur_ns, t.stream, m.domain AS label
        FROM task t LEFT JOIN {job.stored("kernel")} k ON k.task_id = t.task_id {marks}"""


def layers(job: RankJob) -> str:
    """Where the kernels alone show no layers, `layer_span` turns to the host's records: not worth a large trace."""
    if has_slow_host(job):
        work = read_work(job, with_steps=False)
        if not (len(work) and Structure(work.sequence, work.step).has_layers):
            return "SELECT 0 AS n, '' AS name, '' AS label, 0 AS start_ns, 0 AS dur_ns LIMIT 0"
    return LAYERS


def overlap(job: RankJob) -> str:
    compute = Intervals.of(job.arrow("SELECT start_ns, dur_ns FROM kernel WHERE start_ns NOT NULL"))
    comm = Intervals.of(job.arrow("SELECT start_ns, dur_ns FROM comm_op WHERE start_ns NOT NULL"))
    lanes = compute, comm, comm - compute, _free(job, compute | comm)
    starts = np.concatenate([lane.starts for lane in lanes])
    ends = np.concatenate([lane.ends for lane in lanes])
    numbers = np.repeat(np.arange(1, len(lanes) + 1), [len(lane.starts) for lane in lanes])
    rows = pa.table({"n": np.arange(len(starts)), "lane": numbers, "start_ns": starts, "dur_ns": ends - starts})
    job.connection.register("overlap_rows", rows)
    # A row without times keeps a lane that has no slices.
    kept_lanes = len(lanes) if len(starts) else 0
    return f"""SELECT n, {list(OVERLAP_LANES)}[lane] AS name, name AS label, start_ns, dur_ns
        FROM (FROM overlap_rows UNION ALL BY NAME FROM range(1, {kept_lanes + 1}) t(lane))"""


def _free(job: RankJob, busy: Intervals) -> Intervals:
    """The gaps, out to the first and last task on the streams' lanes."""
    if not len(busy.starts):
        return busy
    first, last = int(busy.starts[0]), int(busy.ends[-1])
    if not has_tasks_apart(job.rank.source):
        query = f"""SELECT least(min(start_ns), $first), greatest(max(start_ns + dur_ns), $last) FROM task
            WHERE coalesce(task_type, '') NOT IN {OUTSIDE_SPAN}"""
        first, last = job.rows(query, first=first, last=last)[0]
    return busy.gaps(first, last)


def host(table: str, number: str, label: str = "NULL", where: str = "true") -> str:
    return f"SELECT {number} AS n, name, start_ns, dur_ns, pid, tid, {label} AS label FROM {table} WHERE {where}"
