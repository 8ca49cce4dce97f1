"""How much of any range of a rank's time the `idle` table puts down to each cause."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.model.diagnosis import CAUSES
from profnb.query.intervals import Times
from profnb.topics.replay.dependencies.draft import Lookup
from profnb.topics.replay.longest import Floats, Index

UNKNOWN, LAUNCH_BOUND = "unknown", "launch-bound host"
#: Looks like a gap, but work ran whose times are lost. No change applies to it.
LOST = "work without times"
#: The causes for which the capture shows what the host did.
RECORDED = tuple(cause for cause in CAUSES if cause not in (UNKNOWN, LAUNCH_BOUND))


class IdleTime:
    def __init__(self, idle: pd.DataFrame) -> None:
        self._rank, self._start, self._end = (idle[name].to_numpy(np.int64) for name in ("rank", "start_ns", "end_ns"))
        self._zero = int(self._start.min()) if len(idle) else 0
        self._lookup = Lookup(self._rank, self._end - self._zero)
        amounts = {cause: idle[column].to_numpy(np.float64) for cause, column in {**CAUSES, LOST: "lost_ns"}.items()}
        self._amounts = {cause: amount for cause, amount in amounts.items() if amount.any()}
        self._totals = {cause: np.append(0, amount.cumsum()) for cause, amount in self._amounts.items()}

    def within(self, rank: Index, start: Times, end: Times) -> dict[str, Floats]:
        """The time of each cause that occurs at all. A gap's causes count as spread evenly over it."""
        if not self._amounts:
            return {}
        (first, first_part), (last, last_part) = self._place(rank, start), self._place(rank, end)
        return {
            cause: self._totals[cause][last]
            - self._totals[cause][first]
            + amount[last] * last_part
            - amount[first] * first_part
            for cause, amount in self._amounts.items()
        }

    def _place(self, rank: Index, time: Times) -> tuple[Index, Floats]:
        """The gap that each time lies in or before, or else the rank's last; and how much of it has passed."""
        gap = self._lookup.first_from(rank, time - self._zero)
        gap = np.where(gap >= 0, gap, self._lookup.last_until(rank, time - self._zero))
        passed = (time - self._start[gap]) / np.maximum(self._end[gap] - self._start[gap], 1)
        return gap, np.where(gap >= 0, np.clip(passed, 0, 1), 0)
