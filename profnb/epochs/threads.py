"""Parallel work that can be abandoned: concurrent.futures would wait for a stuck read when Python exits."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Cancelled(BaseException):
    """The work is no longer wanted. It is no Exception, so that nothing mistakes it for a failed read."""


def spawn(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"profnb-epochs-{name}", daemon=True)
    thread.start()
    return thread


def in_parallel(
    work: Callable[[T], R], items: Sequence[T], threads: int, cancel: threading.Event | None = None
) -> list[R]:
    """`work` for each item, in order. Raises the first failure, or Cancelled, without waiting for the rest."""
    if threads == 1 and cancel is None:
        return [work(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    todo = deque(enumerate(items))

    def run() -> None:
        while True:
            try:
                position, item = todo.popleft()
            except IndexError:
                return
            try:
                results[position] = work(item)
            except BaseException as error:
                errors.append(error)
                todo.clear()

    try:
        for thread in [spawn("reader", run) for _ in range(min(threads, len(items)))]:
            while thread.is_alive() and not errors:
                thread.join(0.02)
                if cancel is not None and cancel.is_set():
                    raise Cancelled
    finally:
        todo.clear()
    if errors:
        results.clear()  # the traceback would keep them alive
        raise errors[0]
    return results
