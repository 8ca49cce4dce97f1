"""The critical path: the chain of work and waits that decides how long a step takes."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from profnb.query.analysis import analysis, noted
from profnb.query.arguments import one_of
from profnb.query.place import Place
from profnb.store import Selection, Store, remembered
from profnb.topics.replay.replay import Replay
from profnb.topics.replay.stretches import ABSENT, stretches

#: A host's stretch is looked into from this part of its step on.
NOTABLE_SHARE = 0.01
GROUPINGS = {
    "kind": ["kind"],
    "operator": ["kind", "operator"],
    "block": ["kind", "block"],
    "rank": ["rank", "kind"],
}


@analysis
@remembered
def critical_path(store: Store, steps: Selection = None) -> pd.DataFrame:
    """The chain of work and waits, through hosts, streams and ranks, that decides each step's length.

    One row for each stretch, in order. A step's stretches are contiguous, and only shortening one of them can shorten
    the step. A long capture is judged on a sample of its steps, which the notes state.

    Columns:
        step, rank: where the stretch lies.
        kind: `compute`, `communication` (transfer, not the wait for a loaded rank), `copy`, `host` (the device waits
            for the host's work) or `idle` (nothing that is recorded holds the device up).
        name: the kernel or op. For `host` and `idle`, the main cause.
        start_ns, dur_ns: when, on the clock of the lowest rank.
        op_type, core, input_shapes, block: as in the tables `kernel` and `comm_op`.
        cause: of a `host`, `idle` or `copy` stretch, as `what_if(idle=...)` names it.
        host_op: of a long `host` stretch, the innermost op or Python call that takes at least half of it.
        task_id, op_id: the kernel or copy, or the communication op.
        offset_ns: what was added to this rank's own times.
    """
    replay = Replay.of(store, steps)
    path = stretches(replay).drop(columns="row")
    path.insert(path.columns.get_loc("task_id"), "host_op", _host_ops(store, path))
    path.attrs["steps_in_all"] = replay.steps_in_all
    return noted(path, *replay.notes)


def _host_ops(store: Store, path: pd.DataFrame) -> pd.Series:
    is_long = path["dur_ns"] >= NOTABLE_SHARE * path.groupby("step")["dur_ns"].transform("sum")
    long = path[is_long & (path["kind"] == "host")]
    if long.empty:
        return pd.Series(None, path.index, object)
    start = long["start_ns"] - long["offset_ns"]
    ranges = long[["rank"]].assign(since=start, until=start + long["dur_ns"]).reset_index(names="stretch")
    query = """
        SELECT stretch, arg_min(name, (dur_ns, name)) AS name FROM ranges JOIN host_op USING (rank)
        WHERE dur_ns >= $shortest AND kind <> 'queue' AND name NOT LIKE 'ProfilerStep#%'
            AND start_ns < until AND start_ns + dur_ns > since
            AND 2 * (least(start_ns + dur_ns, until) - greatest(start_ns, since)) >= until - since
        GROUP BY stretch"""
    params = {"shortest": int(long["dur_ns"].min()) // 2}
    found = store.query(query, params, ranks=long["rank"].unique().tolist(), tables={"ranges": ranges})
    return found.set_index("stretch")["name"].reindex(path.index)


@analysis
def critical_time(store: Store, by: str = "operator", steps: Selection = None) -> pd.DataFrame:
    """The critical path summed by `kind`, `operator`, `block` or `rank`, largest first.

    Columns:
        kind, rank, block: as in `critical_path`.
        operator: the type of a kernel or communication op, or else the stretch's name.
        count: stretches in a step.
        path_ns: their time in a step, on average.
        share: that as a part of the step.
    """
    keys = GROUPINGS[one_of(by, GROUPINGS, "by")]
    path = critical_path(store, steps)
    return noted(summed(path, keys), *path.attrs["notes"])


def with_operator(path: pd.DataFrame) -> pd.DataFrame:
    has_type = path["op_type"].notna() & (path["name"] != ABSENT)
    return path.assign(operator=path["op_type"].where(has_type, path["name"]))


def summed(path: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Stretches by some of their columns, or by `operator`: `count` and `path_ns` for each step, and `share`."""
    path = with_operator(path)
    steps = max(path["step"].nunique(), 1)
    sums = path.groupby(list(keys), dropna=False)["dur_ns"].agg(count="size", path_ns="sum").reset_index()
    sums["share"] = sums["path_ns"] / max(int(path["dur_ns"].sum()), 1)
    sums["count"] /= steps
    sums["path_ns"] = (sums["path_ns"] / steps).round().astype("int64")
    return sums.sort_values("path_ns", ascending=False, kind="stable", ignore_index=True)


def time_on_path(
    store: Store, table: str, keys: Sequence[str], ranks: Selection = None, steps: Selection = None
) -> pd.DataFrame:
    """For groups of `kernel` or `comm_op` rows by any of that table's columns: `keys` and `path_ns`.

    `path_ns` is summed over the chosen ranks and steps, like an operator table's `total_ns`; a sample of steps is
    scaled up to all of them. Groups that are never on the path have no row.
    """
    key, kind = ("task_id", "compute") if table == "kernel" else ("op_id", "communication")
    path = critical_path(store, steps)
    on_path = path.loc[path["kind"] == kind, ["rank", key, "dur_ns"]].rename(columns={"dur_ns": "path_ns"})
    scale = path.attrs["steps_in_all"] / max(path["step"].nunique(), 1)
    query = f"""SELECT {", ".join(keys)}, (sum(path_ns) * $scale)::BIGINT AS path_ns
        FROM {table} JOIN on_path USING (rank, {key}) GROUP BY ALL"""
    return store.query(query, {"scale": scale}, ranks=ranks, tables={"on_path": on_path})


def places(path: pd.DataFrame) -> list[Place]:
    """Rows of `critical_path` as places, each on its rank's own clock."""
    rows = path.assign(start_ns=path["start_ns"] - path["offset_ns"]).to_dict("records")
    return [Place.of(row)._replace(table="task") if row["kind"] == "copy" else Place.of(row) for row in rows]
