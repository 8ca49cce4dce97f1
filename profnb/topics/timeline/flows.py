"""The arrows between slices."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from profnb.model.sqltext import integers
from profnb.query.analysis import analysis
from profnb.query.arguments import one_of
from profnb.store import Selection, Store, engine
from profnb.store.job import RankJob
from profnb.topics.timeline.detail import Facts, slice_detail, slice_rows
from profnb.topics.timeline.lanes import Kinds, Lanes, listed
from profnb.topics.timeline.tables.flows import KINDS

COLUMNS = "rank, kind, from_slice_id, to_slice_id, from_ns, to_ns, connection_id"
CROSSING = "least(from_ns, to_ns) <= $last AND greatest(from_ns, to_ns) >= $first"
BY_TIME = ("from_ns", "to_ns", "from_slice_id", "to_slice_id")
ORDER = f"ORDER BY {', '.join(BY_TIME)}"


class Chain(NamedTuple):
    """Slices, the arrows between them as pairs of ids, and how many more there are."""

    rows: list[Facts]
    arrows: list[tuple[int, int]]
    left_out: int


@analysis
def flows(
    profile: Store,
    ranks: Selection = None,
    kinds: Kinds = None,
    start_ns: int | None = None,
    end_ns: int | None = None,
    *,
    slice_id: int | None = None,
) -> pd.DataFrame:
    """The arrows that cross a window, as rows of the `flow` table; with `slice_id`, those of that slice's launch.

    Kinds:
        async_npu: a framework op to its kernel or communication op.
        HostToDevice: a launch call of the runtime (CANN, CUDA or HIP) to the same.
        async_task_queue: an enqueue to its dequeue.
        fwdbwd: a forward op to its backward op.
        MsTx: a marker to its task on the device.
        HostToTask: a runtime call to a copy, an event or another task that computes nothing.

    Columns:
        others: as in the table `flow`.
    """
    chosen = list(KINDS) if kinds is None else [one_of(kind, KINDS, "kinds") for kind in listed(kinds)]
    pick = Lanes.of(profile, None, ranks, None).pick(start_ns, end_ns)
    params = {"kinds": chosen, "first": pick.start_ns, "last": pick.end_ns}
    where = f"list_contains($kinds::VARCHAR[], kind) AND {CROSSING}"
    if slice_id is None:
        return profile.query(f"SELECT {COLUMNS} FROM flow WHERE {where} {ORDER}", params, ranks=ranks)
    linked = {"linked": flows_of(profile, slice_detail(profile, slice_id))}
    return engine.to_frame(profile.arrow(f"FROM linked WHERE {where} {ORDER}", params, tables=linked))


def flows_of(profile: Store, detail: Facts) -> pa.Table:
    connections = detail.get("connection_ids", [detail["connection_id"]] if "connection_id" in detail else [])
    return profile.per_rank(_with_connections, connections, ranks=detail["rank"])[detail["rank"]]


def _with_connections(job: RankJob, connections: list[int]) -> pa.Table:
    arrows = job.arrow(f"SELECT {COLUMNS} FROM flow WHERE connection_id IN ({integers(connections)})")
    return arrows.sort_by([(name, "ascending") for name in BY_TIME])


def chain(profile: Store, detail: Facts, limit: int) -> Chain:
    """The slices of a slice's launch by start, and the arrows op → launch → task between them.

    A launch of many tasks shows the first `limit`; a task shows only the way to itself.
    """
    own, rank = detail["slice_id"], detail["rank"]
    arrows = flows_of(profile, detail).to_pylist() if detail.keys() & {"connection_id", "connection_ids"} else []
    reaching = {arrow["connection_id"] for arrow in arrows if arrow["to_slice_id"] == own}
    arrows = [arrow for arrow in arrows if arrow["to_slice_id"] == own or arrow["connection_id"] not in reaching]
    starts = _starts(arrows)
    others = sorted(starts.keys() - {own}, key=lambda id_: (starts[id_], id_))
    rows = profile.per_rank(slice_rows, {id_: starts[id_] for id_ in others[:limit]}, ranks=rank)[rank]
    rows = sorted([detail, *rows], key=lambda row: (row["start_ns"], row["slice_id"]))
    kept = {row["slice_id"] for row in rows}
    pairs = [pair for pair in _by_way_of_launches(arrows) if kept.issuperset(pair)]
    return Chain(rows, pairs, max(0, len(others) - limit))


def _by_way_of_launches(arrows: list[Facts]) -> list[tuple[int, int]]:
    """Pairs of slices, in which a framework op leads to its launch, not straight to the device."""
    launches = {a["connection_id"]: a["from_slice_id"] for a in arrows if a["kind"].startswith("HostTo")}
    pairs = []
    for arrow in arrows:
        end = arrow["to_slice_id"]
        if arrow["kind"] == "async_npu":
            end = launches.get(arrow["connection_id"], end)
        pairs.append((arrow["from_slice_id"], end))
    return list(dict.fromkeys(pairs))


def arrows_in(profile: Store, rank: int, kind: str, window: tuple[int, int], limit: int) -> Chain:
    """A kind's arrows that cross a window. If there are more than `limit`, all are left out."""
    return profile.per_rank(_arrows_in, kind, window, limit, ranks=rank)[rank]


def _arrows_in(job: RankJob, kind: str, window: tuple[int, int], limit: int) -> Chain:
    rows = f"FROM flow WHERE kind = $kind AND {CROSSING}"
    params = {"kind": kind, "first": window[0], "last": window[1]}
    count = job.rows(f"SELECT count(*) {rows}", **params)[0][0]
    if count > limit:
        return Chain([], [], count)
    arrows = job.arrow(f"SELECT {COLUMNS} {rows}", **params).to_pylist()
    return Chain(slice_rows(job, _starts(arrows)), [(a["from_slice_id"], a["to_slice_id"]) for a in arrows], 0)


def _starts(arrows: list[Facts]) -> dict[int, int]:
    return {arrow[f"{end}_slice_id"]: arrow[f"{end}_ns"] for arrow in arrows for end in ("from", "to")}
