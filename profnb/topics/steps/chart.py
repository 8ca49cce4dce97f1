"""Charts of `step_breakdown`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.query.arguments import one_of
from profnb.query.baseline import Baseline, Comparison
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.topics.communication.waiting import with_waiting
from profnb.topics.steps.breakdown import step_breakdown
from profnb.ui import theme
from profnb.ui.bins import Grid, binned, cell_axes

COLOURS = {
    "Before the first work": theme.PURPLE,
    "Compute only": theme.BLUE,
    "Compute and communication": theme.TEAL,
    "Exposed communication": theme.ORANGE,
    "Free": theme.RED,
    "Work without times": "#b0a8c0",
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
        breakdown["unrecorded_ns"],
        rest.clip(lower=0),
        rest.clip(upper=0),
    ]
    return pd.DataFrame(dict(zip(COLOURS, pieces, strict=True)))


def step_rows(scope: Scope, metric: str) -> pd.DataFrame:
    """`step_breakdown`, with the columns of `wait_breakdown` if the metric is one of them."""
    rows = step_breakdown(*scope)
    if metric in ("wait_ns", "transfer_ns"):
        attrs, rows = rows.attrs, with_waiting(scope.store, rows)
        rows.attrs = attrs
    return rows


def beside_baseline(sides: Comparison, metric: str, values: Sequence[str]) -> pd.DataFrame:
    """`step_rows`, each beside the baseline's mean step: that of its partner, if the ranks pair up, else of all ranks.

    Either way the rows' mean change is the change of the mean step.
    """
    rows, base = (step_rows(side, metric) for side in sides.sides)
    if len(sides.now.ranks) == len(sides.base.ranks):
        return sides.pair(rows, base, ["rank"], values, removed=False)
    paired = sides.pair(rows.assign(all=0), base.assign(all=0), ["all"], values, removed=False)
    return paired.drop(columns="all")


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
    if base is not None and not base.empty:
        means = pd.concat([parts(base).mean().to_frame().T, means])
        labels = ["baseline", *labels]
    unit, size = theme.time_scale(means.sum(axis=1))
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": labels,
            "y": (means[name] / size).tolist(),
            "marker": {"color": colour, "opacity": [0.55 if label == "baseline" else 1 for label in labels]},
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


def heatmap(breakdown: pd.DataFrame, metric: str = "step_ns") -> go.Figure:
    """One column of `step_breakdown` by rank and step, or its change if the rows are from `beside_baseline`.

    Where a cell stands for several ranks or steps it shows the most unusual one, so that an outlier stays visible.
    """
    title = METRICS[one_of(metric, METRICS, "metric")]
    if breakdown.empty:
        return theme.empty(title, NO_STEPS)
    compared = f"{metric}_diff" in breakdown
    values = breakdown[f"{metric}_diff" if compared else metric].astype(float)
    if compared:
        title += ", change from the baseline's mean"
    across = natural_axis(breakdown)
    down = "rank" if across == "step" else "step"
    order = np.argsort((values - values.median()).abs().to_numpy(), kind="stable")
    grid = Grid(breakdown.iloc[order], across, down, MOST_COLUMNS, MOST_ROWS)
    if grid.is_reduced:
        title += " (each cell shows its most unusual value)"
    unit, size = theme.time_scale([values.abs().max()])
    hover = "Rank %{customdata[0]}, step %{customdata[1]}"
    trace = grid.trace(values.iloc[order] / size, unit, ["rank", "step"], hover, compared)
    height = 110 + min(24 * max(len(grid.rows), 4), 384)
    return theme.figure([trace], title, height, **cell_axes(across.capitalize(), down.capitalize()))


def plot_steps(
    profile: Store,
    by: str | None = None,
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Baseline = None,
    *,
    base_ranks: Selection = None,
    base_steps: Selection = None,
) -> go.Figure:
    """Stacked bars of `step_breakdown`, `by="rank"` or `"step"`. The parts add up to the step."""
    sides = Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)
    return bars(step_breakdown(profile, ranks, steps), by, sides and step_breakdown(*sides.base))


def plot_step_heatmap(
    profile: Store,
    metric: str = "exposed_comm_ns",
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Baseline = None,
    *,
    base_ranks: Selection = None,
    base_steps: Selection = None,
) -> go.Figure:
    """A column of `step_breakdown` or `wait_breakdown` by rank and step, or its change from the baseline."""
    one_of(metric, METRICS, "metric")
    sides = Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)
    if sides is None:
        return heatmap(step_rows(Scope.of(profile, ranks, steps), metric), metric)
    return heatmap(beside_baseline(sides, metric, [metric]), metric)
