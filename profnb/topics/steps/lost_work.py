"""Where the device ran work that the capture has no times for. Such gaps are not idle time."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profnb.query.intervals import Intervals, joined
from profnb.store import Job, RankJob, stacked
from profnb.store.losses import Loss
from profnb.topics.steps.assignment import follow_device, step_at, steps_of

#: A step without kernels has lost them if the host made this part of the usual number of launches in it.
LAUNCHED = 0.5
COLUMNS = pa.schema({"kind": pa.string(), "step": pa.int64(), "start_ns": pa.int64(), "dur_ns": pa.int64()})
KERNEL_SPANS = """SELECT rank, step, min(start_ns) AS first_ns, max(start_ns + dur_ns) AS last_ns FROM kernel
    WHERE step NOT NULL AND start_ns NOT NULL GROUP BY ALL"""
LAUNCHES = """SELECT rank, start_ns FROM launch ANTI JOIN comm_op USING (rank, connection_id) WHERE start_ns NOT NULL"""
WORK = """SELECT rank, start_ns, dur_ns FROM kernel WHERE start_ns NOT NULL
    UNION ALL SELECT rank, start_ns, dur_ns FROM comm_op WHERE start_ns NOT NULL"""


def lost_work(job: Job) -> pa.Table:
    unusable = " UNION ALL ".join(
        f"""SELECT rank, '{table}' AS kind, start_ns FROM {job.stored(table)}
            WHERE dur_ns IS NULL AND start_ns NOT NULL"""
        for table in ("kernel", "comm_op")
    )
    found = job.each(_lost, unusable)
    counts = {rank: rows["kind"].to_pylist().count("step") for rank, rows in found.items()}
    job.record_losses("lost_work", [Loss(rank, "lost_work", count, count) for rank, count in counts.items() if count])
    return stacked(found)


def _lost(job: RankJob, unusable_query: str) -> pa.Table:
    steps, unusable = steps_of(job), job.shared(unusable_query)
    found = [COLUMNS.empty_table()]
    if steps["start_ns"].null_count == 0 and len(steps):
        if len(steps) > 1 and not follow_device(steps):
            found.append(_lost_steps(job, steps))
        if len(unusable):
            found.append(_around(unusable, steps, Intervals.of(job.shared(WORK))))
    return pa.concat_tables(found)


def _around(unusable: pa.Table, steps: pa.Table, busy: Intervals) -> pa.Table:
    """The gap in which each unusable row begins, as far as it lies in that step."""
    rows = unusable.append_column("step", step_at(steps, unusable["start_ns"].to_numpy())).drop_null()
    at = rows["start_ns"].to_numpy()
    own = steps.take(pc.index_in(rows["step"], steps["step"]))
    step_starts = own["start_ns"].to_numpy()
    following = np.searchsorted(busy.starts, at, "right")
    starts = np.maximum(joined(0, busy.ends)[following], step_starts)
    ends = np.minimum(joined(busy.starts, np.iinfo(np.int64).max)[following], step_starts + own["dur_ns"].to_numpy())
    gaps = pa.table([rows["kind"], rows["step"], starts, ends - starts], schema=COLUMNS)
    return gaps.filter((starts <= at) & (ends > starts)).group_by(COLUMNS.names).aggregate([]).select(COLUMNS.names)


def _lost_steps(job: RankJob, steps: pa.Table) -> pa.Table:
    """Steps that launched as much as others but have no kernel, each from the last kernel before it to the next."""
    spans = job.shared(KERNEL_SPANS)
    own = spans.take(pc.index_in(steps["step"], spans["step"]))
    worked = own["step"].is_valid().to_numpy()
    if worked.all() or not worked.any():
        return COLUMNS.empty_table()
    launched_in = step_at(steps, job.shared(LAUNCHES)[0].to_numpy())
    launches = np.bincount(pc.index_in(launched_in, steps["step"]).drop_null().to_numpy(), minlength=len(steps))
    is_lost = ~worked & (launches > 0) & (launches >= LAUNCHED * np.median(launches[worked]))
    step_starts = steps["start_ns"].to_numpy()
    last_end = int((step_starts + steps["dur_ns"].to_numpy()).max())
    starts = np.maximum.accumulate(own["last_ns"].fill_null(int(step_starts[0])).to_numpy())
    ends = np.minimum.accumulate(own["first_ns"].fill_null(last_end).to_numpy()[::-1])[::-1]
    lengths = np.maximum(ends - starts, 0)
    return pa.table([["step"] * len(steps), steps["step"], starts, lengths], schema=COLUMNS).filter(is_lost)
