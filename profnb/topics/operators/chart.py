"""Charts of operator statistics."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.model.units import duration
from profnb.query.arguments import top_count
from profnb.query.baseline import Baseline, Comparison
from profnb.store import Selection, Store
from profnb.topics.operators.statistics import op_durations, op_stats
from profnb.ui import theme

#: In a frame of groups, the key's columns stand before the first of these.
MEASURES = ("status", "count", "total_ns")
WORDS = {"comm": "communication type", "comm_name": "communication op", "api": "runtime call"}
#: A histogram's axis spans at least this many decades, so that a single bin does not fill it.
LEAST_DECADES = 0.4


def words_for(by: str | Sequence[str]) -> str:
    return WORDS.get(by, by) if isinstance(by, str) else ", ".join(by)


def _labels(stats: pd.DataFrame, limit: int) -> list[str]:
    """A group's name, with its core only where that tells groups apart."""
    key = list(takewhile(lambda name: name not in MEASURES, stats))
    others = [name for name in key if name != "core"]
    if others not in ([], ["rank"]) and not stats.duplicated(others).any():
        key = others
    key.sort(key=lambda name: name == "rank")
    labels = []
    for row in stats[key].itertuples(index=False):
        parts = [v if isinstance(v, str) else f"{name} {v}" for name, v in zip(key, row, strict=True) if pd.notna(v)]
        labels.append(theme.plain(" · ".join(parts) or "not recorded", limit))
    return labels


def largest(frame: pd.DataFrame, column: str, count: int) -> pd.DataFrame:
    """The rows furthest from zero, from the highest value to the lowest."""
    return frame.loc[frame[column].abs().nlargest(count).index].sort_values(column, ascending=False, kind="stable")


def ranking(values: list[float], size: int, hover: list[str], compared: bool) -> dict[str, Any]:
    """A bar for each value, in units of `size`. Changes are coloured by their sign."""
    colours = [(theme.WORSE if value > 0 else theme.BETTER) if compared else theme.BLUE for value in values]
    return {
        "type": "bar",
        "orientation": "h",
        "x": [value / size for value in values],
        "y": list(range(len(values))),
        "marker": {"color": colours},
        "hovertext": hover,
        "hoverinfo": "text",
    }


def totals(stats: pd.DataFrame, title: str = "Total time", bars: int | None = 15) -> go.Figure:
    """The costliest groups of `op_stats`, the rest as one bar; with a baseline, the largest changes."""
    if stats.empty:
        return theme.empty(title, "No operators")
    compared = "total_ns_diff" in stats
    column = "total_ns_diff" if compared else "total_ns"
    shown = largest(stats, column, len(stats) if bars is None else bars)
    values, names, ticks = shown[column].tolist(), _labels(shown, 120), _labels(shown, 36)
    if rest := len(stats) - len(shown):
        values.append(stats[column].sum() - shown[column].sum())
        names.append(f"{rest:,} others")
        ticks.append(names[-1])
    unit, size = theme.time_scale(values)
    hover = [f"{name}<br>{duration(value, signed=compared)}" for name, value in zip(names, values, strict=True)]
    bar = ranking(values, size, hover, compared)
    if rest:
        bar["marker"]["color"][-1] = theme.GREY
    xaxis = {"title": {"text": f"{'Change from the baseline' if compared else 'Total'} ({unit})"}}
    return theme.listed(bar, ticks, title, xaxis)


def spread(stats: pd.DataFrame, title: str = "Duration of one call", boxes: int | None = 15) -> go.Figure:
    """Quartiles and extremes of the costliest groups of `op_stats`."""
    if stats.empty:
        return theme.empty(title, "No operators")
    shown = stats.nlargest(len(stats) if boxes is None else boxes, "total_ns")
    unit, size = theme.time_scale([shown["median_ns"].median()])
    parts = {"lowerfence": "min_ns", "q1": "q1_ns", "median": "median_ns", "q3": "q3_ns", "upperfence": "max_ns"}
    box = {"type": "box", "orientation": "h", "y": list(range(len(shown))), "line": {"width": 1.2}, "hoverinfo": "x"}
    box |= {part: (shown[column].clip(lower=1) / size).tolist() for part, column in parts.items()}
    return theme.listed(box, _labels(shown, 36), title, {"type": "log", "title": {"text": f"Duration ({unit})"}})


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
            "hovertext": [f"{duration(a)} to {duration(b)}: {n:,.0f}" for a, b, n in frame.itertuples(index=False)],
            "hoverinfo": "text+name",
        }
        for name, frame, colour in shown
    ]
    middles = [x for trace in traces for x in trace["x"]]
    centre = (min(middles) + max(middles)) / 2
    reach = max(max(middles) - min(middles), LEAST_DECADES) / 2
    ticks = np.linspace(centre - reach, centre + reach, 5)
    xaxis = {
        "range": [centre - reach * 1.12, centre + reach * 1.12],
        "tickvals": ticks.tolist(),
        "ticktext": [duration(10**t) for t in ticks],
        "title": {"text": "Duration (log scale)"},
    }
    return theme.figure(traces, title, 240, barmode="overlay", xaxis=xaxis, yaxis={"title": {"text": "Calls"}})


def plot_ops(profile: Store, by: str | Sequence[str] = "type", *, top: int | None = 15, **options: Any) -> go.Figure:
    """The costliest groups of `op_stats`, which gets the options, or with a baseline those that changed most."""
    stats = op_stats(profile, by, **options)
    what = "Change" if "status" in stats else "Time"
    return totals(stats, f"{what} by {words_for(by)}", top_count(top))


def plot_op_spread(
    profile: Store, by: str | Sequence[str] = "type", *, top: int | None = 15, **options: Any
) -> go.Figure:
    """Box plots of the durations in the costliest groups of `op_stats`, which gets the options."""
    return spread(op_stats(profile, by, **options), boxes=top_count(top))


def plot_op_durations(
    profile: Store,
    by: str | Sequence[str] = "type",
    group: Any = None,
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Baseline = None,
    *,
    base_ranks: Selection = None,
    base_steps: Selection = None,
    search: str = "",
) -> go.Figure:
    """A histogram of one group's durations, over the baseline's, whose counts are scaled as in `op_stats`."""
    sides = Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)
    if sides is None:
        return histogram(op_durations(profile, by, group, ranks, steps, search=search))
    now, base = sides.both(op_durations, by=by, group=group, search=search)
    return histogram(now, sides.scaled(base, ["count"]))
