"""Charts of a dataset's folders, and `dataset.plot`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.epochs import trainer_chart
from profnb.epochs.chart_parts import EPOCH_COLOURS, FAINT, HOVER_TEXT_ONLY, MAGENTA, YELLOW, wall_times
from profnb.epochs.schedule import DAY, EpochLike
from profnb.epochs.status import DatasetFrames, When
from profnb.epochs.trainer_chart import long_duration
from profnb.model.units import SIZE_UNITS, counted, size, unit_for
from profnb.ui import theme
from profnb.ui.theme import GREEN, ORANGE, RED, plain

SLICE_MARKS = {
    "done": (GREEN, "square"),
    "pending": (FAINT, "square"),
    "late": (YELLOW, "diamond"),
    "unfinished": (ORANGE, "circle"),
    "missing": (RED, "x"),
    "unreadable": (MAGENTA, "triangle-up"),
}
MAX_MARKS = 400  # in a row
NO_FOLDERS = "No slice directories were found. Check the roots and the path format, or give start and stop."


def _legend_entry(name: str, colour: str) -> dict[str, Any]:
    marker = {"color": colour, "symbol": "square", "size": 11}
    return {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "name": name, "marker": marker}


def calendar(status: pd.DataFrame, epoch_seconds: int) -> go.Figure:
    """A cell for each epoch, by day and time of day. A cell's `customdata` is its epoch id."""
    title = "Epochs by status"
    if status.empty:
        return theme.empty(title, NO_FOLDERS)
    local_seconds = status["epoch"].to_numpy() + int(status["start"].iloc[0].utcoffset().total_seconds())
    cell_seconds = min(epoch_seconds, DAY)
    first_day = local_seconds[0] // DAY
    rows = local_seconds // DAY - first_day
    columns = local_seconds % DAY // cell_seconds
    day_count = rows.max() + 1

    traces = [_calendar_cells(status, rows, columns)]
    present = set(status["state"])
    traces += [_legend_entry(state.capitalize(), colour) for state, colour in EPOCH_COLOURS.items() if state in present]
    is_late = status["late"].to_numpy() > 0
    if is_late.any():
        marker = {"color": "#2b2f36", "size": 7, "symbol": "diamond", "line": {"color": "#fff", "width": 1}}
        marks = {"x": columns[is_late], "y": rows[is_late], "marker": marker, "hoverinfo": "skip"}
        traces.append(_legend_entry("Has a late slice", "") | marks)

    first, last = columns.min(), columns.max()
    ticks = np.arange(first, last + 1, math.ceil((last - first + 1) / 12))
    tick_seconds = ticks * cell_seconds + local_seconds[0] % DAY % cell_seconds
    xaxis = {
        "title": f"Data time, {status['start'].iloc[0].tzname()}",
        "range": [first - 0.5, last + 0.5],
        "tickvals": ticks,
        "ticktext": [f"{second // 3600:02}:{second // 60 % 60:02}" for second in tick_seconds],
        "showgrid": False,
        "zeroline": False,
    }
    days = (first_day + np.arange(day_count)).astype("datetime64[D]")
    yaxis = theme.category_axis(np.datetime_as_string(days).tolist())
    for key in ("tickvals", "ticktext"):
        yaxis[key] = yaxis[key][:: math.ceil(day_count / 40)]
    height = 110 + int(min(max(day_count * 15, 70), 620))
    return theme.figure(traces, title, height, xaxis=xaxis, yaxis=yaxis, showlegend=True, uirevision="calendar")


def _calendar_cells(status: pd.DataFrame, rows: np.ndarray, columns: np.ndarray) -> dict[str, Any]:
    """A heatmap with a band of its colour scale for each state."""
    first = columns.min()
    day_count, column_count = rows.max() + 1, columns.max() - first + 1

    def grid(values: list, blank: str | None = None) -> np.ndarray:
        cells = np.full((day_count, column_count), blank, object)
        cells[rows, columns - first] = values
        return cells

    codes = {state: code for code, state in enumerate(EPOCH_COLOURS)}
    scale = []
    for code, colour in enumerate(EPOCH_COLOURS.values()):
        scale += [[code / len(codes), colour], [(code + 1) / len(codes), colour]]
    hover = []
    facts = status[["state", "done", "slices", "late"]].values.tolist()
    for start, (state, done, total, late) in zip(wall_times(status["start"]).tolist(), facts, strict=True):
        text = f"{start}: {state}<br>{done} of {total} slices done"
        hover.append(f"{text}, {late} late" if late else text)
    return {
        "type": "heatmap",
        "z": grid(status["state"].map(codes).tolist()),
        "x": np.arange(first, first + column_count),
        "y": np.arange(day_count),
        "customdata": grid(status["epoch"].tolist()),
        "hovertext": grid(hover, blank=""),
        "colorscale": scale,
        "zmin": -0.5,
        "zmax": len(codes) - 0.5,
        "xgap": 1.5 if column_count <= 150 else 0,
        "ygap": 2,
        "showscale": False,
        "hoverongaps": False,
        **HOVER_TEXT_ONLY,
    }


def slices(frame: pd.DataFrame) -> go.Figure:
    """A row for each root, and a mark for each slice; where there are too many of a state, some stand for the rest."""
    title = "Slices by root"
    if frame.empty:
        return theme.empty(title, NO_FOLDERS)
    roots = frame.groupby(["source", "root"], sort=False)
    frame = frame.assign(row=roots.ngroup(), bucket=roots.cumcount() * MAX_MARKS // roots["state"].transform("size"))
    shown, traces = frame.drop_duplicates(["row", "state", "bucket"]), []
    for state, (colour, symbol) in SLICE_MARKS.items():
        if len(rows := shown[shown["state"] == state]):
            facts = zip(rows["directory"], rows["files"], rows["bytes"], rows["lag_ns"], strict=True)
            hover = [
                f"{plain(directory)}: {state}<br>{counted(files, 'file')}, {size(total)}"
                + ("" if pd.isna(lag) else f"<br>done {long_duration(lag)} after its end")
                for directory, files, total, lag in facts
            ]
            marker = {"color": colour, "symbol": symbol, "size": 10 if symbol == "square" else 13}
            place = {"x": wall_times(rows["start"], "s").tolist(), "y": rows["row"].to_numpy(), "marker": marker}
            about = {"customdata": rows["epoch"].tolist(), "hovertext": hover, **HOVER_TEXT_ONLY}
            traces.append(_legend_entry(state.capitalize(), colour) | place | about)
    labels = [plain(f"{source}: {root}", 40) for source, root in frame[["source", "root"]].drop_duplicates().values]
    xaxis = {"title": f"Data time, {frame['start'].iloc[0].tzname()}"}
    if len(shown) < len(frame):
        title += ", thinned to fit"
    layout = {"xaxis": xaxis, "yaxis": theme.category_axis(labels), "showlegend": True, "uirevision": "slices"}
    return theme.figure(traces, title, 130 + 28 * len(labels), **layout)


def sizes(status: pd.DataFrame) -> go.Figure:
    title = "Bytes on disk per epoch"
    if status.empty:
        return theme.empty(title, NO_FOLDERS)
    unit, scale = unit_for(status["bytes"].max(), SIZE_UNITS)
    line = {"type": "scatter", "mode": "lines", "fill": "tozeroy", "line": {"width": 1}}
    trace = {"x": wall_times(status["start"], "s"), "y": status["bytes"].to_numpy() / scale}
    trace |= {
        "customdata": status["epoch"].to_numpy(float),
        "hovertemplate": f"%{{x}}: %{{y:.2f}} {unit}<extra></extra>",
    }
    xaxis = {"title": f"Data time, {status['start'].iloc[0].tzname()}"}
    kind = line if len(status) > MAX_MARKS else {"type": "bar"}
    return theme.figure([trace | kind], title, 260, xaxis=xaxis, yaxis={"title": unit}, uirevision="sizes")


def _bytes_by_source(frame: pd.DataFrame, x: str, hover: Iterable[str], title: str, xaxis: dict[str, Any]) -> go.Figure:
    unit, scale = unit_for(frame["bytes"].max(), SIZE_UNITS)
    traces = [
        {"type": "bar", "name": plain(source), "x": rows[x], "y": rows["bytes"] / scale, "hovertext": rows["hover"]}
        | HOVER_TEXT_ONLY
        for source, rows in frame.assign(hover=list(hover)).groupby("source", sort=False)
    ]
    ticks = {"dtick": 1} if frame[x].max() < 16 else {}
    layout = {"barmode": "stack", "legend": {"traceorder": "normal"}}
    return theme.figure(traces, title, 260, xaxis=xaxis | ticks, yaxis={"title": unit}, **layout)


def balance(frame: pd.DataFrame) -> go.Figure:
    hover = (f"Rank {row.rank}: {counted(row.files, 'file')}, {size(row.bytes)}" for row in frame.itertuples())
    return _bytes_by_source(frame, "rank", hover, "Bytes read per worker", {"title": "Rank"})


def files(frame: pd.DataFrame) -> go.Figure:
    if frame.empty:
        return theme.empty("File sizes", "This epoch has no data files.")
    hover = []
    for row in frame.itertuples():
        path = plain(f"{row.root}/{row.directory}/{row.file}")
        hover.append(f"{path}<br>{size(row.bytes)}, rank {row.rank}")
    numbered = frame.assign(position=range(len(frame)))
    return _bytes_by_source(numbered, "position", hover, "File sizes", {"title": "File, in listing order"})


class DatasetPlots:
    """`dataset.plot`. Each method takes the arguments of the frame that it draws."""

    def __init__(self, dataset: DatasetFrames) -> None:
        self._dataset = dataset

    def calendar(
        self, start: When = None, stop: When = None, source: str | None = None, late_after: float | None = None
    ) -> go.Figure:
        """`status` as a calendar."""
        return calendar(self._dataset.status(start, stop, source, late_after), self._dataset.schedule.epoch_seconds)

    def sizes(
        self, start: When = None, stop: When = None, source: str | None = None, late_after: float | None = None
    ) -> go.Figure:
        """The bytes of each epoch in `status`."""
        return sizes(self._dataset.status(start, stop, source, late_after))

    def slices(
        self, start: When = None, stop: When = None, source: str | None = None, late_after: float | None = None
    ) -> go.Figure:
        """The state of each slice, in a row for each root."""
        return slices(self._dataset.slices(start, stop, source, late_after))

    def balance(
        self, start: When = None, stop: When = None, source: str | None = None, world_size: int | None = None
    ) -> go.Figure:
        """The bytes that each worker reads."""
        return balance(self._dataset.balance(start, stop, source, world_size))

    def files(self, epoch: EpochLike, source: str | None = None, world_size: int | None = None) -> go.Figure:
        """The size of each file in an epoch."""
        return files(self._dataset.files(epoch, source, world_size))

    def window(self, source: str | None = None) -> go.Figure:
        """The epochs that each worker has loaded ahead."""
        return trainer_chart.window(self._dataset.window(source), self._dataset.schedule)

    def lanes(self, source: str | None = None) -> go.Figure:
        """When each trainer waited, loaded and trained."""
        return trainer_chart.lanes(self._dataset.lanes(source), self._dataset.schedule)
