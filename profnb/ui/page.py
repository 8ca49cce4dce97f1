"""One rendering of a view: its HTML, and the scripts and Python callbacks that the HTML refers to."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from profnb.ui.base import View

#: `live` has a kernel behind it, `export` has scripts but no kernel, and `static` has neither.
Mode = Literal["live", "export", "static"]
FILE_BUDGET = 4_000_000
PICTURE_WIDTH = 1000


class Html(str):
    """Markup. Any other value that goes into `tag` is escaped."""


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`class_` stands for class and `data_x` for data-x. Whatever is None or False is left out."""
    written = ""
    for key, value in attributes.items():
        if value is not None and value is not False:
            written += f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else html.escape(str(value))}"'
    return Html(f"<{name}{written}>" if name in ("input", "img") else f"<{name}{written}>{join(children)}</{name}>")


def join(children: Iterable[object]) -> Html:
    shown = [c if isinstance(c, Html) else html.escape(str(c)) for c in children if c is not None and c is not False]
    return Html("".join(shown))


class Block(Protocol):
    def html(self, page: Page) -> Html: ...


class Page:
    """Without a kernel, a block embeds at most `budget` bytes, and a picture is `width` pixels wide."""

    def __init__(self, view: View, mode: Mode, budget: int = FILE_BUDGET) -> None:
        self.view = view
        self.mode = mode
        self.budget = budget
        self.width = PICTURE_WIDTH
        self.previews = False  # whether a chart is a picture until plotly.js has drawn it
        self.views = [view]  # all that were drawn
        self.actions: dict[str, tuple[View, Callable[..., Any]]] = {}
        self.mounts: dict[str, dict[str, Any]] = {}

    @property
    def live(self) -> bool:
        return self.mode == "live"

    def render(self, blocks: Iterable[Block | None]) -> Html:
        return join(block.html(self) for block in blocks if block is not None)

    @contextmanager
    def inside(self, view: View) -> Iterator[None]:
        outer, self.view = self.view, view
        self.views.append(view)
        try:
            yield
        finally:
            self.view = outer

    def action(self, key: str, handler: Callable[[Any], Any] | None) -> str | None:
        """The id by which the browser calls `handler(value)`; None where nothing can be called."""
        if handler is None or not self.live:
            return None
        self.actions[action := f"{self.view.uid}/{key}"] = (self.view, handler)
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
