"""The one cache in memory: results by key, the least recently used leaving first."""

from __future__ import annotations

import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import pandas as pd

from profnb.store.settings import Settings

T = TypeVar("T")
DEFAULT_BYTES = 1_000_000_000
PART_OF_LIMIT = 8  # of `memory_limit`
ENTRY_BYTES = 10_000  # so that many tiny results count too


class MemoryCache:
    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        """None if it is not kept."""
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Any, settings: Settings) -> None:
        budget = settings.memory_limit // PART_OF_LIMIT if settings.memory_limit else DEFAULT_BYTES
        size = ENTRY_BYTES + size_of(value)
        with self._lock:
            self.bytes += size - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, size
            while self.bytes > budget:
                self.bytes -= self._entries.popitem(last=False)[1][1]

    def keep(self, key: Hashable, make: Callable[[], T], settings: Settings) -> T:
        """`make()`, unless its result is still kept."""
        if (value := self.get(key)) is None:
            value = make()
            self.put(key, value, settings)
        return value

    def clear(self) -> None:
        self._entries, self.bytes, self._lock = OrderedDict(), 0, threading.Lock()


def size_of(value: Any) -> int:
    """The bytes of a frame, of anything with `nbytes`, or of a collection of those."""
    if isinstance(value, pd.DataFrame):
        return int(value.memory_usage(deep=True).sum())
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    if isinstance(value, tuple | list):
        return sum(map(size_of, value))
    return sys.getsizeof(value)


MEMORY = MemoryCache()

if hasattr(os, "register_at_fork"):  # the child would inherit the lock as another thread held it
    os.register_at_fork(after_in_child=MEMORY.clear)
