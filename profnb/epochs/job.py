"""What the sources of one dataset share in one process."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass, field

from profnb.epochs.events import EventLog
from profnb.epochs.schedule import Schedule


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
    changed: threading.Condition = field(default_factory=threading.Condition)  # guards every source's slots


def half_of_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2 if hasattr(os, "sysconf") else 16 << 30
