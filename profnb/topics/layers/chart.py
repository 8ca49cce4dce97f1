"""Charts of a transformer's layers."""

from __future__ import annotations

import pandas as pd
import plotly.graph_objects as go

from profnb.model.units import duration
from profnb.query.arguments import one_of
from profnb.store import Selection, Store
from profnb.topics.layers.analyses import NO_LAYERS, block_times, layer_times, typical_layer
from profnb.ui import theme
from profnb.ui.bins import Grid, cell_axes

METRICS = {
    "excess_share": "Kernel time against like layers",
    "kernel_ns": "Kernel time",
    "comm_ns": "Communication time",
    "wall_ns": "Wall time",
}
BLOCK_COLOURS = {"attention": theme.BLUE, "mlp": theme.GREEN, "moe": theme.PURPLE, "communication": theme.ORANGE}
MOST_ROWS, MOST_COLUMNS, MOST_KERNELS = 32, 128, 60
#: Differences between layers below the first stay pale, and those from the second on have the full colour.
NOTABLE_PERCENT, GLARING_PERCENT = 10, 50


def plot_layers(
    store: Store,
    ranks: Selection = None,
    steps: Selection = None,
    show: str = "heatmap",
    direction: str = "forward",
    metric: str = "excess_share",
    layer: int | None = None,
) -> go.Figure:
    """A `heatmap` of one `metric` by layer and rank, the time by kind of `blocks`, or a typical layer's `kernels`."""
    if one_of(show, ("heatmap", "blocks", "kernels"), "show") == "blocks":
        return block_bars(block_times(store, ranks, steps))
    if show == "kernels":
        return kernel_bars(typical_layer(store, ranks, steps, direction, layer))
    return heatmap(layer_times(store, ranks, steps, direction), metric)


def _nothing(title: str, frame: pd.DataFrame) -> go.Figure:
    has_none = NO_LAYERS in frame.attrs.get("notes", ())
    return theme.empty(title, "No transformer layers were found" if has_none else "No such pass in the chosen steps")


def block_bars(blocks: pd.DataFrame) -> go.Figure:
    """Rows of `block_times`."""
    title = "Time by block, in a mean step"
    if blocks.empty:
        return _nothing(title, blocks)
    labels = blocks["block"].mask(blocks["draft"], "draft " + blocks["block"])
    if blocks["direction"].nunique() > 1:
        labels += (", " + blocks["direction"]).fillna("")
    # Communication beside the kernels takes no time of its own.
    rest = (blocks["wall_ns"] - blocks["kernel_ns"]).clip(lower=0)
    communication = blocks["comm_ns"].clip(upper=rest)
    parts = {
        "Kernels": (blocks["kernel_ns"], theme.BLUE),
        "Communication": (communication, theme.ORANGE),
        "Gaps": (rest - communication, theme.GREY),
    }
    unit, size = theme.time_scale(blocks["wall_ns"])
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": list(range(len(blocks))),
            "x": (values / size).tolist(),
            "marker": {"color": colour},
            "hovertemplate": f"%{{x:,.2f}} {unit}",
        }
        for name, (values, colour) in parts.items()
        if values.any()
    ]
    return theme.figure(
        traces,
        title,
        110 + theme.ROW_HEIGHT * max(len(blocks), 3),
        barmode="stack",
        showlegend=True,
        legend={"traceorder": "normal"},
        xaxis={"title": {"text": f"Time ({unit})"}},
        yaxis=theme.category_axis(labels.tolist()),
    )


def heatmap(times: pd.DataFrame, metric: str = "excess_share") -> go.Figure:
    """Rows of `layer_times`. A cell for several ranks shows the most unusual one."""
    title = METRICS[one_of(metric, METRICS, "metric")]
    if times.empty:
        return _nothing(title, times)
    is_share = metric == "excess_share"
    values = times[metric].astype(float).fillna(0)
    order = (values - values.median()).abs().argsort(kind="stable")
    grid = Grid(times.iloc[order], "layer", "rank", MOST_COLUMNS, MOST_ROWS)
    if grid.is_reduced:
        title += " (each cell shows its most unusual value)"
    unit, size = ("%", 0.01) if is_share else theme.time_scale(values)
    hover = "Rank %{customdata[0]}, layer %{customdata[1]}"
    trace = grid.trace(values.iloc[order] / size, unit, ["rank", "layer"], hover, is_share)
    if is_share:
        reach = min(max(NOTABLE_PERCENT, 100 * values.abs().max()), GLARING_PERCENT)
        trace |= {"zmin": -reach, "zmax": reach}
    height = 110 + min(24 * max(len(grid.rows), 4), 384)
    return theme.figure([trace], title, height, **cell_axes("Layer", "Rank"))


def kernel_bars(kernels: pd.DataFrame) -> go.Figure:
    """Rows of `typical_layer`, each at its time; the white between them is the gaps."""
    if kernels.empty:
        return _nothing("A typical layer", kernels)
    begun_ns = kernels["start_ns"] - kernels["start_ns"].iloc[0]
    length_ns = (begun_ns + kernels["dur_ns"]).max()
    first = kernels.iloc[0]
    title = f"Layer {first['layer']} in step {first['step']} on rank {first['rank']}: "
    title += f"{duration(length_ns)}, with {duration(kernels['gap_ns'].sum())} of gaps"
    if len(kernels) > MOST_KERNELS:
        title += f" (the {MOST_KERNELS} longest of {len(kernels):,} kernels)"
    shown = kernels.assign(begun_ns=begun_ns).nlargest(MOST_KERNELS, "dur_ns").sort_index()
    shown = shown.assign(row=range(len(shown)), label=shown["op_type"].fillna(shown["name"]))
    unit, size = theme.time_scale([length_ns])
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": rows["row"].tolist(),
            "width": 0.8,
            "base": (rows["begun_ns"] / size).tolist(),
            "x": (rows["dur_ns"] / size).tolist(),
            "marker": {"color": BLOCK_COLOURS[name], "line": {"color": BLOCK_COLOURS[name], "width": 1}},
            "customdata": rows.index.tolist(),
            "hovertext": [
                f"{theme.plain(row.name, 80)}<br>{duration(row.dur_ns)}, after a gap of {duration(row.gap_ns)}"
                for row in rows.itertuples()
            ],
            "hoverinfo": "text",
        }
        for name, rows in shown.groupby(shown["block"].where(shown["kind"] == "compute", "communication"))
    ]
    return theme.figure(
        traces,
        title,
        110 + 16 * len(shown),
        barmode="overlay",
        showlegend=True,
        xaxis={"title": {"text": f"Time from the layer's start ({unit})"}},
        yaxis=theme.category_axis([theme.plain(label, 36) for label in shown["label"]]),
    )
