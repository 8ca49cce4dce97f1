"""The widget behind every view."""

from __future__ import annotations

import json
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd
import traitlets

from profnb.errors import ProfnbError
from profnb.query.export import write_csv
from profnb.store.progress import listener
from profnb.ui import assets, notebook
from profnb.ui.blocks import Embed, Group, Note
from profnb.ui.delay import Delay
from profnb.ui.page import Block, Mode, Page
from profnb.ui.table import Download, Table, TableState

T = TypeVar("T")
LAG_S = 0.08
KEPT_MEMOS = 4


class Reply(NamedTuple):
    """A callback's answer to a mounted module."""

    data: Any
    buffers: list[Any]


class View(notebook.Widget):
    """State in traits, and `blocks()` to say what that state looks like. Any change of a trait redraws.

    A subclass sets its own attributes, then calls `super().__init__(**traits)`, which draws it.
    """

    _esm = assets.script()
    _css = assets.style()
    _html = traitlets.Unicode().tag(sync=True)
    _mounts = traitlets.Unicode().tag(sync=True)  # apart from the HTML, so that charts travel only when they change
    _status = traitlets.Unicode().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        self.uid = uuid.uuid4().hex[:12]
        self.parent_view: View | None = None
        self.shown: list[Block] = []
        self._own_lock = threading.RLock()
        self._actions: dict[str, tuple[View, Callable[..., Any]]] = {}
        self._tables: dict[str, TableState] = {}
        self._memos: dict[str, list[tuple[Any, Any]]] = {}  # inputs and values, the last used first
        self._background: dict[str, Future[Any]] = {}
        self._holding, self._stale = 0, False
        self._lagging = Delay(LAG_S, self._redraw)
        self._static = notebook.StaticForm(self)
        state = [name for name in self.trait_names() if not (name.startswith("_") or View.class_traits().get(name))]
        if unknown := traits.keys() - set(state):
            raise ProfnbError(f"This view has no option {min(unknown)!r}. It has: {', '.join(state)}.")
        try:
            super().__init__(**traits)
        except traitlets.TraitError as error:
            raise ProfnbError(str(error)) from None
        self.observe(lambda _: self.refresh(), state)
        self.on_msg(self._receive)
        self.refresh()

    @property
    def _lock(self) -> threading.RLock:
        """One for a view and all inside it: a click locks from the inside out, and a redraw from the outside in."""
        return self._own_lock if self.parent_view is None else self.parent_view._lock

    def blocks(self) -> Iterable[Block | None]:
        """Yield the controls first: if a later block raises a ProfnbError, it shows below them."""
        raise NotImplementedError

    @property
    def frame(self) -> pd.DataFrame:
        """The rows on screen: those of the view's first table."""
        return next((table.on_screen(view).copy() for view, table in self._shown_tables()), pd.DataFrame())

    def to_csv(self, path: str | os.PathLike[str]) -> Path:
        """Write all pages of `frame`, filtered and sorted as on screen."""
        for view, table in self._shown_tables():
            return write_csv(table.fetch(view.table_state(table.key), None, None), path)
        return write_csv(self.frame, path)

    def save_html(self, path: str | os.PathLike[str], **options: Any) -> Path:
        """Write the view as one interactive file that needs no kernel and no network. Options: anonymize, title."""
        import importlib

        return importlib.import_module("profnb.ui.export.views").save_view(
            self, path, **options
        )  # a layer above this one

    def _shown_tables(self, blocks: Iterable[Block | None] | None = None) -> Iterator[tuple[View, Table]]:
        for block in _flattened(self.shown if blocks is None else blocks):
            if isinstance(block, Table):
                yield self, block
            elif isinstance(block, Embed):
                yield from block.view._shown_tables()

    def table_state(self, key: str) -> TableState:
        return self._tables.get(key, TableState())

    def set_table_state(self, key: str, state: TableState) -> None:
        self._tables[key] = state
        self.publish()

    def memo(self, key: str, inputs: object, make: Callable[[], T], *, may_lag: bool = False) -> T:
        """`make()`, unless it was recently called for these `inputs`: for charts, which are slow to build.

        With `may_lag` a click is answered with the old value, and the view redraws a moment later.
        """
        kept = self._memos.get(key, [])
        found = next((entry for entry in kept if entry[0] == inputs), None)
        if found is None and may_lag and kept and notebook.in_event.get():
            self._lagging.start()
            return kept[0][1]
        found = found or (inputs, make())
        self._memos[key] = [found, *(entry for entry in kept if entry is not found)][:KEPT_MEMOS]
        return found[1]

    def later(self, key: str, compute: Callable[[], T]) -> T | None:
        """The result of slow work, or None until a background thread has it; the view then redraws."""
        if key not in self._background:
            self._background[key] = Future()
            threading.Thread(target=self._compute, args=(self._background[key], compute), daemon=True).start()
        future = self._background[key]
        return future.result() if future.done() else None

    def _compute(self, future: Future[Any], compute: Callable[[], Any]) -> None:
        listener.set(self._report)
        try:
            future.set_result(compute())
        except Exception as error:
            future.set_exception(error)
        self._redraw()

    def settle(self, timeout: float | None = None) -> None:
        """Wait for the background work of this view and those inside it."""
        while pending := [future for future in list(self._background.values()) if not future.done()]:
            if wait(pending, timeout).not_done:
                return
            self._redraw()
        for block in _flattened(self.shown):
            if isinstance(block, Embed):
                block.view.settle(timeout)

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Set several traits, and redraw once."""
        with self._lock:
            self._holding += 1
            try:
                yield
            finally:
                self._holding -= 1
            if self._stale:
                self.refresh()

    def refresh(self) -> None:
        """Redraw. An error shows in the widget, and is raised too unless a click caused it."""
        self._stale = bool(self._holding)
        if not self._stale and (error := self._redraw()) and not notebook.in_event.get():
            raise error

    def _redraw(self) -> Exception | None:
        failure = None
        with self._lock:
            shown: list[Block] = []
            try:
                shown.extend(block for block in self.blocks() if block is not None)
                for view, table in self._shown_tables(shown):
                    table.on_screen(view)
            except Exception as error:
                failure = error
                shown = [block for block in shown if all(t._served for _, t in self._shown_tables([block]))]
                shown.append(Note(describe(error), "error"))
            self.shown = shown
        self.publish()
        return failure

    def render(self, mode: Mode) -> tuple[str, Page]:
        page = Page(self, mode)
        with self._lock:
            return page.render(self.shown), page

    def publish(self) -> None:
        """Send what is shown to the browser, without computing it again."""
        if self.parent_view is not None:
            self.parent_view.publish()
        if self.parent_view is None or self._static.is_displayed:
            with self._lock:
                html, page = self.render("live")
                self._actions = page.actions
                with self.hold_sync():
                    self._html, self._mounts = html, json.dumps(page.mounts, ensure_ascii=False)
            self._static.update()

    def _report(self, text: str) -> None:
        self._status = text
        if self.parent_view is not None:
            self.parent_view._report(text)

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        reply: dict[str, Any] = {"id": message.get("id")}
        buffers: list[Any] = []
        tokens = listener.set(self._report), notebook.in_event.set(True)
        try:
            result = self._act(message.get("action"), message.get("value"))
            if isinstance(result, Download):
                reply["download"], buffers = result.name, [result.content]
            elif isinstance(result, Reply):
                reply["data"], buffers = result
        except (Exception, KeyboardInterrupt) as error:
            reply["error"] = describe(error)
        finally:
            listener.reset(tokens[0])
            notebook.in_event.reset(tokens[1])
        self.send(reply, buffers)

    def _act(self, action: Any, value: Any) -> Any:
        if action == "plotly":
            from plotly.offline import get_plotlyjs

            return Reply(None, [get_plotlyjs().encode()])
        if action not in self._actions:  # the page changed after the click
            return None
        view, handler = self._actions[action]
        with view.batch():
            return handler(value)

    def _ipython_display_(self) -> None:
        self._static.display()

    def _repr_html_(self) -> str:
        return self._static.html()

    def __repr__(self) -> str:
        return f"<profnb {type(self).__name__}>"


def _flattened(blocks: Iterable[Block | None]) -> Iterator[Block | None]:
    for block in blocks:
        yield from _flattened(block.blocks) if isinstance(block, Group) else [block]


def describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    return str(error) if isinstance(error, ProfnbError) else f"{type(error).__name__}: {error}"
