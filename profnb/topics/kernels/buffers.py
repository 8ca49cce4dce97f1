"""Whether the experts' shapes tell how many tokens they got."""

from __future__ import annotations

import pandas as pd

from profnb.formats.communicating import KERNEL_GROUPS
from profnb.store import Store, remembered

OF_EXPERTS = "op_type ILIKE 'GroupedMatmul%'"
#: Kernels with the very same shapes that take this much longer on one rank than on another do not fill them.
UNEVEN = 1.2
WITNESSES = 8


def are_buffers(store: Store, ranks: list[int]) -> bool:
    """A dispatch kernel hands the experts a buffer for the most tokens that the rank could get, however many it did."""
    return bool(_evidence(store, sorted({*ranks, *store.pick_ranks(None)[:WITNESSES]})).iloc[0].any())


@remembered
def _evidence(store: Store, ranks: list[int]) -> pd.DataFrame:
    query = f"""
        WITH experts AS (
            SELECT rank, bit_xor(hash(input_shapes, calls)) AS shapes, sum(total_ns) AS total_ns FROM (
                SELECT rank, input_shapes, sum(calls) AS calls, sum(calls * dur_ns) AS total_ns FROM kernel_cost
                WHERE {OF_EXPERTS} GROUP BY ALL) GROUP BY rank)
        SELECT coalesce(count(DISTINCT shapes) = 1 AND max(total_ns) > {UNEVEN} * min(total_ns), false) AS is_uneven,
            EXISTS (FROM comm_op WHERE group_name = '{KERNEL_GROUPS["ep"]}') AS is_dispatched
        FROM experts"""
    return store.query(query, ranks=ranks)
