"""Charts of operator statistics."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.model.units import duration
from profnb.plot import theme

NAMING = ("op_type", "name", "input_shapes")
ROW_HEIGHT = 22


def _labels(stats: pd.DataFrame, limit: int) -> list[str]:
    """A group's name, with its core and rank only where they tell groups apart."""
    columns = [column for column in NAMING if column in stats] or ["core"]
    if "core" in stats and stats.duplicated([*columns, *(["rank"] if "rank" in stats else [])]).any():
        columns.append("core")
    names = [" · ".join(str(v) for v in row if pd.notna(v)) or "not recorded" for row in stats[columns].to_numpy()]
    if "rank" in stats:
        names = [f"{name} · rank {rank}" for name, rank in zip(names, stats["rank"], strict=True)]
    return [theme.plain(name, limit) for name in names]


def _rows(trace: dict[str, Any], labels: list[str], title: str, xaxis: dict[str, Any]) -> go.Figure:
    height = 80 + ROW_HEIGHT * max(len(labels), 2)
    return theme.figure([trace], title, height, xaxis=xaxis, yaxis=theme.category_axis(labels), margin={"t": 34})


def totals(stats: pd.DataFrame, title: str = "Total time", bars: int = 15) -> go.Figure:
    """The costliest groups of `op_stats`, the rest as one bar; with a baseline, the largest changes."""
    if stats.empty:
        return theme.empty(title, "No operators")
    compared = "total_ns_diff" in stats
    column = "total_ns_diff" if compared else "total_ns"
    shown = stats.loc[stats[column].abs().nlargest(bars).index].sort_values(column, ascending=False, kind="stable")
    values, names = shown[column].tolist(), _labels(shown, 120)
    colours = [(theme.WORSE if v > 0 else theme.BETTER) if compared else theme.BLUE for v in values]
    ticks = _labels(shown, 36)
    if rest := len(stats) - len(shown):
        values.append(stats[column].sum() - shown[column].sum())
        names.append(f"{rest:,} others")
        ticks.append(names[-1])
        colours.append(theme.GREY)
    unit, size = theme.time_scale(values)
    bar = {
        "type": "bar",
        "orientation": "h",
        "x": [value / size for value in values],
        "y": list(range(len(values))),
        "marker": {"color": colours},
        "hovertext": [f"{name}<br>{duration(v, signed=compared)}" for name, v in zip(names, values, strict=True)],
        "hoverinfo": "text",
    }
    xaxis = {"title": {"text": f"{'Change from the baseline' if compared else 'Total'} ({unit})"}}
    return _rows(bar, ticks, title, xaxis)


def spread(stats: pd.DataFrame, title: str = "Duration of one call", boxes: int = 15) -> go.Figure:
    """Quartiles and extremes of the costliest groups of `op_stats`."""
    if stats.empty:
        return theme.empty(title, "No operators")
    shown = stats.nlargest(boxes, "total_ns")
    unit, size = theme.time_scale([shown["median_ns"].median()])
    parts = {"lowerfence": "min_ns", "q1": "q1_ns", "median": "median_ns", "q3": "q3_ns", "upperfence": "max_ns"}
    box = {"type": "box", "orientation": "h", "y": list(range(len(shown))), "line": {"width": 1.2}, "hoverinfo": "x"}
    box |= {part: (shown[column].clip(lower=1) / size).tolist() for part, column in parts.items()}
    return _rows(box, _labels(shown, 36), title, {"type": "log", "title": {"text": f"Duration ({unit})"}})


def histogram(bins: pd.DataFrame, base: pd.DataFrame | None = None, title: str = "Durations") -> go.Figure:
    """The frames of `op_durations`."""
    sides = [("Baseline", base, theme.BASELINE), ("Current", bins, theme.BLUE)]
    shown = [(name, frame, colour) for name, frame, colour in sides if frame is not None and len(frame)]
    if not shown:
        return theme.empty(title, "No calls")
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": np.log10(frame["from_ns"] * frame["to_ns"]).div(2).tolist(),
            "width": np.log10(frame["to_ns"] / frame["from_ns"]).tolist(),
            "y": frame["count"].tolist(),
            "marker": {"color": colour, "line": {"width": 0}},
            "opacity": 0.75,
            "hovertext": [f"{duration(a)} to {duration(b)}: {n:,}" for a, b, n in frame.itertuples(index=False)],
            "hoverinfo": "text+name",
        }
        for name, frame, colour in shown
    ]
    low, high = (f(x for trace in traces for x in trace["x"]) for f in (min, max))
    ticks = np.linspace(low - 0.02, high + 0.02, 6)
    xaxis = {
        "tickvals": ticks.tolist(),
        "ticktext": [duration(10**t) for t in ticks],
        "title": {"text": "Duration (log scale)"},
    }
    return theme.figure(traces, title, 240, barmode="overlay", xaxis=xaxis, yaxis={"title": {"text": "Calls"}})
