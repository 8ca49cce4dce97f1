"""Sliders for the factors of `what_if`, and the choice of what gets one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from profnb.model.units import duration
from profnb.topics.replay.idle import LOST
from profnb.topics.replay.stretches import ABSENT
from profnb.topics.replay.what_if import ALL
from profnb.ui.page import Html, Page, tag

#: What lies less on the path gets no slider of its own.
LEAST_SHARE = 0.005
MOST_PERCENT, STEP_PERCENT = 200, 5
WORDS = {"ops": "kernels", "comm": "transfers", "idle": "idle time"}
GRID = "display:grid;grid-template-columns:minmax(7em,1.3fr) auto minmax(6em,1fr) 3.4em;gap:5px 10px;align-items:center"
ONE_LINE = "overflow:hidden;text-overflow:ellipsis;white-space:nowrap"
NUMBER = "text-align:right;font-variant-numeric:tabular-nums;white-space:nowrap"


class Item(NamedTuple):
    """An argument of `what_if`, and a key in it."""

    argument: str
    key: Any

    @property
    def label(self) -> str:
        if self.key == ALL:
            return f"All {WORDS[self.argument]}"
        if isinstance(self.key, tuple):
            return "Link {} → {}".format(*self.key)
        return f"Idle: {self.key}" if self.argument == "idle" else str(self.key)


def time_by_item(path: pd.DataFrame, kernels_by: str) -> dict[Item, float]:
    """The time in a step that each item has on a path, largest first. `kernels_by` is `op_type` or `block`."""
    path = path[~path["name"].isin([ABSENT, LOST])]
    argument = path["kind"].map({"compute": "ops", "communication": "comm"}).fillna("idle")
    key = path["op_type"].fillna(path["name"]).where(argument != "idle", path["cause"])
    if kernels_by == "block":
        key = key.mask(argument == "ops", path["block"])
    steps = max(path["step"].nunique(), 1)
    times = {Item(*item): ns / steps for item, ns in path["dur_ns"].groupby([argument, key]).sum().items()}
    times |= {Item(name, ALL): ns / steps for name, ns in path["dur_ns"].groupby(argument).sum().items()}
    return dict(sorted(times.items(), key=lambda entry: -entry[1]))


def largest(times: dict[Item, float], count: int) -> list[Item]:
    least = LEAST_SHARE * sum(ns for item, ns in times.items() if item.key == ALL)
    # An item that is all of its kind already has that kind's slider.
    return [item for item, ns in times.items() if least <= ns < times[Item(item.argument, ALL)]][:count]


class Slider(NamedTuple):
    item: Item
    path_ns: float | None
    factor: float


class Sliders:
    """A slider for each item. Without a kernel, the factors stand there as text."""

    def __init__(self, sliders: Sequence[Slider], on_move: Callable[[Item, float], object]) -> None:
        self.sliders, self.on_move = sliders, on_move

    def html(self, page: Page) -> Html:
        return tag("div", *(cell for slider in self.sliders for cell in self._cells(page, slider)), style=GRID)

    def _cells(self, page: Page, slider: Slider) -> list[Html]:
        item, percent = slider.item, round(100 * slider.factor)
        control = tag("span")
        if page.live:
            control = tag(
                "input",
                type="range",
                min=0,
                max=max(MOST_PERCENT, percent),
                step=STEP_PERCENT if percent % STEP_PERCENT == 0 else 1,
                value=percent,
                aria_label=item.label,
                data_action=page.action(
                    f"{item.argument} {item.key}", lambda value: self.on_move(item, float(value) / 100)
                ),
            )
        path_time = "" if slider.path_ns is None else duration(slider.path_ns)
        return [
            tag("span", item.label, title=item.label[:400], style=ONE_LINE),
            tag("span", path_time, class_="pn-note", style=NUMBER),
            control,
            tag("span" if slider.factor == 1 else "b", f"{percent} %", style=NUMBER),
        ]
