"""The time that intervals cover, for many sets of them at once."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from profnb.query.intervals import Intervals, Times, joined


class Lanes:
    """Intervals in lanes 0 to `count` - 1. The lanes are laid end to end, so that one union serves them all."""

    def __init__(self, lane: NDArray[np.intp], starts: Times, durations: Times, count: int) -> None:
        self.used = np.bincount(lane, minlength=count) > 0
        self.first, self.last = np.full(count, np.iinfo(np.int64).max), np.zeros(count, np.int64)
        np.minimum.at(self.first, lane, starts)
        np.maximum.at(self.last, lane, starts + durations)
        self.first[~self.used] = 0
        self._edges = joined(0, np.cumsum(self.last - self.first))
        self._starts = starts + (self._edges[:-1] - self.first)[lane]
        self._ends = self._starts + durations

    def covered(self, rows: NDArray[np.bool_]) -> Times:
        """For each lane, the length of the union of these rows."""
        return Intervals.union(self._starts[rows], self._ends[rows]).covered(self._edges[:-1], self._edges[1:])
