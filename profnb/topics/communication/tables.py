"""Per-step totals of device time, and each rank's progress at its communication ops."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.model.sqltext import integers

if TYPE_CHECKING:
    import pyarrow as pa

    from profnb.query.intervals import Intervals
    from profnb.store.job import Builder, Job, RankJob

#: The type of a `comm_op` in one spelling: `hcom_allReduce_` and `HcclAllreduce_` are both `allreduce`.
KIND = "replace(regexp_replace(lower(coalesce(op_type, '')), '^hcom|^hccl|_', '', 'g'), 'recv', 'receive')"
#: Its group. Some text exports have only the three digits in its name.
GROUP = r"coalesce(group_name, nullif(regexp_extract(name, '__(\d+)_', 1), ''), '(unknown)')"
#: `rank, op_id, step` of each `comm_op`, by the rule of `step_of`.
OP_STEPS = "(SELECT rank, op_id, if(rank IN (SELECT rank FROM step), step, 0) AS step FROM comm_op)"


def step_of(job: Job) -> str:
    """SQL for the step of device work; a rank without steps is one step, 0."""
    stepped = [rank for (rank,) in job.rows("SELECT DISTINCT rank FROM step")]
    if len(stepped) == len(job.ranks):
        return "step"
    return f"if(rank IN ({integers(stepped)}), step, 0)" if stepped else "0"


def kernels(job: Job) -> str:
    """The rows of computation. Collectives that run on the vector cores are recorded as kernels too."""
    if "comm_op" not in job.tables:
        return "FROM kernel WHERE true"
    return "FROM kernel WHERE NOT ends_with(coalesce(name, ''), 'AivKernel')"


def step_time(job: Job) -> pa.Table:
    step = step_of(job)
    work = f"""FROM (
        SELECT rank, {step}::BIGINT AS in_step, start_ns, dur_ns, 0::TINYINT AS kind {kernels(job)}
        UNION ALL SELECT rank, {step}, start_ns, dur_ns, if(regexp_matches({KIND}, 'send|receive'), 2, 1)::TINYINT
        FROM comm_op)
        WHERE in_step NOT NULL AND start_ns NOT NULL"""
    steps = "SELECT rank, step, start_ns, dur_ns FROM step WHERE start_ns NOT NULL ORDER BY step"
    return job.by_rank(_step_times, work, steps)


def _step_times(work: pa.Table, steps: pa.Table) -> pa.Table:
    import numpy as np
    import pyarrow as pa

    from profnb.query.lanes import Lanes

    in_step, starts, durations, kind = (column.to_numpy() for column in work.columns)
    if len(steps):
        ids, begin, length = (column.to_numpy() for column in steps.columns)
    else:
        ids = np.zeros(min(len(starts), 1), np.int64)
        begin = ids + (starts.min() if len(ids) else 0)
        length = ids + ((starts + durations).max() if len(ids) else 0) - begin
    known = np.isin(in_step, ids)
    kind = kind[known]
    lanes = Lanes(np.searchsorted(ids, in_step[known]), starts[known], durations[known], len(ids))
    compute, comm, busy = lanes.covered(kind == 0), lanes.covered(kind > 0), lanes.covered(kind >= 0)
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
            "free_ns": last - first - busy,
            "preparing_ns": first - begin,
            "remainder_ns": begin + length - last,
            "bubble_ns": busy - lanes.covered(kind < 2) if (kind == 2).any() else 0 * busy,
            "backlog_ns": np.maximum(np.minimum(earlier_done, first) - begin, 0),
        }
    )


def kernel_times(job: Job) -> str:
    return f"SELECT rank, start_ns, dur_ns {kernels(job)} AND start_ns NOT NULL"


def computing(job: RankJob) -> Intervals:
    from profnb.query.intervals import Intervals

    return Intervals.of(job.arrow(kernel_times(job)))


def comm_arrival(job: Job) -> pa.Table | None:
    if "comm_op" not in job.tables:
        return None
    ops = f"""SELECT rank, op_id, {step_of(job)} AS step, launch_ns, start_ns, dur_ns FROM comm_op
        WHERE start_ns NOT NULL"""
    return job.by_rank(_arrivals, ops, kernel_times(job))


def _arrivals(ops: pa.Table, computed: pa.Table) -> pa.Table:
    from profnb.query.intervals import Intervals

    compute, starts = Intervals.of(computed), ops["start_ns"].to_numpy()
    for name, times in (("compute_before_ns", compute), ("exposed_before_ns", Intervals.of(ops) - compute)):
        ops = ops.append_column(name, [times.covered(0 * starts, starts)])
    return ops


BUILDERS: dict[str, Builder] = {"step_time": step_time, "comm_arrival": comm_arrival}
