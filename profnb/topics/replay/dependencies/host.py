"""What the host does in order, what it launches, and where it waits for the device.

A rank has two lines of host work. The threads that issue work take turns, as forward and backward passes do, and so
are one line. The thread that empties the task queue is the other. A node is a moment on a line, such as a launch,
and the time before it is host work.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from profnb.query.intervals import Times
from profnb.topics.host.tables.idle import COMM_LATENCY_NS, KERNEL_LATENCY_NS
from profnb.topics.replay.dependencies.device import Device
from profnb.topics.replay.dependencies.draft import Lookup, Reading, previous
from profnb.topics.replay.longest import Index, Mask
from profnb.topics.replay.records import COPY, FAR_AHEAD_NS, HOST, NEVER

ISSUING, QUEUE = 0, 1
#: A stream needs about this long between two kernels that are both ready, and a launch to reach an idle stream.
TURNOVER_NS, USUAL_LATENCY_NS = 1_500, 5_000
#: A call that takes longer than this has waited.
BLOCKED_NS = 30_000
#: Host work this long that ends just after the device ran dry is taken for a wait that was not recorded.
LONG_NS, JUST_AFTER_NS = 1_000_000, 100_000
#: Where no synchronisation is recorded at all, it is enough that the device was busy for this part of the time.
MOSTLY = 0.75
#: No host needs longer than this for each kernel that it launches.
SLOWEST_LAUNCH_NS = 1_000_000


class Moments(NamedTuple):
    rank: Index
    line: Index
    time: Times
    is_wake: Mask


class Host:
    """Adds the nodes and edges of all hosts that were recorded.

    Attributes:
        is_recorded: for each rank, whether it has launches in this step.
        last: for each of those ranks, the node at which the host ends the step.
    """

    def __init__(self, device: Device, begins: Index) -> None:
        self.device, self.draft, self.work, self.ranges = device, device.draft, device.work, device.rows.ranges
        work, syncs = self.work, device.rows.syncs
        launched = np.flatnonzero(work.launch != NEVER)
        self.is_recorded = np.bincount(work.rank[launched], minlength=self.ranges.size) > 0
        self._parts: list[Moments] = []
        self._size = 0

        is_queued = work.queued != NEVER
        line = np.where(is_queued, QUEUE, ISSUING)
        # A copy that ends within its call has blocked the host, like a synchronisation.
        copied = (work.kind == COPY) & (work.end <= work.launched)
        # A launch that blocks far ahead of the device has found the device's queue full.
        full = (work.launched - work.launch > BLOCKED_NS) & (work.start - work.launched > FAR_AHEAD_NS)
        sent = np.minimum(np.where(copied, work.launch, work.launched), work.start)
        queued, copied, full = (launched[mask[launched]] for mask in (is_queued, copied, full))
        waits, ranks = self._blocking_syncs(), np.flatnonzero(self.is_recorded)

        puts = self._note(work.rank[queued], ISSUING, work.queued[queued])
        self._note(work.rank[full], line[full], work.launch[full])
        launches = np.full(work.size, -1)
        launches[launched] = self._note(work.rank[launched], line[launched], sent[launched], np.isin(launched, full))
        asleep = self._note(syncs.rank[waits], ISSUING, syncs.start[waits])
        awake = self._note(syncs.rank[waits], ISSUING, syncs.end[waits], is_wake=True)
        copies = self._note(work.rank[copied], line[copied], work.launched[copied], is_wake=True)
        last = self._note(ranks, ISSUING, self.ranges.end[ranks])

        self.moments = Moments(*(np.concatenate(column) for column in zip(*self._parts, strict=True)))
        self.nodes, self._since = self._link_lines(begins)
        self.last = self.nodes[last]
        self.draft.link(self.nodes[puts], self.nodes[launches[queued]])
        self._link_launches(launched, self.nodes[launches[launched]], sent[launched])
        self._link_syncs(asleep, awake, device.awaited(syncs)[waits])
        self.draft.link(device.ends[copied], self.nodes[copies])
        self._wait_for_device(launches[full], Reading.SURE)
        self._link_unrecorded_waits(last)

    def _note(self, rank: Index, line: ArrayLike, time: Times, is_wake: ArrayLike = False) -> Index:
        """Notes moments, and returns their positions in `moments`."""
        self._parts.append(Moments(rank, np.broadcast_to(line, len(rank)), time, np.broadcast_to(is_wake, len(rank))))
        self._size += len(rank)
        return np.arange(self._size - len(rank), self._size)

    def _blocking_syncs(self) -> Index:
        """Synchronisations that hold up the launches. A thread that only watches the device holds up nothing."""
        work, syncs = self.work, self.device.rows.syncs
        if not syncs.size:
            return np.arange(0)
        threads = np.unique(syncs.thread)
        issuer = np.where(work.queued != NEVER, work.queue_thread, work.thread)
        known = np.isin(issuer, threads)
        issuers = work.rank[known] * len(threads) + np.searchsorted(threads, issuer[known])
        issues = np.isin(syncs.rank * len(threads) + np.searchsorted(threads, syncs.thread), issuers)
        has_such = np.bincount(syncs.rank[issues], minlength=self.ranges.size) > 0
        return np.flatnonzero((issues | ~has_such[syncs.rank]) & self.is_recorded[syncs.rank])

    def _link_lines(self, begins: Index) -> tuple[Index, Times]:
        """The node of each moment, and the time of the moment before it."""
        rank, line, time, is_wake = self.moments
        lane = 2 * rank + line
        first_lane = self.device.lane.max() + 1
        nodes = self.draft.add(HOST, rank, time, lane=np.where(is_wake, -1, first_lane + lane))
        order = np.lexsort((time, lane))
        before = np.empty(len(order), np.intp)
        before[order] = np.append(order, -1)[previous(lane[order])]
        self.draft.link(np.where(before >= 0, nodes[before], begins[rank]), nodes)
        return nodes, np.where(before >= 0, time[before], self.ranges.start[rank])

    def _link_launches(self, rows: Index, launches: Index, sent: Times) -> None:
        """A launch takes a while to arrive. Where the stream was busy anyway, how long is not known."""
        start, ready = self.work.start[rows], self.device.ready[rows]
        most = np.where(self.device.is_op[rows], COMM_LATENCY_NS, KERNEL_LATENCY_NS)
        was_awaited = (start - ready > 2 * TURNOVER_NS) & (sent + most > ready)
        awaited_latency = np.minimum(start - TURNOVER_NS - sent, most)
        latency = np.where(was_awaited, awaited_latency, np.minimum(USUAL_LATENCY_NS, ready - sent - 1))
        self.draft.link(launches, self.device.begins[rows], lag=np.maximum(latency, 0))

    def _link_syncs(self, asleep: Index, awake: Index, awaited: Index) -> None:
        work, (rank, line, time, _) = self.work, self.moments
        # The task queue is emptied first.
        emptied = Lookup(rank, time, line == QUEUE).last_until(rank[asleep], time[asleep])
        self.draft.link(self.nodes[emptied[emptied >= 0]], self.nodes[asleep[emptied >= 0]])
        # A call that returned at once, with the device still at work, asked for something unknown that was done.
        newest = Lookup(work.rank, work.launch, work.launch != NEVER).last_until(rank[awake], time[asleep])
        is_unclear = (time[awake] - time[asleep] < BLOCKED_NS) & (work.end[newest] > time[awake])
        # A GPU trace can say which stream, or which of its events, the call waited for.
        is_known = awaited >= 0
        self.draft.link(self.device.ends[awaited[is_known]], self.nodes[awake[is_known]])
        self._wait_for_device(awake[~is_known], np.where(is_unclear, Reading.POSSIBLE, Reading.SURE)[~is_known])

    def _wait_for_device(self, moments: Index, readings: ArrayLike) -> None:
        """Makes each wait for the last kernel, and for the last communication op, that had ended by then."""
        device, work = self.device, self.work
        rank, time = self.moments.rank[moments], self.moments.time[moments]
        readings = np.broadcast_to(readings, len(moments))
        was_free = self.ranges.free[rank] <= time
        self.draft.link(device.free[rank[was_free]], self.nodes[moments[was_free]], readings[was_free])
        if not len(moments):
            return
        kernel, op = (
            Lookup(work.rank, work.end, among).last_until(rank, time) for among in (~device.is_op, device.is_op)
        )
        # An op that ended before the last kernel matters only if that kernel waited for it.
        op = np.where((kernel < 0) | (work.end[op] > work.end[kernel]), op, -1)
        for rows in (kernel, op):
            found = rows >= 0
            self.draft.link(device.ends[rows[found]], self.nodes[moments[found]], readings[found])

    def _link_unrecorded_waits(self, step_ends: Index) -> None:
        work, (rank, line, time, is_wake) = self.work, self.moments
        long = np.flatnonzero((time - self._since >= LONG_NS) & ~is_wake & (line == ISSUING))
        long = np.union1d(long, step_ends)
        done = Lookup(work.rank, work.end).last_until(rank[long], time[long])
        next_up = Lookup(work.rank, work.start).first_from(rank[long], work.end[done])
        ran_dry = (next_up < 0) | ((work.start[next_up] >= time[long]) & (self.device.gap_after[next_up] == done))
        just_after = time[long] - work.end[done] <= np.maximum(JUST_AFTER_NS, (time - self._since)[long] // 50)
        waited = (done >= 0) & ran_dry & just_after & (work.end[done] > self._since[long])
        # A step that was found in the kernels ends exactly with one, whatever the host did.
        readings = np.where(time[long] == work.end[done], Reading.SURE, Reading.PROBABLE)
        self._wait_for_device(long[waited], readings[waited])
        self._link_paced_by_device(long[~waited & ~self.ranges.has_syncs[rank[long]]])

    def _link_paced_by_device(self, long: Index) -> None:
        """Some recorders leave out synchronisations. A long pause in which the device finishes its work may be one."""
        work, rank = self.work, self.moments.rank[long]
        since, until = self._since[long], self.moments.time[long]
        newest = Lookup(work.rank, work.launch, work.launch != NEVER).last_until(rank, since)
        done = work.end[newest]
        may_wait = (newest >= 0) & (done > since) & (done <= until + KERNEL_LATENCY_NS)
        keeps_pace = may_wait & (done > since + MOSTLY * (until - since))
        # A host that is seen to keep pace once does so throughout.
        readings = np.where(np.isin(rank, rank[keeps_pace]), Reading.PROBABLE, Reading.LOOSE)
        self.draft.link(self.device.ends[newest[may_wait]], self.nodes[long[may_wait]], readings[may_wait])

    def node_after(self, rank: Index, time: Times) -> Index:
        """The first node of the issuing line after each time; -1 where there is none."""
        found = Lookup(self.moments.rank, self.moments.time, self.moments.line == ISSUING).first_from(rank, time)
        return np.append(self.nodes, -1)[found]


def link_unrecorded_hosts(device: Device, is_recorded: Mask) -> None:
    """A kernel that starts after a gap may have been launched only then, at a pace that faster kernels do not change.

    Such a run of kernels ends where the host has probably waited: at communication, and after very long kernels.
    """
    work = device.work
    after_gap = (work.start - device.gap_start > KERNEL_LATENCY_NS) & ~device.is_op & ~is_recorded[work.rank]
    rows = np.flatnonzero(after_gap)
    too_slow = np.diff(work.start[rows], prepend=0) > SLOWEST_LAUNCH_NS * np.diff(rows, prepend=0)
    run = (np.cumsum(device.is_op) + work.rank)[rows] + np.cumsum(too_slow)
    before, busy_with = previous(run), device.gap_after[rows]
    launches = device.draft.add(HOST, work.rank[rows], work.start[rows])
    run_start = np.where(busy_with >= 0, device.ends[busy_with], device.free[work.rank[rows]])
    device.draft.link(np.where(before >= 0, launches[before], run_start), launches, Reading.POSSIBLE)
    device.draft.link(launches, device.begins[rows], Reading.POSSIBLE)
