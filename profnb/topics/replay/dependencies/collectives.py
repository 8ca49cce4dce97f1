"""What ranks wait for in each other: collectives, sends and receives."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.query.intervals import Times
from profnb.topics.replay.dependencies.device import Device
from profnb.topics.replay.dependencies.draft import ORIGIN, Reading, greatest
from profnb.topics.replay.longest import Index, Mask
from profnb.topics.replay.records import COMMUNICATION, IDLE

#: Ranks' times agree to about this, beyond the known error of their clocks.
SAME_TIME_NS = 200_000
#: Sends and receives of one batch start and end within this time of each other.
SAME_BATCH_NS = 5_000
#: A missing rank that is late by this part of the step may have a cause of its own, which no change here reaches.
FAR_BEHIND = 0.05


class Collectives:
    """Each op arrives, meets its counterparts when the last has arrived, and then transfers.

    Attributes:
        rows: the ops' positions in the step's work. The other arrays are in that order.
        arrivals, meetings, transfers: each op's nodes.
        is_shared: whether it is a collective in which other loaded ranks take part.
        absent: the nodes that wait for missing ranks.
    """

    def __init__(self, device: Device) -> None:
        draft, work, ops = device.draft, device.work, device.rows.ops
        self.rows = rows = np.flatnonzero(device.is_op)
        self.rank, self.start, self.end = work.rank[rows], work.start[rows], work.end[rows]
        self.collective, known = pd.factorize(ops["collective"].to_numpy())
        self._count = len(known)
        is_transfer = ops["role"].to_numpy() > 0
        self.is_shared = ~is_transfer & (np.bincount(self.collective)[self.collective] > 1)

        waits = self._waits_for_the_others(device.rows.clock_error[self.rank])
        met = self._meeting_times(waits)
        one_member = np.empty(self._count, np.intp)
        one_member[self.collective] = np.arange(len(rows))
        self.arrivals = device.begins[rows]
        self.meetings = draft.add(IDLE, self.rank[one_member], met)[self.collective]
        draft.link(self.arrivals, self.meetings)

        one, other = self._batches(is_transfer & waits)
        all_met = np.where(waits, met[self.collective], self.start)
        all_met = np.minimum(np.maximum(all_met, greatest(one, all_met[other], len(rows))), self.end)
        begun = np.minimum(all_met + ops["absent_ns"].to_numpy(), self.end)
        self.transfers = transfers = draft.add(COMMUNICATION, self.rank, begun, self.end, row=rows)
        device.ends[rows] = transfers
        late = begun > all_met
        self.absent = draft.add(COMMUNICATION, self.rank[late], all_met[late], begun[late], row=rows[late])
        first = transfers.copy()
        first[late] = self.absent
        draft.link(np.where(waits, self.meetings, self.arrivals), first)
        draft.link(self.meetings[other], first[one])
        draft.link(self.absent, transfers[late])

        incomplete = ops["incomplete"].to_numpy(bool)
        far_behind = begun - all_met > FAR_BEHIND * work.end.max()
        draft.link(ORIGIN, transfers[far_behind], Reading.POSSIBLE, begun[far_behind])
        finished = draft.add(IDLE, self.rank[incomplete], self.end[incomplete])
        draft.link(transfers[incomplete], finished)
        draft.link(ORIGIN, finished, Reading.PINNED, self.end[incomplete])
        device.ends[rows[incomplete]] = finished

    def _waits_for_the_others(self, clock_error: Times) -> Mask:
        """A buffered send, or the root of a broadcast, can end well before the last rank arrives."""
        last_start = greatest(self.collective, self.start, self._count)[self.collective]
        error = greatest(self.collective, clock_error, self._count)[self.collective]
        return self.end >= last_start - np.maximum(SAME_TIME_NS + 3 * error, (self.end - self.start) // 4)

    def _meeting_times(self, waits: Mask) -> Times:
        """The last arrival. If an op ended before that, the clocks are off, and that end is taken instead."""
        first_end = -greatest(self.collective[waits], -self.end[waits], self._count)
        return np.minimum(greatest(self.collective, self.start, self._count), first_end)

    def _batches(self, among: Mask) -> tuple[Index, Index]:
        """Pairs, in both orders, of a rank's sends and receives that were issued together and so end together."""
        rows = np.flatnonzero(among)
        ones, others = [], []
        for distance in (1, 2, 3):  # two sends and two receives at most
            one, other = rows[:-distance], rows[distance:]
            together = self.rank[one] == self.rank[other]
            for times in (self.start, self.end):
                together &= np.abs(times[one] - times[other]) <= SAME_BATCH_NS
            together &= self.start[other] < self.end[one]
            ones += [one[together], other[together]]
            others += [other[together], one[together]]
        return np.concatenate(ones), np.concatenate(others)
