"""What a picture of the timeline needs of one rank, sized by pixels."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from profnb.query.intervals import joined
from profnb.query.nesting import Ints
from profnb.store import Store
from profnb.store.job import RankJob
from profnb.store.memory import MEMORY
from profnb.topics.timeline.tables.bars import Bars, Grid, row_key
from profnb.topics.timeline.tables.families import FAMILIES, Family, split_id
from profnb.topics.timeline.tables.index import lanes_of, open_index
from profnb.topics.timeline.tables.samples import counter_file

Reals = NDArray[np.float64]
#: A track id and a depth.
Row = tuple[int, int]


class Curve(NamedTuple):
    """For each pixel that has samples, and the last one before them: the first one's time, and their values."""

    ts_ns: Ints
    low: Reals
    high: Reals
    last: Reals
    scale: tuple[float, float]  # of the whole lane, with 0 in it


def prepare(job: RankJob, kind: str) -> list[dict[str, Any]]:
    """Build a family for drawing, and give its lanes."""
    family = FAMILIES[kind]
    if not family.has_slices:
        counter_file(job)
    return lanes_of(job, family)


def row_bars(job: RankJob, grid: Grid, rows: set[Row]) -> dict[Row, Bars]:
    families: dict[Family, dict[Row, int]] = {}
    for track, depth in rows:
        _, family, number = split_id(track)
        assert family
        families.setdefault(family, {})[track, depth] = row_key(number, depth)
    found: dict[Row, Bars] = {}
    for family, keys in families.items():
        bars = open_index(job, family).bars(grid, keys.values())
        found |= {row: bars.of_row(key) for row, key in keys.items()}
    return found


def curve(job: RankJob, grid: Grid, track: int) -> Curve:
    times, values, scale = samples(job, track)
    first, end = np.searchsorted(times, [grid.start_ns, grid.end_ns + 1])
    if end - first > grid.width:
        edges = np.searchsorted(times, grid.start_ns + np.arange(grid.width) * grid.pixel_ns)
    else:
        pixels = (times[first:end] - grid.start_ns) // grid.pixel_ns
        edges = first + np.flatnonzero(np.diff(pixels, prepend=-1))
    edges = np.unique(joined(max(first - 1, 0), edges, end))
    firsts = edges[:-1]
    low = np.minimum.reduceat(values[:end], firsts) if len(firsts) else values[:0]
    high = np.maximum.reduceat(values[:end], firsts) if len(firsts) else values[:0]
    return Curve(times[firsts], low, high, values[edges[1:] - 1], scale)


def samples(job: RankJob, track: int) -> tuple[Ints, Reals, tuple[float, float]]:
    """A counter's times and values, and its scale."""
    path = counter_file(job)
    return MEMORY.keep(("timeline samples", path, track), lambda: _read_samples(path, track), job.settings)


def _read_samples(path: Path, track: int) -> tuple[Ints, Reals, tuple[float, float]]:
    with pq.ParquetFile(path) as file:
        column = file.schema_arrow.get_field_index("track_id")
        tracks = [file.metadata.row_group(i).column(column).statistics.min for i in range(file.num_row_groups)]
        rows = file.read_row_groups([i for i, its in enumerate(tracks) if its == track], ["ts_ns", "value"])
    values = rows["value"].to_numpy()
    return rows["ts_ns"].to_numpy(), values, (float(values.min(initial=0)), float(values.max(initial=0)))


def step_bounds(profile: Store, rank: int) -> dict[int, tuple[int, int]]:
    """Each step's start and end, in order of time."""
    query = "SELECT step, start_ns, start_ns + dur_ns FROM step WHERE start_ns NOT NULL ORDER BY start_ns"
    return {step: (start, end) for step, start, end in profile.per_rank(RankJob.rows, query, ranks=rank)[rank]}


def collective_ends(profile: Store, detail: dict[str, Any], ranks: list[int]) -> dict[int, int]:
    """When a communication op ended on each rank that took part. Repeats of a name are matched in order."""
    query = """
        WITH runs AS (SELECT rank, op_id, start_ns + dur_ns AS end_ns,
                row_number() OVER (PARTITION BY rank ORDER BY start_ns) AS nth
            FROM comm_op WHERE name = $name AND group_name IS NOT DISTINCT FROM $group_name::VARCHAR)
        SELECT rank, end_ns FROM runs WHERE nth IN (SELECT nth FROM runs WHERE rank = $rank AND op_id = $op_id)"""
    params = {name: detail.get(name) for name in ("name", "group_name", "rank", "op_id")}
    ends = profile.arrow(query, params, ranks=[*ranks, detail["rank"]])
    return dict(zip(ends["rank"].to_pylist(), ends["end_ns"].to_pylist(), strict=True))
