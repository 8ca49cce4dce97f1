"""The table that splits each step's time."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from profnb.formats.communicating import KIND
from profnb.query.lanes import Lanes
from profnb.store import Job, RankJob, stacked

COMPUTE, COLLECTIVE, TRANSFER, UNRECORDED = range(4)
WORK = f"""FROM (
    SELECT rank, step, start_ns, dur_ns, {COMPUTE}::TINYINT AS work FROM kernel
    UNION ALL SELECT rank, step, start_ns, dur_ns,
        if(regexp_matches({KIND}, 'send|receive'), {TRANSFER}, {COLLECTIVE})::TINYINT FROM comm_op
    UNION ALL SELECT rank, step, start_ns, dur_ns, {UNRECORDED}::TINYINT FROM lost_work WHERE kind <> 'step')
    WHERE step NOT NULL AND start_ns NOT NULL"""
STEPS = """SELECT rank, step, start_ns, dur_ns FROM step
    ANTI JOIN (SELECT rank, step FROM lost_work WHERE kind = 'step') USING (rank, step)
    WHERE start_ns NOT NULL ORDER BY step"""


def step_time(job: Job) -> pa.Table:
    return stacked(job.each(_step_times))


def _step_times(job: RankJob) -> pa.Table:
    in_step, starts, durations, kind = (column.to_numpy() for column in job.shared(WORK).columns)
    ids, begin, length = (column.to_numpy() for column in job.shared(STEPS).columns)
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
