"""One rendering of a view: its HTML, and the scripts and Python callbacks that the HTML refers to."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, Protocol

from markupsafe import Markup, escape

#: `live` has a kernel behind it, `export` has scripts but no kernel, and `static` has neither.
Mode = Literal["live", "export", "static"]
FILE_BUDGET = 4_000_000
PICTURE_WIDTH = 1000
VOID_ELEMENTS = ("input", "img")

#: Any other value that goes into `tag` is escaped.
Html = Markup


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`class_` stands for class and `data_x` for data-x. Whatever is None or False is left out."""
    opening = name
    for key, value in attributes.items():
        if value is not None and value is not False:
            text = "" if value is True else escape(str(value))
            opening += f' {key.rstrip("_").replace("_", "-")}="{text}"'
    if name in VOID_ELEMENTS:
        return Html(f"<{opening}>")
    return Html(f"<{opening}>{_joined(children)}</{name}>")


def join(children: Iterable[object]) -> Html:
    return Html(_joined(children))


def _joined(children: Iterable[object]) -> str:
    shown = (child for child in children if child is not None and child is not False)
    return "".join([child if isinstance(child, Html) else escape(str(child)) for child in shown])


class Block(Protocol):
    def html(self, page: Page) -> Html: ...


class TableState(NamedTuple):
    sort: str | None = None
    ascending: bool = False
    page: int = 1


class AnyView(Protocol):
    """What blocks, saved forms and exports need of a `View`."""

    uid: str
    shown: list[Block]
    parent_view: Any

    @property
    def lock(self) -> threading.RLock: ...

    def table_state(self, key: str) -> TableState: ...

    def set_table_state(self, key: str, state: TableState) -> None: ...

    def settle(self, timeout: float | None = None) -> None: ...


class Page:
    """Without a kernel, a block embeds at most `budget` bytes, and a picture is `width` pixels wide."""

    def __init__(self, view: AnyView, mode: Mode, budget: int = FILE_BUDGET) -> None:
        self.view = view
        self.mode = mode
        self.budget = budget
        self.width = PICTURE_WIDTH
        self.previews = False  # whether a chart is a picture until plotly.js has drawn it
        self.views = [view]  # all that were drawn
        self.actions: dict[str, tuple[Any, Callable[..., Any]]] = {}  # each with the view that it belongs to
        self.mounts: dict[str, dict[str, Any]] = {}
        self._said: set[str] = set()

    @property
    def live(self) -> bool:
        return self.mode == "live"

    def render(self, blocks: Iterable[Block | None]) -> Html:
        return join(block.html(self) for block in blocks if block is not None)

    @contextmanager
    def inside(self, view: AnyView) -> Iterator[None]:
        outer, self.view = self.view, view
        self.views.append(view)
        try:
            yield
        finally:
            self.view = outer

    def is_news(self, text: str) -> bool:
        """True the first time that a page is about to say something."""
        is_new = text not in self._said
        self._said.add(text)
        return is_new

    def action(self, key: str, handler: Callable[[Any], Any] | None) -> str | None:
        """The id by which the browser calls `handler(value)`; None where nothing can be called."""
        if handler is None or not self.live:
            return None
        action = f"{self.view.uid}/{key}"
        self.actions[action] = (self.view, handler)
        return action

    def mount(
        self,
        key: str,
        module: str,
        data: Any,
        handler: Callable[[Any], Any] | None,
        *meanwhile: object,
        **attributes: object,
    ) -> Html:
        """An element that `static/<module>` draws from `data`, in place of `meanwhile`."""
        mount = f"{self.view.uid}/{key}"
        self.mounts[mount] = {"module": module, "data": data, "action": self.action(key, handler)}
        return tag("div", *meanwhile, data_mount=mount, **attributes)
