"""What a faster or slower link does to the transfers that use it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.errors import ProfnbError
from profnb.store import Store
from profnb.topics.communication.links import link_matrix
from profnb.topics.communication.transfers import IS_HANDED_OVER
from profnb.topics.replay.longest import Floats

#: An RDMA task only hands its data over, so its time comes from the link's measured rate.
SAVED = f"""
    WITH sent AS (
        SELECT collective, rank, group_name, dst_rank AS place, sum(if({IS_HANDED_OVER}, 0, dur_ns)) AS own_ns,
            sum(if({IS_HANDED_OVER}, bytes, 0)) AS handed_bytes
        FROM transfer JOIN ops USING (rank, op_id) WHERE dst_rank <> src_rank GROUP BY ALL),
    lists AS (SELECT group_name, any_value(members) AS members FROM comm_group GROUP BY ALL),
    places AS (SELECT group_name, position AS place, min(rank) AS owner FROM comm_group GROUP BY ALL),
    named AS (
        SELECT *, rank AS src_rank, coalesce(members[place + 1], owner, place) AS dst_rank
        FROM sent LEFT JOIN lists USING (group_name) LEFT JOIN places USING (group_name, place)),
    timed AS (
        SELECT collective, src_rank = $src AND dst_rank = $dst AS is_chosen,
            own_ns + if(handed_bytes > 0, handed_bytes / bytes_per_ns, 0) AS ns
        FROM named LEFT JOIN (SELECT src_rank, dst_rank, min(bandwidth_gbps) AS bytes_per_ns FROM rates GROUP BY ALL)
            USING (src_rank, dst_rank))
    SELECT collective, max(ns) - max(if(is_chosen, ns * $factor, ns)) AS saved_ns
    FROM timed WHERE ns NOT NULL GROUP BY ALL HAVING bool_or(is_chosen)"""


def link_factors(store: Store, ops: pd.DataFrame, src_rank: int, dst_rank: int, factor: float) -> Floats:
    """A factor for each of `Replay.ops`. A collective gains what the link does, until another link is the slowest."""
    saved = pd.DataFrame()
    if store.has("comm_task"):
        rates = link_matrix(store)[["src_rank", "dst_rank", "bandwidth_gbps"]]
        params = {"src": src_rank, "dst": dst_rank, "factor": float(factor)}
        saved = store.query(SAVED, params, tables={"ops": ops[["rank", "op_id", "collective"]], "rates": rates})
    if saved.empty:
        raise ProfnbError(
            f"These steps record no timed transfer from rank {src_rank} to rank {dst_rank}. link_matrix() lists the "
            "links; their transfers are recorded from profiler level 1 on."
        )
    saved_ns = ops["collective"].map(saved.set_index("collective")["saved_ns"]).fillna(0).to_numpy(float)
    return np.maximum(1 - saved_ns / np.maximum(ops["transfer_ns"].to_numpy(), 1), 0)
