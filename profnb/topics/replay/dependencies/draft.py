"""A step's rows as arrays, and its graph while that is being put together."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from profnb.query.intervals import Times
from profnb.topics.replay.longest import Index, Mask, ordered
from profnb.topics.replay.records import IDLE, NEVER, Records

ORIGIN = 0


class Reading(IntFlag):
    """A way to read what a capture leaves open. An edge names the readings in which it holds."""

    LIKELY = 1
    LOOSE = 2  # what holds a change up least: no inferred wait that the times do not make plain
    STRICT = 4  # also all that the times allow
    PINNED = 8  # as likely, and the ranks that are missing stay as late as they were

    SURE = LIKELY | LOOSE | STRICT | PINNED
    PROBABLE = LIKELY | STRICT | PINNED
    POSSIBLE = STRICT


class Rows:
    """A frame's columns as arrays, with ranks numbered from 0 and times counted from the step's start."""

    TIMES = ("start_ns", "end_ns", "free_ns", "launch_ns", "launched_ns", "queued_ns", "awaited_ns")

    def __init__(self, frame: pd.DataFrame, ranks: Index, zero_ns: int) -> None:
        self.size = len(frame)
        self._columns = {str(name): column.to_numpy() for name, column in frame.items()}
        self._columns["rank"] = np.searchsorted(ranks, self._columns["rank"])
        for name in self._columns.keys() & self.TIMES:
            times = self._columns.pop(name)
            self._columns[name.removesuffix("_ns")] = np.where(times == NEVER, NEVER, times - zero_ns)

    def __getattr__(self, name: str) -> NDArray[Any]:
        try:
            return self.__dict__["_columns"][name]
        except KeyError:
            raise AttributeError(name) from None


class StepRows:
    """The part of `Records` that belongs to one step. `first_row` is where its work begins in `Records.work`."""

    def __init__(self, records: Records, step: int) -> None:
        def of_step(frame: pd.DataFrame) -> pd.DataFrame:
            first, last = np.searchsorted(frame["step"].to_numpy(), [step, step + 1])
            return frame.iloc[first:last]

        ranges, work = of_step(records.ranges), of_step(records.work)
        self.step, self.first_row = step, int(work.index[0])
        self.ranks = ranges["rank"].to_numpy()
        self.zero_ns = int(ranges["start_ns"].min())
        self.ranges, self.work, self.syncs, self.events = (
            Rows(frame, self.ranks, self.zero_ns)
            for frame in (ranges, work, of_step(records.syncs), of_step(records.events))
        )
        self.ops = records.ops.loc[self.first_row : self.first_row + len(work) - 1]
        self.clock_error = records.clocks["error_ns"].reindex(self.ranks).to_numpy()


class Nodes(NamedTuple):
    """Each node first lets some time pass, and then works on the device from `start` to `end`, as recorded.

    Attributes:
        kind: the kind of its work. Of a node without work, `HOST` or `IDLE` says what the time before it is.
        row: the work's position in the step, or -1.
        lane: nodes whose time adds up to a least length of the step share a number; -1 for the others.
    """

    kind: NDArray[np.int8]
    rank: Index
    start: Times
    end: Times
    row: Index
    lane: Index


class Edges(NamedTuple):
    """`target` begins no sooner than `lag` after `source` has ended."""

    source: Index
    target: Index
    lag: Times
    readings: NDArray[np.int8]

    def where(self, chosen: Mask) -> Edges:
        return Edges(self.source[chosen], self.target[chosen], self.lag[chosen], self.readings[chosen])


class Draft:
    def __init__(self) -> None:
        self._nodes: list[list[NDArray[Any]]] = []
        self._edges: list[list[NDArray[Any]]] = []
        self._size = 0
        self.add(IDLE, 0, np.zeros(1, np.int64))

    def add(
        self,
        kind: ArrayLike,
        rank: ArrayLike,
        start: Times,
        end: Times | None = None,
        *,
        row: ArrayLike = -1,
        lane: ArrayLike = -1,
    ) -> Index:
        """Adds nodes and returns their numbers."""
        columns = (np.asarray(kind, np.int8), rank, start, start if end is None else end, row, lane)
        self._nodes.append([np.broadcast_to(column, len(start)) for column in columns])
        self._size += len(start)
        return np.arange(self._size - len(start), self._size)

    def link(self, source: ArrayLike, target: Index, readings: ArrayLike = Reading.SURE, lag: ArrayLike = 0) -> None:
        columns = (source, target, lag, np.asarray(readings, np.int8))
        self._edges.append([np.broadcast_to(column, len(target)) for column in columns])

    def finish(self) -> tuple[Nodes, Edges, Index]:
        """The nodes; each edge once, in order of source; and an order of the nodes that all edges follow."""
        nodes = Nodes(*_end_to_end(self._nodes))
        edges = Edges(*_end_to_end(self._edges))
        while True:
            edges = _merged(_rooted(edges, nodes), self._size)
            in_order, circular = ordered(self._size, edges.source, edges.target)
            if not circular.any():
                break
            # Only wrong times or a wrong pairing make a circle. Each has an edge that does not lead forward.
            time_passed = nodes.end[edges.target] - nodes.end[edges.source]
            leads_back = (time_passed < 0) | ((time_passed == 0) & (edges.target <= edges.source))
            edges = edges.where(~(circular & leads_back))
        # No edge may ask for more than was recorded, or a replay without changes would differ from the capture.
        lag = np.minimum(edges.lag, nodes.start[edges.target] - nodes.end[edges.source])
        return nodes, edges._replace(lag=lag), in_order


def _end_to_end(parts: Sequence[Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _rooted(edges: Edges, nodes: Nodes) -> Edges:
    """In a reading in which a node waits for nothing, it keeps its recorded time."""
    unbound = np.zeros(len(nodes.end), np.int8)
    for reading in (Reading.LIKELY, Reading.LOOSE, Reading.STRICT, Reading.PINNED):
        is_bound = np.zeros(len(unbound), bool)
        is_bound[edges.target[edges.readings & reading.value > 0]] = True
        unbound[~is_bound] |= reading.value
    unbound[ORIGIN] = 0
    target = np.flatnonzero(unbound)
    roots = Edges(np.full(len(target), ORIGIN), target, nodes.start[target], unbound[target])
    return Edges(*_end_to_end([roots, edges.where(edges.readings > 0)]))


def _merged(edges: Edges, size: int) -> Edges:
    pair = edges.source * size + edges.target
    order = np.argsort(pair, kind="stable")
    pair = pair[order]
    firsts = np.flatnonzero(np.append(True, pair[1:] != pair[:-1]))
    lag, readings = np.maximum.reduceat(edges.lag[order], firsts), np.bitwise_or.reduceat(edges.readings[order], firsts)
    return Edges(edges.source[order[firsts]], edges.target[order[firsts]], lag, readings)


class Lookup:
    """Finds, among rows that each have a group and a time, the nearest in a given group."""

    def __init__(self, group: Index, time: Times, among: NDArray[np.bool_] | None = None) -> None:
        rows = np.arange(len(time)) if among is None else np.flatnonzero(among)
        self._low, self._high = int(time[rows].min(initial=0)) - 1, int(time[rows].max(initial=0)) + 1
        keys = self._keys(group[rows], time[rows])
        order = np.argsort(keys, kind="stable")
        self._sorted = keys[order]
        self._rows = np.append(rows[order], -1)
        self._groups = np.append(group[rows[order]], -1)

    def _keys(self, group: Index, time: Times) -> Times:
        return group * (self._high - self._low + 1) + (np.clip(time, self._low, self._high) - self._low)

    def _found(self, position: Index, group: Index) -> Index:
        return np.where(self._groups[position] == group, self._rows[position], -1)

    def last_until(self, group: Index, time: Times) -> Index:
        """The last row at or before each time; -1 where there is none."""
        return self._found(np.searchsorted(self._sorted, self._keys(group, time), "right") - 1, group)

    def first_from(self, group: Index, time: Times) -> Index:
        """The first row at or after each time; -1 where there is none."""
        return self._found(np.searchsorted(self._sorted, self._keys(group, time)), group)


def previous(group: Index) -> Index:
    """For each row, the one before it in its group; -1 for the first."""
    order = np.argsort(group, kind="stable")
    before = np.full(len(group), -1)
    before[order[1:]] = np.where(group[order[1:]] == group[order[:-1]], order[:-1], -1)
    return before


def greatest(group: Index, values: Times, size: int) -> Times:
    """The greatest value of each group; `NEVER` for an empty one."""
    result = np.full(size, NEVER)
    np.maximum.at(result, group, values)
    return result
