"""The widget behind every view."""

from __future__ import annotations

import json
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import pandas as pd
import traitlets
from plotly.offline import get_plotlyjs

from profnb.errors import ProfnbError
from profnb.query.export import write_csv
from profnb.store.progress import listener
from profnb.ui import assets, notebook, saved
from profnb.ui.background import PATIENCE_S, Background, Delay
from profnb.ui.blocks import Embed, Group, Note
from profnb.ui.export.views import save_view
from profnb.ui.page import Block, Mode, Page, TableState
from profnb.ui.table import Download, Table
from profnb.ui.widget import Widget

T = TypeVar("T")
LAG_S = 0.08
KEPT_MEMOS = 4
#: Traits whose change lists other rows, so that tables go back to their first page.
FILTERS = ("search", "ranks", "steps", "baseline", "compare", "base_ranks", "base_steps", "by")

#: True while a click or key in the browser is being handled.
_in_event: ContextVar[bool] = ContextVar("profnb_in_event", default=False)
#: The view whose traits this thread is changing without a redraw.
_quiet: ContextVar[object] = ContextVar("profnb_quiet_view", default=None)


class Reply(NamedTuple):
    """A callback's answer to a mounted module."""

    data: Any
    buffers: list[Any]


class View(Widget):
    """State in traits, and `blocks()` to say what that state looks like. Any change of a trait redraws.

    A subclass sets its own attributes, then calls `super().__init__(**traits)`, which draws it.
    """

    #: The key of the table whose rows are `frame`, where that is not the first.
    main_table: ClassVar[str] = ""

    _esm = assets.script()
    _css = assets.style()
    _html = traitlets.Unicode().tag(sync=True)
    _mounts = traitlets.Unicode().tag(sync=True)  # apart from the HTML, so that charts travel only when they change
    _status = traitlets.Unicode().tag(sync=True)
    _uid = traitlets.Unicode().tag(sync=True)
    _revision = traitlets.Int().tag(sync=True)  # of the static form

    def __init__(self, **traits: Any) -> None:
        self.uid = uuid.uuid4().hex[:12]
        self.parent_view: Any = None
        self.shown: list[Block] = []
        self.static_form = notebook.StaticForm(self)
        self._own_lock = threading.RLock()
        self._actions: dict[str, tuple[View, Callable[..., Any]]] = {}
        self._tables: dict[str, TableState] = {}
        self._memos: dict[str, list[tuple[Any, Any]]] = {}  # inputs and values, the last used first
        self._background = Background(self._redraw, self._report)
        self._lagging = Delay(LAG_S, self._redraw)
        self._open_batches = 0
        self._is_stale = False
        self._has_heard_browser = False

        state = [name for name in self.trait_names() if not name.startswith("_") and name not in View.class_traits()]
        if unknown := traits.keys() - set(state):
            raise ProfnbError(f"This view has no option {min(unknown)!r}. It has: {', '.join(state)}.")
        try:
            super().__init__(_uid=self.uid, **traits)
        except traitlets.TraitError as error:
            raise ProfnbError(str(error)) from None
        self.observe(self._state_changed, state)
        self.on_msg(self._receive)
        self.refresh()

    def blocks(self) -> Iterable[Block | None]:
        """Yield the controls first: if a later block raises a ProfnbError, it shows below them."""
        raise NotImplementedError

    # What users call

    @property
    def frame(self) -> pd.DataFrame:
        """The rows on screen: those of the view's main table."""
        for view, table in self._shown_tables():
            return table.on_screen(view).copy()
        return pd.DataFrame()

    def to_csv(self, path: str | os.PathLike[str]) -> Path:
        """Write all pages of `frame`, filtered and sorted as on screen."""
        for view, table in self._shown_tables():
            return write_csv(table.fetch(table.state(view), None, None), path)
        return write_csv(self.frame, path)

    def save_html(self, path: str | os.PathLike[str], *, anonymize: bool = False, title: str = "") -> Path:
        """Write the view as one interactive file that needs no kernel and no network.

        `anonymize` replaces host names, addresses and home folders.
        """
        return save_view(self, path, anonymize=anonymize, title=title)

    def settle(self, timeout: float | None = None) -> None:
        """Wait for the background work of this view and those inside it."""
        if self._background.join(timeout):
            for block in _flattened(self.shown):
                if isinstance(block, Embed):
                    block.view.settle(timeout)

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Set several traits, and redraw once."""
        with self.lock:
            self._open_batches += 1
            try:
                yield
            finally:
                self._open_batches -= 1
            if self._is_stale:
                self.refresh()

    def refresh(self) -> None:
        """Redraw. An error shows in the widget, and is raised too unless a click caused it."""
        if self.is_quiet:
            return
        self._is_stale = self._open_batches > 0
        if not self._is_stale:
            error = self._redraw()
            if error and not _in_event.get():
                raise error

    def close(self) -> None:
        """Remove the widget, and cancel its background work."""
        if background := getattr(self, "_background", None):  # absent if `__init__` raised
            background.close()
        super().close()

    # What subclasses call

    def memo(self, key: str, inputs: object, make: Callable[[], T], *, may_lag: bool = False) -> T:
        """`make()`, unless it was recently called for these `inputs`: for charts, which are slow to build.

        With `may_lag` a click is answered with the old value, and the view redraws a moment later.
        """
        kept = self._memos.get(key, [])
        found = next((entry for entry in kept if entry[0] == inputs), None)
        if found is None and may_lag and kept and _in_event.get():
            self._lagging.start()
            return kept[0][1]
        found = found or (inputs, make())
        others = [entry for entry in kept if entry is not found]
        self._memos[key] = [found, *others][:KEPT_MEMOS]
        return found[1]

    def soon(self, slot: str, inputs: object, compute: Callable[[], T], patience_s: float = PATIENCE_S) -> T | None:
        """`compute()` if it ends within `patience_s`. Otherwise None, and the view redraws once it has ended.

        It runs on a thread, once for these `inputs`, and its progress shows in the view. It is cancelled when a
        later drawing asks its `slot` for other inputs, or not at all.
        """
        return self._background.result(slot, inputs, compute, patience_s)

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

    def update_static_form(self) -> None:
        """Bring the notebook's saved output up to date after a change that needed no redraw."""
        self.static_form.update()
        if self.parent_view is not None:
            self.parent_view.update_static_form()

    def table_state(self, key: str) -> TableState:
        return self._tables.get(key, TableState())

    def set_table_state(self, key: str, state: TableState) -> None:
        self._tables[key] = state
        self.publish()

    # Drawing

    @property
    def lock(self) -> threading.RLock:
        """One for a view and all inside it: a click locks from the inside out, and a redraw from the outside in."""
        return self._own_lock if self.parent_view is None else self.parent_view.lock

    def _state_changed(self, change: Any) -> None:
        if change["name"] in FILTERS:
            self._tables = {key: state._replace(page=1) for key, state in self._tables.items()}
        self.refresh()

    def _shown_tables(self, blocks: Iterable[Block | None] | None = None) -> Iterator[tuple[View, Table]]:
        """The tables among the blocks, by default those on screen, each with its view. The main one comes first."""
        found: list[tuple[Any, Table]] = []
        for block in _flattened(self.shown if blocks is None else blocks):
            if isinstance(block, Table):
                found.append((self, block))
            elif isinstance(block, Embed) and isinstance(block.view, View):
                found += block.view._shown_tables()
        return iter(sorted(found, key=lambda shown: shown[1].key != self.main_table))

    def _redraw(self) -> Exception | None:
        failure = None
        with self.lock:
            shown: list[Block] = []
            try:
                shown.extend(block for block in self.blocks() if block is not None)
                for view, table in self._shown_tables(shown):
                    table.on_screen(view)
            except Exception as error:
                failure = error
                shown = [block for block in shown if self._has_its_rows(block)]
                shown.append(Note(describe(error), "error"))
            self.shown = shown
            self._background.end_drawing()
        self.publish()
        return failure

    def _has_its_rows(self, block: Block) -> bool:
        return all(table.is_fetched for _, table in self._shown_tables([block]))

    def render(self, mode: Mode) -> tuple[str, Page]:
        """The HTML of what is shown, and the page with its actions and mounts."""
        page = Page(self, mode)
        with self.lock:
            return str(page.render(self.shown)), page

    def publish(self) -> None:
        """Send what is shown to the browser, without computing it again."""
        if self.parent_view is not None:
            self.parent_view.publish()
            if not self.static_form.is_displayed:
                return
        with self.lock:
            page = Page(self, "live")
            # plotly.js comes from the kernel, which a running cell can keep from answering for hours.
            page.previews = self.static_form.is_displayed and not self._has_heard_browser
            html = page.render(self.shown)
            self._actions = page.actions
            with self.hold_sync():
                self._html = str(html)
                self._mounts = json.dumps(page.mounts, ensure_ascii=False)
        self.static_form.update()

    def _report(self, text: str) -> None:
        self._status = text
        if self.parent_view is not None:
            self.parent_view._report(text)

    # The browser and the notebook

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        reply: dict[str, Any] = {"id": message.get("id")}
        buffers: list[Any] = []
        self._has_heard_browser = True
        self.send({**reply, "started": True})
        listening, in_event = listener.set(self._report), _in_event.set(True)
        try:
            result = self._act(message.get("action"), message.get("value"))
            if isinstance(result, Download):
                reply["download"], buffers = result.name, [result.content]
            elif isinstance(result, Reply):
                reply["data"], buffers = result
        except (Exception, KeyboardInterrupt) as error:
            reply["error"] = describe(error)
        finally:
            listener.reset(listening)
            _in_event.reset(in_event)
        self.send(reply, buffers)

    def _act(self, action: Any, value: Any) -> Any:
        if action == "plotly":
            return Reply(None, [get_plotlyjs().encode()])
        if action == "static form":
            return Reply(self.static_form.output(), [])
        if action not in self._actions:  # the page changed after the click
            return None
        view, handler = self._actions[action]
        with view.batch():
            return handler(value)

    def before_opening(self) -> None:
        notebook.watch_boxes()

    def _ipython_display_(self) -> None:
        self.static_form.display()

    def _repr_html_(self) -> str:
        return saved.static_html(self)

    def __repr__(self) -> str:
        return f"<profnb {type(self).__name__}>"


def _flattened(blocks: Iterable[Block | None]) -> Iterator[Block | None]:
    for block in blocks:
        if isinstance(block, Group):
            yield from _flattened(block.blocks)
        else:
            yield block


def describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    return str(error) if isinstance(error, ProfnbError) else f"{type(error).__name__}: {error}"
