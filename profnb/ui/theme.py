"""The look of every chart. Backgrounds are transparent, to suit light and dark pages."""

from __future__ import annotations

import html
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import plotly.graph_objects as go

from profnb.model.units import unit_for
from profnb.ui import renderer
from profnb.ui.colours import (  # noqa: F401 (charts take their colours from here)
    BASELINE,
    BETTER,
    BLUE,
    DIVERGING,
    GREEN,
    GREY,
    GRID,
    INK,
    ORANGE,
    PALETTE,
    PURPLE,
    RED,
    SEQUENTIAL,
    TEAL,
    WORSE,
)

if "ipykernel" in sys.modules:
    renderer.install()

ROW_HEIGHT, TITLE_HEIGHT = 22, 28

_AXIS = {
    "gridcolor": GRID,
    "zerolinecolor": GREY,
    "linecolor": GRID,
    "automargin": True,
    "ticklabelstandoff": 3,
    "title": {"standoff": 8, "font": {"size": 12}},
}
TEMPLATE = {
    "layout": {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "colorway": PALETTE,
        "colorscale": {"sequential": SEQUENTIAL, "diverging": DIVERGING},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "margin": {"l": 10, "r": 16, "t": 56, "b": 10},
        "title": {
            "x": 0,
            "xref": "container",
            "y": 1,
            "yanchor": "top",
            "pad": {"t": 10, "l": 4},
            "font": {"size": 13},
        },
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "hoverlabel": {"align": "left", "namelength": -1},
    }
}


def figure(traces: Sequence[Any], title: str, height: int = 320, **layout: Any) -> go.Figure:
    """A themed figure. Traces are plain dicts or graph objects; `title` is plain text."""
    legend = layout.get("legend", {})
    if "y" not in legend:  # hung below the title, so that one that wraps pushes the plot down and not itself up
        layout["legend"] = {"yref": "container", "y": 1 - TITLE_HEIGHT / height, "yanchor": "top", **legend}
    return go.Figure(list(traces), {"template": TEMPLATE, "title": {"text": plain(title)}, "height": height, **layout})


def listed(trace: dict[str, Any], labels: Sequence[str], title: str, xaxis: dict[str, Any]) -> go.Figure:
    """One trace with a labelled row for each `y` of 0, 1, ..., as high as those need."""
    height = 80 + ROW_HEIGHT * max(len(labels), 2)
    return figure([trace], title, height, xaxis=xaxis, yaxis=category_axis(labels), margin={"t": 34})


def empty(title: str, reason: str) -> go.Figure:
    note = {"text": plain(reason), "showarrow": False, "xref": "paper", "yref": "paper", "x": 0.5, "y": 0.5}
    return figure([], title, 140, annotations=[note], xaxis={"visible": False}, yaxis={"visible": False})


def plain(text: object, limit: int | None = None) -> str:
    """Users' text for any plotly label, where tags, `$...$` and `%{...}` would otherwise take effect."""
    text = str(text)
    if limit and len(text) > limit:
        text = f"{text[: limit // 2 - 1]}…{text[-(limit // 2) :]}"
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def time_scale(values: Iterable[float]) -> tuple[str, int]:
    """The unit for an axis of these nanoseconds, and its size."""
    return unit_for(max((abs(value) for value in values if not math.isnan(value)), default=0))


def category_axis(labels: Sequence[str]) -> dict[str, Any]:
    """A y axis for rows 0, 1, ... from the top. Equal labels stay apart."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": list(labels),
        "range": [len(labels) - 0.5, -0.5],
        "showgrid": False,
        "zeroline": False,
        "ticklabelstandoff": 6,
    }
