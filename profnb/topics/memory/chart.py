"""Charts of memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from profnb.model import TABLES
from profnb.model.units import SIZE_UNITS, size, unit_for
from profnb.query.arguments import whole
from profnb.query.baseline import Baseline, Comparison
from profnb.store import Selection, Store
from profnb.topics.memory.usage import ORIGINS, highest_curves, memory_growth, peak_tensors
from profnb.topics.operators import chart as operators
from profnb.ui import theme

CURVES = {
    "reserved_bytes": ("Reserved", theme.ORANGE, "solid"),
    "active_bytes": ("Active", theme.TEAL, "dot"),
    "allocated_bytes": ("Allocated", theme.BLUE, "solid"),
}
NO_MEMORY = f"No memory samples. Record them with {TABLES['memory'].recorded_by}"


def _scale(*columns: pd.Series) -> tuple[str, int]:
    return unit_for(max((column.abs().max() for column in columns if column.notna().any()), default=0), SIZE_UNITS)


def curves(samples: pd.DataFrame, base: pd.DataFrame | None = None, origin_ns: int = 0) -> go.Figure:
    """One rank and component of `memory_curves`. The baseline is moved to start at the same time."""
    if samples.empty:
        return theme.empty("Memory", NO_MEMORY)
    lines: list[tuple] = [(samples, column, *style) for column, style in CURVES.items()]
    if base is not None and len(base):
        base = base.assign(ts_ns=base["ts_ns"] - base["ts_ns"].min() + samples["ts_ns"].min())
        dashes = {"reserved": "dash", "allocated": "solid"}
        lines[:0] = [(base, f"{name}_bytes", f"Baseline {name}", theme.BASELINE, dash) for name, dash in dashes.items()]
    lines = [(rows, column, *style) for rows, column, *style in lines if rows[column].fillna(0).any()]
    unit, scale = _scale(*(rows[column] for rows, column, *_ in lines))
    origin_ns = origin_ns or samples["ts_ns"].min()
    time_unit, tick = theme.time_scale([samples["ts_ns"].max() - origin_ns])
    traces: list[dict[str, Any]] = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": name,
            "x": ((rows["ts_ns"] - origin_ns) / tick).to_numpy(dtype=float),
            "y": (rows[column].astype(float) / scale).to_numpy(dtype="float32"),
            "line": {"color": colour, "width": 1.4, "dash": dash, "shape": "hv"},
            "hovertemplate": f"%{{y:,.2f}} {unit} at %{{x:,.3f}} {time_unit}",
        }
        for rows, column, name, colour, dash in lines
    ]
    if samples["allocated_bytes"].notna().any():
        at, peak = (samples.loc[samples["allocated_bytes"].idxmax(), name] for name in ("ts_ns", "allocated_bytes"))
        mark = {"type": "scatter", "mode": "markers", "marker": {"color": theme.RED, "size": 8}, "hoverinfo": "name"}
        traces.append({**mark, "name": f"Peak: {size(peak)}", "x": [(at - origin_ns) / tick], "y": [peak / scale]})
    return theme.figure(
        traces,
        f"Memory of rank {samples['rank'].iloc[0]}, {samples['component'].iloc[0]}",
        xaxis={"title": {"text": f"Time ({time_unit})"}},
        yaxis={"title": {"text": unit}, "rangemode": "tozero"},
        showlegend=True,
    )


def growth(steps: pd.DataFrame) -> go.Figure:
    """`memory_growth`: of each step, the most on any rank."""
    title = "Memory from step to step"
    if steps.empty:
        return theme.empty(title, "No steps with memory samples")
    lines = {
        "reserved_bytes": ("Reserved", theme.ORANGE),
        "peak_bytes": ("Peak", theme.RED),
        "allocated_bytes": ("Allocated at the end", theme.BLUE),
    }
    most = steps.groupby("step")[list(lines)].max().astype(float)
    unit, scale = _scale(*(most[column] for column in lines))
    traces = [
        {
            "type": "scatter",
            "mode": "lines+markers" if len(most) <= 100 else "lines",
            "name": name,
            "x": most.index.to_numpy(dtype=float),
            "y": (most[column] / scale).to_numpy(),
            "line": {"color": colour, "width": 1.5},
            "hovertemplate": f"step %{{x}}: %{{y:,.3f}} {unit}",
        }
        for column, (name, colour) in lines.items()
    ]
    xaxis = {"title": {"text": "Step"}, "tickformat": "d", "dtick": 1 if len(most) <= 10 else None}
    return theme.figure(traces, title, 260, xaxis=xaxis, yaxis={"title": {"text": unit}, "rangemode": "tozero"})


def tensors(alive: pd.DataFrame, top: int = 12) -> go.Figure:
    """The largest groups of `peak_tensors` or, with a baseline, those that changed most."""
    compared = "bytes_diff" in alive
    title, column = ("Change at the peak", "bytes_diff") if compared else ("Alive at the peak", "bytes")
    if alive.empty:
        return theme.empty(title, NO_MEMORY)
    shown = operators.largest(alive, column, top)
    names = [" · ".join(row) for row in shown[[name for name in ORIGINS if name in shown][:2]].to_numpy()]
    unit, scale = _scale(shown[column])
    values = shown[column].tolist()
    hover = [f"{theme.plain(n, 160)}<br>{size(v, signed=compared)}" for n, v in zip(names, values, strict=True)]
    bar = operators.ranking(values, scale, hover, compared)
    return theme.listed(bar, [theme.plain(name, 44) for name in names], title, {"title": {"text": unit}})


def plot_memory(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    component: str | None = None,
    baseline: Baseline = None,
    *,
    base_ranks: Selection = None,
    base_steps: Selection = None,
) -> go.Figure:
    """Allocated, reserved and active memory over time, on the chosen rank with the highest peak."""
    sides = Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)
    base = sides and highest_curves(*sides.base, component)
    return curves(highest_curves(profile, ranks, steps, component), base, profile.origin_ns)


def plot_memory_growth(profile: Store, ranks: Selection = None, steps: Selection = None) -> go.Figure:
    """The peak of each step, and what is still allocated at its end."""
    return growth(memory_growth(profile, ranks, steps))


def plot_peak_tensors(profile: Store, by: str | Sequence[str] = "op", *, top: int = 12, **options: Any) -> go.Figure:
    """The largest groups of `peak_tensors`, which gets the options, or with a baseline those that changed most."""
    return tensors(peak_tensors(profile, by, **options), whole(top, "top", 1))
