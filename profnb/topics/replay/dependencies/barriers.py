"""Barriers that the capture does not record, such as Gloo collectives.

Long gaps on several ranks that end together, after another rank has finished its work, are a wait for that rank.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from profnb.query.intervals import Times
from profnb.topics.replay.dependencies.device import Device
from profnb.topics.replay.dependencies.draft import Reading
from profnb.topics.replay.dependencies.host import Host
from profnb.topics.replay.longest import Floats, Index
from profnb.topics.replay.records import IDLE

#: A gap is long from this length, and from this part of the step.
LONG_NS, LONG_SHARE = 1_000_000, 0.01
#: Even the last rank pauses this long at a barrier.
PAUSE_NS = 100_000
#: Gaps end together if their ends lie within this part of their length.
TOGETHER = 0.02
#: The last rank's work ends within this part of the longest wait, unless that rank resumes with the others.
JUST_BEFORE = 0.05


class Barrier(NamedTuple):
    """`last` arrived at `time`; each of `waiting` had been idle since its entry in `since`."""

    last: int
    time: int
    waiting: Index
    since: Times


def link_barriers(device: Device, host: Host, explained: Callable[[Index, Times, Times], Floats]) -> list[Barrier]:
    """`explained` gives the time that recorded causes, such as the data loader, account for in ranges of ranks."""
    work = device.work
    pauses = np.flatnonzero((work.start - device.gap_start >= PAUSE_NS) & (device.gap_after >= 0))
    if len(device.rows.ranks) < 2 or not len(pauses):
        return []
    pauses = pauses[np.argsort(work.start[pauses], kind="stable")]
    rank, start, end = work.rank[pauses], device.gap_start[pauses], work.start[pauses]
    length = end - start
    long = np.flatnonzero(length >= max(LONG_NS, LONG_SHARE * work.end.max()))
    long = long[explained(rank[long], start[long], end[long]) < length[long] / 2]
    apart = np.diff(end[long]) > TOGETHER * np.maximum(length[long][1:], length[long][:-1])

    barriers, resumed, nodes = [], [], []
    for gaps in np.split(long, np.flatnonzero(apart) + 1):
        if len(np.unique(rank[gaps])) < 2:
            continue
        release, longest = end[gaps].min(), length[gaps].max()
        later = np.arange(np.searchsorted(end, release - TOGETHER * longest), len(end))
        later = later[start[later] < release]
        resumes = end[later] <= end[gaps].max() + TOGETHER * longest
        arrived = later[resumes | (start[later] >= release - JUST_BEFORE * longest)]
        last = arrived[start[arrived].argmax()]
        if start[last] - start[gaps].min() < longest / 4:  # all paused together: nobody waited
            continue
        gaps = gaps[rank[gaps] != rank[last]]
        node = device.draft.add(IDLE, rank[last], start[[last]])
        members = pauses[np.append(gaps, last)]
        device.draft.link(device.ends[device.gap_after[members]], np.repeat(node, len(members)))
        barriers.append(Barrier(int(rank[last]), int(start[last]), rank[gaps], start[gaps]))
        resumed.append(pauses[gaps])
        nodes.append(np.repeat(node, len(gaps)))
    if barriers:
        rows, sources = np.concatenate(resumed), np.concatenate(nodes)
        device.draft.link(sources, device.begins[rows], Reading.PROBABLE)
        times = np.repeat([barrier.time for barrier in barriers], [len(each) for each in resumed])
        on_host = host.node_after(work.rank[rows], times)
        device.draft.link(sources[on_host >= 0], on_host[on_host >= 0], Reading.PROBABLE)
    return barriers
