"""Charts of what trainers do: their prefetch windows, and their time in lanes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.epochs.chart_parts import EPOCH_COLOURS, HOVER_TEXT_ONLY, MAGENTA, wall_times
from profnb.epochs.history import TRAINER_STATES
from profnb.epochs.schedule import DAY, Schedule
from profnb.model.units import TIME_UNITS, duration, unit_for
from profnb.ui import theme
from profnb.ui.theme import BLUE, ORANGE, PURPLE, RED, TEAL, plain


class LaneStyle(NamedTuple):
    colour: str
    label: str


LANES = {
    "training": LaneStyle(BLUE, "Training"),
    "waiting": LaneStyle(RED, "Waiting for data"),
    "blocked": LaneStyle(ORANGE, "Waiting for a read"),
    "loading": LaneStyle(PURPLE, "Loading"),
    "ready": LaneStyle(TEAL, "Ready, unused"),
    "failed": LaneStyle(MAGENTA, "Failed"),
}
LONG_UNITS = (("h", 3600 * 10**9), ("min", 60 * 10**9), *TIME_UNITS)
MAX_SPANS = 1500
MAX_LANE_WORKERS = 4
MAX_WINDOW_ROWS = 16
NO_EVENTS = "No events yet. Load an epoch, or follow a trainer's log with dataset.watch(path)."


def epoch_names(epochs: pd.Series, schedule: Schedule) -> list[str]:
    return wall_times(schedule.times(epochs)).tolist() if len(epochs) else []


def window(frame: pd.DataFrame, schedule: Schedule) -> go.Figure:
    """A row for each source and worker, those with the fewest ready epochs first, and a box for each slot."""
    title = "Prefetch window"
    if frame.empty:
        return theme.empty(title, NO_EVENTS)
    state = frame["status"].str.lower().mask(frame["fetched"] & (frame["ahead"] == 0), "training")
    frame = frame.assign(state=state.mask(frame["error"].notna(), "failed"), ready=frame["status"] == "READY")
    workers = frame.groupby(["source", "rank"])["ready"].sum().sort_values(kind="stable").index
    if len(workers) > MAX_WINDOW_ROWS:
        title += f": the {MAX_WINDOW_ROWS} emptiest of {len(workers):,}"
    places = pd.DataFrame(workers[:MAX_WINDOW_ROWS].tolist(), columns=["source", "rank"]).reset_index(names="row")
    frame, traces = frame.merge(places), []
    for name, rows in frame.groupby("state"):
        names = epoch_names(rows["epoch"], schedule)
        colour = {**EPOCH_COLOURS, "training": BLUE, "empty": theme.INK}[name]
        trace = _bars(name.capitalize(), colour, rows["row"], rows["ahead"] - 0.48, [0.96] * len(rows))
        trace["text"] = names
        trace["insidetextfont"] = {"color": "#fff"}
        trace["hovertext"] = [f"{epoch}: {name}" for epoch in names]
        trace["customdata"] = rows["epoch"].tolist()
        traces.append(trace)
    labels = [plain(f"{source}, rank {rank}", 40) for source, rank in workers[:MAX_WINDOW_ROWS]]
    xaxis = {"title": "Epochs ahead of the trainer", "dtick": 1, "showgrid": False, "zeroline": False}
    return rows_figure(traces, title, labels, xaxis, 34)


def _bars(name: str, colour: str, rows: Any, starts: Any, lengths: Any) -> dict[str, Any]:
    where = {"y": np.asarray(rows), "base": np.asarray(starts, object), "x": np.asarray(lengths), "width": 0.72}
    text = {"textposition": "inside", "insidetextanchor": "middle", "textangle": 0, "textfont": {"size": 11}}
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "marker": {"color": colour},
        **where,
        **text,
        **HOVER_TEXT_ONLY,
    }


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


def waiting_ns(lanes: pd.DataFrame) -> pd.Series:
    """The duration of each span in which a trainer stood still, and 0 for the others."""
    return lanes["dur_ns"].where(lanes["state"].isin(("waiting", "blocked")), 0)


def lane_bars(
    frame: pd.DataFrame, schedule: Schedule, origin_ns: int, scale: int, first_row: int = 0
) -> tuple[list[dict[str, Any]], list[str], str]:
    """Traces, row labels and what was left out. Each worker gets a row for its trainer, and rows for its window."""
    waited = waiting_ns(frame).groupby([frame["source"], frame["rank"]]).sum()
    workers = waited.sort_values(ascending=False, kind="stable").index[:MAX_LANE_WORKERS]
    cuts = []
    if len(waited) > len(workers):
        cuts.append(f"the {len(workers)} of {len(waited):,} workers that waited longest")
    parts: list[pd.DataFrame] = []
    labels: list[str] = []
    for source, rank in sorted(workers):
        own = frame[(frame["source"] == source) & (frame["rank"] == rank)]
        most_spans = MAX_SPANS // len(workers)
        if len(own) > most_spans:
            own = own.tail(most_spans)
            cuts.append("the latest epochs")
        is_trainer = own["state"].isin(TRAINER_STATES)
        epoch_rows = _rows_of_epochs(own[~is_trainer])
        below_trainer = (own["epoch"].map(epoch_rows) + 1).where(~is_trainer, 0)
        parts.append(own.assign(row=first_row + len(labels) + below_trainer))
        labels.append(plain(f"{source}, rank {rank}", 36))
        labels += ["prefetch"] * len(set(epoch_rows.values()))
    spans = pd.concat(parts)
    names = epoch_names(spans["epoch"], schedule)
    facts = zip(names, spans["state"], spans["dur_ns"], spans["open"], strict=True)
    hover = [
        f"Epoch {name}<br>{LANES[state].label}: {long_duration(ns)}{' so far' if is_open else ''}"
        for name, state, ns, is_open in facts
    ]
    spans = spans.assign(label=[name[11:] for name in names], hover=hover, click=spans["epoch"])
    traces = [
        span_bars(name, colour, spans[spans["state"] == state], origin_ns, scale)
        for state, (colour, name) in LANES.items()
        if (spans["state"] == state).any()
    ]
    return traces, labels, ", ".join(dict.fromkeys(cuts))


def _rows_of_epochs(spans: pd.DataFrame) -> dict[int, int]:
    """A row for each epoch, such that those in the window together do not overlap."""
    spans = spans.assign(end_ns=spans["start_ns"] + spans["dur_ns"])
    lives = spans.groupby("epoch").agg({"start_ns": "min", "end_ns": "max"})
    busy_until: dict[int, int] = {}  # by row
    rows = {}
    for epoch, start_ns, end_ns in lives.sort_values("start_ns").itertuples():
        row = next((row for row, until in busy_until.items() if until <= start_ns), len(busy_until))
        rows[epoch] = row
        busy_until[row] = end_ns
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
