"""Where the time of each step went."""

from __future__ import annotations

import pandas as pd

from profnb.query.analysis import analysis
from profnb.query.scope import Scope
from profnb.store import Selection, Store, remembered


@analysis
@remembered
def step_breakdown(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Where each step's time went, one row per rank and step. Device work belongs to the step that launched it.

    A capture in which nothing marks steps is one step, 0. Steps whose device records are lost are left out.
    `preparing_ns + compute_ns + exposed_comm_ns + free_ns + remainder_ns + unrecorded_ns` is `step_ns`.

    Columns:
        rank, step: the key.
        step_ns: the step's length on the host.
        compute_ns, comm_ns: time in which a kernel, or a communication op, ran.
        overlap_ns, exposed_comm_ns: communication with and without a kernel beside it.
        free_ns: neither ran, between the step's first and last device work.
        preparing_ns: from the step's start to its first device work.
        remainder_ns: from its last device work to its end; negative if the device finished later.
        unrecorded_ns: gaps in which work ran whose times are lost; 0 in a sound capture.
        bubble_ns: the part of `exposed_comm_ns` in which only sends and receives ran.
        backlog_ns: the part of `preparing_ns` before the device had finished earlier steps.
        start_ns: the step's start.
    """
    profile.need_times()
    scope = Scope.of(profile, ranks, steps)
    query = f"SELECT * EXCLUDE (start_ns), start_ns {scope.rows('step_time')} ORDER BY rank, step"
    return profile.query(query, ranks=scope.ranks)
