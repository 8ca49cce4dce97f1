"""The timeline as a plotly figure, and the colours of its bars."""

from __future__ import annotations

import re
import zlib
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from profnb.model.units import duration, unit_for
from profnb.query.arguments import whole
from profnb.store import Selection, Store
from profnb.topics.timeline import slices
from profnb.topics.timeline.lanes import Kinds, Lanes, Tracks
from profnb.topics.timeline.tables.bars import Grid
from profnb.topics.timeline.tables.rows import OVERLAP_LANES
from profnb.ui import theme

#: Light enough for dark labels, and strong enough for a white page. The first four are the overlap lanes'.
PALETTE = """#6ea3f5 #b597ea #f2a855 #b4bcc8 #6cc495 #ee8888 #5cc3d1 #d8c35a #e592c3 #9fca66 #8f9df0 #d9a57e
    #7fd0b8 #c98fe0 #f09a72 #84bbe8 #bfc95f #e88aa3 #79c67a #a9a4e0 #e3b650 #66b8b0 #cf9fb4 #a3b98a""".split()  # noqa: SIM905
LABEL_INK = "#151a23"
WAITING = re.compile("(event|notify)[ _]wait", re.IGNORECASE)
#: The stretches of a critical path are named `kind: name`.
PATH_COLOURS = {"compute": 0, "host": 1, "communication": 2, "idle": 3, "copy": 4}
ROW_PIXELS = 16
LABELLED_SHARE = 0.04
DEVICE_KINDS = ("step", "stream", "comm", "overlap")


def colour_of(name: str) -> int:
    """A place in `PALETTE`. Names that differ only in their counters share it, and waits are grey."""
    if name in OVERLAP_LANES:
        return OVERLAP_LANES.index(name)
    kind, colon, _ = name.partition(": ")
    if colon and kind in PATH_COLOURS:
        return PATH_COLOURS[kind]
    if WAITING.match(name) or name == "other":
        return OVERLAP_LANES.index("Free")
    return 4 + zlib.crc32(re.sub(r"[\d_ #]+$", "", name).encode()) % (len(PALETTE) - 4)


def _lane_label(lane: Any, with_rank: bool) -> str:
    rank = f"Rank {lane.rank} · " if with_rank else ""
    thread = "" if pd.isna(lane.tid) else f"{lane.tid} "
    return rank + thread + theme.plain(lane.name, 34)


def timeline(bars: pd.DataFrame, lanes: pd.DataFrame, window: tuple[int, int], origin_ns: int) -> go.Figure:
    """`bars` are slices reduced to a width, and `lanes` their rows of `tracks()`."""
    if bars.empty:
        return theme.empty("Timeline", "No slice touches this window.")
    rows = bars.groupby("track_id")["depth"].max() + 1
    tops = rows.cumsum() - rows
    lanes = lanes.set_index("track_id").loc[rows.index]
    has_ranks = lanes["rank"].nunique() > 1
    labels = [_lane_label(lane, has_ranks) for lane in lanes.itertuples()]
    unit, size = unit_for(window[1] - window[0])
    starts, ends = bars["start_ns"].clip(lower=window[0]), (bars["start_ns"] + bars["dur_ns"]).clip(upper=window[1])
    distinct = bars["name"].unique()
    names = bars["name"].map({name: theme.plain(name, 120) for name in distinct})
    colours = bars["name"].map({name: PALETTE[colour_of(name)] for name in distinct})
    merged = bars["count"].map(lambda count: f", the longest of {count:,}" if count > 1 else "")
    trace = {
        "type": "bar",
        "orientation": "h",
        "base": ((starts - origin_ns) / size).to_numpy(),
        "x": np.maximum(ends - starts, bars.attrs["pixel_ns"]).to_numpy() / size,
        "y": (bars["track_id"].map(tops) + bars["depth"]).to_numpy(),
        "width": 0.9,
        "marker": {"color": colours.tolist(), "line": {"width": 0}},
        "text": names.where(ends - starts > LABELLED_SHARE * (window[1] - window[0]), "").tolist(),
        "textposition": "inside",
        "insidetextanchor": "start",
        "textangle": 0,
        "textfont": {"color": LABEL_INK, "size": 10},
        "hovertext": (names + "<br>" + bars["dur_ns"].map(duration) + merged).tolist(),
        "hoverinfo": "text",
        "customdata": bars["slice_id"].tolist(),
    }
    return theme.figure(
        [trace],
        "Timeline (the longest slice in each pixel)" if bars.attrs["reduced"] else "Timeline",
        110 + ROW_PIXELS * int(rows.sum()),
        barmode="overlay",
        uniformtext={"mode": "hide", "minsize": 8},
        xaxis={"title": {"text": f"Time ({unit})"}, "range": [(time - origin_ns) / size for time in window]},
        yaxis=theme.category_axis(labels) | {"tickvals": tops.tolist(), "range": [int(rows.sum()) - 0.5, -0.5]},
    )


def plot_timeline(
    profile: Store,
    tracks: Tracks = None,
    start_ns: int | None = None,
    end_ns: int | None = None,
    *,
    ranks: Selection = None,
    kinds: Kinds = None,
    width: int = 500,
) -> go.Figure:
    """Slices as bars, reduced to about `width` pixels as in the view. By default, the first rank's device lanes."""
    if tracks is None and ranks is None:
        ranks = profile.pick_ranks(None)[0]
    lanes = Lanes.of(profile, tracks, ranks, kinds, lambda family: family.kind in DEVICE_KINDS)
    rows, pick = slices.lane_rows(lanes), lanes.pick(start_ns, end_ns)
    first, last = slices.extent(rows.dropna(subset="start_ns")[["start_ns", "end_ns"]].to_numpy().tolist())
    first = min(first, pick.end_ns) if start_ns is None else pick.start_ns
    last = max(last, first) if end_ns is None else pick.end_ns
    bars = slices.bars(lanes, Grid.snapped(first, last, whole(width, "width", 1)))
    return timeline(bars, rows, (first, last), profile.origin_ns)
