"""Sets of time intervals, as sorted arrays of int64 nanoseconds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

Times = NDArray[np.int64]


def joined(*parts: ArrayLike) -> NDArray[Any]:
    """Arrays and single values, end to end. `np.r_` takes ten times as long on short arrays."""
    return np.concatenate(parts, axis=None)


class Intervals(NamedTuple):
    """Disjoint, sorted, and none of zero length."""

    starts: Times
    ends: Times

    @staticmethod
    def union(starts: Times, ends: Times) -> Intervals:
        """The time covered by any of these intervals. Those that touch merge."""
        keep = ends > starts
        starts, ends = starts[keep], ends[keep]
        if len(starts) < 2:
            return Intervals(starts, ends)
        starts.sort(kind="stable")
        ends.sort(kind="stable")
        breaks = starts[1:] > ends[:-1]
        return Intervals(starts[joined(True, breaks)], ends[joined(breaks, True)])

    @staticmethod
    def of(rows: pa.Table) -> Intervals:
        """The union of rows with `start_ns` and `dur_ns`."""
        starts = rows["start_ns"].to_numpy()
        return Intervals.union(starts, starts + rows["dur_ns"].to_numpy())

    @property
    def length(self) -> int:
        return int((self.ends - self.starts).sum())

    def __or__(self, other: Intervals) -> Intervals:
        if not len(other.starts):
            return self
        return Intervals.union(joined(self.starts, other.starts), joined(self.ends, other.ends))

    def __and__(self, other: Intervals) -> Intervals:
        starts = np.sort(joined(self.starts, other.starts), kind="stable")
        ends = np.sort(joined(self.ends, other.ends), kind="stable")
        both = starts[1:] < ends[:-1]
        return Intervals(starts[1:][both], ends[:-1][both])

    def __sub__(self, other: Intervals) -> Intervals:
        if not (len(self.starts) and len(other.starts)):
            return self
        return self & other.gaps(int(self.starts[0]), int(self.ends[-1]))

    def gaps(self, start: int, end: int) -> Intervals:
        """What is not covered between two times."""
        starts, ends = np.maximum(joined(start, self.ends), start), np.minimum(joined(self.starts, end), end)
        return Intervals(starts[ends > starts], ends[ends > starts])

    def covered(self, starts: Times, ends: Times) -> Times:
        """How much of each of these ranges is covered."""
        if not len(self.starts):
            return np.zeros_like(ends)
        totals = joined(0, (self.ends - self.starts).cumsum())

        def before(times: Times) -> Times:
            begun = self.starts.searchsorted(times)
            return totals[begun] - np.maximum(self.ends[begun - 1] - times, 0) * (begun > 0)

        return before(ends) - before(starts)
