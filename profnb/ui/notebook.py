"""A view in a notebook: the widget, and below it a static form that stays when the kernel is gone.

A notebook run in a batch gets the static form alone. Its widget would have no kernel behind it, and its saved
state would make nbconvert show a blank where there is no network.
"""

from __future__ import annotations

import os
import uuid
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets
from IPython import get_ipython
from IPython.display import display, update_display

from profnb.ui import saved
from profnb.ui.delay import Delay
from profnb.ui.page import tag

if TYPE_CHECKING:
    from profnb.ui.base import View

FIRST_PAINT_WAIT_S = 0.3
QUIET_S = 0.5
WIDGET = "application/vnd.jupyter.widget-view+json"

#: True while a click or key in the browser is being handled.
in_event: ContextVar[bool] = ContextVar("profnb_in_event", default=False)
#: By cell id: the execution that last filled the cell, and the forms that it displayed.
_cells: dict[str, tuple[str, set[StaticForm]]] = {}
_outdated: set[StaticForm] = set()


class Widget(anywidget.AnyWidget):
    """Reaches the browser only once something refers to it, so that views inside views add no widget state."""

    _is_wanted = False
    _comm_id = traitlets.Unicode().tag(sync=True)

    def open(self) -> None:
        if self._is_wanted:
            super().open()

    @property
    def model_id(self) -> str:
        if self.comm is None:
            self._is_wanted = True
            self._model_id = self._comm_id = uuid.uuid4().hex
            self.layout.open()
            self.open()
        return self.comm.comm_id


class StaticForm:
    def __init__(self, view: View) -> None:
        self.view = view
        self.is_displayed = False
        self._flushing = Delay(QUIET_S, self.flush)

    def html(self) -> str:
        return saved.static_html(self.view)

    def display(self) -> None:
        has_user = _has_user()
        self.view.settle(FIRST_PAINT_WAIT_S if has_user else None)
        was_displayed, self.is_displayed = self.is_displayed, True
        if not was_displayed and self.view.parent_view is not None:
            self.view.publish()
        self._follow_cell()
        if has_user:
            with self.view._lock:  # a change made while the comm opens would never be sent
                widget = {"model_id": self.view.model_id, "version_major": 2, "version_minor": 0}
            display({WIDGET: widget, "text/html": tag("span", class_="pn-placeholder"), "text/plain": ""}, raw=True)
        with self.view._lock:
            _outdated.discard(self)
            display(saved.bundle(self.view), raw=True, display_id=self.view.uid)

    def update(self) -> None:
        """When the running cell ends or after a pause, so that no click or assignment waits for it."""
        if self.is_displayed and get_ipython():
            _outdated.add(self)
            self._flushing.start()

    def flush(self) -> None:
        with self.view._lock:
            if self in _outdated:
                update_display(saved.bundle(self.view), raw=True, display_id=self.view.uid)
                _outdated.discard(self)

    def _follow_cell(self) -> None:
        """Close the widgets of this cell's previous run, whose state JupyterLab may otherwise go on saving."""
        if (shell := get_ipython()) and _after_cell not in shell.events.callbacks["post_run_cell"]:
            shell.events.register("post_run_cell", _after_cell)
        request = _request()
        if not (cell := request.get("metadata", {}).get("cellId")) or request["msg_type"] != "execute_request":
            return
        execution, earlier = _cells.get(cell, ("", set()))
        _cells[cell] = request["msg_id"], {self, *earlier} if execution == request["msg_id"] else {self}
        for form in earlier.difference(*(forms for _, forms in _cells.values())):
            form.is_displayed = False
            if form.view.comm is not None:
                form.view.close()
                form.view.layout.close()


def _after_cell(_result: object) -> None:
    for form in list(_outdated):
        if not _has_user():
            form.view.settle()
        form.flush()


def _request() -> dict[str, Any]:
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel.get_parent() if kernel else {}


def _has_user() -> bool:
    """False when a notebook is run in a batch. Voilà runs one so too, but then serves its widgets."""
    request = _request()
    return bool(request) and (request["content"].get("allow_stdin", True) or "VOILA_KERNEL_ID" in os.environ)
