"""Charts of `loader_time`."""

from __future__ import annotations

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from profnb.epochs import Dataset, Schedule
from profnb.epochs.chart_parts import YELLOW
from profnb.epochs.trainer_chart import LONG_UNITS, lane_bars, rows_figure, span_bars
from profnb.model.units import duration, unit_for
from profnb.store import Store
from profnb.topics.data_waits.loader import loader_time, shifted_lanes
from profnb.ui import theme

STEPS, RANKS, MAP_RANKS = 300, 4, 64
LEAST_PERCENT = 10  # at the top of the colour scale, so that a small share stays pale
STEADY = "#7d8aa0"
NO_STEPS = "This capture has neither steps nor loader ranges."


def _buckets(steps: pd.DataFrame, most: int) -> tuple[pd.Series, int]:
    """For each row the first step of its run of steps, of which there are at most `most`; and their length."""
    first, last = steps["step"].min(), steps["step"].max()
    width = 1 if steps["step"].nunique() <= most else int(last - first) // most + 1
    return (steps["step"] - first) // width * width + first, width


def step_bars(steps: pd.DataFrame) -> go.Figure:
    """A bar for each step, from the rank that spent longest on data. `customdata` is `[rank, step]`."""
    title = "Step time"
    if steps.empty:
        return theme.empty(title, NO_STEPS)
    buckets, width = _buckets(steps, STEPS)
    rows = steps.loc[(steps["loader_ns"] + steps["checkpoint_ns"]).groupby(buckets).idxmax()]
    period = rows["step_ns"] + rows["gap_ns"]
    unit, scale = theme.time_scale(period)
    parts = {
        "Data loader": (theme.ORANGE, rows["loader_ns"]),
        "Checkpoint": (YELLOW, rows["checkpoint_ns"]),
        "Rest of the step": (STEADY, (period - rows["loader_ns"] - rows["checkpoint_ns"]).clip(lower=0)),
    }
    shared = {"type": "bar", "x": buckets[rows.index].to_numpy(), "customdata": rows[["rank", "step"]].values.tolist()}
    hover = f"Step %{{customdata[1]}}, rank %{{customdata[0]}}: %{{y:.3f}} {unit}"
    traces = [
        shared | {"name": name, "y": values.to_numpy() / scale, "marker": {"color": colour}, "hovertemplate": hover}
        for name, (colour, values) in parts.items()
        if values.any()
    ]
    if steps["rank"].nunique() > 1:
        title += " on the rank that paused longest"
    if width > 1:
        title += f", the worst of every {width} steps"
    xaxis = {"title": "Step", **({"dtick": 1} if steps["step"].max() - steps["step"].min() < 20 else {})}
    layout = {
        "barmode": "stack",
        "bargap": 0.2 if len(rows) < 80 else 0,
        "showlegend": True,
        "legend": {"traceorder": "normal"},
    }
    return theme.figure(traces, title, 280, xaxis=xaxis, yaxis={"title": unit}, **layout)


def share_map(steps: pd.DataFrame) -> go.Figure:
    """The loader's share of each step on each rank."""
    buckets, width = _buckets(steps, STEPS // 2)
    table = steps["loader_share"].groupby([steps["rank"], buckets]).max().unstack() * 100
    title = "Loader's share of the step" + (f", the worst of every {width}" if width > 1 else "")
    if len(table) > MAP_RANKS:
        title += f", on the {MAP_RANKS} worst ranks"
        table = table.loc[table.max(axis=1).nlargest(MAP_RANKS).index].sort_index()
    trace = {
        "type": "heatmap",
        "z": table.to_numpy(),
        "x": table.columns.to_numpy(),
        "y": list(map(str, table.index)),
        "zmin": 0,
        "zmax": max(LEAST_PERCENT, table.max(axis=None)),
        "ygap": 1,
        "colorscale": [[0, theme.GRID], [1, theme.ORANGE]],
        "colorbar": {"ticksuffix": " %", "thickness": 10, "outlinewidth": 0},
        "hovertemplate": "Step %{x}, rank %{y}: %{z:.1f} %<extra></extra>",
    }
    xaxis = {"title": "Step", "showgrid": False, **({"dtick": 1} if width == 1 and table.shape[1] < 20 else {})}
    yaxis = {"title": "Rank", "type": "category", "autorange": "reversed", "showgrid": False}
    return theme.figure([trace], title, 280, xaxis=xaxis, yaxis=yaxis)


def over_time(
    steps: pd.DataFrame, origin_ns: int, lanes: pd.DataFrame | None = None, schedule: Schedule | None = None
) -> go.Figure:
    """Steps on the profile's time axis, above a dataset's lanes. A step's `customdata` is `[rank, step]`."""
    title = "Steps" if lanes is None else "Steps and the dataset's lanes"
    if steps.empty:
        return theme.empty(title, NO_STEPS)
    stalls = steps[[name for name in ("loader_ns", "waiting_ns", "blocked_ns") if name in steps]].sum(axis=1)
    totals = stalls.groupby(steps["rank"]).sum()
    ranks = sorted(totals.nlargest(RANKS).index)
    cuts = [f"the {RANKS} of {len(totals):,} ranks that waited longest"] if len(totals) > RANKS else []
    steps = steps[steps["rank"].isin(ranks)]
    begin, end = int((steps["start_ns"] - steps["gap_ns"]).min()), int((steps["start_ns"] + steps["step_ns"]).max())
    unit, scale = unit_for((end - begin) / 2, LONG_UNITS)
    spans = _step_spans(steps)
    spans["row"] = spans["rank"].map({rank: row for row, rank in enumerate(ranks)})
    traces: list[Any] = [
        span_bars(name, colour, spans[spans["is_slow"] == is_slow], origin_ns, scale)
        for is_slow, name, colour in ((False, "Step", STEADY), (True, "Slow step", "#b5622b"))
        if (spans["is_slow"] == is_slow).any()
    ]
    labels = [f"Steps, rank {rank}" for rank in ranks]
    if lanes is not None and schedule is not None:
        lanes = lanes[(lanes["start_ns"] < end) & (lanes["start_ns"] + lanes["dur_ns"] > begin)]
        if len(lanes):
            bars, more, cut = lane_bars(lanes, schedule, origin_ns, scale, len(labels))
            traces, labels = traces + bars, labels + more
            if cut:
                cuts.append(cut)
    xaxis = {"title": f"{unit} since the capture began", "range": [(t - origin_ns) / scale for t in (begin, end)]}
    return rows_figure(traces, f"{title}: {'; '.join(cuts)}" if cuts else title, labels, xaxis)


def _step_spans(steps: pd.DataFrame) -> pd.DataFrame:
    """A bar for each step or, where there are too many, for each run of steps, with the slowest drawn on top."""
    steps = steps.assign(begin=steps["start_ns"] - steps["gap_ns"], end=steps["start_ns"] + steps["step_ns"])
    buckets, width = _buckets(steps, STEPS // 2)
    groups = steps.groupby(["rank", buckets.rename("bucket")])
    slow = steps.loc[groups["excess_ns"].idxmax()].query("is_slow")
    plain = steps[~steps["is_slow"]].assign(last=steps["step"])
    if width > 1:
        totals = {"step": ("step", "min"), "last": ("step", "max"), "loader_ns": ("loader_ns", "sum")}
        plain = groups.agg(begin=("begin", "min"), end=("end", "max"), **totals).reset_index().assign(is_slow=False)
    rows = pd.concat([part for part in (plain, slow.assign(last=slow["step"])) if len(part)], ignore_index=True)
    rows["start_ns"], rows["dur_ns"], rows["label"] = rows["begin"], rows["end"] - rows["begin"], rows["step"]
    rows["click"] = rows[["rank", "step"]].values.tolist()
    rows["hover"] = [
        (f"Step {row.step}" if row.step == row.last else f"Steps {row.step}-{row.last}")
        + f": {duration(row.dur_ns)}<br>Data loader: {duration(row.loader_ns)}"
        + (f"<br>Slow: {row.cause}" if row.is_slow else "")
        for row in rows.itertuples()
    ]
    return rows


def plot_loader_time(profile: Store, dataset: Dataset | None = None, **options: Any) -> go.Figure:
    """Each step of `loader_time`, which gets the options, split into loader, checkpoint and the rest."""
    return step_bars(loader_time(profile, dataset, **options))


def plot_epochs(
    profile: Store, dataset: Dataset | None = None, *, offset_seconds: float = 0, **options: Any
) -> go.Figure:
    """Steps on the profile's time axis, above a dataset's lanes. Options are those of `loader_time`."""
    steps = loader_time(profile, dataset, offset_seconds=offset_seconds, **options)
    if dataset is None:
        return over_time(steps, profile.origin_ns, None, None)
    return over_time(steps, profile.origin_ns, shifted_lanes(dataset, offset_seconds), dataset.schedule)
