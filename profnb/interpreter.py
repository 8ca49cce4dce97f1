"""Settings of the Python interpreter that are changed for the length of a piece of work."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager

QUICK_SWITCH_SECONDS = 0.0002


@contextmanager
def paused_gc() -> Iterator[None]:
    """For making millions of tuples: collections would take much of the time, to find no cycle."""
    was_on = gc.isenabled()
    if was_on:
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _QuickSwitching(ContextDecorator):
    """For background work beside busy Python code, which by default keeps the GIL for 5 ms after each system call.

    The interval goes back when the last such work ends, unless someone has set another meanwhile.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._before = self._ours = 0.0
        if hasattr(os, "register_at_fork"):  # a child would inherit the lock as held, for good
            lock = self._lock
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = sys.getswitchinterval()
                sys.setswitchinterval(min(self._before, QUICK_SWITCH_SECONDS))
                self._ours = sys.getswitchinterval()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and sys.getswitchinterval() == self._ours:
                sys.setswitchinterval(self._before)


quick_switching = _QuickSwitching()
