"""What device work waits for on its own device: its stream, and work on other streams."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.query.intervals import Times
from profnb.topics.replay.dependencies.draft import Draft, Lookup, Reading, Rows, StepRows, greatest, previous
from profnb.topics.replay.longest import Index, Mask
from profnb.topics.replay.records import COMMUNICATION, IDLE, NEVER

#: Work that starts this soon after other work has ended was plainly waiting for it.
PROMPT_NS = 50_000
#: Recorded times overlap a little even where one op follows another: by this part of the first, and at most so long.
OVERLAP_OF_KERNEL, OVERLAP_OF_OP, MOST_OVERLAP_NS = 50, 8, 200_000


class Device:
    """The nodes of all ranks' device work. Arrays have an entry for each row of `rows.work`.

    Attributes:
        begins: the node that starts the work. For a communication op that is only its arrival.
        ends: the node that ends it. A communication op's is added with its collective.
        ready: when the work that it surely or probably waits for had ended.
        gap_start, gap_after: when the device had last been busy before it, and with which row (-1 for none).
        before, is_last: the row that it follows in its stream (-1 for none), and whether none follows it.
    """

    def __init__(self, draft: Draft, rows: StepRows, free: Index) -> None:
        self.draft, self.rows, self.work, self.free = draft, rows, rows.work, free
        work = rows.work
        self.is_op = work.kind == COMMUNICATION
        self.lane = self._lanes()
        self.begins = draft.add(
            np.where(self.is_op, IDLE, work.kind),
            work.rank,
            work.start,
            np.where(self.is_op, work.start, work.end),
            row=np.where(self.is_op, -1, np.arange(work.size)),
            lane=np.where(self.is_op | (work.stream < 0), -1, self.lane),
        )
        self.ends = self.begins.copy()
        overlap = (work.end - work.start) // np.where(self.is_op, OVERLAP_OF_OP, OVERLAP_OF_KERNEL)
        self.nearly_ended = np.maximum(work.end - np.minimum(overlap, MOST_OVERLAP_NS), work.start + 1)
        self.ready = rows.ranges.free[work.rank]
        self.gap_start, self.gap_after = self._gaps()
        self.before = self._before_in_stream()
        self.is_last = np.ones(work.size, bool)
        self.is_last[self.before[self.before >= 0]] = False

    def _lanes(self) -> Index:
        """Each stream of each rank has a number, and so has each group's stream."""
        stream = pd.factorize(self.work.stream)[0]
        of_group = stream.max() + 1 + pd.factorize(self.rows.ops["group"].to_numpy())[0]
        stream[self.is_op] = np.where(self.work.stream[self.is_op] >= 0, stream[self.is_op], of_group)
        return pd.factorize(self.work.rank * (stream.max() + 1) + stream)[0]

    def _gaps(self) -> tuple[Times, Index]:
        work = self.work
        reach = work.rank * (work.end.max() + 1) + work.end
        is_latest = reach == np.maximum.accumulate(reach)
        latest = np.maximum.accumulate(np.where(is_latest, np.arange(work.size), 0))
        after = np.append(-1, np.where(work.rank[1:] == work.rank[:-1], latest[:-1], -1))
        return np.where(after >= 0, work.end[after], self.rows.ranges.free[work.rank]), after

    def link(self) -> None:
        """Adds the edges, once `ends` is complete."""
        self._link_streams()
        self._link_across_streams()

    def _before_in_stream(self) -> Index:
        """Work follows the last of its stream that had ended. That is the one before it, unless the two overlap."""
        work = self.work
        before = previous(self.lane)
        overlaps = (before >= 0) & (self.nearly_ended[before] > work.start)
        # A known stream runs in order even so: a GPU can begin a kernel while the one before it finishes.
        overlaps &= (work.stream < 0) | (work.end[before] > work.end)
        if overlaps.any():
            ended = Lookup(self.lane, self.nearly_ended)
            before[overlaps] = ended.last_until(self.lane[overlaps], work.start[overlaps])
        return before

    def _link_streams(self) -> None:
        work, before, follows = self.work, self.before, self.before >= 0
        self.draft.link(np.where(follows, self.ends[before], self.free[work.rank]), self.begins)
        self.ready = np.where(follows, work.end[before], self.ready)

    def _link_across_streams(self) -> None:
        """Only some GPU traces say which event a stream waited for. Elsewhere the times have to."""
        work = self.work
        after_event, after_known_event = self._link_events()
        source, target = self._neighbours(after_event)
        held_up = self.nearly_ended[source] > self.ready[target]
        prompt = held_up & (work.start[target] - work.end[source] <= PROMPT_NS)
        # A communication op's stream always waits for the kernels that were launched before it.
        is_input = self.is_op[target] & ~self.is_op[source]
        readings = np.select(
            [
                prompt | is_input,
                (held_up & ~after_known_event[target]) | after_event[target],
                ~np.isin(work.rank[target], self.rows.events.rank),
            ],
            [Reading.SURE, Reading.PROBABLE, Reading.POSSIBLE],
            0,
        )
        self.draft.link(self.ends[source], self.begins[target], readings)
        likely = readings & Reading.LIKELY > 0
        self.ready = np.maximum(self.ready, greatest(target[likely], work.end[source[likely]], work.size))

    def _neighbours(self, after_event: Mask) -> tuple[Index, Index]:
        """Pairs of work on different streams, of which the second is the first to start after the other's end.

        Or the first is the last to end before the other's start. Kernels and communication are sought apart.
        """
        work, before, everything = self.work, self.before, np.arange(self.work.size)
        is_launched, follows = work.launch != NEVER, before >= 0
        sources, targets = [], []
        for among in (self.is_op, ~self.is_op):
            last = Lookup(work.rank, self.nearly_ended, among).last_until(work.rank, work.start)
            if is_launched.any():
                earlier = Lookup(work.rank, work.launch, among & is_launched).last_until(work.rank, work.launch - 1)
                too_new = (work.launch[last] > work.launch) & is_launched
                last = np.where(too_new, np.where(self.nearly_ended[earlier] <= work.start, earlier, -1), last)
            first = Lookup(work.rank, work.start, among).first_from(work.rank, self.nearly_ended)
            # Where neighbours in a stream find the same work, the stream's order makes one of the pairs enough.
            last_is_news = ~follows | (last != last[before]) | after_event
            first_is_news = np.ones(work.size, bool)
            first_is_news[before[follows & (first == first[before])]] = False
            sources += [last[last_is_news], everything[first_is_news]]
            targets += [everything[last_is_news], first[first_is_news]]
        source, target = np.concatenate(sources), np.concatenate(targets)
        keep = (source >= 0) & (target >= 0) & (self.lane[source] != self.lane[target])
        source, target = source[keep], target[keep]
        in_order = ~is_launched[target] | (work.launch[source] <= work.launch[target])
        return source[in_order], target[in_order]

    def _link_events(self) -> tuple[Mask, Mask]:
        """Links work to the events that are known. Returns which work follows an unknown event, and a known one."""
        work, events = self.work, self.rows.events
        found = np.zeros((2, work.size + 1), bool)
        if events.size:
            own, theirs = self._stream_numbers(events.rank, events.stream)
            is_launched = work.launch != NEVER
            on_device = Lookup(own, work.start).first_from(theirs, events.start)
            of_stream = Lookup(own, work.launch, is_launched).first_from(theirs, events.start)
            of_any = Lookup(work.rank, work.launch, is_launched).first_from(events.rank, events.start)
            target = np.select([~events.is_call, of_stream >= 0], [on_device, of_stream], of_any)
            source = self.awaited(events)
            is_known = (source >= 0) & (of_stream >= 0)
            self.draft.link(self.ends[source[is_known]], self.begins[target[is_known]])
            self.ready = np.maximum(self.ready, greatest(target[is_known], work.end[source[is_known]], work.size))
            found[is_known.astype(np.intp), target] = True
        return found[0, :-1], found[1, :-1]

    def awaited(self, waits: Rows) -> Index:
        """The last work that `awaited_stream` had been given by the time `awaited`; -1 where that is not known."""
        if not (waits.awaited_stream >= 0).any():
            return np.full(waits.size, -1)
        own, theirs = self._stream_numbers(waits.rank, waits.awaited_stream)
        found = Lookup(own, self.work.launch, self.work.launch != NEVER).last_until(theirs, waits.awaited)
        return np.where(waits.awaited_stream >= 0, found, -1)

    def _stream_numbers(self, rank: Index, stream: Times) -> tuple[Index, Index]:
        """A number for each stream of each rank: for the work, and for these. An unknown stream matches none."""
        numbers, known = pd.factorize(np.append(self.work.stream, np.where(stream < 0, -2, stream)))
        return self.work.rank * len(known) + numbers[: self.work.size], rank * len(known) + numbers[self.work.size :]
