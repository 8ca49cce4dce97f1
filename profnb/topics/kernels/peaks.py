"""The limits of the chip, as the user gives them or as far as the capture tells."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from profnb.query.arguments import amount, one_of
from profnb.store import Selection, Store, remembered

Peak = float | Mapping[str, float] | None

#: What one cube core does in a cycle. `hf32` is the shortened fp32 that convolutions use by default.
FLOPS_PER_CYCLE = {"fp16": 8192, "bf16": 8192, "hf32": 4096, "fp32": 2048, "int8": 16384}
MOST_CUBE_CORES = 32
NOMINAL_MHZ, NOMINAL_GBPS = 1800.0, 1600.0  # of the Ascend 910B


def chip_peaks(
    profile: Store, ranks: Selection = None, *, peak_tflops: Peak = None, peak_gbps: float | None = None
) -> dict[str, Any]:
    """`tflops` by precision, memory bandwidth in `gbps`, and the `basis` of whatever was not given.

    Args:
        peak_tflops: one number for all kernels, or some by precision, as in `{"bf16": 376, "fp32": 99}`.
            Otherwise it follows from the clock and from the most cube cores that a kernel used.
        peak_gbps: in GB/s. Captures do not record it: on an Ascend 910 it is taken to be 1,600.
    """
    if isinstance(peak_tflops, Mapping):
        given = {one_of(k, FLOPS_PER_CYCLE, "precision"): amount(v, "peak_tflops") for k, v in peak_tflops.items()}
    else:
        given = {} if peak_tflops is None else dict.fromkeys(FLOPS_PER_CYCLE, amount(peak_tflops, "peak_tflops"))
    gbps = None if peak_gbps is None else amount(peak_gbps, "peak_gbps")
    rank = profile.pick_ranks(ranks)[0]
    is_910 = "910" in (profile.registry.ranks[rank].source.chip or "910")
    tflops, basis = {}, []
    if len(given) < len(FLOPS_PER_CYCLE):
        cores, recorded = _cube(profile, rank).fillna(0).iloc[0]
        if cores and (mhz := recorded or NOMINAL_MHZ * is_910):
            tflops = {name: float(cores * mhz * per_cycle / 1e6) for name, per_cycle in FLOPS_PER_CYCLE.items()}
            basis.append(f"{cores:.0f} cube cores at {'' if recorded else 'an assumed '}{mhz:,.0f} MHz")
    if gbps is None and is_910:
        gbps = NOMINAL_GBPS
        basis.append(f"an assumed {gbps:,.0f} GB/s")
    return {"tflops": tflops | given, "gbps": gbps, "basis": " and ".join(basis)}


@remembered
def _cube(store: Store, rank: int) -> pd.DataFrame:
    query = f"""SELECT {rank} AS rank, (SELECT max(block_num)::DOUBLE FROM kernel WHERE core IN ('AI_CORE', 'MIX_AIC')
            AND block_num <= {MOST_CUBE_CORES} AND regexp_matches(op_type, 'matmul|conv|attention', 'i')) AS cores,
        (SELECT max(value) FROM frequency) AS mhz"""
    return store.query(query, ranks=rank, by_rank=True).drop(columns="rank")
