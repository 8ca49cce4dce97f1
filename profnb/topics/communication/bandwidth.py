"""How fast collectives move their data."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from profnb.formats.communicating import KIND
from profnb.query.analysis import analysis
from profnb.query.arguments import group_names
from profnb.query.scope import among
from profnb.store import Selection, Store, remembered
from profnb.topics.communication.groups import DESCRIBED_OPS, OP_STEPS, missing_ranks
from profnb.topics.communication.waiting import over_matched

KEYS = {"type": "op_type", "size": "bytes", "dimension": "dimension", "group": "group_name"}
#: An op's size: the first number in a type's name is its bits, as in FP16, BFP16 or FP8E4M3.
BYTES = r"TRY_CAST(count::HUGEINT * TRY_CAST(regexp_extract(data_type, '\d+') AS INT) // 8 AS BIGINT)"
#: The bytes that cross each rank's link for each byte that an op counts, in a group of `n`.
BUS_FACTOR = f"""CASE WHEN {KIND} = 'allreduce' THEN 2 * (n - 1) / n WHEN {KIND} IN ('allgather', 'reducescatter')
    THEN n - 1 WHEN {KIND} IN ('broadcast', 'reduce', 'send', 'receive') THEN 1 END"""
#: Where sizes come from the profiler's summary, so does the time that goes with them.
TRANSITS = """(SELECT rank, name, group_name, max(transit_ns) AS transit_ns FROM transit_summary WHERE transit_ns > 0
    GROUP BY ALL)"""


def timed_ops(profile: Store, steps: Selection) -> str:
    """SQL for `over_matched`: each op of these steps with its `collective`, `bytes`, `wait_ns` and `transfer_ns`."""
    return f"""(
        SELECT o.*, step, collective, role, ranks, {BYTES} AS bytes, wait_ns, o.dur_ns - wait_ns AS transfer_ns
        FROM {DESCRIBED_OPS} o JOIN matched USING (rank, op_id) JOIN {OP_STEPS} USING (rank, op_id)
        WHERE {among("step", profile.pick_steps(steps))})"""


@analysis
@remembered
def comm_bandwidth(
    profile: Store,
    by: str | Sequence[str] = ("type", "size", "dimension"),
    ranks: Selection = None,
    steps: Selection = None,
) -> pd.DataFrame:
    """Bandwidth by some of `type`, `size`, `dimension` and `group`, most transfer time first. Waiting is left out.

    Columns:
        op_type, bytes, dimension, group_name: the chosen keys. `bytes` is an op's count times its element size or,
            where only the profiler's summary tells, what a rank moved in it.
        count, total_bytes: collectives, each counted once however many ranks took part.
        transfer_ns, wait_ns: their transfer time, and the mean waiting of their ranks.
        bandwidth_gbps, best_gbps: bytes over transfer time in GB/s, of all and of the fastest.
        bus_gbps: the rate on each rank's link, which compares across types and group sizes. Missing where the
            group's size is not known.
    """
    keys = ", ".join(KEYS[name] for name in group_names(by, KEYS))
    is_complete = missing_ranks(profile).empty  # then the ranks that took part are the whole group
    query = f"""
        WITH once AS (
            SELECT max(op_type) AS op_type, coalesce(max(bytes), max(moved_bytes)) AS bytes, max(bytes) AS counted,
                min(dimension) AS dimension,
                min(group_name) AS group_name,
                coalesce(max(exact_size), if({is_complete}, max(ranks), NULL)) AS n,
                max(moved_bytes) AS moved,
                min(transfer_ns) AS moving_ns, if(counted IS NULL, max(transit_ns), NULL) AS summed_ns,
                avg(wait_ns) AS waiting_ns
            FROM {timed_ops(profile, steps)} LEFT JOIN {TRANSITS} USING (rank, name, group_name) GROUP BY collective)
        SELECT {keys}, count(*) AS count, sum(bytes) AS total_bytes, sum(moving_ns) AS transfer_ns,
            sum(waiting_ns)::BIGINT AS wait_ns,
            total_bytes / nullif(sum(rate_ns) FILTER (bytes NOT NULL), 0) AS bandwidth_gbps,
            max(bytes / nullif(rate_ns, 0)) AS best_gbps,
            sum(bus_bytes) / nullif(sum(rate_ns) FILTER (bus_bytes NOT NULL), 0) AS bus_gbps
        FROM (SELECT *, coalesce(summed_ns, moving_ns) AS rate_ns,
            coalesce(nullif(counted * {BUS_FACTOR}, 0), moved) AS bus_bytes FROM once)
        GROUP BY {keys} ORDER BY transfer_ns DESC, {keys}"""
    return over_matched(profile, query, ranks)
