"""Work that waits for a pause in the user's actions."""

from __future__ import annotations

import threading
from collections.abc import Callable


class Delay:
    """Calls `work` on another thread, `seconds` after the last `start`."""

    def __init__(self, seconds: float, work: Callable[[], object]) -> None:
        self._seconds, self._work = seconds, work
        self._timer: threading.Timer | None = None

    def start(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = timer = threading.Timer(self._seconds, self._work)
        timer.daemon = True
        timer.start()
