"""Steps from ranges on the host: those that serving engines write, those that the user names, and graph launches."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from profnb.formats.llm_names import GRAPH_LAUNCH, NUMBERED_RANGES, OPENING_RANGES, STEP_RANGES
from profnb.model.steps import GRAPH_LAUNCHES
from profnb.store import RankJob
from profnb.topics.layers.sequence import Ints
from profnb.topics.layers.work import named_rows
from profnb.topics.steps.finding.found import Found

ANY_STEP_RANGE = "|".join(STEP_RANGES.values())


def named_ranges(job: RankJob, pattern: str, tables: tuple[str, ...] = ("mstx", "host_op")) -> pa.Table | None:
    """`name`, `start_ns` and `dur_ns`, outer before inner, from the first of the tables that has any."""
    for table in tables:
        if job.has(table) and len(rows := named_rows(job, table, pattern)):
            return rows.sort_by([("start_ns", "ascending"), ("dur_ns", "descending")])
    return None


def outermost(ranges: pa.Table) -> pa.Table:
    start_ns = ranges["start_ns"].to_numpy()
    busy_until = np.maximum.accumulate(start_ns + ranges["dur_ns"].to_numpy())
    return ranges.filter(np.append(True, start_ns[1:] >= busy_until[:-1]))


def steps_from(job: RankJob, ranges: pa.Table, found_by: str, *, only_open: bool = False) -> Found:
    """A marker without a length, or a range that only opens its step, lasts until the next one."""
    start_ns, dur_ns = ranges["start_ns"].to_numpy(), ranges["dur_ns"].to_numpy()
    is_open = (dur_ns == 0) | only_open
    last_ns = max(start_ns[-1] + dur_ns[-1], _end_of_capture(job)) if is_open[-1] else 0
    return Found(found_by, start_ns, np.where(is_open, np.append(start_ns[1:], last_ns), start_ns + dur_ns))


def _end_of_capture(job: RankJob) -> int:
    ends = job.shared("SELECT rank, max(start_ns + dur_ns) AS end_ns FROM kernel GROUP BY rank")["end_ns"].to_pylist()
    return max(filter(None, [job.rank.source.end_ns, *ends]), default=0)


def engine_steps(job: RankJob) -> Found | None:
    """From the ranges of vLLM, SGLang or msmonitor."""
    if (ranges := named_ranges(job, ANY_STEP_RANGE)) is None:
        return None
    names = ranges["name"].to_pylist()
    for found_by, pattern in STEP_RANGES.items():
        if not any(matches := [bool(re.match(pattern, name)) for name in names]):
            continue
        own = outermost(ranges.filter(matches))
        found = steps_from(job, own, found_by, only_open=found_by in OPENING_RANGES)
        if found_by not in NUMBERED_RANGES:
            return _with_launches_between(found, _launch_times(job))
        numbers = np.array([int(name.split()[-1]) for name in own["name"].to_pylist()])
        return replace(found, numbers=numbers) if (np.diff(numbers) > 0).all() else found
    return None


def _launch_times(job: RankJob) -> Ints:
    rows = job.shared("""SELECT rank, start_ns FROM launch SEMI JOIN kernel USING (rank, connection_id)
        WHERE start_ns NOT NULL ORDER BY start_ns""")
    return rows["start_ns"].to_numpy()


def _with_launches_between(found: Found, launches: Ints) -> Found:
    """Engines prepare inputs before their range and sample after it. The longest pause parts the two."""
    start_ns, end_ns = found.start_ns.copy(), found.end_ns.copy()
    first, stop = launches.searchsorted(start_ns), launches.searchsorted(end_ns, "right")
    before, after = [], []
    for step in np.flatnonzero(stop[:-1] < first[1:]).tolist():
        times = np.concatenate([[end_ns[step]], launches[stop[step] : first[step + 1]], [start_ns[step + 1]]])
        pause = int(np.argmax(np.diff(times)))
        end_ns[step], start_ns[step + 1] = times[pause : pause + 2]
        after.append(pause)
        before.append(len(times) - 2 - pause)

    # The outer ends get no more launches than the others did: the rest belongs to steps that are cut off.
    limit = len(launches) if len(start_ns) == 1 else 0
    earliest, latest = max(0, first[0] - max(before, default=limit)), stop[-1] + max(after, default=limit)
    start_ns[0] = launches[earliest : first[0]].min(initial=start_ns[0])
    end_ns[-1] = launches[stop[-1] : latest].max(initial=end_ns[-1])
    return replace(found, start_ns=start_ns, end_ns=end_ns)


def graph_steps(job: RankJob) -> Found | None:
    """One for each launch of a graph."""
    launches = named_ranges(job, GRAPH_LAUNCH, ("api_call",))
    if launches is None or len(launches := outermost(launches)) < 2:
        return None
    return steps_from(job, launches, GRAPH_LAUNCHES, only_open=True)
