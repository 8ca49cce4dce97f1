"""Charts of attribution, the launch queue and idle time."""

from __future__ import annotations

import zlib

import pandas as pd
import plotly.graph_objects as go

from profnb.model.diagnosis import CAUSES
from profnb.model.units import counted, duration
from profnb.query.arguments import one_of
from profnb.store import Selection, Store
from profnb.topics.host.attribution import UNATTRIBUTED, device_tree
from profnb.topics.host.idle import idle_causes
from profnb.topics.host.launching import launch_queue
from profnb.ui import theme
from profnb.ui.bins import binned

CAUSE_COLOURS = dict(zip(CAUSES, [*theme.PALETTE[1:7], theme.BLUE, theme.GREY], strict=True))
FLAME_BOXES = 1200
FLAME_LEVELS = 14
FLAME_CHARACTERS = 150
QUEUE_RANKS = 8
MAX_BARS = 120


def flame(tree: pd.DataFrame, title: str = "Device time") -> go.Figure:
    """A flame graph of `device_tree`, with its root on top. The smallest boxes are left out."""
    tree = tree[tree["total_ns"] > 0]
    if tree.empty:
        return theme.empty(title, "No device work")
    shown = tree.nlargest(FLAME_BOXES, "total_ns").sort_values("node")  # on a tie, parents come first
    total = int(tree.loc[tree["parent"] < 0, "total_ns"].sum())
    names, times = ["all", *shown["name"]], [total, *shown["total_ns"].tolist()]
    levels = min(FLAME_LEVELS, int(shown["depth"].max()) + 2)
    trace = {
        "type": "icicle",
        "ids": ["-1", *map(str, shown["node"])],
        "parents": ["", *map(str, shown["parent"])],
        "labels": [_label(name, time / total) for name, time in zip(names, times, strict=True)],
        "values": times,
        "branchvalues": "total",
        "sort": False,
        "maxdepth": levels,
        "tiling": {"orientation": "v", "pad": 0},
        "marker": {"colors": list(map(_colour, names)), "line": {"width": 0.5, "color": "rgba(255,255,255,0.6)"}},
        "leaf": {"opacity": 1},
        "textfont": {"color": "#15181d", "size": 11},
        "textposition": "middle left",
        "pathbar": {"visible": False},
        "hovertext": [
            f"{theme.plain(n, 160)}<br>{duration(t)}, {t / total:.1%}" for n, t in zip(names, times, strict=True)
        ],
        "hoverinfo": "text",
    }
    margin = {"t": 34, "l": 2, "r": 2, "b": 4}
    return theme.figure([trace], title, 44 + 26 * levels, margin=margin, uniformtext={"minsize": 10, "mode": "hide"})


def _label(name: str, share: float) -> str:
    """Shortened to fit its box. In a box too narrow for that it is hidden, until the user zooms in."""
    room = int(share * FLAME_CHARACTERS)
    return theme.plain(name, room if room >= 8 else 40)


def _colour(name: str) -> str:
    """Pale enough for dark text, and the same for a name everywhere."""
    if name in ("all", UNATTRIBUTED):
        return "#c3c9d2"
    return f"hsl({zlib.crc32(name.encode()) % 24 * 15},62%,76%)"


def queue(bins: pd.DataFrame, origin_ns: int = 0, title: str = "Queue depth and launch delay") -> go.Figure:
    """The frame of `launch_queue`, for its first few ranks."""
    if bins.empty:
        return theme.empty(title, "No launches were recorded")
    ranks = bins["rank"].unique()
    if len(ranks) > QUEUE_RANKS:
        title += f" (the first {QUEUE_RANKS} of {counted(len(ranks), 'rank')})"
    bins = bins[bins["rank"].isin(ranks[:QUEUE_RANKS])]
    unit, size = theme.time_scale(bins["start_ns"] - origin_ns)
    delay_unit, delay_size = theme.time_scale(bins["mean_delay_ns"].dropna())
    traces = []
    for colour, (rank, rows) in zip(theme.PALETTE, bins.groupby("rank"), strict=False):
        line = {
            "type": "scatter",
            "name": f"Rank {rank}",
            "legendgroup": str(rank),
            "line": {"color": colour, "width": 1.4},
        }
        for axis, values in (("y", rows["mean_depth"]), ("y2", rows["mean_delay_ns"].dropna() / delay_size)):
            traces.append(
                {
                    **line,
                    "x": ((rows.loc[values.index, "start_ns"] - origin_ns) / size).tolist(),
                    "y": values.round(4).tolist(),
                    "customdata": values.index.tolist(),
                    "yaxis": axis,
                    "mode": "lines" if axis == "y" else "markers",
                    "marker": {"size": 4, "color": colour},
                    "showlegend": axis == "y",
                }
            )
    return theme.figure(
        traces,
        title,
        420,
        xaxis={"title": {"text": f"Time ({unit})"}, "anchor": "y2"},
        yaxis={"title": {"text": "Queued tasks"}, "domain": [0.54, 1], "rangemode": "tozero"},
        yaxis2={"title": {"text": f"Launch to start ({delay_unit})"}, "domain": [0, 0.46], "rangemode": "tozero"},
    )


def idle(causes: pd.DataFrame, by: str = "rank", quantity: str = "Idle") -> go.Figure:
    """The frame of `idle_causes`, stacked for each rank or step. Many of them share a bar, which shows their mean."""
    title = f"Idle time by {by}"
    causes = causes.dropna(subset=[by])
    if causes.empty:
        return theme.empty(title, "No idle time")
    wide = causes.pivot_table("total_ns", by, "cause", "sum", 0)
    bar, labels = binned(wide.index.to_series(), MAX_BARS)
    together = int((bar == 0).sum())
    wide = wide.groupby(bar).mean()
    unit, size = theme.time_scale(wide.sum(axis=1))
    traces = [
        {
            "type": "bar",
            "name": cause,
            "x": labels,
            "y": (wide[cause] / size).round(4).tolist(),
            "marker": {"color": colour, "line": {"width": 0}},
            "hovertemplate": f"{by} %{{x}}: %{{y:,.2f}} {unit}",
        }
        for cause, colour in CAUSE_COLOURS.items()
        if cause in wide
    ]
    xaxis = {
        "type": "category",
        "nticks": 12,
        "title": {"text": f"{by.capitalize()} (means of {together})" if together > 1 else by.capitalize()},
    }
    legend = {"orientation": "v", "x": 1.01, "y": 1, "yanchor": "top"}
    yaxis = {"title": {"text": f"{quantity} ({unit})"}}
    return theme.figure(
        traces, title, 280, barmode="stack", xaxis=xaxis, yaxis=yaxis, legend=legend, showlegend=True, margin={"t": 34}
    )


def plot_flame(
    profile: Store, by: str = "module", ranks: Selection = None, steps: Selection = None, *, comm: bool = True
) -> go.Figure:
    """A flame graph of `device_tree`."""
    return flame(device_tree(profile, by, ranks, steps, comm=comm), f"Device time by {by}")


def plot_launch_queue(profile: Store, ranks: Selection = None, steps: Selection = None, bins: int = 400) -> go.Figure:
    """Queue depth and launch delay over time."""
    return queue(launch_queue(profile, ranks, steps, bins), profile.origin_ns)


def plot_idle(profile: Store, by: str = "rank", ranks: Selection = None, steps: Selection = None) -> go.Figure:
    """Idle time by cause, for each `rank` or `step`."""
    per_rank = one_of(by, ("rank", "step"), "by") == "rank"
    return idle(idle_causes(profile, ranks, steps, per_rank=per_rank, by_step=not per_rank), by)
