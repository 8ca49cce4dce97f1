"""Charts of `step_breakdown`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.analysis.listing import one_of
from profnb.plot import theme

COLOURS = {
    "Preparing": theme.PURPLE,
    "Compute": theme.BLUE,
    "Compute and communication": theme.TEAL,
    "Exposed communication": theme.ORANGE,
    "Free": theme.RED,
    "Host only, after the device": theme.GREY,
    "Device past the step's end": "#8c7a66",
}
METRICS = {
    "step_ns": "Step time",
    "compute_ns": "Compute",
    "comm_ns": "Communication",
    "overlap_ns": "Overlap",
    "exposed_comm_ns": "Exposed communication",
    "free_ns": "Free",
    "preparing_ns": "Preparing",
    "bubble_ns": "Pipeline bubble",
    "wait_ns": "Waiting in collectives",
    "transfer_ns": "Transfer in collectives",
}
MOST_BARS = 64
MOST_ROWS, MOST_COLUMNS = 32, 256
NO_STEPS = "No steps and no device work were recorded"


def parts(breakdown: pd.DataFrame) -> pd.DataFrame:
    """The pieces that add up to `step_ns`. Time that the device spent on earlier steps counts with those."""
    rest = breakdown["remainder_ns"] + breakdown["backlog_ns"]
    pieces = [
        breakdown["preparing_ns"] - breakdown["backlog_ns"],
        breakdown["compute_ns"] - breakdown["overlap_ns"],
        breakdown["overlap_ns"],
        breakdown["exposed_comm_ns"],
        breakdown["free_ns"],
        rest.clip(lower=0),
        rest.clip(upper=0),
    ]
    return pd.DataFrame(dict(zip(COLOURS, pieces, strict=True)))


def binned(ids: pd.Series, most: int) -> tuple[np.ndarray, list[str]]:
    """Each id's bin among at most `most` runs of neighbours, and the bins' labels."""
    known, place = np.unique(ids.to_numpy(), return_inverse=True)
    width = max(1, -(-len(known) // most))
    runs = [known[i : i + width] for i in range(0, len(known), width)]
    return place // width, [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]


def natural_axis(breakdown: pd.DataFrame) -> str:
    return "step" if breakdown["step"].nunique() > breakdown["rank"].nunique() else "rank"


def bars(breakdown: pd.DataFrame, by: str | None = None, base: pd.DataFrame | None = None) -> go.Figure:
    """The mean step of each rank, or each step's mean over the ranks; the baseline's mean step stands first."""
    by = one_of(by or natural_axis(breakdown), ("step", "rank"), "by")
    if breakdown.empty:
        return theme.empty("Step time", NO_STEPS)
    bins, labels = binned(breakdown[by], MOST_BARS)
    means = parts(breakdown).groupby(bins).mean()
    title = f"Step time by {by}"
    if len(means) < len(breakdown):
        title += f", as the mean of its {'ranks' if by == 'step' else 'steps'}"
    compared = base is not None and not base.empty
    if base is not None and compared:
        means = pd.concat([parts(base).mean().to_frame().T, means])
        labels = ["baseline", *labels]
    unit, size = theme.time_scale(means.sum(axis=1))
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": labels,
            "y": (means[name] / size).tolist(),
            "marker": {"color": colour, "opacity": [0.55 if compared else 1] + [1] * (len(labels) - 1)},
            "hovertemplate": f"%{{y:,.2f}} {unit}",
        }
        for name, colour in COLOURS.items()
        if means[name].any()
    ]
    layout: dict[str, Any] = {
        "barmode": "relative",
        "hovermode": "x unified",
        "showlegend": True,
        "legend": {"traceorder": "normal"},
        "bargap": 0.15 if len(labels) > 6 else 0.5,
        "xaxis": {"type": "category", "title": {"text": by.capitalize()}, "nticks": 17},
        "yaxis": {"title": {"text": f"Time ({unit})"}},
    }
    return theme.figure(traces, title, 340, **layout)


def heatmap(breakdown: pd.DataFrame, metric: str = "step_ns", base: pd.DataFrame | None = None) -> go.Figure:
    """One column of `step_breakdown` by rank and step, or its change from each rank's mean in the baseline.

    Where a cell stands for several ranks or steps it shows the most unusual one, so that an outlier stays visible.
    """
    title = METRICS[one_of(metric, METRICS, "metric")]
    if breakdown.empty:
        return theme.empty(title, NO_STEPS)
    values = breakdown[metric].astype(float)
    compared = base is not None and not base.empty
    if base is not None and compared:
        values = values - breakdown["rank"].map(base.groupby("rank")[metric].mean()).fillna(base[metric].mean())
        title += ", change from the baseline's mean"
    across = natural_axis(breakdown)
    down = "rank" if across == "step" else "step"
    (x, columns), (y, rows) = binned(breakdown[across], MOST_COLUMNS), binned(breakdown[down], MOST_ROWS)
    order = np.argsort((values - values.median()).abs().to_numpy(), kind="stable")
    shown = np.full((len(rows), len(columns)), -1)
    np.maximum.at(shown, (y[order], x[order]), np.arange(len(order)))
    shown, absent = order[shown], shown < 0
    unit, size = theme.time_scale([values.abs().max()])
    if len(rows) < breakdown[down].nunique() or len(columns) < breakdown[across].nunique():
        title += " (each cell shows its most unusual value)"
    trace = {
        "type": "heatmap",
        "x": columns,
        "y": rows,
        "z": np.where(absent, np.nan, values.to_numpy()[shown] / size).astype(np.float32),
        "customdata": breakdown[["rank", "step"]].to_numpy()[shown].tolist(),
        "hovertemplate": f"Rank %{{customdata[0]}}, step %{{customdata[1]}}: %{{z:,.2f}} {unit}<extra></extra>",
        **cell_style(unit, max(len(rows), len(columns)), compared),
    }
    height = 110 + min(24 * max(len(rows), 4), 384)
    return theme.figure([trace], title, height, **cell_axes(across.capitalize(), down.capitalize()))


def cell_style(unit: str, cells: int, diverging: bool) -> dict[str, Any]:
    """The look of a heat map with that many cells along its longer side."""
    gap = 1 if cells <= 64 else 0
    style: dict[str, Any] = {"xgap": gap, "ygap": gap, "hoverongaps": False}
    style["colorbar"] = {"title": {"text": unit}, "thickness": 10, "outlinewidth": 0, "lenmode": "fraction", "len": 1}
    return style | ({"colorscale": theme.DIVERGING, "zmid": 0} if diverging else {"colorscale": theme.SEQUENTIAL})


def cell_axes(across: str, down: str) -> dict[str, Any]:
    axis = {"type": "category", "showgrid": False, "nticks": 17}
    return {
        "xaxis": {**axis, "title": {"text": across}},
        "yaxis": {**axis, "title": {"text": down}, "autorange": "reversed"},
        "margin": {"t": 36},
    }
