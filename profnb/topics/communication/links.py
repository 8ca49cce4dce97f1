"""Traffic between ranks, from the transfers inside communication ops. These need profiler level 1."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.model.units import counted
from profnb.query.analysis import analysis, covering, noted
from profnb.query.scope import Scope
from profnb.store import Selection, Store, remembered
from profnb.store.engine import to_frame
from profnb.store.selection import spell
from profnb.topics.communication.collectives.blame import typical
from profnb.topics.communication.groups import missing_ranks
from profnb.topics.communication.transfers import IS_HANDED_OVER, IS_WAIT, PACES, TRAFFIC

SMALL_BYTES = {"SDMA": 16_000_000, "RDMA": 1_000_000}
LATENCY_BOUND_BYTES = 65_536
NOTICEABLE_NS = 100_000
#: A bound on an RDMA link's pace counts as a measurement if it is this near to the best that another rank measured.
NEAR_BEST = 0.1

#: What the profiler summed, in the columns of `TRAFFIC`. It tells neither the number nor the size of the transfers.
SUMMED = """
    SELECT rank, group_name, dst_rank AS peer_place, coalesce(dst_rank = src_rank, false) AS on_chip,
        CASE link WHEN 'RDMA' THEN 'RDMA' WHEN 'ROCE' THEN 'RDMA' WHEN 'UB' THEN 'UB' ELSE 'SDMA' END AS transport,
        CASE link WHEN 'LOCAL' THEN 'ON_CHIP' WHEN 'RDMA' THEN 'ROCE' ELSE link END AS link,
        NULL::BIGINT AS bytes, NULL::BIGINT AS count, sum(bytes)::BIGINT AS total_bytes,
        sum(transit_ns)::BIGINT AS total_ns
    {rows} AND link_summary.bytes > 0 GROUP BY 1, 2, 3, 4, 5, 6"""

#: `sent` with the times of its RDMA transfers, from the `paces` that either end of each link saw.
TIMED = f"""
    WITH seen AS (
        SELECT if(is_sender, rank, peer) AS src_rank, if(is_sender, peer, rank) AS dst_rank, unknown, octave, pace,
            is_sender, is_measured, min(pace) FILTER (is_measured) OVER other_ranks AS best
        FROM paces WINDOW other_ranks AS (
            PARTITION BY octave ORDER BY rank ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE GROUP)),
    links AS (
        SELECT src_rank, dst_rank, unknown, octave, bool_or(is_sender AND is_measured) AS held_up_sender,
            min(pace) FILTER (is_measured OR (is_sender AND abs(pace / best - 1) <= {NEAR_BEST})) AS pace
        FROM seen GROUP BY ALL)
    SELECT s.* REPLACE (coalesce(s.total_ns, (pace * total_bytes)::BIGINT) AS total_ns),
        s.total_ns NOT NULL OR coalesce(held_up_sender, false) AS is_own_time
    FROM sent s LEFT JOIN links l ON s.total_ns IS NULL AND s.src_rank = l.src_rank AND octave = floor(log2(bytes))
        AND s.dst_rank IS NOT DISTINCT FROM l.dst_rank AND s.unknown IS NOT DISTINCT FROM l.unknown"""

RATES = """sum(count)::BIGINT AS count, sum(total_bytes)::BIGINT AS total_bytes, sum(total_ns)::BIGINT AS total_ns,
    sum(t.total_bytes) FILTER (t.total_ns NOT NULL) / nullif(sum(t.total_ns), 0) AS bandwidth_gbps"""

AWAITED = f"""
    SELECT rank, group_name, waits[1].peer AS peer_place, count(*) AS count,
        sum(waits[1].ns - coalesce(waits[2].ns, 0))::BIGINT AS wait_ns
    FROM (SELECT rank, group_name, max({{'ns': ns, 'peer': dst_rank}}, 2) AS waits
        FROM (SELECT rank, op_id, group_name, dst_rank, sum(dur_ns) AS ns FROM tasks
            WHERE {IS_WAIT} AND dst_rank <> src_rank GROUP BY ALL) GROUP BY rank, op_id, group_name)
    GROUP BY ALL"""


def _over_tasks(query: str, scope: Scope, table: str = "comm_task") -> pa.Table:
    tasks = f"FROM {table}"
    if scope.steps is not None:
        tasks += f" SEMI JOIN (SELECT rank, op_id {scope.rows('comm_op')}) USING (rank, op_id)"
    whole = f"WITH tasks AS NOT MATERIALIZED ({tasks}) FROM ({query})"
    return scope.store.arrow(whole, ranks=scope.ranks, by_rank=True)


def _with_global_ranks(store: Store, found: pa.Table) -> pa.Table:
    """Rows with `peer`, the global number of the member at `peer_place`, or else that place as `unknown`."""
    # A group as large as the job, in which every loaded rank has its own number, is the job in its own order.
    named = """
        WITH places AS (SELECT group_name, position, min(rank) AS owner FROM comm_group GROUP BY ALL),
        groups AS (SELECT group_name, any_value(members) AS members,
            bool_and(position = rank) AND max(least_size) = $size AS is_job FROM comm_group GROUP BY ALL)
        SELECT found.*, coalesce(members[peer_place + 1], owner, if(is_job, peer_place, NULL)) AS peer,
            if(peer IS NULL, concat_ws(' of ', 'member ' || peer_place, found.group_name), NULL) AS unknown
        FROM found LEFT JOIN groups USING (group_name)
        LEFT JOIN places ON places.group_name = found.group_name AND position = peer_place"""
    size = missing_ranks(store).attrs["job_size"]
    return store.arrow(named, {"size": size}, tables={"found": found})


def _only_summed(scope: Scope) -> list[int]:
    """The chosen ranks of whose transfers only the profiler's sums are at hand."""
    summed = set(scope.store.ranks_with("link_summary")) - set(scope.store.ranks_with("comm_task"))
    return [rank for rank in scope.ranks if rank in summed]


@remembered
def _traffic(store: Store, ranks: list[int], steps: list[int] | None) -> pd.DataFrame:
    """The transfers of each size on each link, each counted once, on the rank that carried it out.

    `is_own_time` is false where a link may only have been waiting for a slow one before it.
    """
    scope = Scope(store, ranks, steps)
    found = _over_tasks(TRAFFIC, scope, "transfer")
    if summed := _only_summed(scope):
        sums = store.arrow(SUMMED.format(rows=scope.rows("link_summary")), ranks=summed, by_rank=True)
        found = pa.concat_tables([found, sums], promote_options="permissive")
    sent = store.arrow(
        """SELECT rank AS src_rank, if(on_chip, rank, peer) AS dst_rank, if(on_chip, NULL, unknown) AS unknown, on_chip,
            transport, link, bytes, count, total_bytes, total_ns FROM found""",
        tables={"found": _with_global_ranks(store, found)},
    )
    if not sent["total_ns"].null_count:
        return store.query("SELECT *, true AS is_own_time FROM sent", tables={"sent": sent})
    return store.query(TIMED, tables={"sent": sent, "paces": _with_global_ranks(store, _over_tasks(PACES, scope))})


def _over_traffic(scope: Scope, query: str, **params: float) -> pd.DataFrame:
    """A frame's text column without a value has no type."""
    texts = "unknown::VARCHAR AS unknown, link::VARCHAR AS link, transport::VARCHAR AS transport"
    typed = f"WITH traffic AS (SELECT * REPLACE ({texts}) FROM kept) {query}"
    return scope.store.query(typed, params, tables={"kept": _traffic(*scope)})


def _with_limits(frame: pd.DataFrame, scope: Scope, *, uses_sums: bool = False) -> pd.DataFrame:
    """The frame, with notes on the links and ranks that it cannot judge."""
    query = "SELECT count(DISTINCT (src_rank, dst_rank, unknown)) AS links FROM traffic WHERE total_ns IS NULL"
    if untimed := int(_over_traffic(scope, query)["links"].iloc[0]):
        reason = "The end of a transfer between hosts shows only where a loaded rank waited for it."
        noted(frame, f"The time of some or all transfers on {counted(untimed, 'link')} is not recorded. {reason}")
    summed = _only_summed(scope)
    if summed and uses_sums:
        noted(frame, f"For rank {spell(summed, 4)} these are the profiler's own sums, which do not count transfers.")
        known = {*summed, *scope.store.ranks_with("comm_task")}
        lacking = [rank for rank in scope.ranks if rank not in known]
        return noted(frame, f"Rank {spell(lacking, 4)} recorded no transfers." if lacking else "")
    if summed:
        noted(frame, f"Rank {spell(summed, 4)} has only sums of its transfers, without sizes. See link_matrix().")
    return covering(frame, scope.store, scope.ranks, "comm_task", "transfers")


@analysis
@remembered
def link_matrix(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Traffic from rank to rank, one row per pair and kind of link. A rank's copies on its own chip are its diagonal.

    Columns:
        src_rank, dst_rank: global ranks; the second need not be loaded.
        unknown: where the capture does not tell `dst_rank`, its place in its group.
        link, transport: such as `HCCS` and `SDMA`.
        count, total_bytes, total_ns: transfers, their size and their summed time.
        bandwidth_gbps: size over time, in GB/s. Between hosts, the best that the link reached with packets of each
            size; missing where no transfer's end is recorded.
    """
    scope = Scope.of(profile, ranks, steps)
    query = f"SELECT src_rank, dst_rank, unknown, link, transport, {RATES} FROM traffic t GROUP BY ALL ORDER BY ALL"
    return _with_limits(_over_traffic(scope, query), scope, uses_sums=True)


@analysis
@remembered
def packet_sizes(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Transfers between chips by their size, one row per kind of link and size.

    Columns:
        transport, link, bytes: the key.
        count, total_bytes, total_ns, bandwidth_gbps: as in `link_matrix`.
        is_small: below 16 MB for SDMA or 1 MB for RDMA, which is too little to fill the link.
    """
    scope = Scope.of(profile, ranks, steps)
    query = f"""
        SELECT transport, link, bytes, {RATES}, bytes < if({IS_HANDED_OVER}, $RDMA, $SDMA) AS is_small
        FROM traffic t WHERE NOT on_chip AND bytes NOT NULL GROUP BY transport, link, bytes ORDER BY 1, 2, 3"""
    return _with_limits(_over_traffic(scope, query, **SMALL_BYTES), scope)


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
    scope = Scope.of(profile, ranks, steps)
    query = f"""
        SELECT *, dense_rank() OVER (ORDER BY link, octave) - 1 AS class FROM (
            SELECT src_rank, dst_rank, unknown, link, floor(log2(bytes)) AS octave, {RATES},
                bool_or(is_own_time) AS is_own_time
            FROM traffic t WHERE NOT on_chip AND bytes >= {LATENCY_BOUND_BYTES} AND t.total_ns > 0
            GROUP BY 1, 2, 3, 4, 5 QUALIFY count(*) OVER (PARTITION BY link, octave) > 1)"""
    rows = _over_traffic(scope, query)
    pace = (rows["total_ns"] / rows["total_bytes"]).to_numpy()
    rows["usual_ns"] = typical(rows["class"].to_numpy(np.int64), pace, upper=False) * rows["total_bytes"]
    query = f"""
        SELECT * EXCLUDE (usual_ns), total_bytes / usual_ns AS typical_gbps, (total_ns - usual_ns)::BIGINT AS lost_ns
        FROM (SELECT src_rank, dst_rank, unknown::VARCHAR AS unknown, link::VARCHAR AS link, {RATES},
            sum(usual_ns) AS usual_ns FROM links t GROUP BY 1, 2, 3, 4 HAVING bool_or(is_own_time))
        WHERE usual_ns < $below * total_ns AND lost_ns >= {NOTICEABLE_NS} ORDER BY lost_ns DESC, 1, 2, 3, 4"""
    return _with_limits(profile.query(query, {"below": below}, tables={"links": rows}), scope)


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
    scope = Scope.of(profile, ranks, steps)
    found = _with_global_ranks(profile, _over_tasks(AWAITED, scope))
    frame = to_frame(found).rename(columns={"peer": "awaited_rank"})
    frame = frame.groupby(["rank", "awaited_rank", "unknown"], dropna=False, as_index=False)[["count", "wait_ns"]].sum()
    frame["is_loaded"] = frame["awaited_rank"].isin(profile.pick_ranks(None)).astype(bool)
    frame = frame.sort_values("wait_ns", ascending=False, kind="stable", ignore_index=True)
    return covering(frame, profile, scope.ranks, "comm_task", "transfers")
