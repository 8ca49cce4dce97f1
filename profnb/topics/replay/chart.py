"""Charts of the critical path, and of a replayed step below the recorded one."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.model.units import duration
from profnb.query.intervals import Intervals
from profnb.store import Selection, Store
from profnb.topics.replay.change import Change
from profnb.topics.replay.graph import Outcome, StepGraph
from profnb.topics.replay.longest import Floats
from profnb.topics.replay.path import critical_path
from profnb.topics.replay.records import COMPUTE
from profnb.topics.replay.replay import Replay
from profnb.topics.replay.what_if import Factors, described
from profnb.ui import theme

COLOURS = {
    "compute": theme.BLUE,
    "communication": theme.ORANGE,
    "copy": theme.TEAL,
    "host": theme.PURPLE,
    "idle": theme.GREY,
}
#: Finer detail than this many columns is summed within each column.
COLUMNS = 240
MOST_PATH_RANKS, MOST_RANKS = 24, 6
#: Each part of a rank's row: its colour, its offset from the row's middle, and its thickness in pixels.
LANES = {
    "Compute": (theme.BLUE, -0.14, 13),
    "Waiting for ranks": ("rgba(232,151,58,0.3)", 0.2, 7),
    "Transfer": (theme.ORANGE, 0.2, 7),
    "Critical path": (theme.RED, -0.41, 2),
}
RANK_HEIGHT = 32


def plot_critical_path(store: Store, steps: Selection = None) -> go.Figure:
    """A step's critical path over time, with a row for each rank on it. Of several steps, the median one is shown."""
    path = critical_path(store, steps)
    lengths = path.groupby("step")["dur_ns"].sum()
    step = lengths.index[median_at(lengths.to_numpy())]
    return path_chart(path[path["step"] == step], f"Critical path of step {step}: {duration(lengths[step])}")


def plot_what_if(
    store: Store,
    ops: Factors = None,
    comm: Factors = None,
    idle: Factors = None,
    even: bool | str = False,
    only: Selection = None,
    steps: Selection = None,
) -> go.Figure:
    """The step that `what_if` predicts, below the recorded one. Of several steps, the median one is shown."""
    replay = Replay.of(store, steps)
    graph = replay.graphs[median_at(replay.step_ns)]
    return timelines(replay, graph, described(replay, ops, comm, idle, even, only))


def median_at(values: np.ndarray) -> int:
    return int(np.argsort(values, kind="stable")[(len(values) - 1) // 2])


def path_chart(path: pd.DataFrame, title: str) -> go.Figure:
    """One step's rows of `critical_path`."""
    total = int(path["dur_ns"].sum())
    unit, size = theme.time_scale([total])
    shown = sorted(path.groupby("rank")["dur_ns"].sum().nlargest(MOST_PATH_RANKS).index)
    labels = [f"Rank {rank}" for rank in shown] + ["Other ranks"] * (path["rank"].nunique() > len(shown))
    rows = path["rank"].map({rank: row for row, rank in enumerate(shown)}).fillna(len(shown))
    bars = _bars(path.assign(y=rows, start_ns=path["start_ns"] - path["start_ns"].iloc[0]), total / COLUMNS)
    traces = []
    for kind, colour in COLOURS.items():
        own = bars[bars["kind"] == kind]
        if len(own):
            traces.append(
                {
                    "type": "bar",
                    "orientation": "h",
                    "name": f"{kind.capitalize()} {own['dur_ns'].sum() / total:.0%}",
                    "y": own["y"].tolist(),
                    "base": (own["start_ns"] / size).tolist(),
                    "x": (own["dur_ns"] / size).tolist(),
                    "width": 0.7,
                    "marker": {"color": colour, "line": {"width": 0}},
                    "hovertext": [_hover(*bar) for bar in own[["name", "count", "dur_ns"]].to_numpy()],
                    "hoverinfo": "text",
                }
            )
    xaxis = {"title": {"text": f"Time in the step ({unit})"}, "range": [0, total / size]}
    height = 120 + RANK_HEIGHT * len(labels)
    yaxis = theme.category_axis(labels)
    return theme.figure(traces, title, height, barmode="overlay", showlegend=True, xaxis=xaxis, yaxis=yaxis)


def _hover(name: str, count: int, dur_ns: int) -> str:
    return f"{theme.plain(name, 60)}{f' and {count - 1:,} more' if count > 1 else ''}: {duration(dur_ns)}"


def _bars(path: pd.DataFrame, column_ns: float) -> pd.DataFrame:
    """Long stretches as they are. Short ones of a column stand side by side, one bar for each rank and kind."""
    is_long = path["dur_ns"] >= column_ns
    column = path["start_ns"] // max(column_ns, 1)
    path = path.assign(place=(is_long | is_long.shift(fill_value=True) | (column != column.shift())).cumsum())
    longest_first = path.sort_values("dur_ns", ascending=False, kind="stable")
    bars = longest_first.groupby(["place", "y", "kind"], as_index=False).agg(
        name=("name", "first"), count=("name", "size"), dur_ns=("dur_ns", "sum")
    )
    return bars.assign(start_ns=bars["dur_ns"].cumsum() - bars["dur_ns"])


def timelines(replay: Replay, graph: StepGraph, change: Change) -> go.Figure:
    """A step as recorded and as predicted, for the ranks that matter most to either."""
    predicted = replay.outcome(graph, change)
    unit, size = theme.time_scale([longest := max(graph.recorded.length, predicted.length, 1)])
    times = {
        "Recorded": (graph.recorded, graph.nodes.end.astype(float)),
        "Predicted": (predicted, predicted.schedule.end),
    }
    paths = {name: _path_spans(graph, outcome) for name, (outcome, _) in times.items()}
    on_paths = sum(np.bincount(rank, end - start, len(graph.ranks)) for rank, start, end in paths.values())
    ranks = np.sort(np.argsort(-np.asarray(on_paths), kind="stable")[:MOST_RANKS])

    lines: dict[str, tuple[list[Any], list[Any]]] = {lane: ([], []) for lane in LANES}
    labels: list[str] = []
    ends = []
    for name, (outcome, end) in times.items():
        spans = {**_work_spans(graph, outcome, end), "Critical path": paths[name]}
        first_row = len(labels)
        for rank in ranks:
            for lane, (owner, start, stop) in spans.items():
                own = owner == rank
                edges = _coarse(start[own] - outcome.start, stop[own] - outcome.start, longest) / size
                x, y = lines[lane]
                x += [value for pair in edges.round(5).tolist() for value in (*pair, None)]
                y += [len(labels) + LANES[lane][1], len(labels) + LANES[lane][1], None] * len(edges)
            labels.append(f"{name}, rank {graph.ranks[rank]}")
        ends.append(_end_line(outcome.length / size, first_row - 0.5, len(labels) - 0.5))
        labels.append("")
    labels.pop()

    traces = [_lane(lane, x, y) for lane, (x, y) in lines.items() if x]
    title = f"Step {graph.step}: {duration(graph.recorded.length)} recorded, {duration(predicted.length)} predicted"
    if len(ranks) < len(graph.ranks):
        title += f" ({len(ranks)} of {len(graph.ranks):,} ranks, by time on the path)"
    xaxis = {"title": {"text": f"Time in the step ({unit})"}, "range": [0, 1.01 * longest / size]}
    height = 120 + RANK_HEIGHT * len(labels)
    return theme.figure([*traces, *ends], title, height, xaxis=xaxis, yaxis=theme.category_axis(labels))


Spans = tuple[np.ndarray, Floats, Floats]  # ranks, starts and ends


def _work_spans(graph: StepGraph, outcome: Outcome, end: Floats) -> dict[str, Spans]:
    start, rank, ops = end - outcome.work, graph.nodes.rank, graph.collectives
    kernels = np.flatnonzero(graph.nodes.kind == COMPUTE)
    return {
        "Compute": (rank[kernels], start[kernels], end[kernels]),
        "Waiting for ranks": (ops.rank, end[ops.arrivals], start[ops.transfers]),
        "Transfer": (ops.rank, start[ops.transfers], end[ops.transfers]),
    }


def _path_spans(graph: StepGraph, outcome: Outcome) -> Spans:
    path = outcome.schedule.path_to(outcome.last)
    end = np.clip(np.maximum.accumulate(outcome.schedule.end[path]), outcome.start, outcome.end)
    return graph.nodes.rank[path], np.append(outcome.start, end[:-1]), end


def _coarse(start: Floats, end: Floats, length: float) -> Floats:
    """Pairs of start and end. Where there are too many, each column is filled as far as it is covered."""
    covered = Intervals.union(*(np.rint(np.clip(times, 0, length)).astype(np.int64) for times in (start, end)))
    if len(covered.starts) > COLUMNS:
        edges = np.linspace(0, length, COLUMNS + 1).astype(np.int64)
        filled, widths = covered.covered(edges[:-1], edges[1:]), np.diff(edges)
        # The gaps between kernels that run back to back are too thin to draw.
        covered = Intervals.union(edges[:-1], edges[:-1] + np.where(filled > 0.9 * widths, widths, filled))
    return np.column_stack(covered).astype(float)


def _lane(lane: str, x: list[Any], y: list[Any]) -> dict[str, Any]:
    colour, _, width = LANES[lane]
    line = {"color": colour, "width": width, "simplify": False}
    return {"type": "scatter", "mode": "lines", "name": lane, "x": x, "y": y, "line": line, "hoverinfo": "x+name"}


def _end_line(x: float, top: float, bottom: float) -> dict[str, Any]:
    line = {"color": theme.INK, "width": 1, "dash": "dot"}
    trace = {"type": "scatter", "mode": "lines", "x": [x, x], "y": [top, bottom], "line": line}
    return {**trace, "showlegend": False, "hoverinfo": "skip"}
