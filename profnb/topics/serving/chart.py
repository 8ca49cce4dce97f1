"""Charts of serving steps."""

from __future__ import annotations

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from profnb.query.arguments import one_of
from profnb.store import Selection, Store
from profnb.topics.serving import analyses
from profnb.ui import theme

COLOURS = {"decode": theme.BLUE, "mixed": theme.PURPLE, "prefill": theme.ORANGE, "train": theme.GREEN}
UNKNOWN = "unknown"
MOST_POINTS = 2000
#: Latencies further apart than this get a logarithmic axis.
WIDE = 20


def plot_serving(store: Store, ranks: Selection = None, steps: Selection = None, by: str = "batch") -> go.Figure:
    """Latency by `batch` size, with its tail, or by `step`."""
    if one_of(by, ("batch", "step"), "by") == "step":
        return by_step(analyses.serving_steps(store, ranks, steps))
    return by_batch(analyses.serving(store, ranks, steps))


def _latency_axis(values: pd.Series, unit: str) -> dict[str, Any]:
    is_wide = values.max() > WIDE * values.min() > 0
    return {"title": {"text": f"Latency ({unit})"}, **({"type": "log"} if is_wide else {"rangemode": "tozero"})}


def _whole_numbers(title: str, values: pd.Series) -> dict[str, Any]:
    return {"title": {"text": title}, "zeroline": False, **({"dtick": 1} if values.max() - values.min() < 8 else {})}


def by_batch(groups: pd.DataFrame) -> go.Figure:
    """Rows of `serving`."""
    title = "Latency by batch: the median, with a line up to p99"
    groups = groups.dropna(subset="batch")
    if groups.empty:
        return theme.empty("Latency by batch", "No step's batch size is known")
    unit, size = theme.time_scale(groups["p99_ns"])
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": kind,
            "x": rows["batch"].tolist(),
            "y": (rows["p50_ns"] / size).tolist(),
            "error_y": {
                "array": ((rows["p99_ns"] - rows["p50_ns"]) / size).tolist(),
                "arrayminus": [0] * len(rows),
                "symmetric": False,
                "thickness": 1,
            },
            "marker": {"color": COLOURS.get(kind, theme.GREY), "size": 8},
            "customdata": rows["count"].tolist(),
            "hovertemplate": f"Batch %{{x}}: %{{y:,.2f}} {unit} in %{{customdata}} steps",
        }
        for kind, rows in groups.groupby(groups["kind"].fillna(UNKNOWN))
    ]
    xaxis = _whole_numbers("Requests in the batch", groups["batch"])
    return theme.figure(traces, title, 280, showlegend=True, xaxis=xaxis, yaxis=_latency_axis(groups["p50_ns"], unit))


def by_step(steps: pd.DataFrame) -> go.Figure:
    """Rows of `serving_steps`. Of many steps, it shows the slowest of each kind in each stretch."""
    title = "Latency of each step"
    if steps.empty:
        return theme.empty(title, "No steps with device work")
    steps = steps.assign(kind=steps["kind"].fillna(UNKNOWN))
    if len(steps) > MOST_POINTS:
        stretch = steps.index * MOST_POINTS // len(steps)
        steps = steps.loc[steps.groupby([stretch, "kind"])["dur_ns"].idxmax()]
        title += " (the slowest among neighbours)"
    unit, size = theme.time_scale(steps["dur_ns"])
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": kind,
            "x": rows["step"].tolist(),
            "y": (rows["dur_ns"] / size).tolist(),
            "marker": {"color": COLOURS.get(kind, theme.GREY), "size": 7 if len(steps) < 200 else 4},
            "customdata": rows.index.tolist(),
            "hovertemplate": f"Step %{{x}}: %{{y:,.2f}} {unit}",
        }
        for kind, rows in steps.groupby("kind")
    ]
    xaxis = _whole_numbers("Step", steps["step"])
    return theme.figure(traces, title, 280, showlegend=True, xaxis=xaxis, yaxis=_latency_axis(steps["dur_ns"], unit))
