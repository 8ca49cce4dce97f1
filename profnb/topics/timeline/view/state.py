"""The timeline's traits, and the machinery under them: quiet changes, and work that may take long."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import traitlets

from profnb.errors import ProfnbError
from profnb.store.progress import listener
from profnb.ui.profile import Ids, ProfileView

T = TypeVar("T")
PATIENCE_S = 0.12
_quiet: ContextVar[object] = ContextVar("profnb_quiet_view", default=None)


class Span(traitlets.TraitType[Any, Any]):
    """A start and a later end, in Unix nanoseconds; or None."""

    allow_none = True

    def __init__(self) -> None:
        super().__init__(None)

    def validate(self, obj: Any, value: Any) -> tuple[int, int]:
        try:
            start, end = map(int, value)
        except (TypeError, ValueError, OverflowError):
            start, end = 1, 0
        if not -(2**62) < start <= end < 2**62:
            raise ProfnbError(f"{self.name}={value!r} is not a time range. Give (start_ns, end_ns), or None.")
        return start, max(end, start + 1)


@dataclass
class Task:
    inputs: object
    future: Future[Any] = field(default_factory=Future)
    is_late: bool = False


class TimelineState(ProfileView):
    window = Span()
    selection = traitlets.CInt(None, allow_none=True)  # type: ignore[assignment]
    selected_range = Span()
    selected_tracks = traitlets.List(traitlets.CInt())
    search = traitlets.Unicode()
    whole_name = traitlets.Bool(False)
    match_case = traitlets.Bool(False)
    search_all = traitlets.Bool(True)
    filter = traitlets.Unicode()
    pinned = traitlets.List(traitlets.CInt())
    hidden = traitlets.List(traitlets.CInt())
    expanded = traitlets.Dict(traitlets.Bool())
    shifts: Any = traitlets.Dict(traitlets.CInt(), key_trait=traitlets.CInt())
    markers = traitlets.List(traitlets.Dict())
    arrows = traitlets.Unicode()
    base_step = Ids()
    height = traitlets.Int(640, min=160, max=4000)

    _tasks: dict[str, Task]
    _threads: list[threading.Thread]
    _asked: set[str]  # the slots that the latest drawing asked for

    @traitlets.validate("markers")
    def _check_markers(self, proposal: Any) -> list[dict[str, Any]]:
        try:
            return [
                {
                    "name": str(marker.get("name") or f"Marker {i}"),
                    "start_ns": int(marker["start_ns"]),
                    "end_ns": max(int(marker["start_ns"]), int(marker.get("end_ns") or marker["start_ns"])),
                    "color": str(marker.get("color") or ""),
                }
                for i, marker in enumerate(proposal.value, 1)
            ]
        except (KeyError, TypeError, ValueError):
            raise ProfnbError("Each marker needs a start_ns, and may have an end_ns, a name and a color.") from None

    @contextmanager
    def quietly(self) -> Iterator[None]:
        """Change traits without redrawing."""
        token = _quiet.set(self)
        try:
            yield
        finally:
            _quiet.reset(token)

    @property
    def is_quiet(self) -> bool:
        return _quiet.get() is self

    def refresh(self) -> None:
        if not self.is_quiet:
            super().refresh()

    def soon(self, slot: str, inputs: object, compute: Callable[[], T]) -> T | None:
        """The result if it comes at once; else None, and the view redraws when it is there.

        A slot runs one task at a time, so quick changes of `inputs` do not pile up work. A task whose slot
        the latest drawing did not ask for is stopped.
        """
        self._asked.add(slot)
        task = self._tasks.get(slot)
        if task is None or (task.inputs != inputs and task.future.done()):
            task = self._tasks[slot] = Task(inputs)
            thread = threading.Thread(target=self._run, args=(slot, task, compute), name=f"profnb-{slot}")
            thread.start()
            self._threads = [thread, *filter(threading.Thread.is_alive, self._threads)]
            wait([task.future], PATIENCE_S)
        if task.inputs == inputs and task.future.done():
            return task.future.result()
        task.is_late = True
        return None

    def _run(self, slot: str, task: Task, compute: Callable[[], Any]) -> None:
        def report(text: str) -> None:
            with self._lock:
                if text and slot not in self._asked:
                    self._tasks.pop(slot, None)
                    raise CancelledError
            self._report(text)

        listener.set(report)
        try:
            task.future.set_result(compute())
        except Exception as error:
            task.future.set_exception(error)
        with self._lock:  # until the drawing that started it has ended
            is_late = task.is_late
        if is_late:
            self._redraw()
