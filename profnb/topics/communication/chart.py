"""Charts of communication: waiting and transfer, the link matrix, and one collective across ranks."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.model import units
from profnb.query.arguments import one_of
from profnb.query.baseline import Baseline, Comparison
from profnb.store import Selection, Store
from profnb.topics.communication.arrivals import collective, collectives, usual_transfer_ns
from profnb.topics.communication.links import LATENCY_BOUND_BYTES, link_matrix
from profnb.topics.communication.stragglers import stragglers
from profnb.ui import theme
from profnb.ui.bins import Grid, cell_axes

LINK_METRICS = {"bandwidth_gbps": "Bandwidth", "total_bytes": "Size", "total_ns": "Time"}
MOST_RANKS, MOST_LINK_CELLS = 64, 64
NO_COLLECTIVES = "No collective was found on two or more ranks"
NO_TRANSFERS = "No transfers were recorded: they need profiler level 1"
#: The columns that grow with the number of steps.
TOTALS = ("total_bytes", "total_ns", "wait_ns", "transfer_ns", "delay_ns", "comm_ns", "exposed_comm_ns", "tokens")


def _sample(rows: pd.DataFrame, worst: pd.Series) -> tuple[pd.DataFrame, str]:
    """Rows by rank. Of many, the worst and an even spread of the rest, with words that say so."""
    if len(rows) <= MOST_RANKS:
        return rows.sort_values("rank"), ""
    first = worst.nlargest(MOST_RANKS // 4).index
    rest = rows.drop(first).sort_values("rank")
    spread = rest.iloc[np.linspace(0, len(rest) - 1, MOST_RANKS - len(first)).astype(int)]
    words = f" (the {len(first)} latest of {len(rows):,} ranks, and a sample of the rest)"
    return pd.concat([rows.loc[first], spread]).sort_values("rank"), words


def waiting(stragglers: pd.DataFrame) -> go.Figure:
    """Each rank's transfer and waiting from `stragglers`, with the delay that it caused below the axis."""
    title = "Time in collectives, and delay caused"
    if not stragglers["transfer_ns"].any():
        return theme.empty(title, NO_COLLECTIVES)
    shown, sampled = _sample(stragglers, stragglers["delay_ns"])
    unit, size = theme.time_scale(shown["wait_ns"] + shown["transfer_ns"])
    ranks = shown["rank"].astype(str).tolist()

    def trace(name: str, values: pd.Series, sign: int = 1, **style: Any) -> dict[str, Any]:
        texts = [f"{name}: {units.duration(value)}" if pd.notna(value) else "" for value in values]
        hover = {"hovertext": texts, "hoverinfo": "text"}
        return {"type": "bar", "name": name, "x": ranks, "y": (sign * values / size).tolist(), **hover, **style}

    traces = [
        trace("Transfer", shown["transfer_ns"], marker={"color": theme.BLUE}),
        trace("Waiting", shown["wait_ns"], marker={"color": theme.ORANGE}),
        trace("Delay caused", shown["delay_ns"], -1, marker={"color": theme.RED}),
    ]
    if "wait_ns_base" in shown:
        before = (shown["wait_ns_base"] + shown["transfer_ns_base"]).astype(float)
        marker = {"color": theme.INK, "symbol": "diamond", "size": 9}
        traces.append(trace("Baseline total", before, type="scatter", mode="markers", marker=marker))
    layout: dict[str, Any] = {
        "barmode": "relative",
        "hovermode": "x unified",
        "legend": {"traceorder": "normal"},
        "bargap": 0.15 if len(ranks) > 6 else 0.5,
        "xaxis": {"type": "category", "title": {"text": "Rank"}},
        "yaxis": {"title": {"text": f"Time ({unit})"}},
    }
    return theme.figure(traces, title + sampled, 320, **layout)


def arrivals(ranks: pd.DataFrame, name: str = "Collective", base_ns: float | None = None) -> go.Figure:
    """The frame of `collective` on the common clock. `base_ns` marks the baseline's transfer time."""
    if ranks.empty:
        return theme.empty(name, "No communication ops")
    shown, sampled = _sample(ranks, -ranks["wait_ns"])
    start = shown["aligned_ns"] - ranks["aligned_ns"].min()
    unit, size = theme.time_scale(start + shown["dur_ns"])
    traces = [
        {
            "type": "bar",
            "name": label,
            "orientation": "h",
            "y": list(range(len(shown))),
            "base": (begin / size).tolist(),
            "x": (shown[column] / size).tolist(),
            "marker": {"color": colour},
            "customdata": shown["rank"].tolist(),
            "hovertext": [f"Rank {r}: {units.duration(v)}" for r, v in zip(shown["rank"], shown[column], strict=True)],
            "hoverinfo": "text+name",
        }
        for label, column, begin, colour in (
            ("Waiting", "wait_ns", start, theme.ORANGE),
            ("Transfer", "transfer_ns", start + shown["wait_ns"], theme.BLUE),
        )
    ]
    if base_ns is not None:
        end = float((start + shown["wait_ns"]).median() + base_ns) / size
        line = {"mode": "lines", "line": {"color": theme.INK, "dash": "dash"}, "hoverinfo": "name"}
        traces.append({"type": "scatter", "name": "End at the baseline's speed", "x": [end] * 2, **line})
        traces[-1]["y"] = [-0.5, len(shown) - 0.5]
    layout: dict[str, Any] = {
        "barmode": "overlay",
        "xaxis": {"title": {"text": f"Time since the first rank arrived ({unit})"}, "rangemode": "tozero"},
        "yaxis": theme.category_axis([f"rank {rank}" for rank in shown["rank"]]),
    }
    return theme.figure(traces, f"{name}{sampled}", 110 + (22 if len(shown) <= 16 else 13) * len(shown), **layout)


def _pairs(links: pd.DataFrame) -> pd.DataFrame:
    """Traffic between different, known ranks, over all kinds of link."""
    known = links.dropna(subset="dst_rank").astype({"src_rank": "int64", "dst_rank": "int64"})
    pairs = known[known["src_rank"] != known["dst_rank"]].groupby(["src_rank", "dst_rank"])
    totals = pairs[["count", "total_bytes", "total_ns"]].sum().astype(float)
    telling = totals["total_bytes"] >= LATENCY_BOUND_BYTES * totals["count"]  # tiny packets make any link look slow
    timed = (totals["total_ns"] > 0) & (telling | (not telling.any()))
    return totals.assign(bandwidth_gbps=totals["total_bytes"] / totals["total_ns"].where(timed))


def matrix(links: pd.DataFrame, metric: str = "bandwidth_gbps", base: pd.DataFrame | None = None) -> go.Figure:
    """One column of `link_matrix` between different chips, or its change from the baseline.

    Where a cell stands for several links it shows the worst: the least bandwidth, or the most size or time.
    Links that carried only tiny packets have no bandwidth.
    """
    title = f"{LINK_METRICS[one_of(metric, LINK_METRICS, 'metric')]} between ranks"
    values = _pairs(links)[metric].dropna()
    if base is not None:
        values, title = (values - _pairs(base)[metric]).dropna(), f"{title}, change from the baseline"
    if values.empty:
        return theme.empty(
            title, NO_TRANSFERS if base is None or links.empty else "The baseline has none of these links"
        )
    is_rate = metric == "bandwidth_gbps"
    scales = units.SIZE_UNITS if metric == "total_bytes" else units.TIME_UNITS
    unit, size = ("GB/s", 1) if is_rate else units.unit_for(values.abs().max(), scales)
    worst_last = values.sort_values(ascending=not is_rate).reset_index()
    grid = Grid(worst_last, "dst_rank", "src_rank", MOST_LINK_CELLS, MOST_LINK_CELLS)
    hover = "%{customdata[0]} → %{customdata[1]}"
    trace = grid.trace(worst_last[metric] / size, unit, ["src_rank", "dst_rank"], hover, base is not None)
    trace |= {"zmin": 0, "zmax": float(values.max() / size)} if base is None else {"reversescale": is_rate}
    if grid.is_reduced:
        title += " (each cell shows its worst link)"
    height = 110 + min(28 * max(len(grid.rows), 3), 448)
    return theme.figure([trace], title, height, **cell_axes("To rank", "From rank"))


def plot_comm(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Baseline = None,
    *,
    base_ranks: Selection = None,
    base_steps: Selection = None,
) -> go.Figure:
    """Each rank's waiting and transfer, and the delay that it caused."""
    sides = Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)
    if sides is None:
        return waiting(stragglers(profile, ranks, steps))
    return waiting(sides.pair(*sides.both(stragglers), ["rank"], ["wait_ns", "transfer_ns"], TOTALS, removed=False))


def plot_link_matrix(
    profile: Store,
    metric: str = "bandwidth_gbps",
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Baseline = None,
    *,
    base_ranks: Selection = None,
    base_steps: Selection = None,
) -> go.Figure:
    """`bandwidth_gbps`, `total_bytes` or `total_ns` from rank to rank, or its change from the baseline."""
    sides = Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)
    return matrix(link_matrix(profile, ranks, steps), metric, sides and sides.scaled(link_matrix(*sides.base), TOTALS))


def plot_collective(profile: Store, number: int | None = None, baseline: Baseline = None) -> go.Figure:
    """One of `collectives` across its ranks, on a common clock; by default the one with the most waiting."""
    every, sides = collectives(profile), Comparison.of(profile, baseline=baseline)
    if number is None and every.empty:
        return arrivals(every)
    number = int(every["collective"].iloc[0]) if number is None else number
    ranks, row = collective(profile, number), every[every["collective"] == number].iloc[0]
    usual = None if sides is None else usual_transfer_ns(sides.base, row)
    return arrivals(ranks, f"{row['name']} ({row['dimension']})", usual)
