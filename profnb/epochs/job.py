"""What the sources of one dataset share in one process."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass, field

from profnb.epochs.events import EventLog
from profnb.epochs.schedule import Schedule

LONGEST_BACKOFF_SECONDS = 30


@dataclass
class Job:
    schedule: Schedule
    rank: int
    world_size: int
    seed: int
    retries: int
    retry_seconds: float
    poll_seconds: float
    max_epoch_bytes: int
    log: EventLog
    changed: threading.Condition = field(default_factory=threading.Condition)  # guards every source's window

    def backoff(self, attempt: int) -> float:
        """Seconds to pause after a failed attempt, counted from 0."""
        return min(self.retry_seconds * 2 ** min(attempt, 20), max(self.retry_seconds, LONGEST_BACKOFF_SECONDS))


def half_of_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2 if hasattr(os, "sysconf") else 16 << 30
