"""Sends, receives and pipeline bubbles."""

from __future__ import annotations

import pandas as pd

from profnb.model.sqltext import integers
from profnb.query.analysis import analysis
from profnb.query.scope import among
from profnb.store import Selection, Store, remembered
from profnb.topics.communication.bandwidth import timed_ops
from profnb.topics.communication.waiting import over_matched


@analysis
@remembered
def p2p_pairs(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Each send beside its receive: the one in its group, of its size, that ended at the same time.

    An op without a partner has a row too. Batches of sends and receives pair with one other batch, either way round.

    Columns:
        src_rank, dst_rank, step, group_name, bytes: the transfer; the step is the sender's.
        send_name, receive_name, send_start_ns, receive_start_ns: the two ops, each on its rank's clock.
        send_wait_ns, receive_wait_ns: how long each side waited for the other.
        transfer_ns: the time after both had arrived.
    """
    chosen = integers(profile.pick_ranks(ranks))
    query = f"""
        WITH ops AS (SELECT *, role = 1 OR (role = 3 AND row_number() OVER (
            PARTITION BY collective ORDER BY role = 2, role, rank) = 1) AS sends
            FROM {timed_ops(profile, None)} WHERE role > 0)
        FROM (SELECT s.rank AS src_rank, r.rank AS dst_rank, coalesce(s.step, r.step) AS step,
            coalesce(s.group_name, r.group_name) AS group_name, coalesce(s.bytes, r.bytes) AS bytes,
            s.name AS send_name, r.name AS receive_name, s.start_ns AS send_start_ns, r.start_ns AS receive_start_ns,
            if(s.ranks = 2, s.wait_ns, NULL) AS send_wait_ns, if(r.ranks = 2, r.wait_ns, NULL) AS receive_wait_ns,
            if(s.ranks = 2, s.transfer_ns, NULL) AS transfer_ns
            FROM (FROM ops WHERE sends) s FULL JOIN (FROM ops WHERE NOT sends) r USING (collective))
        WHERE (src_rank IN ({chosen}) OR dst_rank IN ({chosen})) AND {among("step", profile.pick_steps(steps))}
        ORDER BY src_rank, send_start_ns, dst_rank, receive_start_ns"""
    return over_matched(profile, query)


@analysis
@remembered
def pipeline_bubbles(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """How long each pipeline stage stood still, one row per step of each rank that sends or receives.

    The stage with the least bubble and the most compute sets the pace.

    Columns:
        rank, step, stage: the key, and the rank's `pp` where known.
        step_ns, compute_ns, bubble_ns: as in `step_breakdown`.
        bubble_share: the bubble over the step.
        count, wait_ns: sends and receives, and their waiting for the other side.
    """
    query = f"""
        SELECT rank, step, stage, step_ns, compute_ns, bubble_ns, bubble_ns / nullif(step_ns, 0) AS bubble_share,
            count, wait_ns
        FROM (SELECT rank, step, count(*) AS count, sum(wait_ns) AS wait_ns FROM {timed_ops(profile, steps)}
            WHERE role > 0 GROUP BY ALL)
        JOIN step_time USING (rank, step)
        LEFT JOIN (SELECT rank, pp AS stage FROM ranks) USING (rank)
        ORDER BY rank, step"""
    return over_matched(profile, query, ranks)
