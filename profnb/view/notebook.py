"""A view in a notebook: the widget, and below it a static form that stays when the kernel is gone."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from typing import TYPE_CHECKING

from IPython import get_ipython
from IPython.display import display, update_display

from profnb.view import assets
from profnb.view.page import Html, tag

if TYPE_CHECKING:
    from profnb.view.base import View

FIRST_PAINT_WAIT_S = 0.3
QUIET_S = 0.5
WIDGET = "application/vnd.jupyter.widget-view+json"

#: True while a click or key in the browser is being handled.
in_event: ContextVar[bool] = ContextVar("profnb_in_event", default=False)


class StaticForm:
    def __init__(self, view: View) -> None:
        self.view = view
        self.is_displayed = False
        self._timer: threading.Timer | None = None

    def html(self) -> str:
        body = tag("div", self.view.render("static")[0], class_="pn-group")
        return tag("div", tag("style", Html(assets.style())), body, class_="pn pn-static")

    def _bundle(self) -> dict[str, str]:
        return {"text/html": self.html(), "text/plain": repr(self.view)}

    def display(self) -> None:
        self.view.settle(FIRST_PAINT_WAIT_S if _has_user() else None)
        was_displayed, self.is_displayed = self.is_displayed, True
        if not was_displayed and self.view.parent_view is not None:
            self.view.publish()
        widget = {"model_id": self.view.model_id, "version_major": 2, "version_minor": 0}
        display({WIDGET: widget, "text/html": tag("span", class_="pn-placeholder"), "text/plain": ""}, raw=True)
        display(self._bundle(), raw=True, display_id=self.view.uid)

    def update(self) -> None:
        """At once for a change made in Python; after a pause for clicks, which must not wait for it."""
        if self._timer:
            self._timer.cancel()
        if self.is_displayed and in_event.get():
            self._timer = threading.Timer(QUIET_S, self._send)
            self._timer.daemon = True
            self._timer.start()
        elif self.is_displayed:
            self._send()

    def _send(self) -> None:
        update_display(self._bundle(), raw=True, display_id=self.view.uid)


def _has_user() -> bool:
    """False when a notebook is run in a batch, where nothing can fill in afterwards."""
    kernel = getattr(get_ipython(), "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin", True))
