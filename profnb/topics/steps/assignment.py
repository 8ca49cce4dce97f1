"""The one rule for the step that a time belongs to."""

from __future__ import annotations

from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa

from profnb.model.steps import ON_DEVICE, WHOLE_CAPTURE
from profnb.query.intervals import Times, joined
from profnb.store import Job, RankJob, stacked
from profnb.store.pieces import spool, stream

NO_TIME = -1


def steps_of(job: RankJob) -> pa.Table:
    """A rank's `step`, `start_ns`, `dur_ns` and `found_by`, in order of start, as `step_at` needs them."""
    return job.shared(f"""SELECT rank, step, start_ns, dur_ns, found_by FROM step
        WHERE start_ns NOT NULL OR found_by = '{WHOLE_CAPTURE}' ORDER BY start_ns""")


def is_undivided(steps: pa.Table) -> bool:
    return len(steps) == 1 and steps["found_by"][0].as_py() == WHOLE_CAPTURE


def follow_device(steps: pa.Table) -> bool:
    """Whether these steps were found in the kernels. Work then belongs to the step in which it starts."""
    return len(steps) > 0 and steps["found_by"][0].as_py() in ON_DEVICE


def step_at(steps: pa.Table, times: Times, *, ends_included: bool = True) -> pa.Array:
    """The last step to start by each time, unless it has ended. An undivided capture is all one step."""
    ids = steps["step"].to_numpy()
    if is_undivided(steps):
        return pa.array(np.full(len(times), ids[0]))
    starts = steps["start_ns"].to_numpy()
    ends = starts + steps["dur_ns"].to_numpy()
    # Before the first step this is -1, which picks the extra last item.
    latest = np.searchsorted(starts, times, "right") - 1
    end = joined(ends, np.iinfo(np.int64).min)[latest]
    has_ended = times > end if ends_included else times >= end
    return pa.array(joined(ids, 0)[latest], mask=has_ended)


def with_step(job: RankJob, rows: pa.Table, time: str = "start_ns") -> pa.Table:
    """A few rows of a rank, with the `step` of their column `time`."""
    return _stepped(steps_of(job), rows, time)


def stepped_rows(job: Job, query: str, time: str) -> pa.Table | str:
    """For a builder: any number of rows with `rank`, each with the `step` of its column `time`."""
    if not isinstance(job, RankJob):
        return stacked(job.each(_all_stepped, query, time))
    steps = steps_of(job)
    empty = _stepped(steps, job.shared(f"{query} LIMIT 0"), time)
    with closing(job.twin()) as source:
        pieces = (_stepped(steps, rows, time) for rows in stream(source, query))
        spool(job, "stepped_rows", chain([empty], pieces))
    return "FROM stepped_rows"


def _all_stepped(job: RankJob, query: str, time: str) -> pa.Table:
    return with_step(job, job.shared(query), time)


def _stepped(steps: pa.Table, rows: pa.Table, time: str) -> pa.Table:
    return rows.append_column("step", step_at(steps, rows[time].fill_null(NO_TIME).to_numpy()))
