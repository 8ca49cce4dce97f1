"""The times in which a device runs nothing, and what each nanosecond of them is put down to."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profnb.formats.stalls import STALLS
from profnb.model.diagnosis import CAUSES
from profnb.model.sqltext import literal
from profnb.query.intervals import Intervals, Times, joined
from profnb.store import RankJob, stacked
from profnb.store.job import Job
from profnb.topics.steps.assignment import step_at, steps_of, with_step

#: A launch takes up to this long to reach the device.
KERNEL_LATENCY_NS, COMM_LATENCY_NS = 30_000, 1_000_000
#: After a synchronisation has emptied the device's queue, this much of the wait for new work is its fault.
REFILL_NS = 1_000_000
#: Where the host's activities overlap, the first counts.
PRECEDENCE = ("garbage collection", "compilation", "allocation", "data loader", "copy", "synchronisation")
NO_LAUNCH = -1
ACTIVITIES = [*PRECEDENCE, "task"]


WORK = f"""SELECT rank, start_ns, dur_ns, coalesce(launch_ns, {NO_LAUNCH}) AS launch_ns, latency_ns
    FROM (SELECT rank, start_ns, dur_ns, launch_ns, {KERNEL_LATENCY_NS} AS latency_ns FROM kernel
        UNION ALL SELECT rank, start_ns, dur_ns, launch_ns, {COMM_LATENCY_NS} FROM comm_op
        UNION ALL SELECT rank, start_ns, dur_ns, NULL, 0 FROM lost_work)
    WHERE start_ns NOT NULL AND dur_ns > 0"""
STALL_TIMES = f"""SELECT rank, list_position({ACTIVITIES}, if(found_in = 'task', 'task', cause)) - 1, start_ns,
    start_ns + dur_ns FROM stall"""


def stall(job: Job) -> pa.Table:
    selects = [
        """SELECT rank, 'garbage collection' AS cause, 'host_event' AS found_in, name, start_ns, dur_ns
        FROM host_event WHERE kind = 'gc'"""
    ]
    for table, patterns in STALLS.items():
        cause = " ".join(f"WHEN regexp_matches(name, {literal(p)}) THEN '{cause}'" for cause, p in patterns.items())
        rows = job.named(table, "|".join(patterns.values()))
        selects.append(f"SELECT rank, CASE {cause} END, '{table}', name, start_ns, dur_ns FROM ({rows})")
    query = f"FROM ({' UNION ALL '.join(selects)}) WHERE start_ns NOT NULL"
    return stacked(job.each(lambda member: with_step(member, member.shared(query))))


def idle(job: Job) -> pa.Table:
    return stacked(job.each(_idle))


def idle_total(job: Job) -> str:
    causes = ", ".join(
        f"{{'cause': '{cause}', 'total_ns': sum({part}), 'gaps': count_if({part} > 0), 'max_ns': max({part})}}"
        for cause, part in CAUSES.items()
    )
    keys = "rank, step, split_from_ns"
    return f"FROM (SELECT {keys}, unnest([{causes}], recursive := true) FROM idle GROUP BY {keys}) WHERE total_ns > 0"


def _idle(job: RankJob) -> pa.Table | None:
    is_only_summarised = job.has("step_summary") and not job.has("kernel")
    if is_only_summarised or not len(work := job.shared(WORK)):
        return None
    steps, stalls = steps_of(job), job.shared(STALL_TIMES)
    step_starts = steps["start_ns"].to_numpy()
    step_ends = step_starts + steps["dur_ns"].to_numpy()
    busy = Intervals.of(work)
    gaps = busy.gaps(int(step_starts.min(initial=busy.starts[0])), int(step_ends.max(initial=busy.ends[-1])))

    has_launch, awaits_host_until = _launches(gaps, work)
    gap, begin, end = _cut(gaps, np.unique(joined(step_starts, step_ends)))
    host_end = np.clip(awaits_host_until[gap], begin, end)
    copying, activities = _activities(stalls, busy, gaps)
    parts = dict.fromkeys(CAUSES, np.zeros(len(gap), np.int64))
    parts["copy"], taken = copying.covered(begin, end), copying
    for cause in (cause for cause in PRECEDENCE if len(activities[cause].starts)):
        parts[cause] = parts[cause] + (activities[cause] - taken).covered(begin, host_end)
        taken = taken | activities[cause]
    parts["launch-bound host"] = (host_end - begin - taken.covered(begin, host_end)) * has_launch[gap]
    parts["unknown"] = end - begin - sum(parts.values())

    opens_step = np.searchsorted(step_starts, gaps.starts) < np.searchsorted(step_starts, gaps.ends)
    position = np.where(gaps.ends > busy.ends[-1], 2, np.where(opens_step, 0, 1))
    return pa.table(
        {
            "start_ns": begin,
            "dur_ns": end - begin,
            "step": step_at(steps, begin, ends_included=False),
            "position": pa.DictionaryArray.from_arrays(position[gap].astype(np.int8), ["before", "between", "after"]),
            "split_from_ns": pa.array(gaps.starts[gap], mask=end - begin == (gaps.ends - gaps.starts)[gap]),
            "has_launch": has_launch[gap],
            **{CAUSES[cause]: part for cause, part in parts.items()},
        }
    )


def _launches(gaps: Intervals, work: pa.Table) -> tuple[NDArray[np.bool_], Times]:
    """Whether the work that ends each gap has a launch, and until when the device may have waited for that launch.

    A launch can take long, but it is over once the host has begun the next.
    """
    starts, launches, latency = (work[name].to_numpy() for name in ("start_ns", "launch_ns", "latency_ns"))
    all_launches = np.sort(launches)
    gap = np.searchsorted(gaps.ends, starts)
    ends_gap = (joined(gaps.ends, -1)[gap] == starts) & (launches != NO_LAUNCH)
    gap, starts, launches, latency = (column[ends_gap] for column in (gap, starts, launches, latency))
    in_time = launches + np.minimum(starts - gaps.starts[gap], latency) <= gaps.starts[gap]
    next_launch = joined(all_launches, gaps.ends.max(initial=0))[np.searchsorted(all_launches, launches, "right")]
    until = gaps.ends.copy()
    np.minimum.at(until, gap, np.where(in_time, gaps.starts[gap], next_launch + latency))
    return np.bincount(gap, minlength=len(gaps.ends)) > 0, until


def _cut(gaps: Intervals, edges: Times) -> tuple[Times, Times, Times]:
    """The gaps in pieces that no edge lies within: each piece's gap, start and end."""
    inside = edges[joined(-1, gaps.ends)[np.searchsorted(gaps.starts, edges)] > edges]
    begin, end = (np.sort(joined(side, inside), kind="stable") for side in gaps)
    return np.searchsorted(gaps.starts, begin, "right") - 1, begin, end


def _activities(stalls: pa.Table, busy: Intervals, gaps: Intervals) -> tuple[Intervals, dict[str, Intervals]]:
    """When the device copies, and when the host is busy with each cause."""
    kind, starts, ends = (column.to_numpy() for column in stalls.columns)
    found = {name: Intervals.union(starts[kind == i], ends[kind == i]) for i, name in enumerate(ACTIVITIES)}
    copying, syncs = found.pop("task") - busy, found["synchronisation"]

    # A synchronisation that returns after a copy has been waiting for that copy.
    copy_end = joined(-1, copying.ends)[np.searchsorted(copying.ends, syncs.ends, "right")]
    found["copy"] = found["copy"] | Intervals.union(syncs.starts, copy_end)

    # One in which the device ran dry took away the host's lead.
    gap = np.searchsorted(gaps.starts, syncs.ends, "right")
    drained = joined(-1, gaps.starts)[gap] >= syncs.starts
    refilled = np.minimum(syncs.ends + REFILL_NS, joined(-1, gaps.ends)[gap])
    found["synchronisation"] = syncs | Intervals.union(syncs.ends[drained], refilled[drained])
    return copying, found
