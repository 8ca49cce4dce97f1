"""Communication ops, with the kernels that are such, and each rank's progress at them."""

from __future__ import annotations

import pyarrow as pa

from profnb.formats.communicating import CARRIERS, FUSED, KERNEL_GROUPS, OF_EXPERTS
from profnb.model import TABLES
from profnb.model.sqltext import literal, no_rows
from profnb.query.intervals import Intervals
from profnb.store import Job, RankJob, stacked
from profnb.store.job import Builder
from profnb.topics.communication.transfers import IS_PAYLOAD

FIRST_KERNEL_OP_ID = 2**40  # above any that a profiler gives
KERNEL_TIMES = "SELECT rank, start_ns, dur_ns FROM kernel WHERE start_ns NOT NULL"
KERNEL_GROUP = f"""CASE WHEN regexp_matches(name, {literal(OF_EXPERTS)}) THEN {literal(KERNEL_GROUPS["ep"])}
    WHEN NOT regexp_matches(name, {literal(CARRIERS)}) THEN {literal(KERNEL_GROUPS["tp"])} END"""


def _has_communicating_kernels(job: Job) -> bool:
    return bool(job.rows("SELECT 1 FROM comm_kernel LIMIT 1"))


def comm_op(job: Job) -> str:
    """The recorded ops, and the kernels that communicate unless the profiler recorded their ops too."""
    has_kernels = _has_communicating_kernels(job)
    table = TABLES["comm_op"]
    rows = (job.reader.select("comm_op") if job.has("comm_op") else None) or no_rows(table.all_columns)
    is_fused = f"regexp_matches(coalesce(name, ''), {literal(FUSED)})"
    recorded = f"SELECT * REPLACE (false AS is_fused) FROM ({job.with_rank(rows, table.columns)})"
    if not has_kernels:
        return recorded
    return f"""
        WITH recorded AS MATERIALIZED ({recorded}),
        reach AS (SELECT rank, start_ns AS from_ns, max(start_ns + dur_ns) OVER (PARTITION BY rank ORDER BY start_ns)
            AS until_ns FROM recorded WHERE dur_ns NOT NULL)
        FROM recorded UNION ALL BY NAME
        SELECT k.rank, {FIRST_KERNEL_OP_ID} + task_id AS op_id, name, op_type, inferred, start_ns, dur_ns,
            connection_id, task_id, role = 'fused' AS is_fused, {KERNEL_GROUP} AS group_name
        FROM comm_kernel k ASOF LEFT JOIN reach ON k.rank = reach.rank AND start_ns + dur_ns >= from_ns
        WHERE NOT (regexp_matches(coalesce(name, ''), {literal(CARRIERS)}) AND coalesce(until_ns >= start_ns, false))
            AND NOT (role = 'fused' AND k.rank IN (SELECT rank FROM recorded WHERE {is_fused}))"""


def computing(job: RankJob) -> Intervals:
    """When a kernel ran."""
    return Intervals.of(job.shared(KERNEL_TIMES))


def comm_arrival(job: Job) -> pa.Table:
    # A fused kernel holds the wait for other ranks, so it is not the rank's own work.
    kernels = f"{KERNEL_TIMES} AND role = 'compute'"
    if not _has_communicating_kernels(job) and job.rows("SELECT 1 FROM comm_op LIMIT 1"):
        kernels = job.timed_shortcut("kernel_times", instead_of="kernel") or kernels
    return stacked(job.each(_arrivals, kernels))


def _arrivals(job: RankJob, kernels: str) -> pa.Table | None:
    ops = job.shared("SELECT rank, op_id, step, launch_ns, start_ns, dur_ns FROM comm_op WHERE start_ns NOT NULL")
    if not len(ops):
        return None
    compute = Intervals.of(job.shared(kernels))
    starts = ops["start_ns"].to_numpy()
    for name, times in (("compute_before_ns", compute), ("exposed_before_ns", Intervals.of(ops) - compute)):
        ops = ops.append_column(name, [times.covered(0 * starts, starts)])
    return ops


def frequency(job: Job) -> str:
    return job.shortcut("frequency", instead_of="reading") or "FROM reading WHERE family = 'AI Core frequency'"


def transfer(job: Job) -> str:
    rows = job.timed_shortcut("transfer", instead_of="comm_task") or "FROM comm_task"
    return f"FROM ({rows}) WHERE {IS_PAYLOAD}"


BUILDERS: dict[str, Builder] = {
    "comm_op": comm_op,
    "comm_arrival": comm_arrival,
    "frequency": frequency,
    "transfer": transfer,
}
