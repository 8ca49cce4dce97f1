"""A view in a notebook: the widget, and below it a static form that stays when the kernel is gone.

A notebook run in a batch gets the static form alone. Its widget would have no kernel behind it, and its saved
state would make nbconvert show a blank where there is no network.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import ipywidgets
from IPython import get_ipython
from IPython.display import display, update_display

from profnb.ui import saved
from profnb.ui.background import Delay
from profnb.ui.page import AnyView, tag
from profnb.ui.widget import capturing_outputs

FIRST_PAINT_WAIT_S = 0.3
QUIET_S = 0.3
WIDGET = "application/vnd.jupyter.widget-view+json"

#: By cell id: the execution that last filled the cell, and the forms that it displayed.
_cells: dict[str, tuple[str, set[StaticForm]]] = {}
#: By `Output` widget: the request that last displayed views in it, and their forms.
_captured: WeakKeyDictionary[ipywidgets.Output, tuple[str, list[StaticForm]]] = WeakKeyDictionary()
_outdated: set[StaticForm] = set()


class ViewWidget(AnyView, Protocol):
    """What a notebook needs of a `View`."""

    _revision: Any
    comm: Any
    layout: Any

    @property
    def model_id(self) -> str: ...

    def publish(self) -> None: ...

    def close(self) -> None: ...


class StaticForm:
    """The output that a notebook's file keeps of a view.

    It is updated through its display id. A reloaded browser tab has forgotten that id; there `frontend.js` sees
    the view's `_revision` pass the output's, and fetches `output()` itself.
    """

    def __init__(self, view: ViewWidget) -> None:
        self.view = view
        self.is_displayed = False
        self.is_in_a_box = False  # which may be displayed again, so the view is never closed
        self._flushing = Delay(QUIET_S, self.flush)

    def output(self) -> dict[str, Any]:
        with self.view.lock:
            stamp = {"view": self.view.uid, "revision": self.view._revision}
            return {"data": saved.bundle(self.view), "metadata": {"profnb": stamp}}

    def display(self) -> None:
        self.prepare()
        if _has_user():
            with self.view.lock:  # a change made while the comm opens would never be sent
                _display_widget(self.view.model_id)
        self.display_static()
        request = _request().get("msg_id", "")
        for output in capturing_outputs():
            watch_boxes()
            filled_by, forms = _captured.get(output, ("", []))
            _captured[output] = request, [*forms, self] if filled_by == request else [self]

    def prepare(self) -> None:
        self.view.settle(FIRST_PAINT_WAIT_S if _has_user() else None)
        self.is_displayed = True
        self.view.publish()
        self._follow_cell()

    def display_static(self) -> None:
        with self.view.lock:
            _outdated.discard(self)
            output = self.output()
            display(output["data"], metadata=output["metadata"], raw=True, display_id=self.view.uid)

    def update(self) -> None:
        """When the running cell ends or after a pause, so that no click or assignment waits for it."""
        if self.is_displayed and get_ipython():
            _outdated.add(self)
            self._flushing.start()

    def flush(self) -> None:
        with self.view.lock:
            if self in _outdated:
                _outdated.discard(self)
                output = self.output()
                revision = output["metadata"]["profnb"]["revision"] = self.view._revision + 1
                update_display(output["data"], metadata=output["metadata"], raw=True, display_id=self.view.uid)
                self.view._revision = revision

    def _follow_cell(self) -> None:
        """Close the widgets of this cell's previous run, whose state JupyterLab may otherwise go on saving."""
        shell = get_ipython()
        if shell and _after_cell not in shell.events.callbacks["post_run_cell"]:
            shell.events.register("post_run_cell", _after_cell)
        request = _request()
        cell = request.get("metadata", {}).get("cellId")
        if not cell or request["msg_type"] != "execute_request":
            return
        execution, earlier = _cells.get(cell, ("", set()))
        is_same_run = execution == request["msg_id"]
        _cells[cell] = request["msg_id"], {self, *earlier} if is_same_run else {self}
        for form in earlier.difference(*(forms for _, forms in _cells.values())):
            form.retire()

    def retire(self) -> None:
        self.is_displayed = False
        if self.view.comm is not None and not self.is_in_a_box:
            self.view.close()
            self.view.layout.close()


def watch_boxes() -> None:
    """From now on an ipywidgets box, tab or `Output` is displayed with the static forms of the views in it."""
    if shell := get_ipython():
        for kind in (ipywidgets.Box, ipywidgets.Output):
            shell.display_formatter.ipython_display_formatter.for_type(kind, _display_box)


def _display_box(box: ipywidgets.Widget) -> None:
    forms = list(dict.fromkeys(_forms_in(box)))
    if not forms:
        raise NotImplementedError  # IPython then displays it as usual
    for form in forms:
        form.is_in_a_box = True
        form.prepare()
    if _has_user():
        _display_widget(box.model_id)
    for form in forms:
        form.display_static()


def _forms_in(widget: ipywidgets.Widget) -> Iterator[StaticForm]:
    if isinstance(form := getattr(widget, "static_form", None), StaticForm):
        yield form
    elif widget in _captured:
        yield from _captured[widget][1]
    elif isinstance(widget, ipywidgets.Box):
        for child in widget.children:
            yield from _forms_in(child)


def _display_widget(model_id: str) -> None:
    """Where widgets do not run, it shows nothing: the static form follows."""
    widget = {"model_id": model_id, "version_major": 2, "version_minor": 0}
    placeholder = str(tag("span", class_="pn-placeholder"))
    display({WIDGET: widget, "text/html": placeholder, "text/plain": ""}, raw=True)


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
