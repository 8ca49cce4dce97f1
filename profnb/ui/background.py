"""Work that a view does off the kernel's thread: slow tasks, and what waits for a pause in the user's actions."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

from profnb.store.progress import listener

T = TypeVar("T")
PATIENCE_S = 0.12


@dataclass
class _Task:
    inputs: object
    future: Future[Any] = field(default_factory=Future)
    is_late: bool = False  # a drawing went without its result
    is_cancelled: bool = False


class Background:
    """A view's slow tasks. Each has a slot, which runs one task at a time and keeps its latest result.

    A task is cancelled once a drawing asks its slot for other inputs, or does not ask it at all. It stops at its
    next report of progress. `on_late` is called when a task ends that a drawing went without.
    """

    def __init__(self, on_late: Callable[[], object], on_progress: Callable[[str], None]) -> None:
        self._on_late = on_late
        self._on_progress = on_progress
        self._lock = threading.Lock()
        self._tasks: dict[str, _Task] = {}
        self._threads: list[threading.Thread] = []
        self._asked: set[str] = set()

    def result(self, slot: str, inputs: object, compute: Callable[[], T], patience_s: float) -> T | None:
        """What `compute` returns or raises for these inputs, or None if that takes longer than `patience_s`."""
        with self._lock:
            self._asked.add(slot)
            task = self._tasks.get(slot)
            is_new = task is None or (task.future.done() and task.inputs != inputs)
            if task is None or is_new:
                task = self._tasks[slot] = _Task(inputs)
                self._start(slot, task, compute)
            is_wanted = bool(task.inputs == inputs)
            task.is_cancelled = not is_wanted
        if is_new:
            wait([task.future], patience_s)
        with self._lock:
            if not task.future.done():
                task.is_late = True
                return None
        return task.future.result() if is_wanted else self.result(slot, inputs, compute, patience_s)

    def end_drawing(self) -> None:
        """Cancel the tasks that nothing asked for since the last call."""
        with self._lock:
            for slot, task in self._tasks.items():
                if slot not in self._asked:
                    task.is_cancelled = True
            self._asked.clear()

    def close(self) -> None:
        """Cancel all tasks, and tell nobody of their end."""
        self._on_late = lambda: None
        for task in list(self._tasks.values()):
            task.is_cancelled = True

    def join(self, timeout: float | None = None) -> bool:
        """Wait for all tasks, and for those that they lead to. False if the time ran out."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            with self._lock:
                running = next((thread for thread in self._threads if thread.is_alive()), None)
            if running is None:
                return True
            running.join(None if deadline is None else max(0, deadline - time.monotonic()))
            if running.is_alive():
                return False

    def _start(self, slot: str, task: _Task, compute: Callable[[], Any]) -> None:
        # Not a daemon: Python must not end while the thread is inside DuckDB.
        thread = threading.Thread(target=self._run, args=(slot, task, compute), name=f"profnb-{slot}")
        thread.start()
        self._threads = [thread, *(other for other in self._threads if other.is_alive())]

    def _run(self, slot: str, task: _Task, compute: Callable[[], Any]) -> None:
        def report(text: str) -> None:
            is_exiting = not threading.main_thread().is_alive()
            if text and (task.is_cancelled or is_exiting):
                raise CancelledError
            self._on_progress(text)

        listener.set(report)
        try:
            task.future.set_result(compute())
        except CancelledError:
            with self._lock:
                del self._tasks[slot]
        except Exception as error:
            task.future.set_exception(error)
        with self._lock:
            is_awaited = task.is_late or not task.future.done()
        if is_awaited and threading.main_thread().is_alive():
            self._on_late()


class Delay:
    """Calls `work` on another thread, `seconds` after the last `start`."""

    def __init__(self, seconds: float, work: Callable[[], object]) -> None:
        self._seconds = seconds
        self._work = work
        self._timer: threading.Timer | None = None

    def start(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = timer = threading.Timer(self._seconds, self._work)
        timer.daemon = True
        timer.start()
