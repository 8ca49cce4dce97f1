"""How the hosts' clocks differ."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.query.analysis import analysis
from profnb.store import Store, remembered
from profnb.topics.communication.collectives.match import Clocks
from profnb.topics.communication.waiting import matched

SAME_CLOCK_NS = 200_000


@analysis
@remembered
def clock_offsets(profile: Store) -> pd.DataFrame:
    """What to add to each rank's times to bring them onto the lowest rank's clock: collectives end together.

    Columns:
        rank: the key.
        offset_ns: the estimate for the middle of the capture. Ranks of one host share it, unless the ends disagree.
        error_ns: how far the ends of collectives typically still lie apart.
        reference: the rank whose clock it leads to. Ranks that communication does not connect have different ones.
    """

    ops = matched(profile)
    collective = ops["collective"].to_numpy()
    leader = np.unique(collective, return_index=True)[1][collective]
    clocks = Clocks(ops["rank"].to_numpy(), (ops["start_ns"] + ops["dur_ns"]).to_numpy(), leader)
    rows: list[tuple[int, int, int, int]] = []
    hosts: dict[object, tuple[int, int]] = {}  # the offset and reference of each host's first rank
    moves: dict[int, tuple[int, int]] = {}  # for each root: what to add to reach a reference, and which
    for entry in profile.registry:
        rank, host = entry.rank, entry.source.host_id or entry.rank
        root, offset = clocks.root.get(rank, rank), clocks.clock[rank].offset if rank in clocks.clock else 0
        move, reference = moves.setdefault(root, hosts.get(host, (0, rank)))
        shared, its_reference = hosts.setdefault(host, (offset + move, reference))
        agrees = its_reference == reference and abs(offset + move - shared) < SAME_CLOCK_NS
        rows.append((rank, shared if agrees else offset + move, clocks.error.get(rank, 0), reference))
    return pd.DataFrame(rows, columns=["rank", "offset_ns", "error_ns", "reference"])
