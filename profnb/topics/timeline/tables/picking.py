"""Exact slices and their totals, chosen by lane, time, depth and name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from profnb.store.job import RankJob
from profnb.store.memory import MEMORY
from profnb.topics.timeline.tables.families import Family
from profnb.topics.timeline.tables.index import open_index, touching
from profnb.topics.timeline.tables.stacking import FOREVER, SCHEMA

#: Each total: the column of a slice that it comes from, and how; then how totals combine.
TOTALS = {
    "count": ("dur_ns", "count", "sum"),
    "total_ns": ("dur_ns", "sum", "sum"),
    "self_ns": ("self_ns", "sum", "sum"),
    "min_ns": ("dur_ns", "min", "min"),
    "max_ns": ("dur_ns", "max", "max"),
    "first_ns": ("start_ns", "min", "min"),
    "last_ns": ("start_ns", "max", "max"),
}
KEYS = ["track_id", "depth", "name"]


class Pick(NamedTuple):
    """What is None does not restrict. Slices that touch the time range count, and both depths are included."""

    tracks: tuple[int, ...] | None = None
    start_ns: int = -FOREVER
    end_ns: int = FOREVER
    depths: tuple[int, int] | None = None
    names: tuple[str, ...] | None = None
    text: str = ""
    whole: bool = False
    match_case: bool = False

    @property
    def by_name(self) -> bool:
        return self.names is not None or bool(self.text)

    def lanes_and_names(self, rows: pa.Table) -> pa.Table:
        if not len(rows):
            return rows
        keep = np.ones(len(rows), bool)
        if self.tracks is not None:
            keep &= np.isin(rows["track_id"].to_numpy(), self.tracks)
        if self.depths is not None:
            keep &= (rows["depth"].to_numpy() >= self.depths[0]) & (rows["depth"].to_numpy() <= self.depths[1])
        if self.by_name:
            names = rows["name"].combine_chunks()
            keep &= self._matches(names.dictionary).to_numpy(zero_copy_only=False)[names.indices.to_numpy()]
        return rows if keep.all() else rows.filter(keep)

    def _matches(self, names: pa.Array) -> pa.Array:
        if self.names is not None:
            return pc.is_in(names, pa.array(self.names, pa.string()))
        text = pa.scalar(self.text)
        if not self.match_case:
            names, text = pc.utf8_lower(names), pc.utf8_lower(text)
        return pc.equal(names, text) if self.whole else pc.match_substring(names, text.as_py())


def picked(job: RankJob, family: Family, pick: Pick, groups: Iterable[int] | None = None) -> Iterator[pa.Table]:
    """The slices, a chunk at a time; only those of the chunks `groups` if given. Names are dictionaries."""
    index = open_index(job, family)
    if groups is None and pick.by_name:
        groups = np.unique(totals(job, family, pick)["group"].to_numpy()).tolist()
    elif groups is None:
        groups = touching(index.chunks, pick.start_ns, pick.end_ns)["group"].tolist()
    for group in groups:
        rows = pick.lanes_and_names(index.read(group))
        starts = rows["start_ns"].to_numpy()
        keep = (starts <= pick.end_ns) & (starts + rows["dur_ns"].to_numpy() >= pick.start_ns + family.open_end)
        yield rows if keep.all() else rows.filter(keep)


def gathered(chunks: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([SCHEMA.empty_table(), *(chunk.cast(SCHEMA) for chunk in chunks if len(chunk))])


def totals(job: RankJob, family: Family, pick: Pick) -> pa.Table:
    """`TOTALS` by chunk (`group`), lane, depth and name. Only chunks at the edges of the time range are read."""
    path = totals_file(job, family)
    stored = MEMORY.keep(("timeline totals", path), lambda: _load(path), job.settings)
    chunks = touching(open_index(job, family).chunks, pick.start_ns, pick.end_ns)
    inside = (chunks["start_ns"] > pick.start_ns) & (chunks["end_ns"] <= pick.end_ns)
    whole = pick.lanes_and_names(stored)
    present = np.isin(chunks["group"], whole["group"].to_numpy())
    if not inside.all() or len(chunks) < len(open_index(job, family).chunks):
        whole = whole.filter(np.isin(whole["group"].to_numpy(), chunks["group"][inside]))
    edges = chunks["group"][~inside & present].tolist()
    parts = (_totalled(rows, group) for group, rows in zip(edges, picked(job, family, pick, edges), strict=True))
    return pa.concat_tables([whole, *(part.cast(whole.schema) for part in parts if len(part))])


def combined(rows: pa.Table, keys: list[str]) -> pa.Table:
    found = rows.unify_dictionaries().group_by(keys, use_threads=False)
    found = found.aggregate([(name, how) for name, (_, _, how) in TOTALS.items()])
    return found.rename_columns([*keys, *TOTALS])


def totals_file(job: RankJob, family: Family) -> Path:
    def write(draft: Path) -> None:
        index = open_index(job, family)
        schema = _totalled(SCHEMA.empty_table(), 0).schema
        parts = [_totalled(index.read(group), group).cast(schema) for group in index.chunks["group"].tolist()]
        pq.write_table(pa.concat_tables([schema.empty_table(), *parts]), draft, compression="zstd")

    return job.settings.cache.publish(job.path(f"totals-{family.kind}"), write)


def _totalled(rows: pa.Table, group: int) -> pa.Table:
    found = rows.group_by(KEYS, use_threads=False).aggregate([(column, how) for column, how, _ in TOTALS.values()])
    return found.rename_columns([*KEYS, *TOTALS]).append_column("group", pa.array(np.full(len(found), group)))


def _load(path: Path) -> pa.Table:
    with pq.ParquetFile(path, read_dictionary=["name"]) as file:
        return file.read(use_threads=False).unify_dictionaries().combine_chunks()
