"""The map of the job, and the schedule of a pipeline."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.model.ranks import DIMENSIONS
from profnb.model.units import duration
from profnb.store import Selection, Store
from profnb.store.selection import spell
from profnb.topics.layout.measures import MEASURES, layout
from profnb.topics.layout.schedule import pipeline_schedule
from profnb.ui import theme

WIDEST = 128
LABELLED_CELLS = 32  # in a row; more have no room for their rank's number
MAP_HEIGHT = 480
KINDS = {
    "forward": ("Forward", theme.BLUE),
    "recompute": ("Recompute", theme.PURPLE),
    "backward": ("Backward", theme.TEAL),
    "compute": ("Other compute", theme.GREY),
    "collective": ("Collective", theme.GREEN),
    "bubble": ("Bubble", theme.ORANGE),
}


def job_map(ranks: pd.DataFrame, measure: str) -> go.Figure:
    """A cell for each row of `layout`: stages from the top, and within a stage by dp, cp and tp."""
    title = f"{MEASURES[measure]} in a mean step, by rank"
    if ranks[measure].isna().all():
        return theme.empty(title, "It is not known for these ranks")
    ranks = ranks.sort_values(["pp", "dp", "cp", "tp", "rank"], ignore_index=True)
    stage = ranks["pp"].fillna(-1)
    place, width = ranks.groupby(stage).cumcount(), _width(ranks, stage)
    row, column = ranks.groupby([stage, place // width]).ngroup().to_numpy(), (place % width).to_numpy()
    unit, size = ("%", 0.01) if measure == "mfu" else theme.time_scale(ranks[measure])

    def cells(values: Any, empty: Any) -> list[list[Any]]:
        grid = np.full((row.max() + 1, width), empty, object)
        grid[row, column] = values
        return grid.tolist()

    shown = (ranks[measure] / size).round(3)
    trace = {
        "type": "heatmap",
        "x": list(range(width)),
        "y": list(range(row.max() + 1)),
        "z": cells(shown.astype(object).where(shown.notna(), None), None),
        "customdata": cells(ranks["rank"].tolist(), None),
        "hovertext": cells(_described(ranks), ""),
        "hovertemplate": f"%{{hovertext}}: %{{z:,.2f}} {unit}<extra></extra>",
        "hoverongaps": False,
        "xgap": 1,
        "ygap": 1,
        "colorscale": theme.SEQUENTIAL,
        "colorbar": {"title": {"text": unit}, "thickness": 10, "outlinewidth": 0},
    }
    if width <= LABELLED_CELLS and row.max() < LABELLED_CELLS / 2:
        trace |= {"text": cells(ranks["rank"].astype(str), ""), "texttemplate": "%{text}"}
    labels = [_row_label(members, stage.nunique() > 1) for _, members in ranks.groupby(row)]
    height = 110 + min(MAP_HEIGHT, 36 * len(labels))
    order = [name for name in ("dp", "cp", "tp") if ranks[name].nunique() > 1] or ["rank"]
    xaxis: dict[str, Any] = {"showticklabels": False, "showgrid": False, "zeroline": False}
    xaxis |= {"title": {"text": f"Ranks in order of {', then '.join(order)}"}}
    return theme.figure([trace], title, height, xaxis=xaxis, yaxis=theme.category_axis(labels), margin={"t": 36})


def _width(ranks: pd.DataFrame, stage: pd.Series) -> int:
    """A stage in one row if that fits; else rows of whole tp groups, about four times as many across as down."""
    largest, together = int(stage.value_counts().max()), max(1, ranks["tp"].nunique())
    if largest <= (WIDEST if stage.nunique() > 1 else LABELLED_CELLS):
        return largest
    wanted = min(WIDEST, 2 ** round(np.log2(2 * len(ranks) ** 0.5)))
    return max(together, wanted // together * together)


def _row_label(members: pd.DataFrame, has_stages: bool) -> str:
    ranks = spell(members["rank"].tolist(), 2)
    return f"Stage {members['pp'].iloc[0]} · {ranks}" if has_stages else f"Ranks {ranks}"


def _described(ranks: pd.DataFrame) -> pd.Series:
    text = "Rank " + ranks["rank"].astype(str)
    for name in (name for name in DIMENSIONS if ranks[name].nunique() > 1):
        text += f", {name} " + ranks[name].astype("string").fillna("?")
    return text


def schedule(rows: pd.DataFrame) -> go.Figure:
    """The rows of `pipeline_schedule`, a lane for each stage. Bubbles lie below, as transfers can overlap passes."""
    if rows.empty:
        return theme.empty("Pipeline", "These ranks are no pipeline")
    stages = rows.groupby("pp")["rank"].first()
    start = rows["aligned_ns"] - rows["aligned_ns"].min()
    unit, size = theme.time_scale(start + rows["dur_ns"])
    traces = []
    for kind, (label, colour) in reversed(KINDS.items()):
        if len(own := rows[rows["kind"] == kind]):
            numbers = own["microbatch"].astype("string").fillna("")
            bars = {
                "y": stages.index.get_indexer(own["pp"]).tolist(),
                "base": (start[own.index] / size).tolist(),
                "x": (own["dur_ns"] / size).tolist(),
                "customdata": own.index.tolist(),
                "text": numbers.tolist(),
                "hovertext": [f"{label} {n}: {duration(ns)}" for n, ns in zip(numbers, own["dur_ns"], strict=True)],
            }
            look = {
                "marker": {"color": colour},
                "width": 0.3 if kind in ("bubble", "collective") else 0.7,
                "hoverinfo": "text",
            }
            inside = {"textposition": "inside", "insidetextanchor": "middle", "textangle": 0}
            traces.append({"type": "bar", "orientation": "h", "name": label, **bars, **look, **inside})
    return theme.figure(
        traces,
        f"Microbatches and bubbles in step {rows['step'].iloc[0]}",
        130 + min(MAP_HEIGHT, 36 * len(stages)),
        barmode="overlay",
        legend={"traceorder": "reversed"},
        xaxis={"title": {"text": f"Time ({unit})"}},
        yaxis=theme.category_axis([f"Stage {stage} · rank {rank}" for stage, rank in stages.items()]),
    )


def plot_layout(
    profile: Store, measure: str = "compute_ns", ranks: Selection = None, steps: Selection = None
) -> go.Figure:
    """A map of the job, with a cell for each rank, coloured by a measure of `layout`."""
    return job_map(layout(profile, measure, ranks, steps), measure)


def plot_pipeline(profile: Store, ranks: Selection = None, step: int | None = None) -> go.Figure:
    """The microbatches and bubbles of `pipeline_schedule`."""
    return schedule(pipeline_schedule(profile, ranks, step))
