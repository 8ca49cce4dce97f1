"""Charts of `compare`."""

from __future__ import annotations

from typing import Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go

from profnb.model.units import duration
from profnb.query.arguments import whole
from profnb.query.baseline import Baseline
from profnb.store import Store
from profnb.topics.compare.compare import compare
from profnb.ui import theme

#: Changes below this part of the largest one get no bar of their own.
LEAST_SHOWN = 0.01


class Bar(NamedTuple):
    label: str
    start: float
    change: float
    is_sum: bool = False
    row: Any = None


def waterfall(tree: pd.DataFrame, node: int = 0, top: int = 5) -> go.Figure:
    """How a node's change comes about: its `top` largest children, or those of each part of the step."""
    whole = next(tree.iloc[[node]].itertuples())
    drawn = tree["depth"] <= 2 if node == 0 else tree["parent"] == node
    least = LEAST_SHOWN * tree.loc[drawn & (tree["depth"] > 0), "time_ns_diff"].abs().max()
    bars: list[Bar] = []
    if node == 0:
        start = 0.0
        for part in tree[tree["parent"] == 0].itertuples():
            children = _children(tree, part.node, start, top, least)
            bars += [*children, Bar(part.name.capitalize(), start, part.time_ns_diff, True, part)]
            start += part.time_ns_diff
    else:
        bars = _children(tree, node, 0, top, least)
    name = whole.name.capitalize() if whole.depth < 2 else whole.name
    bars.append(Bar(name, 0, whole.time_ns_diff, True, whole))
    unit, size = theme.time_scale([*(bar.start + bar.change for bar in bars), *(bar.change for bar in bars)])
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": list(range(len(bars))),
        "base": [bar.start / size for bar in bars],
        "x": [bar.change / size for bar in bars],
        "width": [0.8 if bar.is_sum else 0.5 for bar in bars],
        "marker": {
            "color": [_colour(bar) for bar in bars],
            "line": {"color": [_colour(bar) for bar in bars], "width": 1},
        },
        "customdata": [bar.row.node if bar.row else -1 for bar in bars],
        "hovertext": [_hover(bar) for bar in bars],
        "hoverinfo": "text",
    }
    ends = [
        point
        for i, bar in enumerate(bars)
        if bar.row and pd.notna(bar.row.low_ns) and bar.row.verdict != "stall"
        for point in (((bar.start + bar.row.low_ns) / size, i), ((bar.start + bar.row.high_ns) / size, i), (None, None))
    ]
    intervals: dict[str, Any] = {
        "type": "scatter",
        "mode": "lines",
        "line": {"color": theme.INK, "width": 1.5},
        "hoverinfo": "skip",
    }
    intervals |= {"x": [x for x, _ in ends], "y": [y for _, y in ends]}
    labels = [f"{theme.plain(bar.label, 40)}  {duration(bar.change, signed=True)}" for bar in bars]
    labels = [f"<b>{label}</b>" if bar.is_sum else label for label, bar in zip(labels, bars, strict=True)]
    key = ", with intervals" if ends else ""
    return theme.figure(
        [trace, intervals],
        f"{name[:60]}: {duration(whole.time_ns_base)} → {duration(whole.time_ns)}",
        90 + theme.ROW_HEIGHT * len(bars),
        xaxis={"title": {"text": f"Change per step ({unit}){key}"}},
        yaxis=theme.category_axis(labels),
        margin={"t": 36},
        showlegend=False,
    )


def _children(tree: pd.DataFrame, node: int, start: float, top: int, least: float) -> list[Bar]:
    children = tree[tree["parent"] == node]
    shown = children[children["time_ns_diff"].abs() > least].head(top)
    if len(shown) == len(children) - 1 and len(shown):
        shown = children
    bars = []
    for row in shown.itertuples():
        bars.append(Bar(row.name, start, row.time_ns_diff, row=row))
        start += row.time_ns_diff
    if bars and (others := len(children) - len(shown)):
        bars.append(Bar(f"{others:,} others", start, children["time_ns_diff"].sum() - shown["time_ns_diff"].sum()))
    return bars


def _colour(bar: Bar) -> str:
    if not bar.row or bar.row.verdict in ("noise", "negligible"):
        return theme.GREY
    return theme.WORSE if bar.change > 0 else theme.BETTER


def _hover(bar: Bar) -> str:
    lines = [theme.plain(bar.label, 120), duration(bar.change, signed=True)]
    if row := bar.row:
        lines[1] += f": {duration(row.time_ns_base)} → {duration(row.time_ns)}"
        if pd.notna(row.low_ns):
            lines.append(f"{row.verdict}, {duration(row.low_ns, signed=True)} to {duration(row.high_ns, signed=True)}")
    return "<br>".join(lines)


def step_times(now: pd.DataFrame, base: pd.DataFrame, height: int = 240) -> go.Figure:
    """Two frames of `step_breakdown`: the samples that a comparison rests on."""
    means = [side.groupby("step")["step_ns"].mean() for side in (base, now)]
    unit, size = theme.time_scale([side.max() for side in means])
    traces = [
        {
            "type": "scatter",
            "name": name,
            "mode": "lines+markers" if len(side) <= 100 else "lines",
            "x": list(range(1, len(side) + 1)),
            "y": (side / size).tolist(),
            "customdata": side.index.tolist(),
            "line": {"color": colour, "width": 1.5},
            "hovertemplate": f"step %{{customdata}}: %{{y:,.2f}} {unit}",
        }
        for name, side, colour in zip(("Baseline", "This run"), means, (theme.BASELINE, theme.BLUE), strict=True)
    ]
    xaxis = {
        "title": {"text": "Steps, in order"},
        "tickformat": "d",
        "dtick": 1 if max(map(len, means)) <= 10 else None,
    }
    return theme.figure(
        traces, "Each step", height, xaxis=xaxis, yaxis={"title": {"text": f"Mean of the ranks ({unit})"}}
    )


def plot_compare(
    profile: Store, baseline: Baseline = None, by: str | None = None, *, top: int = 5, **options: Any
) -> go.Figure:
    """The change in step time as a waterfall, with the `top` changes in each part of `compare`."""
    return waterfall(compare(profile, baseline, by, **options), top=whole(top, "top", 1))
