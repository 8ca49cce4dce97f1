"""Finding slices by name. Hits are counted from each chunk's totals, and only the chunks of a page are read."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from profnb.errors import ProfnbError
from profnb.model.timeline import SLICE
from profnb.query.analysis import analysis
from profnb.query.arguments import one_of
from profnb.query.paging import Page
from profnb.store import Selection, Store, engine
from profnb.store.job import RankJob
from profnb.topics.timeline.lanes import Kinds, Lanes, Tracks
from profnb.topics.timeline.slices import BY_START, by_start
from profnb.topics.timeline.tables.families import FAMILIES, Family
from profnb.topics.timeline.tables.picking import Pick, combined, gathered, picked, totals
from profnb.topics.timeline.tables.stacking import SEGMENT_ROWS

CHUNK_COLUMNS = ["rank", "family", "group", "count", "first_ns", "last_ns"]


@analysis
def search_slices(
    profile: Store,
    text: str,
    *,
    ranks: Selection = None,
    kinds: Kinds = None,
    tracks: Tracks = None,
    start_ns: int | None = None,
    end_ns: int | None = None,
    whole: bool = False,
    match_case: bool = False,
    sort: str = "start_ns",
    ascending: bool = True,
    page: int | None = None,
    page_size: int | None = None,
) -> pd.DataFrame:
    """The slices whose name contains `text`, or is it if `whole`; no character is a wildcard.

    The lanes of steps, layers and overlap count only if they are named. `attrs` has the `total` of hits, their
    count by rank in `counts`, and the `page` served. The n-th hit is `page=n, page_size=1`.

    Columns:
        others: as in the table `slice`.
    """
    lanes = Lanes.of(profile, tracks, ranks, kinds, lambda family: family.searched)
    if not isinstance(text, str) or not text:
        raise ProfnbError(f"text={text!r} names nothing to search for. Give part of a name.")
    hits = Hits(lanes, lanes.pick(start_ns, end_ns, text=text, whole=whole, match_case=match_case))
    return hits.page(sort, ascending, page, page_size)


class Hits:
    """All hits, in order of start and then id. `shifts` has what is added to each rank's times."""

    def __init__(self, lanes: Lanes, pick: Pick, shifts: dict[int, int] | None = None) -> None:
        self.lanes, self.pick, self.shifts = lanes, pick, shifts or {}
        rows = np.concatenate([np.zeros((0, len(CHUNK_COLUMNS)), np.int64), *lanes.each(_chunks, pick, self.shifts)])
        self.chunks = pd.DataFrame(rows, columns=CHUNK_COLUMNS)
        self.counts: dict[int, int] = self.chunks.groupby("rank")["count"].sum().to_dict()
        self.total = sum(self.counts.values())

    def page(self, sort: str, ascending: bool, page: int | None, page_size: int | None) -> pd.DataFrame:
        served = Page.of(self.total, page, page_size)
        if one_of(sort, [column.name for column in SLICE.all_columns], "sort") == "start_ns":
            found = self.run(served.offset if ascending else self.total - served.offset - served.size, served.size)
            found = found if ascending else found[::-1].reset_index(drop=True)
        elif self.total:
            order = [(sort, "ascending" if ascending else "descending"), *BY_START]
            tops = self.lanes.each(_top, self.pick, self.shifts, order, served.offset + served.size)
            found = engine.to_frame(pa.concat_tables(tops).sort_by(order).slice(served.offset, served.size))
        else:
            found = by_start([])
        found.attrs["counts"] = self.counts
        return served.label(found)

    def run(self, offset: int, size: int) -> pd.DataFrame:
        """Hits from `offset`, which counts from 0."""
        if not size:
            return by_start([])
        low, high = self._start_of(offset, "first_ns"), self._start_of(offset + size - 1, "last_ns")
        before, found = self._between(low, high)
        return found.iloc[offset - before : offset - before + size].reset_index(drop=True)

    def position(self, start_ns: int, slice_id: int = -1) -> int:
        """How many hits come before this point."""
        before, found = self._between(start_ns, start_ns)
        return before + int((found["slice_id"] < slice_id).sum())

    def _start_of(self, offset: int, bound: str) -> int:
        """When that hit would start if those of each chunk all started at its `bound`."""
        chunks = self.chunks.sort_values(bound)
        return int(chunks[bound].iloc[chunks["count"].cumsum().searchsorted(offset, "right")])

    def _between(self, low: int, high: int) -> tuple[int, pd.DataFrame]:
        """The number of hits that start before `low`, and those that start from it to `high`."""
        chunks = self.chunks
        wanted = chunks[(chunks["last_ns"] >= low) & (chunks["first_ns"] <= high)][CHUNK_COLUMNS[:3]].to_numpy()
        ranks = sorted(set(wanted[:, 0].tolist()))
        parts = self.lanes.profile.per_rank(_read, self.pick, self.shifts, wanted, ranks=ranks) if ranks else {}
        found = by_start(list(parts.values()))
        first, end = found["start_ns"].searchsorted([low, high + 1])
        return int(chunks["count"][chunks["last_ns"] < low].sum() + first), found.iloc[first:end]


def _chunks(job: RankJob, family: Family, pick: Pick, shifts: dict[int, int]) -> Any:
    rows = _shifted(combined(totals(job, family, pick), ["group"]), shifts.get(job.rank.rank), "first_ns", "last_ns")
    same = np.full((len(rows), 2), [job.rank.rank, list(FAMILIES).index(family.kind)])
    return np.column_stack([same, *(rows[name].to_numpy() for name in CHUNK_COLUMNS[2:])])


def _read(job: RankJob, pick: Pick, shifts: dict[int, int], wanted: Any) -> pa.Table:
    families = list(FAMILIES.values())
    mine = wanted[wanted[:, 0] == job.rank.rank].tolist()
    found = gathered(rows for _, code, group in mine for rows in picked(job, families[code], pick, [group]))
    return _shifted(found, shifts.get(job.rank.rank), "start_ns")


def _top(
    job: RankJob, family: Family, pick: Pick, shifts: dict[int, int], order: list[tuple[str, str]], count: int
) -> pa.Table:
    kept: list[pa.Table] = []
    for rows in picked(job, family, pick):
        kept.append(rows)
        if sum(map(len, kept)) > 2 * count + SEGMENT_ROWS:
            kept = [gathered(kept).sort_by(order).slice(0, count)]
    return _shifted(gathered(kept).sort_by(order).slice(0, count), shifts.get(job.rank.rank), "start_ns")


def _shifted(rows: pa.Table, shift: int | None, *columns: str) -> pa.Table:
    for name in columns if shift else ():
        rows = rows.set_column(rows.schema.get_field_index(name), rows.field(name), pc.add(rows[name], shift))
    return rows
