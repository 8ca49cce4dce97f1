"""Charts of `kernel_efficiency`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.model import TABLES
from profnb.model.units import duration
from profnb.query.arguments import whole
from profnb.store import Store
from profnb.topics.kernels.efficiency import kernel_efficiency
from profnb.topics.kernels.pipes import PIPES, RATIOS
from profnb.topics.operators import chart as operators
from profnb.ui import theme

MOST_POINTS = 500
KIND_COLOURS = {"matmul": theme.BLUE, "convolution": theme.GREEN, "attention": theme.ORANGE}
DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
NO_COUNTERS = f"No pipe counters. Record them with {TABLES['pmu'].recorded_by}"
NO_SHAPES = "No matmul, convolution or attention with recorded shapes"


def _names(kernels: pd.DataFrame, limit: int) -> list[str]:
    columns = kernels[[column for column in ("op_type", "input_shapes") if column in kernels]]
    return [theme.plain(" · ".join(v for v in row if isinstance(v, str)), limit) for row in columns.to_numpy()]


def pipes(kernels: pd.DataFrame, top: int = 12) -> go.Figure:
    """How busy each pipe is in the costliest groups."""
    title = "Busy share of each pipe"
    shown = kernels.dropna(subset="busiest").head(top)
    if shown.empty:
        return theme.empty(title, NO_COUNTERS)
    ratios = shown[RATIOS].set_axis(list(PIPES), axis=1).dropna(axis=1, how="all") * 100
    heatmap = {
        "type": "heatmap",
        "x": list(ratios),
        "y": list(range(len(shown))),
        "z": ratios.round(1).to_numpy().tolist(),
        "colorscale": theme.SEQUENTIAL,
        "zmin": 0,
        "zmax": 100,
        "xgap": 2,
        "ygap": 2,
        "texttemplate": "%{z:.0f}",
        "hovertext": [[f"{name}<br>{PIPES[pipe]}" for pipe in ratios] for name in _names(shown, 120)],
        "hovertemplate": "%{hovertext}: %{z} %<extra></extra>",
        "showscale": False,
    }
    return theme.listed(heatmap, _names(shown, 34), f"{title} (%)", {"showgrid": False})


def bounds(kernels: pd.DataFrame) -> go.Figure:
    """Kernel time by the pipe that bounds it."""
    labels = {pipe: f"{pipe}: {meaning}" for pipe, meaning in PIPES.items()} | {"none": "no pipe is saturated"}
    names = kernels["bound"].map(labels).astype(object).where(kernels["bound"].notna(), "not measured").rename("name")
    return operators.totals(kernels["total_ns"].groupby(names).sum().reset_index(), "Time by bound")


def roofline(kernels: pd.DataFrame) -> go.Figure:
    """TFLOP/s over FLOPs per byte, under the peaks in `attrs`. A point's area follows its time."""
    peaks = kernels.attrs["peaks"]
    shown = kernels.dropna(subset=["tflops", "intensity"]).head(MOST_POINTS)
    if shown.empty:
        return theme.empty("Roofline", NO_SHAPES)
    roofs: dict[float, list[str]] = {}
    for precision in shown["precision"].dropna().unique():
        if precision in peaks["tflops"]:
            roofs.setdefault(peaks["tflops"][precision], []).append(precision)
    slope = (peaks["gbps"] or 0) / 1e3
    ridges = [peak / slope for peak in roofs if slope]
    low, high = min([shown["intensity"].min(), *ridges]) / 2, max([shown["intensity"].max(), *ridges]) * 2
    traces = [_points(kind, group, shown["total_ns"].max()) for kind, group in shown.groupby("kind")]
    for (peak, precisions), dash in zip(sorted(roofs.items(), reverse=True), DASHES, strict=False):
        x = [low, peak / slope, high] if slope else [low, high]
        traces.append(
            {
                "type": "scatter",
                "mode": "lines",
                "name": f"{', '.join(precisions)} peak: {peak:,.0f} TFLOP/s",
                "x": x,
                "y": [low * slope, peak, peak] if slope else [peak, peak],
                "line": {"color": theme.INK, "width": 1.5, "dash": dash},
                "hoverinfo": "name",
            }
        )
    title = f"Roofline, with memory at {peaks['gbps']:,.0f} GB/s" if slope and roofs else "Roofline"
    axes = {
        axis: {"type": "log", "dtick": "D2", "tickformat": ",~g", "title": {"text": text}}
        for axis, text in (("xaxis", "FLOPs per byte"), ("yaxis", "TFLOP/s"))
    }
    return theme.figure(traces, title, 380, showlegend=True, **axes)


def _points(kind: str, kernels: pd.DataFrame, longest: float) -> dict[str, Any]:
    facts = zip(_names(kernels, 120), kernels["tflops"], kernels["intensity"], kernels["total_ns"], strict=True)
    sizes = 6 + 18 * np.sqrt(kernels["total_ns"] / longest)
    return {
        "type": "scatter",
        "mode": "markers",
        "name": kind,
        "x": kernels["intensity"].tolist(),
        "y": kernels["tflops"].tolist(),
        "customdata": kernels.index.tolist(),
        "marker": {"color": KIND_COLOURS[kind], "size": sizes.tolist(), "opacity": 0.7, "line": {"width": 0}},
        "hovertext": [f"{n}<br>{t:,.1f} TFLOP/s at {i:,.0f} FLOPs per byte<br>{duration(ns)}" for n, t, i, ns in facts],
        "hoverinfo": "text",
    }


def plot_pipes(profile: Store, by: str = "type", *, top: int = 12, **options: Any) -> go.Figure:
    """How busy each pipe is in the costliest groups of `kernel_efficiency`, which gets the options."""
    return pipes(kernel_efficiency(profile, by, **options), whole(top, "top", 1))


def plot_roofline(profile: Store, by: str = "shape", **options: Any) -> go.Figure:
    """The TFLOP/s of `kernel_efficiency` under the chip's limits; set those with `peak_tflops` and `peak_gbps`."""
    return roofline(kernel_efficiency(profile, by, **{"pmu": False, **options}))
