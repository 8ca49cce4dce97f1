"""A change to a job, in the form that a replay takes."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from profnb.topics.replay.longest import Floats

#: Stands among the idle causes for the host's work while the device is busy, and for the way of a launch.
HIDDEN = "hidden"


@dataclass(frozen=True)
class Change:
    """Factors on time. `Replay` makes them.

    Attributes:
        work: for each row of `Replay.work`, on a kernel's duration or on an op's transfer. None for no change.
        idle: for each cause, a factor for each of `Replay.ranks`.
        absent: on the time that ops wait for ranks which are missing.
        on_time: ranks that no collective waits for any more.
        is_local: only some ranks change, so those that are missing may stay as they were.
    """

    work: Floats | None = None
    idle: dict[str, Floats] = field(default_factory=dict)
    absent: float = 1.0
    on_time: frozenset[int] = frozenset()
    is_local: bool = False

    def __or__(self, other: Change) -> Change:
        """Two fixes together. Where both shorten the same time, the better one counts."""
        work = other.work if self.work is None else self.work
        if self.work is not None and other.work is not None:
            work = np.minimum(self.work, other.work)
        idle = self.idle | other.idle
        for cause in self.idle.keys() & other.idle.keys():
            idle[cause] = np.minimum(self.idle[cause], other.idle[cause])
        absent = min(self.absent, other.absent)
        return Change(work, idle, absent, self.on_time | other.on_time, self.is_local or other.is_local)

    @property
    def is_none(self) -> bool:
        """Whether it changes nothing."""
        factors = [self.absent, *self.idle.values(), *([] if self.work is None else [self.work])]
        return not self.on_time and all(np.all(each == 1) for each in factors)
