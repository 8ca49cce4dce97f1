"""A rank's steps, before they are numbered like those of the other ranks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from profnb.topics.layers.sequence import Ints
from profnb.topics.layers.work import Work


@dataclass(frozen=True)
class Found:
    found_by: str
    start_ns: Ints
    end_ns: Ints
    numbers: Ints | None = None  # where the capture says them

    @classmethod
    def in_work(cls, found_by: str, work: Work, bounds: Ints) -> Found:
        """Steps that begin at these places, and end at the last. Each lasts until the next one starts."""
        start_ns = work.start_ns[bounds[:-1]]
        last_end_ns = (work.start_ns + work.dur_ns)[bounds[-2] : bounds[-1]].max()
        if bounds[-1] < len(work):
            last_end_ns = work.start_ns[bounds[-1]] - 1
        return cls(found_by, start_ns, np.append(start_ns[1:], last_end_ns))

    def rows(self) -> pa.Table:
        count = len(self.start_ns)
        return pa.table(
            {
                "step": np.arange(count) if self.numbers is None else self.numbers,
                "start_ns": self.start_ns,
                "dur_ns": self.end_ns - self.start_ns,
                "found_by": pa.repeat(self.found_by, count),
                "is_numbered": pa.repeat(self.numbers is not None, count),
            }
        )
