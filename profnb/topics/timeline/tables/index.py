"""Reading a family's slices by window: which chunks to read, and coarser levels for wide windows.

A level holds the bars of a run of chunks for pixels of 2^shift ns. It is kept only if it has at most a third of the
bars of the level before, so all levels together are at most half the size of the slices.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from profnb.query.intervals import joined
from profnb.store.job import RankJob
from profnb.store.memory import MEMORY
from profnb.store.settings import Settings
from profnb.topics.timeline.tables import stacking
from profnb.topics.timeline.tables.bars import DEPTH_BITS, Bars, Grid, row_key
from profnb.topics.timeline.tables.families import NUMBER_BITS, Family
from profnb.topics.timeline.tables.tracks import track_file

CHUNKS_PER_RUN = 48
SHRINK = 3
FEW_BARS = 2048
LEVEL_CHUNK_ROWS = 8192
FOOTER_GROWTH = 8  # a Parquet footer in memory, against its size on disk
DRAWN = ["slice_id", "track_id", "name", "depth", "start_ns", "dur_ns"]
LEVELS = pa.schema(pa.field(name, pa.string() if name == "name" else pa.int64(), False) for name in Bars._fields)
#: A chunk answers grids whose shift is from `shift` to below `until`. Those with shift 0 are the slices themselves.
CHUNK = np.dtype([(name, np.int64) for name in ("group", "shift", "until", "start_ns", "end_ns", "low_id", "high_id")])


def open_index(job: RankJob, family: Family) -> Index:
    """Builds what is missing."""
    slices = stacking.slice_file(job, family)
    levels = job.settings.cache.publish(job.path(f"levels-{family.kind}"), lambda draft: _write_levels(slices, draft))
    return MEMORY.keep(("timeline index", levels), lambda: Index(slices, levels, job.settings), job.settings)


def lanes_of(job: RankJob, family: Family) -> list[dict[str, Any]]:
    """The family's `track` rows, each with the number of `rows` that its slices take."""
    rows = open_index(job, family).rows if family.has_slices else {}
    path = track_file(job, family)
    lanes = MEMORY.keep(("timeline lanes", path), lambda: _read_lanes(path), job.settings)
    return [lane | {"rows": rows.get(lane["track_id"] % (1 << NUMBER_BITS), 1)} for lane in lanes]


def _read_lanes(path: Path) -> list[dict[str, Any]]:
    with pq.ParquetFile(path) as file:
        return file.read(use_threads=False).to_pylist()


class Index:
    """The chunks of a family's slices, and of its levels."""

    def __init__(self, slices: Path, levels: Path, settings: Settings) -> None:
        self.settings = settings
        self.files = [(path, pq.read_metadata(path)) for path in (slices, levels)]
        contents = json.loads(self.files[1][1].metadata[b"contents"])
        self.rows = {int(track): rows for track, rows in contents["rows"].items()}
        self.every_chunk = np.array([tuple(chunk) for chunk in contents["chunks"]], CHUNK)
        self.chunks = self.every_chunk[self.every_chunk["shift"] == 0]
        self.nbytes = FOOTER_GROWTH * sum(metadata.serialized_size for _, metadata in self.files)

    def read(self, group: int, columns: list[str] | None = None, *, level: bool = False) -> pa.Table:
        path, metadata = self.files[level]
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=["name"]) as file:
            return file.read_row_group(group, columns, use_threads=False)

    def bars(self, grid: Grid, rows: Collection[int] | None = None) -> Bars:
        """The bars that touch a grid, in the rows with these keys."""
        first = grid.start_ns - grid.pixel_ns
        chunks = self.every_chunk
        chunks = chunks[(chunks["shift"] <= grid.shift) & (grid.shift < chunks["until"])]
        wanted = None if rows is None else np.unique(np.fromiter(rows, np.int64))
        parts = []
        for group, shift in touching(chunks, first, grid.end_ns)[["group", "shift"]].tolist():
            bars = self._chunk_bars(group, level=shift > 0)
            keep = (bars.start_ns <= grid.end_ns) & (bars.start_ns + bars.dur_ns >= first)
            if wanted is not None:
                keep &= _among(bars.row, wanted)
            if not keep.all():
                bars = bars.take(np.flatnonzero(keep))
            parts.append(bars.reduced(first, grid.pixel_ns))
        bars = Bars.joined(parts).reduced(first, grid.pixel_ns)
        return bars.take(np.flatnonzero(bars.start_ns + bars.dur_ns >= grid.start_ns))

    def _chunk_bars(self, group: int, *, level: bool) -> Bars:
        def read() -> Bars:
            rows = self.read(group, None if level else DRAWN, level=level)
            bars, names = _as_bars(rows), rows["name"].combine_chunks()
            distinct = names.dictionary.to_numpy(zero_copy_only=False)
            return bars._replace(name=distinct[names.indices.to_numpy()[bars.name]])

        return MEMORY.keep(("timeline bars", self.files[level][0], group), read, self.settings)

    def find(self, ids: Collection[int], near: tuple[int, int] | None = None) -> list[dict[str, Any]]:
        """These slices' rows. `near` is a time range that they touch, which spares reading other chunks."""
        chunks, wanted = touching(self.chunks, *near) if near else self.chunks, np.unique(list(ids))
        holding = np.searchsorted(wanted, chunks["low_id"]) < np.searchsorted(wanted, chunks["high_id"], "right")
        found: list[dict[str, Any]] = []
        for group in chunks["group"][holding].tolist():
            at = np.flatnonzero(np.isin(self.read(group, ["slice_id"])[0].to_numpy(), wanted))
            found += self.read(group).take(at).to_pylist() if len(at) else []
            if len(found) == len(wanted):
                break
        return found


def touching(chunks: Any, start_ns: int, end_ns: int) -> Any:
    return chunks[(chunks["start_ns"] <= end_ns) & (chunks["end_ns"] >= start_ns)]


def _among(rows: Any, wanted: Any) -> Any:
    """`np.isin` for two sorted arrays, without sorting them again."""
    bounds = np.searchsorted(rows, np.column_stack([wanted, wanted + 1]).ravel())
    lengths = np.diff(joined(0, bounds, len(rows)))  # of the stretches outside and inside, in turn
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)


def _as_bars(rows: pa.Table) -> Bars:
    """With each one's position in `rows` in place of its name."""
    columns = {name: rows[name].to_numpy() for name in rows.column_names if name != "name"}
    columns["name"] = np.arange(len(rows))
    if "row" in columns:
        return Bars(**columns)
    row = row_key(columns.pop("track_id") % (1 << NUMBER_BITS), columns.pop("depth"))
    return Bars(row=row, merged=np.ones(len(row), np.int64), busy_ns=columns["dur_ns"], **columns).by_row()


def _write_levels(slices: Path, draft: Path) -> None:
    """The file's metadata lists every chunk as a `CHUNK`, and each lane's number of rows."""
    chunks: list[list[int]] = []
    depths: dict[int, int] = {}
    written = 0
    with pq.ParquetFile(slices, read_dictionary=["name"]) as source, stacking.writer(draft, LEVELS) as file:
        for first in range(0, source.num_row_groups, CHUNKS_PER_RUN):
            groups = range(first, min(first + CHUNKS_PER_RUN, source.num_row_groups))
            parts = [source.read_row_group(group, DRAWN, use_threads=False) for group in groups]
            run = pa.concat_tables(parts)
            bars, names = _as_bars(run), run["name"].combine_chunks()
            for row in bars.row[np.flatnonzero(np.diff(bars.row, append=-1))].tolist():
                track, depth = divmod(row, 1 << DEPTH_BITS)
                depths[track] = max(depths.get(track, 0), depth + 1)
            shifts = list(_shifts(bars))
            until = [*shifts, 64]
            chunks += [[group, 0, until[0], *_extent(part)] for group, part in zip(groups, parts, strict=True)]
            for shift, end in zip(shifts, until[1:], strict=True):
                bars = bars.reduced(0, 1 << shift)
                in_time = np.argsort(bars.name, kind="stable")
                for at in range(0, len(in_time), LEVEL_CHUNK_ROWS):
                    piece = bars.take(np.sort(in_time[at : at + LEVEL_CHUNK_ROWS]))
                    part = pa.table(piece._asdict() | {"name": names.take(piece.name).dictionary_decode()}, LEVELS)
                    file.write_table(part)
                    chunks.append([written, shift, end, *_extent(part)])
                    written += 1
        file.add_key_value_metadata({"contents": json.dumps({"chunks": chunks, "rows": depths})})


def _extent(rows: pa.Table) -> list[int]:
    ids, starts, durations = (rows[name].to_numpy() for name in ("slice_id", "start_ns", "dur_ns"))
    return [int(value) for value in (starts.min(), (starts + durations).max(), ids.min(), ids.max())]


def _shifts(bars: Bars) -> Iterator[int]:
    """The levels worth keeping. Neighbours in a row merge from the shift that drops their last differing bit."""
    differing = (bars.start_ns[1:] ^ bars.start_ns[:-1])[bars.row[1:] == bars.row[:-1]]
    left = len(bars.row) - np.cumsum(np.bincount(np.frexp(differing)[1], minlength=63))
    size = len(bars.row)
    for shift in range(1, 62):
        if size > FEW_BARS and left[shift] * SHRINK <= size:
            size = left[shift]
            yield shift
