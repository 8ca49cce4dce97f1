"""All that relies on the inside of ipywidgets and anywidget. `static/frontend.js` is the same for the browser.

pyproject.toml bounds their versions: check both files before raising a bound.
"""

from __future__ import annotations

import uuid

import anywidget
import ipywidgets
import traitlets
from ipywidgets.widgets.widget import _instances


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
            self.before_opening()
            self.layout.open()
            self.open()
        return self.comm.comm_id

    def before_opening(self) -> None:
        """Called when the widget is displayed, or put into another."""


def capturing_outputs() -> list[ipywidgets.Output]:
    """The `Output` widgets whose `with` block is running."""
    return [widget for widget in list(_instances.values()) if isinstance(widget, ipywidgets.Output) and widget.msg_id]
