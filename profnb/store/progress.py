"""Progress of long work: a line in the notebook, a bar on stderr, or whatever a view asks for."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

QUIET_S = 1.0
REFRESH_S = 0.2
LOG_EVERY_S = 5.0  # on a stream that is no terminal

#: Receives each progress text in place of the default display, and "" at the end.
listener: ContextVar[Callable[[str], None] | None] = ContextVar("profnb_progress", default=None)


@contextmanager
def progress(label: str, total: int, unit: str = "ranks") -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the count done. Work shorter than a second shows nothing."""
    show = listener.get() or _default_display()
    due, shown = time.monotonic() + QUIET_S, False

    def update(done: int) -> None:
        nonlocal due, shown
        if time.monotonic() >= due:
            due, shown = time.monotonic() + REFRESH_S, True
            show(f"{label}: {done:,} of {total:,} {unit}")

    try:
        yield update
    finally:
        if shown:
            show("")


def _default_display() -> Callable[[str], None]:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    handle: Any = None
    logged_at = -LOG_EVERY_S

    def in_notebook(text: str) -> None:
        nonlocal handle
        from IPython.display import DisplayHandle

        first = handle is None
        handle = handle or DisplayHandle()
        (handle.display if first else handle.update)({"text/plain": text}, raw=True)

    def on_stderr(text: str) -> None:
        nonlocal logged_at
        if sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
        elif text and time.monotonic() >= logged_at + LOG_EVERY_S:
            logged_at = time.monotonic()
            print(text, file=sys.stderr, flush=True)

    return in_notebook if hasattr(shell, "kernel") else on_stderr
