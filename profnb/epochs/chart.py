"""Charts of a dataset's frames."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.epochs import Dataset, Schedule
from profnb.epochs.history import TRAINER_STATES
from profnb.epochs.schedule import DAY, EpochLike
from profnb.model.units import SIZE_UNITS, TIME_UNITS, counted, duration, size, unit_for
from profnb.ui import theme
from profnb.ui.theme import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, TEAL, plain

FAINT, YELLOW, MAGENTA = "rgba(128,136,150,0.25)", theme.PALETTE[6], theme.PALETTE[7]
EPOCH_COLOURS = {
    "trained": BLUE,
    "ready": TEAL,
    "downloading": PURPLE,
    "detected": YELLOW,
    "complete": GREEN,
    "incomplete": ORANGE,
    "missing": GREY,
    "pending": FAINT,
    "failed": RED,
}
SLICE_MARKS = {
    "done": (GREEN, "square"),
    "pending": (FAINT, "square"),
    "late": (YELLOW, "diamond"),
    "unfinished": (ORANGE, "circle"),
    "missing": (RED, "x"),
    "unreadable": (MAGENTA, "triangle-up"),
}
LANES = {
    "training": (BLUE, "Training"),
    "waiting": (RED, "Waiting for data"),
    "blocked": (ORANGE, "Waiting for a read"),
    "loading": (PURPLE, "Loading"),
    "ready": (TEAL, "Ready, unused"),
    "failed": (MAGENTA, "Failed"),
}
LONG_UNITS = (("h", 3600 * 10**9), ("min", 60 * 10**9), *TIME_UNITS)
MARKS, SPANS, WORKERS, WINDOW_ROWS = 400, 1500, 4, 16
NO_FOLDERS = "No slice directories were found. Check the roots and the path format, or give start and stop."
NO_EVENTS = "No events yet. Load an epoch, or follow a trainer's log with dataset.watch(path)."
_HOVER = {"hovertemplate": "%{hovertext}<extra></extra>"}


def wall_times(times: pd.Series, unit: str = "m") -> np.ndarray:
    """Zoned datetimes as text, far quicker than strftime."""
    return np.char.replace(np.datetime_as_string(times.dt.tz_localize(None).to_numpy(), unit), "T", " ")  # type: ignore[call-overload]


def epoch_names(epochs: pd.Series, schedule: Schedule) -> list[str]:
    return wall_times(schedule.times(epochs)).tolist() if len(epochs) else []


def _key(name: str, colour: str) -> dict[str, Any]:
    marker = {"color": colour, "symbol": "square", "size": 11}
    return {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "name": name, "marker": marker}


def calendar(status: pd.DataFrame, epoch_seconds: int) -> go.Figure:
    """A cell for each epoch, by day and time of day. A cell's `customdata` is its epoch id."""
    title = "Epochs by status"
    if status.empty:
        return theme.empty(title, NO_FOLDERS)
    local = status["epoch"].to_numpy() + int(status["start"].iloc[0].utcoffset().total_seconds())
    step = min(epoch_seconds, DAY)
    rows, columns = local // DAY - local[0] // DAY, local % DAY // step
    first, names = columns.min(), wall_times(status["start"]).tolist()
    shape, cells = (rows.max() + 1, columns.max() - first + 1), (rows, columns - first)
    codes, ids, hover = np.full(shape, None), np.full(shape, None), np.full(shape, "", object)
    codes[cells] = status["state"].map({state: code for code, state in enumerate(EPOCH_COLOURS)}).tolist()
    ids[cells] = status["epoch"].tolist()
    facts = zip(names, *(status[name].tolist() for name in ("state", "done", "slices", "late")), strict=True)
    hover[cells] = [
        f"{name}: {state}<br>{done} of {total} slices done" + (f", {late} late" if late else "")
        for name, state, done, total, late in facts
    ]
    count, present = len(EPOCH_COLOURS), set(status["state"])
    cells_trace = {
        "type": "heatmap",
        "z": codes,
        "x": np.arange(first, first + shape[1]),
        "y": np.arange(shape[0]),
        "customdata": ids,
        "hovertext": hover,
        "colorscale": [[(n + end) / count, c] for n, c in enumerate(EPOCH_COLOURS.values()) for end in (0, 1)],
        "zmin": -0.5,
        "zmax": count - 0.5,
        "xgap": 1.5 if shape[1] <= 150 else 0,
        "ygap": 2,
        "showscale": False,
        "hoverongaps": False,
        **_HOVER,
    }
    traces = [cells_trace, *(_key(state.capitalize(), c) for state, c in EPOCH_COLOURS.items() if state in present)]
    if (late := status["late"].to_numpy() > 0).any():
        marker = {"color": "#2b2f36", "size": 7, "symbol": "diamond", "line": {"color": "#fff", "width": 1}}
        marks = {"x": columns[late], "y": rows[late], "marker": marker, "hoverinfo": "skip"}
        traces.append(_key("Has a late slice", "") | marks)
    ticks = np.arange(first, first + shape[1], -(-shape[1] // 12))
    clock = [f"{t // 3600:02}:{t // 60 % 60:02}" for t in ticks * step + local[0] % DAY % step]
    xaxis = {"tickvals": ticks, "ticktext": clock, "showgrid": False, "zeroline": False}
    xaxis |= {"title": f"Data time, {status['start'].iloc[0].tzname()}", "range": [first - 0.5, columns.max() + 0.5]}
    yaxis = theme.category_axis(np.datetime_as_string((local[0] // DAY + np.arange(shape[0])).astype("M8[D]")).tolist())
    every = -(-shape[0] // 40)
    yaxis |= {name: yaxis[name][::every] for name in ("tickvals", "ticktext")}
    height = 110 + int(min(max(shape[0] * 15, 70), 620))
    return theme.figure(traces, title, height, xaxis=xaxis, yaxis=yaxis, showlegend=True, uirevision="calendar")


def slices(frame: pd.DataFrame) -> go.Figure:
    """A row for each root, and a mark for each slice; where there are too many of a state, some stand for the rest."""
    title = "Slices by root"
    if frame.empty:
        return theme.empty(title, NO_FOLDERS)
    roots = frame.groupby(["source", "root"], sort=False)
    frame = frame.assign(row=roots.ngroup(), bucket=roots.cumcount() * MARKS // roots["state"].transform("size"))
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
            about = {"customdata": rows["epoch"].tolist(), "hovertext": hover, **_HOVER}
            traces.append(_key(state.capitalize(), colour) | place | about)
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
    kind = line if len(status) > MARKS else {"type": "bar"}
    return theme.figure([trace | kind], title, 260, xaxis=xaxis, yaxis={"title": unit}, uirevision="sizes")


def _bytes_by_source(frame: pd.DataFrame, x: str, hover: Iterable[str], title: str, xaxis: dict[str, Any]) -> go.Figure:
    unit, scale = unit_for(frame["bytes"].max(), SIZE_UNITS)
    traces = [
        {"type": "bar", "name": plain(source), "x": rows[x], "y": rows["bytes"] / scale, "hovertext": rows["hover"]}
        | _HOVER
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
    hover = (
        f"{plain(f'{r.root}/{r.directory}/{r.file}')}<br>{size(r.bytes)}, rank {r.rank}" for r in frame.itertuples()
    )
    numbered = frame.assign(position=range(len(frame)))
    return _bytes_by_source(numbered, "position", hover, "File sizes", {"title": "File, in listing order"})


def window(frame: pd.DataFrame, schedule: Schedule) -> go.Figure:
    """A row for each source and worker, those with the fewest ready epochs first, and a box for each slot."""
    title = "Prefetch window"
    if frame.empty:
        return theme.empty(title, NO_EVENTS)
    state = frame["status"].str.lower().mask(frame["fetched"] & (frame["ahead"] == 0), "training")
    frame = frame.assign(state=state.mask(frame["error"].notna(), "failed"), ready=frame["status"] == "READY")
    workers = frame.groupby(["source", "rank"])["ready"].sum().sort_values(kind="stable").index
    if len(workers) > WINDOW_ROWS:
        title += f": the {WINDOW_ROWS} emptiest of {len(workers):,}"
    places = pd.DataFrame(workers[:WINDOW_ROWS].tolist(), columns=["source", "rank"]).reset_index(names="row")
    frame, traces = frame.merge(places), []
    for name, rows in frame.groupby("state"):
        names = epoch_names(rows["epoch"], schedule)
        colour = {**EPOCH_COLOURS, "training": BLUE, "empty": theme.INK}[name]
        trace = _bars(name.capitalize(), colour, rows["row"], rows["ahead"] - 0.48, [0.96] * len(rows))
        hover = [f"{each}: {name}" for each in names]
        traces.append(
            trace
            | {
                "text": names,
                "insidetextfont": {"color": "#fff"},
                "hovertext": hover,
                "customdata": rows["epoch"].tolist(),
            }
        )
    labels = [plain(f"{source}, rank {rank}", 40) for source, rank in workers[:WINDOW_ROWS]]
    xaxis = {"title": "Epochs ahead of the trainer", "dtick": 1, "showgrid": False, "zeroline": False}
    return rows_figure(traces, title, labels, xaxis, 34)


def _bars(name: str, colour: str, rows: Any, starts: Any, lengths: Any) -> dict[str, Any]:
    where = {"y": np.asarray(rows), "base": np.asarray(starts, object), "x": np.asarray(lengths), "width": 0.72}
    text = {"textposition": "inside", "insidetextanchor": "middle", "textangle": 0, "textfont": {"size": 11}}
    return {"type": "bar", "orientation": "h", "name": name, "marker": {"color": colour}, **where, **text, **_HOVER}


def span_bars(name: str, colour: str, spans: pd.DataFrame, origin_ns: int, scale: int) -> dict[str, Any]:
    """Bars for rows with `row`, `start_ns`, `dur_ns`, `label`, `hover` and `click`."""
    trace = _bars(name, colour, spans["row"], (spans["start_ns"] - origin_ns) / scale, spans["dur_ns"] / scale)
    trace["marker"]["line"] = {"width": 0.5 if len(spans) < 200 else 0, "color": "rgba(255,255,255,0.7)"}
    text = {"text": spans["label"].tolist(), "insidetextfont": {"color": "#fff"}} if len(spans) <= 100 else {}
    return trace | text | {"hovertext": spans["hover"].to_numpy(object), "customdata": spans["click"].to_numpy(object)}


def rows_figure(traces: list[Any], title: str, labels: list[str], xaxis: dict[str, Any], pitch: int = 26) -> go.Figure:
    layout = {"barmode": "overlay", "showlegend": True, "uniformtext": {"mode": "hide", "minsize": 10}}
    height = 115 + pitch * len(labels)
    return theme.figure(
        traces, title, height, xaxis=xaxis, yaxis=theme.category_axis(labels), uirevision=title, **layout
    )


def long_duration(ns: float) -> str:
    unit, scale = unit_for(ns, (("days", DAY * 10**9), *LONG_UNITS))
    return duration(ns) if scale <= 10**9 else f"{ns / scale:,.1f} {unit}"


def lane_bars(
    frame: pd.DataFrame, schedule: Schedule, origin_ns: int, scale: int, first_row: int = 0
) -> tuple[list[dict[str, Any]], list[str], str]:
    """Traces, row labels and what was left out. Each worker gets a row for its trainer, and rows for its window."""
    stalled = frame["dur_ns"].where(frame["state"].isin(("waiting", "blocked")), 0)
    workers = stalled.groupby([frame["source"], frame["rank"]]).sum().sort_values(ascending=False, kind="stable").index
    cuts = [f"the {WORKERS} of {len(workers):,} workers that waited longest"] if len(workers) > WORKERS else []
    parts: list[pd.DataFrame] = []
    labels: list[str] = []
    for source, rank in sorted(workers[:WORKERS]):
        own = frame[(frame["source"] == source) & (frame["rank"] == rank)]
        if len(own) > (most := SPANS // min(len(workers), WORKERS)):
            own, cuts = own.tail(most), [*cuts, "the latest epochs"]
        is_trainer = own["state"].isin(TRAINER_STATES)
        slots = _slots(own[~is_trainer])
        parts.append(own.assign(row=first_row + len(labels) + (own["epoch"].map(slots) + 1).where(~is_trainer, 0)))
        labels += [plain(f"{source}, rank {rank}", 36), *["prefetch"] * (max(slots.values(), default=-1) + 1)]
    spans = pd.concat(parts)
    names = epoch_names(spans["epoch"], schedule)
    facts = zip(names, spans["state"], spans["dur_ns"], spans["open"], strict=True)
    hover = [
        f"Epoch {name}<br>{LANES[state][1]}: {long_duration(ns)}{' so far' if is_open else ''}"
        for name, state, ns, is_open in facts
    ]
    spans = spans.assign(label=[name[11:] for name in names], hover=hover, click=spans["epoch"])
    traces = [
        span_bars(name, colour, spans[spans["state"] == state], origin_ns, scale)
        for state, (colour, name) in LANES.items()
        if (spans["state"] == state).any()
    ]
    return traces, labels, ", ".join(dict.fromkeys(cuts))


def _slots(spans: pd.DataFrame) -> dict[int, int]:
    """A row for each epoch, such that those in the window together do not overlap."""
    lives = (
        spans.assign(end=spans["start_ns"] + spans["dur_ns"]).groupby("epoch").agg({"start_ns": "min", "end": "max"})
    )
    free_from: list[int] = []
    rows = {}
    for epoch, start, end in lives.sort_values("start_ns").itertuples():
        rows[epoch] = row = next((n for n, free in enumerate(free_from) if free <= start), len(free_from))
        free_from[row : row + 1] = [end]
    return rows


def lanes(frame: pd.DataFrame, schedule: Schedule) -> go.Figure:
    title = "Waiting, loading and ready time"
    if frame.empty:
        return theme.empty(title, NO_EVENTS)
    origin = int(frame["start_ns"].min()) // 10**9
    # An epoch that stays ready after the loop has ended must not squeeze the rest.
    ends, idle = frame["start_ns"] + frame["dur_ns"], frame["open"] & frame["state"].isin(("ready", "failed"))
    reach = (ends if idle.all() else ends[~idle]).max() - origin * 10**9
    unit, scale = unit_for(reach / 2, LONG_UNITS)
    traces, labels, cut = lane_bars(frame, schedule, origin * 10**9, scale)
    xaxis = {"title": f"{unit} since {schedule.start(origin):%Y-%m-%d %H:%M:%S %Z}", "range": [0, reach / scale * 1.02]}
    return rows_figure(traces, f"{title}: {cut}" if cut else title, labels, xaxis)


class DatasetPlots:
    """`dataset.plot`. Each method takes the arguments of the frame that it draws."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def calendar(self, *args: Any, **options: Any) -> go.Figure:
        """`status` as a calendar."""
        return calendar(self._dataset.status(*args, **options), self._dataset.schedule.epoch_seconds)

    def sizes(self, *args: Any, **options: Any) -> go.Figure:
        """The bytes of each epoch in `status`."""
        return sizes(self._dataset.status(*args, **options))

    def slices(self, *args: Any, **options: Any) -> go.Figure:
        return slices(self._dataset.slices(*args, **options))

    def balance(self, *args: Any, **options: Any) -> go.Figure:
        return balance(self._dataset.balance(*args, **options))

    def files(self, epoch: EpochLike, *args: Any, **options: Any) -> go.Figure:
        return files(self._dataset.files(epoch, *args, **options))

    def window(self, source: str | None = None) -> go.Figure:
        return window(self._dataset.window(source), self._dataset.schedule)

    def lanes(self, source: str | None = None) -> go.Figure:
        return lanes(self._dataset.lanes(source), self._dataset.schedule)
