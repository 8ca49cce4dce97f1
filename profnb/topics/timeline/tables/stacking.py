"""A family's file of the `slice` table, written a stretch of time at a time so that memory stays bounded."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from profnb.model.schema import RANK, TEXT
from profnb.model.timeline import SLICE
from profnb.query import nesting
from profnb.query.nesting import Ints
from profnb.store import engine
from profnb.store.job import RankJob
from profnb.topics.timeline.tables.families import Family
from profnb.topics.timeline.tables.rows import has_tasks_apart
from profnb.topics.timeline.tables.tracks import on_tracks

T = TypeVar("T")
SEGMENT_ROWS = 250_000
SAMPLE_EVERY = 256
#: The unit of reading: a Parquet row group, whose slices are neighbours in time.
CHUNK_ROWS = 16_384
FOREVER = 2**62
SCHEMA = pa.schema(pa.field(c.name, pa.string() if c.type == TEXT else pa.int64(), False) for c in SLICE.all_columns)


def writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        use_dictionary=["rank", "track_id", "name", "depth"],
        column_encoding=dict.fromkeys({"slice_id", "start_ns", "ts_ns"} & {*schema.names}, "DELTA_BINARY_PACKED"),
        write_statistics=[name for name in schema.names if name != "name"],
    )


def slice_file(job: RankJob, family: Family) -> Path:
    def write(draft: Path) -> None:
        if family.kind == "stream" and not has_tasks_apart(job.rank.source):
            with ThreadPoolExecutor() as pool:  # a SQLite scan keeps only one core busy
                list(pool.map(lambda table: job.twin().run(RankJob.files, table), family.tables))
        with (
            writer(draft, SCHEMA) as file,
            closing(_ahead(_segments(job, family))) as read,
            closing(_ahead(_stacked_segments(read))) as stacked,
        ):
            for slices in filter(len, stacked):
                file.write_table(slices, CHUNK_ROWS)
        engine.release_memory()

    return job.settings.cache.publish(job.path(f"slice-{family.kind}"), write)


def _ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Makes each item on another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def stretches(job: RankJob, rows: str, size: int) -> Iterator[tuple[int, int]]:
    """All time, in pieces in each of which about `size` of these rows start."""
    sample = job.arrow(f"SELECT start_ns FROM ({rows}) WHERE hash(start_ns) % {SAMPLE_EVERY} = 0 ORDER BY 1")
    stride = size // SAMPLE_EVERY
    return pairwise([-FOREVER, *np.unique(sample[0].drop_null().to_numpy()[stride::stride]).tolist(), FOREVER])


def _segments(job: RankJob, family: Family) -> Iterator[tuple[int, int, pa.Table]]:
    """Stretches of time, and the slices that start in each. The capture is read here, on the job's own thread."""
    rows = family.sql(job)
    query = f"""
        SELECT {job.rank.rank}::{RANK.type} AS rank, {family.first_id(job.rank.rank)} + n AS slice_id, track_id,
            coalesce(r.name, '(unnamed)') AS name, 0 AS depth, r.start_ns, dur_ns, dur_ns AS self_ns
        FROM {on_tracks(job, family, rows)} WHERE r.start_ns >= $first AND r.start_ns < $until"""
    times = stretches(job, rows, SEGMENT_ROWS)
    return ((first, until, job.arrow(query, first=first, until=until).cast(SCHEMA)) for first, until in times)


def _stacked_segments(segments: Iterator[tuple[int, int, pa.Table]]) -> Iterator[pa.Table]:
    """A slice that is still open at the end of a segment is held over, and comes with the one in which it ends."""
    held = SCHEMA.empty_table()
    for first, until, new in segments:
        by_id = np.argsort(new["slice_id"].to_numpy(), kind="stable")
        starts = new["start_ns"].to_numpy()[by_id]
        order = by_id[nesting.stacking_order(starts, starts + new["dur_ns"].to_numpy()[by_id])]
        slices = _stacked(pa.concat_tables([held, new.take(order)]), len(held), first)
        is_open = slices["start_ns"].to_numpy() + slices["dur_ns"].to_numpy() > until
        held = slices.take(np.flatnonzero(is_open))
        yield slices.filter(~is_open) if len(held) else slices


def _stacked(slices: pa.Table, held: int, first: int) -> pa.Table:
    """With depth and self time. The first `held` slices began before `first`, and keep their rows."""
    starts, durations, depth = (slices[name].to_numpy().copy() for name in ("start_ns", "dur_ns", "depth"))
    ends, parent = starts + durations, np.full(len(slices), -1, np.int64)
    for members in nesting.groups(slices["track_id"].to_numpy()):
        old, new = np.split(members, [np.searchsorted(members, held)])
        # One stand-in for each row down to the lowest that is taken; those of free rows end at once.
        stand_ins: Ints = np.full(depth[old].max(initial=-1) + 1, -1, np.int64)
        stand_ins[depth[old]] = old
        lane_ends = np.r_[np.where(stand_ins < 0, first, ends[stand_ins]), ends[new]]
        rows = nesting.depths(np.r_[np.full(len(stand_ins), first - 1), starts[new]], lane_ends)
        above = nesting.parents(lane_ends, rows)[len(stand_ins) :]
        depth[new] = rows[len(stand_ins) :]
        parent[new] = np.where(above < 0, -1, np.r_[stand_ins, new][above])
    own = slices["self_ns"].to_numpy() - durations + nesting.self_times(durations, parent)
    columns = dict(zip(slices.column_names, slices.columns, strict=True))
    return pa.table(columns | {"depth": depth, "self_ns": own}, SCHEMA)
