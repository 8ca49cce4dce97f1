"""The dependency graph of one step, and its replay with other times."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from profnb.query.intervals import Times
from profnb.topics.replay.change import HIDDEN, Change
from profnb.topics.replay.dependencies.barriers import link_barriers
from profnb.topics.replay.dependencies.collectives import Collectives
from profnb.topics.replay.dependencies.device import Device
from profnb.topics.replay.dependencies.draft import ORIGIN, Draft, Reading, StepRows, greatest
from profnb.topics.replay.dependencies.host import Host, link_unrecorded_hosts
from profnb.topics.replay.idle import RECORDED, UNKNOWN, IdleTime
from profnb.topics.replay.longest import Floats, Index, Mask, Network, Schedule, groups
from profnb.topics.replay.records import COPY, HOST, IDLE

#: A lag that takes an edge out of effect.
UNBOUND_NS = -1e13


class Outcome(NamedTuple):
    """A replayed step. Times count from the first rank's start.

    Attributes:
        start, end: of the step, on the ranks that take longest. `last` is the node at which they end.
        length: that time or, if it is longer, the time that one stream or host thread needs for all its work.
        work: each node's time on the device.
    """

    schedule: Schedule
    work: Floats
    start: float
    end: float
    last: int
    length: float


class StepGraph:
    """A step runs from when its critical path begins until the last rank has ended it, on host and device.

    A rank begins a step when its host has begun it and its device has finished the steps before.
    """

    def __init__(self, rows: StepRows, idle: IdleTime) -> None:
        self.step, self.ranks, self.zero_ns, self._idle = rows.step, rows.ranks, rows.zero_ns, idle
        self.rows = slice(rows.first_row, rows.first_row + rows.work.size)
        ranges, everyone, draft = rows.ranges, np.arange(len(rows.ranks)), Draft()
        self._free_at = ranges.free
        begins, free = draft.add(IDLE, everyone, ranges.start), draft.add(IDLE, everyone, ranges.free)
        draft.link(ORIGIN, begins, lag=ranges.start)
        draft.link(ORIGIN, free, lag=ranges.free)
        self._last_start = int(free[-1])

        device = Device(draft, rows, free)
        self.collectives = Collectives(device)
        device.link()
        host = Host(device, begins)
        link_unrecorded_hosts(device, host.is_recorded)
        self.barriers = link_barriers(device, host, self._explained)
        self.has_host = host.is_recorded
        #: For each row of work, the node that does it.
        self.works = device.begins.copy()
        self.works[self.collectives.rows] = self.collectives.transfers

        done = np.maximum(ranges.end, greatest(rows.work.rank, rows.work.end, len(everyone)))
        self.finishes = draft.add(IDLE, everyone, done)
        draft.link(device.ends[device.is_last], self.finishes[rows.work.rank[device.is_last]])
        draft.link(host.last, self.finishes[host.is_recorded])
        self.nodes, self.edges, self.in_order = draft.finish()

        self._readings: dict[Reading, ReadGraph] = {}
        self._team, self._team_start = self._find_starts()
        self.recorded_ns = int((done - self._team_start[self._team]).max())
        self.recorded = self.replay(Change())

    def _explained(self, rank: Index, start: Times, end: Times) -> Floats:
        causes = self.idle_within(rank, start, end)
        return sum((causes[cause] for cause in RECORDED if cause in causes), np.zeros(len(rank)))

    def idle_within(self, rank: Index, start: Times, end: Times) -> dict[str, Floats]:
        return self._idle.within(self.ranks[rank], start + self.zero_ns, end + self.zero_ns)

    def _find_starts(self) -> tuple[Index, Times]:
        """Ranks that wait for each other are a team. Returns each rank's team, and when each team began the step."""
        graph, rank = self.reading(Reading.LIKELY), self.nodes.rank
        source, target = graph.network.source, graph.network.target
        across = (rank[source] != rank[target]) & (source != ORIGIN)
        team = groups(len(self.ranks), rank[source[across]], rank[target[across]])
        schedule = graph.network.schedule(graph.lengths(graph.delay, graph.work, graph.lag), graph.end)
        by_end = np.argsort(self.nodes.end[self.finishes], kind="stable")
        last = np.empty(team.max() + 1, np.intp)
        last[team[by_end]] = self.finishes[by_end]
        first = [rank[schedule.path_to(node)[1]] for node in last.tolist()]
        return team, self._free_at[first]

    def reading(self, reading: Reading) -> ReadGraph:
        if reading not in self._readings:
            holds = self.edges.readings & reading.value > 0
            is_same = reading != Reading.LIKELY and np.array_equal(
                holds, self.edges.readings & Reading.LIKELY.value > 0
            )
            self._readings[reading] = self.reading(Reading.LIKELY) if is_same else ReadGraph(self, holds)
        return self._readings[reading]

    def differs(self, reading: Reading) -> bool:
        """Whether a reading can give another answer than the likely one."""
        waits_for_absent = reading == Reading.LOOSE and len(self.collectives.absent) > 0
        return waits_for_absent or self.reading(reading) is not self.reading(Reading.LIKELY)

    def unchanged(self, reading: Reading) -> float:
        """The length of a replay without changes. Only a reading that lacks likely edges can alter it."""
        return self._loosely_unchanged if reading == Reading.LOOSE else self.recorded.length

    @cached_property
    def _loosely_unchanged(self) -> float:
        return self.replay(Change(), Reading.LOOSE).length

    def replay(self, change: Change, reading: Reading = Reading.LIKELY) -> Outcome:
        """`change` is for this step alone: its rows of work, and its ranks."""
        graph = self.reading(reading)
        delay, work = graph.delays(change), graph.works(change, reading)
        schedule = graph.network.schedule(graph.lengths(delay, work, self._lags(graph, change)), graph.end)

        spans = schedule.end[self.finishes] - self._team_start[self._team]
        if change.on_time:
            spans[self._excused(change)] = 0
        rank = int(spans.argmax())
        start, length = float(self._team_start[self._team[rank]]), max(spans[rank], 0)
        least = graph.least_length(delay, work, np.isin(self.ranks, list(change.on_time)))
        return Outcome(schedule, work, start, start + length, int(self.finishes[rank]), max(length, least))

    def leaves_length(self, change: Change) -> bool:
        """True if it is quick to tell that a change only shortens what the step does not wait for."""
        recorded, graph = self.recorded, self.reading(Reading.LIKELY)
        if change.on_time or HIDDEN in change.idle or recorded.length > recorded.end - recorded.start:
            return False
        longer = graph.delays(change) - graph.delay, graph.works(change, Reading.LIKELY) - graph.work
        return all((extra <= 0).all() and not extra[self._critical].any() for extra in longer)

    @cached_property
    def _critical(self) -> Index:
        return self.recorded.schedule.path_to(self.recorded.last)

    def _lags(self, graph: ReadGraph, change: Change) -> Floats:
        lag, source, target = graph.lag.copy(), graph.network.source, graph.network.target
        if HIDDEN in change.idle:
            is_launch = (lag > 0) & (source != ORIGIN)
            lag[is_launch] *= change.idle[HIDDEN][self.nodes.rank[target[is_launch]]]
        # A rank that began late did so because of the step before, and that time is counted at the step's end.
        lateness = np.maximum(self._free_at - self._team_start[self._team], 0)
        starts = np.flatnonzero(target[: np.searchsorted(source, ORIGIN + 1)] <= self._last_start)
        lag[starts] -= lateness[self.nodes.rank[target[starts]]]
        if change.on_time:
            ops = self.collectives
            is_late = np.isin(self.ranks[ops.rank], list(change.on_time))
            has_others = np.bincount(ops.collective[~is_late], minlength=len(is_late))[ops.collective] > 0
            lag[np.isin(source, ops.arrivals[is_late & has_others & ops.is_shared])] = UNBOUND_NS
        return lag

    def _excused(self, change: Change) -> Mask:
        """Ranks that are taken to be on time, and that leave others in their team to say when that is."""
        is_late = np.isin(self.ranks, list(change.on_time))
        return is_late & (np.bincount(self._team[~is_late], minlength=len(self._team_start))[self._team] > 0)


class ReadGraph:
    """The graph with the edges of one reading. What they leave of a node's recorded start is its `delay`."""

    def __init__(self, step: StepGraph, holds: Mask) -> None:
        self.step, self.nodes = step, step.nodes
        nodes, size = step.nodes, len(step.nodes.end)
        source, target, lag, _ = step.edges.where(holds)
        self.network = Network(source, target, step.in_order)
        self.ready = greatest(target, nodes.end[source] + lag, size)
        self.ready[ORIGIN] = 0
        self.lag, self.end = lag.astype(float), nodes.end.astype(float)
        self.delay, self.work = (nodes.start - self.ready).astype(float), (nodes.end - nodes.start).astype(float)
        self._laned = np.flatnonzero(nodes.lane >= 0)

    def lengths(self, delay: Floats, work: Floats, lag: Floats) -> Floats:
        return lag + (delay + work)[self.network.target]

    @cached_property
    def causes(self) -> tuple[Index, dict[str, Floats]]:
        """The nodes that have a delay, and that time by idle cause."""
        nodes = self.nodes
        which = np.flatnonzero(self.delay > 0)
        causes = self.step.idle_within(nodes.rank[which], self.ready[which], nodes.start[which])
        rest = np.maximum(self.delay[which] - sum(causes.values()), 0)
        on_host = nodes.kind[which] == HOST
        causes[HIDDEN] = rest * on_host
        causes[UNKNOWN] = causes.get(UNKNOWN, 0) + rest * ~on_host
        return which, causes

    def delays(self, change: Change) -> Floats:
        if not change.idle:
            return self.delay
        which, causes = self.causes
        delay, rank = self.delay.copy(), self.nodes.rank[which]
        for cause in change.idle.keys() & causes.keys():
            delay[which] += causes[cause] * (change.idle[cause][rank] - 1)
        return np.maximum(delay, 0)

    def works(self, change: Change, reading: Reading) -> Floats:
        nodes, absent = self.nodes, self.step.collectives.absent
        factor = np.ones(len(self.work)) if change.work is None else np.append(change.work, 1)[nodes.row]
        # Read loosely, what looks like a wait for a missing rank may be a slow transfer.
        factor[absent] = change.absent * (factor[absent] if reading == Reading.LOOSE else 1)
        if "copy" in change.idle:
            copies = nodes.kind == COPY
            factor[copies] *= change.idle["copy"][nodes.rank[copies]]
        return self.work * factor

    def least_length(self, delay: Floats, work: Floats, excused: Mask) -> float:
        """A host or rank can run ahead for a step, but not for ever: a step lasts as long as any lane's own work."""
        own = self._lane_times(delay, work) - self._surplus
        if excused.any():
            own[self.nodes.lane[self._laned[excused[self.nodes.rank[self._laned]]]]] = 0
        return float(own.max(initial=0))

    def _lane_times(self, delay: Floats, work: Floats) -> Floats:
        laned = self._laned
        own = np.where(self.nodes.kind[laned] == HOST, delay[laned], work[laned])
        return np.bincount(self.nodes.lane[laned], own).astype(float)

    @cached_property
    def _surplus(self) -> Floats:
        """By how much each lane did more than fits into the recorded step."""
        return np.maximum(self._lane_times(self.delay, self.work) - self.step.recorded_ns, 0)
