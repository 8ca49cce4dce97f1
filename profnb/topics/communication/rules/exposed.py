"""Communication that no kernel runs beside, split into moving data and waiting."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from profnb.query.case import Case
from profnb.query.intervals import Intervals


class Part(NamedTuple):
    """Exposed time: in a mean step by rank, and for each of `Case.ops`."""

    costs: pd.Series
    of_ops: np.ndarray


class Exposed(NamedTuple):
    """No time is in two parts. The first that applies has it."""

    transfer: Part
    absent: Part  # waiting for ranks that are missing
    pipeline: Part  # waiting in sends and receives
    collective: Part  # waiting for loaded ranks


def exposed(case: Case) -> Exposed:
    ops = case.ops
    start = case.starts(ops)
    end = start + ops["dur_ns"].to_numpy(np.int64)
    transfer_start = np.maximum(end - ops["transfer_ns"].to_numpy(np.int64), start)
    all_met = np.maximum(transfer_start - ops["absent_ns"].to_numpy(np.int64), start)
    is_pipeline = ops["role"].to_numpy() > 0
    ranges = [
        (transfer_start, end),
        (all_met, transfer_start),
        (start, np.where(is_pipeline, all_met, start)),
        (start, np.where(is_pipeline, start, all_met)),
    ]
    taken, parts = case.spans(case.kernels), []
    for starts, ends in ranges:
        spans = Intervals.union(starts, ends) - taken
        # A rank with only a summary has no kernels here, but the profiler has measured what they hide.
        costs = case.length(spans).clip(upper=case.mean_step["exposed_comm_ns"])
        parts.append(Part(costs, spans.covered(starts, ends)))
        taken = taken | spans
    return Exposed(*parts)
