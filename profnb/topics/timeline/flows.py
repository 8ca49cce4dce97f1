"""The arrows between slices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.model.sqltext import integers
from profnb.query.analysis import analysis
from profnb.query.arguments import one_of
from profnb.store import Selection, Store, engine
from profnb.topics.timeline.detail import Facts, slice_detail, slice_rows
from profnb.topics.timeline.lanes import Kinds, Lanes, listed
from profnb.topics.timeline.tables.flows import KINDS

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from profnb.store.job import RankJob

COLUMNS = "rank, kind, from_slice_id, to_slice_id, from_ns, to_ns, connection_id"
CROSSING = "least(from_ns, to_ns) <= $last AND greatest(from_ns, to_ns) >= $first"
BY_TIME = ("from_ns", "to_ns", "from_slice_id", "to_slice_id")
ORDER = f"ORDER BY {', '.join(BY_TIME)}"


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
        HostToDevice: a CANN launch to the same.
        async_task_queue: an enqueue to its dequeue.
        fwdbwd: a forward op to its backward op.
        MsTx: an MSTX event to its task on the device.
        HostToTask: a CANN call to a copy, an event or another task that computes nothing.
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


def chain(profile: Store, detail: Facts, limit: int) -> tuple[list[Facts], list[tuple[int, int]], int]:
    """The slices of a slice's launch by start, the arrows op → launch → task between them, and how many are left out.

    A launch of many tasks shows the first `limit`; a task shows only the way to itself.
    """
    own = detail["slice_id"]
    arrows = flows_of(profile, detail).to_pylist() if detail.keys() & {"connection_id", "connection_ids"} else []
    if any(own == arrow["to_slice_id"] for arrow in arrows):
        reached = {arrow["connection_id"] for arrow in arrows if own == arrow["to_slice_id"]}
        arrows = [a for a in arrows if own == a["to_slice_id"] or a["connection_id"] not in reached]
    launches = {a["connection_id"]: a["from_slice_id"] for a in arrows if a["kind"].startswith("HostTo")}
    starts = _starts(arrows)
    pairs = dict.fromkeys(
        (a["from_slice_id"], launches.get(a["connection_id"], a["to_slice_id"]) if via_launch else a["to_slice_id"])
        for a in arrows
        for via_launch in [a["kind"] == "async_npu"]
    )
    shown = sorted(starts.keys() - {own}, key=lambda id_: (starts[id_], id_))
    rows = profile.per_rank(slice_rows, {id_: starts[id_] for id_ in shown[:limit]}, ranks=detail["rank"])[
        detail["rank"]
    ]
    rows = sorted([detail, *rows], key=lambda row: (row["start_ns"], row["slice_id"]))
    kept = {row["slice_id"] for row in rows}
    return rows, [pair for pair in pairs if kept.issuperset(pair)], max(0, len(shown) - limit)


def arrows_in(
    profile: Store, rank: int, kind: str, window: list[int], limit: int
) -> tuple[int, list[Facts], list[tuple[int, int]]]:
    """The number of a kind's arrows that cross a window and, if at most `limit`, their slices and pairs of ids."""

    def read(job: RankJob) -> tuple[int, list[Facts], list[tuple[int, int]]]:
        rows, params = f"FROM flow WHERE kind = $kind AND {CROSSING}", {"first": window[0], "last": window[1]}
        count = job.rows(f"SELECT count(*) {rows}", kind=kind, **params)[0][0]
        arrows = job.arrow(f"SELECT {COLUMNS} {rows}", kind=kind, **params).to_pylist() if count <= limit else []
        return count, slice_rows(job, _starts(arrows)), [(a["from_slice_id"], a["to_slice_id"]) for a in arrows]

    return profile.per_rank(read, ranks=rank)[rank]


def _starts(arrows: list[Facts]) -> dict[int, int]:
    return {arrow[f"{end}_slice_id"]: arrow[f"{end}_ns"] for arrow in arrows for end in ("from", "to")}
