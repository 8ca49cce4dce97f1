"""Lanes, and the slices and samples in a window."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.formats.source import UNIX_CLOCK_NS
from profnb.model.sqltext import integers, no_rows
from profnb.model.timeline import TRACK
from profnb.query.analysis import analysis
from profnb.query.arguments import whole
from profnb.store import Selection, Store, engine
from profnb.store.job import RankJob
from profnb.topics.timeline.lanes import Kinds, Lanes, Tracks, listed
from profnb.topics.timeline.tables.bars import DEPTH_BITS, Grid, row_key
from profnb.topics.timeline.tables.families import NUMBER_BITS, Family
from profnb.topics.timeline.tables.index import open_index
from profnb.topics.timeline.tables.picking import Pick, gathered, picked
from profnb.topics.timeline.tables.stacking import SCHEMA
from profnb.topics.timeline.tables.tracks import track_file

BY_START = [("start_ns", "ascending"), ("slice_id", "ascending")]
BAR_COLUMNS = ["rank", "slice_id", "track_id", "name", "depth", "start_ns", "dur_ns", "count", "busy_ns"]


@analysis
def tracks(profile: Store, ranks: Selection = None, kinds: Kinds = None) -> pd.DataFrame:
    """The timeline's lanes, as rows of the `track` table. `kinds` limits them, such as to "stream".

    Columns:
        others: as in the table `track`.
    """
    return lane_rows(Lanes.of(profile, None, ranks, kinds))


def lane_rows(lanes: Lanes) -> pd.DataFrame:
    files = lanes.each(track_file, counters=True)
    rows = f"FROM {engine.scan(files)}" if files else no_rows(TRACK.all_columns)
    chosen = "true" if lanes.tracks is None else f"track_id IN ({integers(lanes.tracks)})"
    return lanes.profile.query(f"FROM ({rows}) WHERE {chosen} ORDER BY track_id")


def extent(spans: Iterable[Sequence[int]]) -> tuple[int, int]:
    """From the first start to the last end. Among Unix times, a span that starts near 0 is a fault and is ignored."""
    spans = list(spans) or [(0, 0)]
    spans = [span for span in spans if span[0] > UNIX_CLOCK_NS] or spans
    return min(span[0] for span in spans), max(span[1] for span in spans)


@analysis
def slices(
    profile: Store,
    tracks: Tracks = None,
    start_ns: int | None = None,
    end_ns: int | None = None,
    *,
    ranks: Selection = None,
    kinds: Kinds = None,
    width: int | None = None,
) -> pd.DataFrame:
    """The slices that touch a window, unclipped, by start: rows of the `slice` table.

    `tracks` is ids or rows of `tracks()`; `ranks` and `kinds` choose lanes too. With `width`, the window is cut into
    that many pixels (`attrs["pixel_ns"]`), and of the slices that start in one pixel of one row only the longest is
    kept.

    Columns:
        count, busy_ns: with `width`, in place of `self_ns`: the number and summed duration of the slices behind a row.
        others: as in the table `slice`.
    """
    lanes = Lanes.of(profile, tracks, ranks, kinds)
    pick = lanes.pick(start_ns, end_ns)
    if width is None:
        return by_start(lanes.each(read_slices, pick))
    if start_ns is None or end_ns is None:
        raise ProfnbError("width needs a window. Give start_ns and end_ns too.")
    pixel = -(-(pick.end_ns - pick.start_ns + 1) // whole(width, "width", 1))
    return bars(lanes, Grid(pick.start_ns, pick.end_ns, pixel))


def bars(lanes: Lanes, grid: Grid) -> pd.DataFrame:
    empty = pa.table({name: pa.array([], pa.string() if name == "name" else pa.int64()) for name in BAR_COLUMNS})
    frame = by_start([empty, *lanes.each(_read_bars, lanes.tracks, grid)])
    frame.attrs.update(pixel_ns=grid.pixel_ns, reduced=bool((frame["count"] > 1).any()))
    return frame


@analysis
def find_slices(
    profile: Store, names: str | Iterable[str], *, ranks: Selection = None, kinds: Kinds = None, tracks: Tracks = None
) -> pd.DataFrame:
    """The slices with exactly one of these names, by start. Derived lanes count only if they are named.

    Columns:
        others: as in the table `slice`.
    """
    lanes = Lanes.of(profile, tracks, ranks, kinds, lambda family: not family.derived)
    return by_start(lanes.each(read_slices, lanes.pick(None, None, names=tuple(map(str, listed(names))))))


@analysis
def counters(
    profile: Store,
    tracks: Tracks = None,
    start_ns: int | None = None,
    end_ns: int | None = None,
    *,
    ranks: Selection = None,
) -> pd.DataFrame:
    """The samples of counter lanes in a window, by lane and time.

    Columns:
        label, name, unit: the lane's family, series and unit; categoricals, since a rank can have millions of samples.
        others: as in the table `counter`.
    """
    lanes = Lanes.of(profile, tracks, ranks, "counter")
    none = pa.schema({"rank": pa.int64(), "track_id": pa.int64(), "ts_ns": pa.int64(), "value": pa.float64()})
    parts = lanes.each(_read_samples, lanes.pick(start_ns, end_ns), counters=True)
    frame = engine.to_frame(pa.concat_tables(parts or [none.empty_table()]))
    chosen = lane_rows(lanes)
    counts = np.diff(np.searchsorted(frame["track_id"], chosen["track_id"], "right"), prepend=0)
    for place, name in enumerate(("label", "name", "unit"), 2):
        frame.insert(place, name, chosen[name].astype("category").array.repeat(counts))
    return frame


def _read_samples(job: RankJob, _: Family, pick: Pick) -> pa.Table:
    chosen = "true" if pick.tracks is None else f"track_id IN ({integers(pick.tracks)})"
    query = f"""SELECT rank, track_id, ts_ns, value FROM {engine.scan(job.files("counter"))}
        WHERE ts_ns BETWEEN $first AND $last AND {chosen}"""
    rows = job.arrow(query, first=pick.start_ns, last=pick.end_ns)
    return rows.take(rows["track_id"].to_numpy().argsort(kind="stable"))


def by_start(parts: list[pa.Table]) -> pd.DataFrame:
    rows = pa.concat_tables(parts or [SCHEMA.empty_table()])
    return engine.to_frame(rows.sort_by(BY_START))


def read_slices(job: RankJob, family: Family, pick: Pick) -> pa.Table:
    return gathered(picked(job, family, pick))


def _read_bars(job: RankJob, family: Family, tracks: tuple[int, ...] | None, grid: Grid) -> pa.Table:
    index, first = open_index(job, family), family.first_id(job.rank.rank)
    numbers = list(index.rows)
    if tracks is not None:
        numbers = [track - first for track in tracks if track >> NUMBER_BITS == first >> NUMBER_BITS]
    rows = [row_key(number, depth) for number in numbers for depth in range(index.rows.get(number, 0))]
    found = index.bars(grid, rows)
    found = found.take(found.start_ns + found.dur_ns >= grid.start_ns + family.open_end)
    number, depth = np.divmod(found.row, 1 << DEPTH_BITS)
    columns = found._asdict() | {
        "rank": np.full(len(number), job.rank.rank),
        "track_id": first + number,
        "name": pa.array(found.name, pa.string()),
        "depth": depth,
        "count": found.merged,
    }
    return pa.table(columns).select(BAR_COLUMNS)
