"""The table that splits each step's time."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from profnb.formats.communicating import KIND
from profnb.query.lanes import Lanes
from profnb.store import Job, RankJob, stacked
from profnb.topics.operators.tables import role
from profnb.topics.steps.assignment import follow_device, is_undivided, steps_of, with_step

COMPUTE, COLLECTIVE, TRANSFER, UNRECORDED = range(4)
OP_KIND = f"if(regexp_matches({KIND}, 'send|receive'), {TRANSFER}, {COLLECTIVE})::TINYINT"
WORK = f"""FROM (
    SELECT rank, start_ns, dur_ns, {COMPUTE}::TINYINT AS work {{step}} FROM kernel
    UNION ALL SELECT rank, start_ns, dur_ns, {OP_KIND} {{step}} FROM comm_op
    UNION ALL SELECT rank, start_ns, dur_ns, {UNRECORDED}::TINYINT {{step}} FROM lost_work WHERE kind <> 'step')
    WHERE start_ns NOT NULL"""
STEPS = """FROM (SELECT rank, step, start_ns, dur_ns FROM step)
    ANTI JOIN (SELECT rank, step FROM lost_work WHERE kind = 'step') USING (rank, step)
    WHERE start_ns NOT NULL ORDER BY step"""
ALL_STEPS = "SELECT rank, step, start_ns, dur_ns FROM step WHERE start_ns NOT NULL ORDER BY step"
SUMMED = ("compute_ns", "comm_ns", "overlap_ns", "exposed_comm_ns", "free_ns", "preparing_ns")


def step_time(job: Job) -> pa.Table | str:
    quick = _quick_work(job)
    if quick is not None:
        return stacked(job.each(_step_times, quick, ALL_STEPS))
    measured = stacked(job.each(_step_times, None, STEPS))
    return _summed(job, measured) if job.has("step_summary") and not job.has("kernel") else measured


def _quick_work(job: Job) -> str | None:
    """`WORK` from the reader, if that is quicker than building the tables and no step is without kernels."""
    rows = None if job.settings.step is not None else job.shortcut("work", instead_of="kernel")
    if rows is None or job.rows(f"SELECT 1 FROM step ANTI JOIN (FROM ({rows}) WHERE NOT is_comm) USING (rank, step)"):
        return None
    job.connection.register(
        "quick_work",
        job.arrow(f"""
            SELECT rank, step, start_ns, dur_ns, unnest(CASE role WHEN 'compute' THEN [{COMPUTE}]
                WHEN 'fused' THEN [{COMPUTE}, {OP_KIND}] ELSE [{OP_KIND}] END)::TINYINT AS work
            FROM (SELECT *, if(is_comm, 'communication', {role(job)}) AS role FROM ({rows}))"""),
    )
    return "FROM quick_work"


def _summed(job: Job, measured: pa.Table) -> str:
    """A rank without kernels takes the profiler's own split. Its gaps between ops are not idle time."""
    job.connection.register("measured_steps", measured)
    parts = ", ".join(f"coalesce(s.{name}, 0) AS {name}" for name in SUMMED)
    return f"""
        SELECT m.* REPLACE ({parts}, least(m.bubble_ns, s.exposed_comm_ns) AS bubble_ns, 0 AS backlog_ns,
            step_ns - coalesce(s.preparing_ns, 0) - s.compute_ns - s.exposed_comm_ns - s.free_ns AS remainder_ns)
        FROM measured_steps m JOIN step_summary s ON m.rank = s.rank AND m.step = coalesce(s.step, 0)"""


def _work(job: RankJob) -> pa.Table:
    """Launches, which may lie in a large trace, are read only where they decide a row's step."""
    steps = steps_of(job)
    if follow_device(steps) or is_undivided(steps):
        return with_step(job, job.shared(WORK.format(step="")))
    return job.shared(WORK.format(step=", step"))


def _step_times(job: RankJob, quick_work: str | None, steps: str) -> pa.Table:
    work = (job.shared(quick_work) if quick_work else _work(job)).drop_null()
    in_step, starts, durations, kind = (work[name].to_numpy() for name in ("step", "start_ns", "dur_ns", "work"))
    ids, begin, length = (column.to_numpy() for column in job.shared(steps).columns)
    known = np.isin(in_step, ids)
    kind = kind[known]
    lanes = Lanes(np.searchsorted(ids, in_step[known]), starts[known], durations[known], len(ids))
    compute = lanes.covered(kind == COMPUTE)
    comm = lanes.covered((kind == COLLECTIVE) | (kind == TRANSFER))
    busy = lanes.covered(kind != UNRECORDED)

    def only(last_kind: int) -> np.ndarray:
        """The time that this kind of work adds to the kinds before it."""
        if not (kind == last_kind).any():
            return np.zeros_like(busy)
        return lanes.covered(kind <= last_kind) - lanes.covered(kind < last_kind)

    unrecorded = only(UNRECORDED)
    first, last = (np.where(lanes.used, time, begin) for time in (lanes.first, lanes.last))
    earlier_done = np.maximum.accumulate(np.r_[0, last * lanes.used])[:-1]
    return pa.table(
        {
            "step": ids,
            "start_ns": begin,
            "step_ns": length,
            "compute_ns": compute,
            "comm_ns": comm,
            "overlap_ns": compute + comm - busy,
            "exposed_comm_ns": busy - compute,
            "free_ns": last - first - busy - unrecorded,
            "preparing_ns": first - begin,
            "remainder_ns": begin + length - last,
            "unrecorded_ns": unrecorded,
            "bubble_ns": only(TRANSFER),
            "backlog_ns": np.maximum(np.minimum(earlier_done, first) - begin, 0),
        }
    )
