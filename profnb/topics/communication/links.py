"""Traffic between ranks, from the transfers inside communication ops. These need profiler level 1."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.errors import ProfnbError
from profnb.query.analysis import analysis
from profnb.query.scope import Scope
from profnb.store import Selection, Store, remembered
from profnb.topics.communication.collectives.blame import typical
from profnb.topics.communication.groups import missing_ranks

SMALL_BYTES = {"SDMA": 16_000_000, "RDMA": 1_000_000}
LATENCY_BOUND_BYTES = 65_536
NOTICEABLE_NS = 100_000
IS_PAYLOAD = "bytes > 0 AND coalesce(rdma_type, '') NOT LIKE '%NOTIFY' AND coalesce(task_type, '') NOT ILIKE 'notify%'"
IS_WAIT = "task_type ILIKE 'notify_wait'"

#: An RDMA task only hands its data to the network card: a batch of them lasts until the plane's next wait has ended.
TRANSFERS = f"""
    SELECT rank, group_name, src_rank, coalesce(dst_rank, src_rank) AS dst_rank, transport,
        coalesce(link, transport) AS link, bytes, dur_ns
    FROM tasks WHERE {IS_PAYLOAD} AND transport IS DISTINCT FROM 'RDMA'
    UNION ALL
    SELECT sent.rank, group_name, src_rank, dst_rank, transport, coalesce(link, transport), bytes,
        if(done IS NULL, dur_ns, ((done - min(start_ns) OVER batch) * (bytes / sum(bytes) OVER batch))::BIGINT)
    FROM (FROM tasks WHERE {IS_PAYLOAD} AND transport = 'RDMA') sent
    ASOF LEFT JOIN (SELECT rank, op_id, coalesce(plane, -1) AS lane, start_ns AS asked, start_ns + dur_ns AS done
        FROM tasks WHERE {IS_WAIT} AND op_id IN (SELECT op_id FROM tasks WHERE transport = 'RDMA')) w
        ON sent.rank = w.rank AND sent.op_id = w.op_id AND coalesce(sent.plane, -1) = w.lane AND sent.start_ns <= asked
    WINDOW batch AS (PARTITION BY sent.rank, sent.op_id, lane, done)"""

TRAFFIC = f"""SELECT rank, group_name, src_rank, dst_rank, transport, link, bytes, count(*) AS count,
    sum(dur_ns)::BIGINT AS total_ns FROM ({TRANSFERS}) GROUP BY ALL"""

AWAITED = f"""
    SELECT rank, group_name, waits[1].peer AS dst_rank, count(*) AS count,
        sum(waits[1].ns - coalesce(waits[2].ns, 0))::BIGINT AS wait_ns
    FROM (SELECT rank, group_name, max({{'ns': ns, 'peer': dst_rank}}, 2) AS waits
        FROM (SELECT rank, op_id, group_name, dst_rank, sum(dur_ns) AS ns FROM tasks
            WHERE {IS_WAIT} AND dst_rank <> src_rank GROUP BY ALL) GROUP BY rank, op_id, group_name)
    GROUP BY ALL"""


def _over_tasks(query: str, scope: Scope) -> str:
    tasks = "FROM comm_task"
    if scope.steps is not None:
        tasks += f" SEMI JOIN (SELECT rank, op_id {scope.rows('comm_op')}) USING (rank, op_id)"
    return f"WITH tasks AS NOT MATERIALIZED ({tasks}) {query}"


def _with_global_ranks(profile: Store, query: str, ranks: Selection, steps: Selection) -> pd.DataFrame:
    """A query's rows from each rank, with `peer`, the global number of `dst_rank`, or else its place as `unknown`."""
    scope = Scope.of(profile, ranks, steps)
    found = profile.arrow(_over_tasks(query, scope), ranks=scope.ranks, by_rank=True)
    # A group as large as the job, in which every loaded rank has its own number, is the job in its own order.
    named = """
        WITH places AS (SELECT group_name, position, min(rank) AS owner FROM comm_group GROUP BY ALL),
        groups AS (SELECT group_name, any_value(members) AS members,
            bool_and(position = rank) AND max(least_size) = $size AS is_job FROM comm_group GROUP BY ALL)
        SELECT found.*, coalesce(members[dst_rank + 1], owner, if(is_job, dst_rank, NULL)) AS peer,
            if(peer IS NULL, concat_ws(' of ', 'member ' || dst_rank, found.group_name), NULL) AS unknown
        FROM found LEFT JOIN groups USING (group_name)
        LEFT JOIN places ON places.group_name = found.group_name AND position = dst_rank"""
    size = missing_ranks(profile).attrs["job_size"]
    return profile.query(named, {"size": size}, tables={"found": found})


@remembered
def traffic(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """The transfers of each size on each link. Each is counted once, on the rank that carried it out."""
    frame = _with_global_ranks(profile, TRAFFIC, ranks, steps)
    on_chip = (frame["src_rank"] == frame["dst_rank"]).fillna(False).astype(bool)
    return frame.assign(
        src_rank=frame["rank"],
        dst_rank=frame["peer"].astype("Int64").mask(on_chip, frame["rank"]),
        unknown=frame["unknown"].mask(on_chip),
        on_chip=on_chip,
    ).drop(columns=["rank", "peer"])


def _over_traffic(profile: Store, query: str, ranks: Selection, steps: Selection, **params: float) -> pd.DataFrame:
    return profile.query(query, params, tables={"traffic": traffic(profile, ranks, steps)})


@analysis
@remembered
def link_matrix(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Traffic from rank to rank, one row per pair and kind of link. A rank's copies on its own chip are its diagonal.

    Columns:
        src_rank, dst_rank: global ranks; the second need not be loaded.
        unknown: where the capture does not tell `dst_rank`, its place in its group.
        link, transport: such as `HCCS` and `SDMA`.
        count, total_bytes, total_ns: transfers, their size and their summed time.
        bandwidth_gbps: size over time, in GB/s.
    """
    query = """
        SELECT src_rank, dst_rank, unknown::VARCHAR AS unknown, link::VARCHAR AS link, transport::VARCHAR AS transport,
            sum(count) AS count, sum(bytes * count) AS total_bytes, sum(total_ns) AS total_ns,
            total_bytes / nullif(sum(total_ns), 0) AS bandwidth_gbps
        FROM traffic GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5"""
    return _over_traffic(profile, query, ranks, steps)


@analysis
@remembered
def packet_sizes(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Transfers between chips by their size, one row per kind of link and size.

    Columns:
        transport, link, bytes: the key.
        count, total_bytes, total_ns, bandwidth_gbps: as in `link_matrix`.
        is_small: below 16 MB for SDMA or 1 MB for RDMA, which is too little to fill the link.
    """
    query = """
        SELECT transport::VARCHAR AS transport, link::VARCHAR AS link, bytes, sum(count) AS count,
            sum(bytes * count) AS total_bytes, sum(total_ns) AS total_ns,
            total_bytes / nullif(sum(total_ns), 0) AS bandwidth_gbps,
            bytes < if(any_value(transport)::VARCHAR = 'RDMA', $RDMA, $SDMA) AS is_small
        FROM traffic WHERE NOT on_chip GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"""
    return _over_traffic(profile, query, ranks, steps, **SMALL_BYTES)


@analysis
@remembered
def slow_links(profile: Store, ranks: Selection = None, steps: Selection = None, *, below: float = 0.7) -> pd.DataFrame:
    """Links that reach less than `below` of what others of their kind do with packets of like size, worst first.

    Columns:
        src_rank, dst_rank, unknown, link, count, total_bytes, total_ns, bandwidth_gbps: as in `link_matrix`, for
            packets of 64 KiB and more.
        typical_gbps: what the median other link would have reached with the same packets.
        lost_ns: the extra time.
    """

    if not (isinstance(below, int | float) and 0 < below <= 1):
        raise ProfnbError(f"below={below!r} is out of range. Give a share above 0 and up to 1, such as 0.7.")
    query = f"""
        SELECT *, dense_rank() OVER (ORDER BY link, octave) - 1 AS class FROM (
            SELECT src_rank, dst_rank, unknown::VARCHAR AS unknown, link::VARCHAR AS link,
                floor(log2(bytes)) AS octave, sum(count) AS count, sum(bytes * count) AS total_bytes,
                sum(total_ns) AS total_ns
            FROM traffic WHERE NOT on_chip AND bytes >= {LATENCY_BOUND_BYTES} AND total_ns > 0 GROUP BY 1, 2, 3, 4, 5
            QUALIFY count(*) OVER (PARTITION BY link::VARCHAR, octave) > 1)"""
    rows = _over_traffic(profile, query, ranks, steps)
    pace = (rows["total_ns"] / rows["total_bytes"]).to_numpy()
    rows["usual_ns"] = typical(rows["class"].to_numpy(np.int64), pace, upper=False) * rows["total_bytes"]
    query = f"""
        SELECT * EXCLUDE (usual_ns), total_bytes / total_ns AS bandwidth_gbps, total_bytes / usual_ns AS typical_gbps,
            (total_ns - usual_ns)::BIGINT AS lost_ns
        FROM (SELECT src_rank, dst_rank, unknown::VARCHAR AS unknown, link::VARCHAR AS link, sum(count) AS count,
            sum(total_bytes) AS total_bytes, sum(total_ns) AS total_ns, sum(usual_ns) AS usual_ns
            FROM links GROUP BY 1, 2, 3, 4)
        WHERE usual_ns < $below * total_ns AND lost_ns >= {NOTICEABLE_NS} ORDER BY lost_ns DESC, 1, 2, 3, 4"""
    return profile.query(query, {"below": below}, tables={"links": rows})


@analysis
@remembered
def awaited_ranks(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Whose signal each rank waited for longest inside its ops. This can name a rank that is not loaded.

    In a ring or tree a rank hears only from its neighbours, who may be passing a delay on.

    Columns:
        rank, awaited_rank, unknown: who waited for whom; `unknown` is as in `link_matrix`.
        count: ops in which that rank was awaited longest.
        wait_ns: how much longer than the next peer.
        is_loaded: whether the profile has that rank.
    """
    frame = _with_global_ranks(profile, AWAITED, ranks, steps).rename(columns={"peer": "awaited_rank"})
    frame = frame.groupby(["rank", "awaited_rank", "unknown"], dropna=False, as_index=False)[["count", "wait_ns"]].sum()
    frame["is_loaded"] = frame["awaited_rank"].isin(profile.pick_ranks(None)).astype(bool)
    return frame.sort_values("wait_ns", ascending=False, kind="stable", ignore_index=True)
