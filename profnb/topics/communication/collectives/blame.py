"""Charging each collective's waiting to the rank that caused it.

A rank's *own time* is all but its exposed communication. A rank that arrives late is charged only as far as it
needed more own time than the others since the group last met. So it is not charged for what it waited elsewhere,
nor again for a lag that it has carried through several collectives.
"""

from __future__ import annotations

from bisect import bisect_right
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from profnb.query.intervals import Times
from profnb.topics.communication.collectives.align import TOGETHER_NS, Index
from profnb.topics.communication.collectives.match import runs

JITTER = 0.1  # of own time: a smaller excess may be chance
PASSED_ON = 0.2  # of its lateness: a rank whose own time explains less is charged only for its kernels


def typical(collective: Times, values: NDArray[Any], *, upper: bool) -> NDArray[Any]:
    """For each row, the upper or lower median of the other rows of its collective."""
    order = np.lexsort((values, collective))
    size = np.bincount(collective)
    first = (np.cumsum(size) - size)[collective]
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    median = first + (size[collective] - 2 + upper) // 2
    return values[order[median + (median >= place)]]


def blame(ops: pd.DataFrame) -> pd.DataFrame:
    """For matched collectives in order of rank and start, these further columns:

    late_ns: how long after the typical other rank it arrived, if it was last or nearly so.
    own_ns: the part of that which its own time explains. `device_ns` of it arose on the device.
    delay_ns: `own_ns`, less what another collective was already charged for the same stretch of time.
    started_later_ns: the part of `delay_ns` that the rank was already behind when its first step began.
    is_jitter: the excess is small enough to be chance.
    since: the position of the op at which that stretch began, or -1 for the start of the capture.
    is_last, culprit: whether it came last, and the rank that the collective's waiting goes back to.
    """
    rank, collective, start, wait, exposed, computed = (
        ops[name].to_numpy(np.int64)
        for name in ("rank", "collective", "start_ns", "wait_ns", "exposed_before_ns", "compute_before_ns")
    )
    previous = _previous(rank, ops["group"].to_numpy())
    since = _since(collective, start, start + ops["dur_ns"].to_numpy(), previous)
    from_start = np.bincount(collective, since < 0)[collective] > 0
    since[from_start] = -1
    # At a group's first collective there is no common start, so time counts back from the last arrival.
    own = np.where(from_start, -wait - exposed, start - start[since] - (exposed - exposed[since]))
    kernels = computed - np.where(from_start, 0, computed[since])
    excess = own - typical(collective, own, upper=False)
    late = np.maximum(typical(collective, wait, upper=True) - wait, 0)

    order = np.lexsort((-excess, wait, collective))
    last = np.zeros(collective.max() + 1, np.intp)
    last[collective[order[::-1]]] = order[::-1]
    is_last = last[collective] == np.arange(len(rank))
    is_jitter = excess < JITTER * np.where(from_start, kernels, own)
    late *= is_last | (~is_jitter & (2 * late >= late[last[collective]]))
    own_late = np.clip(excess, 0, late)
    # Without kernels, the device's part is how much longer the op stood in its queue.
    queued = (ops["start_ns"] - ops["launch_ns"]).fillna(0).to_numpy(np.int64)
    on_device = np.where(np.bincount(rank, computed)[rank] > 0, kernels, queued)
    device_late = np.clip(on_device - typical(collective, on_device, upper=False), 0, own_late)
    # A rank that mostly passes a delay on also waits for its cause where no op shows it, as in a barrier on the host.
    own_late = np.where(own_late < PASSED_ON * late, device_late, own_late)
    delay, run_up = _once(rank, since, excess, own_late), ops["run_up_ns"].fillna(0).to_numpy(np.int64) - exposed
    longer_run_up = np.clip(run_up - typical(collective, run_up, upper=False), 0, delay)
    return ops.assign(
        late_ns=late,
        own_ns=own_late,
        device_ns=device_late,
        delay_ns=delay,
        started_later_ns=(delay - longer_run_up) * (from_start & ops["run_up_ns"].notna().to_numpy()),
        is_jitter=is_jitter,
        since=since,
        is_last=is_last,
        culprit=rank[_origin(rank, wait, late, own_late, previous, last[collective])],
    )


def _previous(rank: Times, group: Times) -> Index:
    """The position of the rank's preceding op in the same group, or -1."""
    order = np.lexsort((group, rank))
    previous = np.full(len(rank), -1)
    follows = (rank[order[1:]] == rank[order[:-1]]) & (group[order[1:]] == group[order[:-1]])
    previous[order[1:][follows]] = order[:-1][follows]
    return previous


def _since(collective: Times, start: Times, end: Times, previous: Index) -> Index:
    """Where the group last met with no rank queued behind an earlier op: a queued op's start says nothing of its rank.

    A run of queued ops is measured from the op before the run.
    """
    queued = (previous >= 0) & (start - end[previous] < TOGETHER_NS) & (start - end[previous] < end - start)
    in_run = (np.bincount(collective, queued)[collective] > 0) & (previous >= 0)
    since = previous[_follow(np.where(in_run, previous, np.arange(len(start))))]
    # Where a rank lacks an op, the members would measure from different collectives.
    met = np.where(since >= 0, collective[since], -1)
    differs = np.bincount(collective, met != typical(collective, met, upper=True))[collective] > 0
    return np.where(differs, np.arange(len(start)), since)


def _follow(pointer: Index) -> Index:
    """Where each chain of pointers ends."""
    for _ in range(len(pointer).bit_length()):
        if np.array_equal(further := pointer[pointer], pointer):
            break
        pointer = further
    return pointer


def _once(rank: Times, since: Index, excess: Times, limit: Times) -> Times:
    """Several collectives may notice one delay: each gets what is left of the excess in its stretch of time."""
    rows = np.flatnonzero(limit)
    result = np.zeros_like(limit)
    for run in runs(rank[rows]):
        own, totals = rows[run].tolist(), [0]
        for begin, extra, most in zip(*(column[own].tolist() for column in (since, excess, limit)), strict=True):
            charged = totals[-1] - totals[bisect_right(own, begin)]
            totals.append(totals[-1] + min(max(extra - charged, 0), most))
        result[own] = np.diff(totals)
    return result


def _origin(rank: Times, wait: Times, late: Times, own: Times, previous: Index, last: Index) -> NDArray[np.intp]:
    """For each op, the late arrival that its collective's waiting goes back to."""
    pointer = last.copy()
    rank_start = np.searchsorted(rank, rank)
    for row in np.flatnonzero((last == np.arange(len(last))) & (2 * own < late)).tolist():
        begin = previous[row] + 1 if previous[row] >= 0 else rank_start[row]
        if row > begin and 4 * wait[longest := begin + int(wait[begin:row].argmax())] >= late[row] - own[row]:
            pointer[row] = last[longest]
        elif previous[row] >= 0 and 2 * late[previous[row]] >= late[row]:
            pointer[row] = last[previous[row]]
    return _follow(pointer)
