"""The statistics of a time range."""

from __future__ import annotations

import pandas as pd
import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.query.analysis import analysis
from profnb.query.arguments import whole
from profnb.store import Selection, Store, engine
from profnb.store.job import RankJob
from profnb.topics.timeline.lanes import Kinds, Lanes, Tracks, listed
from profnb.topics.timeline.tables.families import FAMILIES, Family
from profnb.topics.timeline.tables.picking import TOTALS, Pick, combined, totals

COLUMNS = ["name", "kind", "derived", "count", "total_ns", "self_ns", "mean_ns", "min_ns", "max_ns"]


@analysis
def range_stats(
    profile: Store,
    start_ns: int | None = None,
    end_ns: int | None = None,
    tracks: Tracks = None,
    *,
    ranks: Selection = None,
    kinds: Kinds = None,
    depths: tuple[int, int] | None = None,
) -> pd.DataFrame:
    """The slices that touch a range, by name and kind of lane. Durations are not clipped to the range.

    `depths` is the first and last row to count. Derived lanes (steps, layers, planes, overlap) repeat the time of other
    lanes: they count only if `tracks` or `kinds` names them, and their rows come last.

    Columns:
        name, kind: the key.
        derived: whether that kind of lane is derived.
        count, total_ns, mean_ns, min_ns, max_ns: of the wall durations.
        self_ns: the total less the time of the slices directly inside.
    """
    lanes = Lanes.of(profile, tracks, ranks, kinds, lambda family: not family.derived)
    band = None if depths is None else tuple(whole(depth, "depths", 0) for depth in listed(depths))
    if band is not None and len(band) != 2:
        raise ProfnbError(f"depths={depths!r} is not a band. Give the first and last row, such as (0, 2).")
    hosts = None if tracks is not None else set(profile.host_ranks(lanes.ranks))
    return pooled(lanes.each(_totals_once, hosts, lanes.pick(start_ns, end_ns, depths=band)))


def _totals_once(job: RankJob, family: Family, hosts: set[int] | None, pick: Pick) -> pa.Table:
    """Each device of a shared file shows the same host lanes."""
    is_copy = family.section == "Host" and hosts is not None and job.rank.rank not in hosts
    return range_totals(job, family, pick).slice(0, 0 if is_copy else None)


def range_totals(job: RankJob, family: Family, pick: Pick) -> pa.Table:
    rows = combined(totals(job, family, pick), ["name"])
    rows = rows.set_column(0, "name", rows["name"].cast(pa.string()))
    return rows.append_column("kind", pa.repeat(family.kind, len(rows)))


def pooled(parts: list[pa.Table]) -> pd.DataFrame:
    empty = pa.schema([("name", pa.string()), *((name, pa.int64()) for name in TOTALS), ("kind", pa.string())])
    frame = engine.to_frame(combined(pa.concat_tables(parts or [empty.empty_table()]), ["name", "kind"]))
    frame["derived"] = frame["kind"].isin([kind for kind, family in FAMILIES.items() if family.derived])
    frame["mean_ns"] = frame["total_ns"] / frame["count"]
    order = {"derived": True, "total_ns": False, "name": True, "kind": True}
    return frame.sort_values(list(order), ascending=list(order.values()), ignore_index=True)[COLUMNS]
