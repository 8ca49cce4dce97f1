"""Each communication op beside its counterparts on other ranks: how long it waited, and how long it transferred."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.formats.communicating import GROUP, KIND
from profnb.query.analysis import analysis
from profnb.query.scope import among
from profnb.store import RankJob, Selection, Store, remembered, stacked
from profnb.topics.communication.collectives.align import Ops
from profnb.topics.communication.collectives.match import match
from profnb.topics.communication.groups import OP_STEPS
from profnb.topics.steps.assignment import with_step

#: Sends and receives that name their peer get a group for each two members, so that they pair with no third.
BY_PAIR = """
    SELECT ops.* REPLACE (
        if(peer + own NOT NULL, concat_ws(' ', in_group, least(own, peer), greatest(own, peer)), in_group) AS in_group)
    FROM ops LEFT JOIN (
        SELECT rank, in_group, coalesce(any_value(position), if(
            count(*) OVER members = max(max(peer)) OVER members + 1, row_number() OVER (members ORDER BY rank) - 1, NULL
        )) AS own
        FROM ops LEFT JOIN (SELECT rank, group_name AS in_group, position FROM comm_group) USING (rank, in_group)
        GROUP BY rank, in_group WINDOW members AS (PARTITION BY in_group)) USING (rank, in_group)"""


@remembered
def matched(profile: Store) -> pd.DataFrame:
    """All ranks' `comm_op` rows by rank and start, each with its `collective`, numbered from 0.

    Columns:
        rank, op_id, start_ns, dur_ns: as in `comm_op`.
        group: a hash of its group.
        role: 0 for a collective, 1 for a send, 2 for a receive and 3 for a batch of both.
        collective, ranks: the number that it shares with its counterparts, and how many rows have it.
        wait_ns: its duration less the shortest of those.
    """

    profile.need_times()
    # Steps that profnb finds count from 0 on every rank, so only the profiler's tell which ops belong together.
    ops = stacked(profile.per_rank(_with_start_step, label="Reading collectives"))
    if ops["peer"].null_count < len(ops):
        ops = profile.arrow(BY_PAIR, tables={"ops": ops})
    rows = profile.arrow(
        """SELECT rank, (hash(in_group) >> 1)::BIGINT AS group_id,
            (hash(name, row_number() OVER (PARTITION BY rank, in_group, name ORDER BY start_ns, op_id)) >> 1)::BIGINT,
            (hash(kind) >> 1)::BIGINT, if(kind LIKE '%alltoallv%', -1, coalesce(count, -1)),
            if(is_counted_alike, coalesce(step, -1), -1)::BIGINT, start_ns, start_ns + dur_ns AS end_ns,
            op_id, (contains(kind, 'send')::INT + 2 * contains(kind, 'receive')::INT)::TINYINT
        FROM ops LEFT JOIN (SELECT rank, bool_and(found_by = 'profiler') AS is_counted_alike FROM step GROUP BY rank)
            USING (rank)
        ORDER BY group_id, rank, end_ns, start_ns, op_id""",
        tables={"ops": ops},
    )
    *columns, op_id, role = (column.to_numpy() for column in rows.columns)
    found = Ops(*columns)
    order = np.lexsort((op_id, found.start, found.rank))
    collective = pd.factorize(match(found, role)[order])[0]
    length = (found.end - found.start)[order]
    shortest = np.full(len(order), np.iinfo(np.int64).max)
    np.minimum.at(shortest, collective, length)
    return pd.DataFrame(
        {
            "rank": found.rank[order],
            "op_id": op_id[order],
            "group": found.group[order],
            "role": role[order],
            "start_ns": found.start[order],
            "dur_ns": length,
            "collective": collective,
            "ranks": np.bincount(collective)[collective],
            "wait_ns": length - shortest[collective],
        }
    )


def _with_start_step(job: RankJob) -> pa.Table:
    """The step in which an op began is a hint for matching, and unlike its own step needs no launches to be read."""
    ops = job.shared(f"""SELECT rank, op_id, {GROUP} AS in_group, name, {KIND} AS kind, count, peer, start_ns, dur_ns
        FROM comm_op WHERE start_ns NOT NULL""")
    return with_step(job, ops)


def over_matched(profile: Store, query: str, ranks: Selection = None, **tables: pd.DataFrame) -> pd.DataFrame:
    """SQL over the model, the table `matched` and other frames."""
    return profile.query(query, ranks=ranks, tables={"matched": matched(profile), **tables})


@analysis
@remembered
def wait_breakdown(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Communication time split into waiting and transfer, one row per rank and step.

    The rank that comes last to a collective does not wait, so the shortest duration is the transfer. Every loaded
    rank counts for that, whichever are chosen; waiting for a rank that is not loaded looks like transfer.

    Columns:
        rank, step: the key.
        count, unmatched: ops, and those of them that were found on no other rank.
        wait_ns, transfer_ns: together, the summed duration of the ops.
    """
    query = f"""
        SELECT rank, step, count(*) AS count, count(*) FILTER (ranks = 1) AS unmatched, sum(wait_ns) AS wait_ns,
            sum(dur_ns - wait_ns) AS transfer_ns
        FROM {OP_STEPS} JOIN matched USING (rank, op_id)
        WHERE step NOT NULL AND {among("step", profile.pick_steps(steps))} GROUP BY ALL ORDER BY rank, step"""
    return over_matched(profile, query, ranks)


def with_waiting(profile: Store, breakdown: pd.DataFrame) -> pd.DataFrame:
    """Rows of `step_breakdown` with `wait_ns` and `transfer_ns`."""
    split = wait_breakdown(profile).set_index(["rank", "step"])[["wait_ns", "transfer_ns"]]
    return breakdown.join(split, on=["rank", "step"]).fillna(0).astype(dict.fromkeys(split, "int64"))
