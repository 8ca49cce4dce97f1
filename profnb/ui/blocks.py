"""What views are made of. Each block writes its own HTML, for the live widget, exports and static forms alike."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, Literal

import pandas as pd
import plotly.graph_objects as go

from profnb.ui.page import AnyView, Block, Html, Page, tag
from profnb.ui.picture import picture

Tone = Literal["", "warning", "error", "worse", "better"]
INVITATION = re.compile(r"(?:^|(?<=\.) )Click [^.]*\.?")


def _possible(text: str, page: Page) -> str:
    """Without a kernel, sentences that begin with "Click" are left out."""
    return text if page.live else INVITATION.sub("", text).strip()


@dataclass
class Heading:
    text: str
    detail: str = ""

    def html(self, page: Page) -> Html:
        return tag("div", tag("b", self.text), " ", tag("span", _possible(self.detail, page)), class_="pn-heading")


@dataclass
class Note:
    """A sentence or two. A page says each only once."""

    text: str
    tone: Tone = ""

    def html(self, page: Page) -> Html:
        text = self.text if self.tone else _possible(self.text, page)
        role = "alert" if self.tone == "error" else None
        return tag("div", text, class_=f"pn-note {self.tone}", role=role) if text and page.is_news(text) else Html()


class Notes:
    """The `attrs["notes"]` of frames behind tiles and charts. A `Table` shows those of its own rows."""

    def __init__(self, *frames: pd.DataFrame | None) -> None:
        self.notes = [
            Note(text, "warning" if text in frame.attrs.get("warnings", ()) else "")
            for frame in frames
            if frame is not None
            for text in frame.attrs.get("notes", ())
        ]

    def html(self, page: Page) -> Html:
        return page.render(self.notes)


@dataclass
class Tile:
    """A headline figure. Put several in a `Row`."""

    label: str
    value: str
    detail: str = ""
    tone: Tone = ""

    def html(self, page: Page) -> Html:
        parts = tag("span", self.label), " ", tag("b", self.value, class_=self.tone), " ", tag("span", self.detail)
        return tag("div", *parts, class_="pn-tile")


@dataclass
class Facts:
    """Names and values; those without a value are left out."""

    facts: Mapping[str, object]

    def html(self, page: Page) -> Html:
        pairs = (tag("div", tag("dt", k), tag("dd", v)) for k, v in self.facts.items() if v is not None and v != "")
        return tag("dl", *pairs, class_="pn-facts")


class Group:
    """Blocks one below another."""

    style = "pn-group"

    def __init__(self, *blocks: Block | None) -> None:
        self.blocks = blocks

    def html(self, page: Page) -> Html:
        return tag("div", page.render(self.blocks), class_=self.style)


class Row(Group):
    """Blocks side by side, where there is room."""

    style = "pn-row"

    def html(self, page: Page) -> Html:
        whole = page.width
        page.width = whole // 2 if sum(block is not None for block in self.blocks) > 1 else whole
        try:
            return super().html(page)
        finally:
            page.width = whole


class Card(Group):
    style = "pn-card"


class Spotlight(Group):
    """Blocks that scroll into view when a click brings them up, and again when a click changes `token`."""

    def __init__(self, token: object, *blocks: Block | None) -> None:
        super().__init__(*blocks)
        self.token = token

    def html(self, page: Page) -> Html:
        token = f"{page.view.uid}/{self.token}" if page.live else None
        return tag("div", page.render(self.blocks), class_=self.style, data_spotlight=token)


@dataclass
class Chart:
    """A plotly figure. `on_click` gets the clicked point's `x`, `y`, `customdata`, `id`, `curve` and `index`."""

    key: str
    figure: go.Figure
    on_click: Callable[[dict[str, Any]], object] | None = None

    @cached_property
    def _data(self) -> dict[str, Any]:
        return json.loads(self.figure.to_json(validate=False))

    @cached_property
    def _picture(self) -> Callable[[int], Html]:
        return cache(partial(picture, self.figure))

    def html(self, page: Page) -> Html:
        if page.mode == "static":
            return tag("div", self._picture(page.width), class_="pn-chart")
        style = f"height:{self._data['layout'].get('height', 320)}px"
        preview = self._picture(page.width) if page.previews else None
        return page.mount(self.key, "chart.js", self._data, self.on_click, preview, class_="pn-chart", style=style)


@dataclass
class Embed:
    """Another view, with its own state, inside this one."""

    view: AnyView

    def html(self, page: Page) -> Html:
        self.view.parent_view = page.view
        with page.inside(self.view):
            return tag("div", page.render(self.view.shown), class_="pn-group", data_view=self.view.uid)


@dataclass
class Control:
    """Shows and sets one trait of the view."""

    trait: str
    label: str

    def summary(self, view: AnyView) -> str:
        """The choice in words, for where there is no kernel."""
        value = getattr(view, self.trait)
        return "" if value in ("", None) else f"{self.label}: {value}"

    def setter(self, page: Page, convert: Callable[[Any], Any]) -> str | None:
        view = page.view
        return page.action(self.trait, lambda value: setattr(view, self.trait, convert(value)))

    def html(self, page: Page) -> Html:
        raise NotImplementedError


class Controls:
    """A bar of controls. Without a kernel it says in words what was chosen."""

    def __init__(self, *controls: Control | None) -> None:
        self.controls = [control for control in controls if control]

    def html(self, page: Page) -> Html:
        if page.live and self.controls:
            return tag("div", page.render(self.controls), class_="pn-controls")
        chosen = " · ".join(filter(None, (control.summary(page.view) for control in self.controls)))
        return tag("div", chosen, class_="pn-note") if chosen else Html()


@dataclass
class Choice(Control):
    """Buttons for a few options, a drop-down list for many. `options` maps each value to its label."""

    options: Mapping[Any, str]
    style: Literal["buttons", "list", "tabs"] = "buttons"

    def summary(self, view: AnyView) -> str:
        value = getattr(view, self.trait)
        chosen = self.options.get(value, value)
        return f"{self.label}: {chosen}" if self.label else str(chosen)

    def html(self, page: Page) -> Html:
        values = list(self.options)
        current = getattr(page.view, self.trait)
        action = self.setter(page, lambda index: values[int(index)])
        items = []
        for index, (value, label) in enumerate(self.options.items()):
            if self.style == "list":
                items.append(tag("option", label, value=index, selected=bool(value == current)))
            else:
                pressed = "true" if value == current else "false"
                items.append(tag("button", label, data_action=action, data_value=index, aria_pressed=pressed))
        if self.style == "list":
            return tag("label", self.label, tag("select", *items, data_action=action, aria_label=self.label))
        return tag("div", *items, class_=f"pn-{self.style}", role="group", aria_label=self.label)


@dataclass
class Toggle(Control):
    hint: str = ""

    def summary(self, view: AnyView) -> str:
        return self.label if getattr(view, self.trait) else ""

    def html(self, page: Page) -> Html:
        is_on = bool(getattr(page.view, self.trait))
        box = tag("input", type="checkbox", checked=is_on, data_action=self.setter(page, bool))
        return tag("label", box, self.label, title=self.hint or None)


@dataclass
class Entry(Control):
    """A text box. It applies on Enter or, if `instant`, while typing; `suggestions` drop down from it.

    Spaces around the text are dropped. `on_enter` is called after each entry, even one that changes nothing.
    """

    placeholder: str = ""
    width: int = 8
    instant: bool = False
    suggestions: Sequence[object] = ()
    on_enter: Callable[[], object] | None = None

    def html(self, page: Page) -> Html:
        view = page.view

        def enter(text: str) -> None:
            setattr(view, self.trait, str(text).strip())
            if self.on_enter:
                self.on_enter()

        action = page.action(self.trait, enter)
        value = getattr(view, self.trait)
        box = tag(
            "input",
            type="search" if self.instant else "text",
            value="" if value is None else value,
            placeholder=self.placeholder,
            aria_label=self.label,
            style=f"width:{self.width}em",
            list=action if self.suggestions else None,
            data_action=action,
        )
        options = [tag("option", value=suggestion) for suggestion in self.suggestions]
        offered = tag("datalist", *options, id=action) if options else None
        return tag("label", None if self.instant else self.label, box, offered)


SEARCH = Entry("search", "Search", "Search", 13, instant=True)


class Button(Control):
    """`key` tells buttons with the same label apart."""

    def __init__(self, label: str, on_click: Callable[[], object], key: str = "", *, enabled: bool = True) -> None:
        super().__init__(key or label, label)
        self.on_click = on_click
        self.enabled = enabled

    def summary(self, view: AnyView) -> str:
        return ""

    def html(self, page: Page) -> Html:
        if not page.live:
            return Html()
        action = page.action(self.trait, lambda _: self.on_click())
        return tag("button", self.label, data_action=action, class_="pn-button", disabled=not self.enabled)


class Text(Control):
    """Words among controls."""

    def __init__(self, text: str) -> None:
        super().__init__("", text)

    def summary(self, view: AnyView) -> str:
        return self.label

    def html(self, page: Page) -> Html:
        return tag("span", self.label, class_="pn-text", title=self.label)
