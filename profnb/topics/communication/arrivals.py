"""Single collectives: which had the most waiting, and how the ranks arrived at one."""

from __future__ import annotations

from typing import Any

import pandas as pd

from profnb.errors import ProfnbError
from profnb.query.analysis import analysis
from profnb.query.arguments import whole
from profnb.query.scope import Scope
from profnb.store import Selection, Store, remembered
from profnb.topics.communication.bandwidth import timed_ops
from profnb.topics.communication.clocks import clock_offsets
from profnb.topics.communication.waiting import matched, over_matched


@analysis
@remembered
def collectives(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """One row per collective, or send with its receive, most waiting first.

    Columns:
        collective: its number, for `run.collective`.
        name, op_type, dimension, bytes, step: as the last rank recorded them.
        ranks: loaded ranks that took part.
        last_rank, start_ns: the chosen rank that came last, and when.
        wait_ns, transfer_ns: the longest waiting of a chosen rank, and the time after the last arrival.
    """
    query = f"""
        SELECT collective, name, op_type, dimension, bytes, step, ranks, rank AS last_rank, start_ns,
            max(o.wait_ns) OVER (PARTITION BY collective) AS wait_ns, transfer_ns
        FROM {timed_ops(profile, steps)} o
        QUALIFY row_number() OVER (PARTITION BY collective ORDER BY o.wait_ns, rank) = 1 ORDER BY 10 DESC, 1"""
    return over_matched(profile, query, ranks)


@analysis
def collective(profile: Store, number: int) -> pd.DataFrame:
    """One of `collectives` on each rank that took part.

    Columns:
        rank, start_ns, dur_ns: the op, on the rank's own clock.
        aligned_ns: its start on the common clock.
        wait_ns, transfer_ns: its time before and after the last rank arrived.
    """
    ops = matched(profile)
    rows = ops[ops["collective"] == whole(number, "number", 0)].reset_index(drop=True)
    if rows.empty:
        raise ProfnbError(f"There is no collective {number}. Take the number from run.collectives().")
    offsets = clock_offsets(profile).set_index("rank")["offset_ns"]
    return rows.assign(
        aligned_ns=rows["start_ns"] + rows["rank"].map(offsets), transfer_ns=rows["dur_ns"] - rows["wait_ns"]
    )[["rank", "start_ns", "dur_ns", "aligned_ns", "wait_ns", "transfer_ns"]]


def usual_transfer_ns(baseline: Scope, row: Any) -> float | None:
    """A baseline's median transfer time for ops like a row of `collectives`; in its dimension, if it has that."""
    like = collectives(*baseline)
    like = like[(like["op_type"] == row["op_type"]) & like["bytes"].isin([row["bytes"]])]
    same = like[like["dimension"] == row["dimension"]]
    return float((same if len(same) else like)["transfer_ns"].median()) if len(like) else None
