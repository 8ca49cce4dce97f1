"""The limits of the chip, as the user gives them or as far as the capture tells."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from profnb.query.arguments import amount, one_of
from profnb.store import Selection, Store, remembered

Peak = float | Mapping[str, float] | None

#: What one cube core does in a cycle. `hf32` is the shortened fp32 that convolutions use by default.
FLOPS_PER_CYCLE = {"fp16": 8192, "bf16": 8192, "hf32": 4096, "fp32": 2048, "int8": 16384}
MOST_CUBE_CORES = 32
#: The Ascend 910B and the 910C, which is two of them: their names, numbers of cube cores, usual clock and bandwidth.
NAMES_910B = re.compile(r"910(B|C|_93)")
CORES_910B, USUAL_MHZ, USUAL_GBPS = (20, 24), 1800.0, 1600.0

CORES_USED = f"""SELECT max(block_num) FROM kernel WHERE core IN ('AI_CORE', 'MIX_AIC')
    AND block_num <= {MOST_CUBE_CORES} AND regexp_matches(op_type, 'matmul|conv|attention', 'i')"""
#: The profiler works out a core's time from the cycles of all cores and the clock, so the clock can be had back.
MHZ_IN_METRICS = f"""
    SELECT round(median(cycles / block_num / time_ns * 1000), -1) FROM (
        SELECT task_id, max(value) FILTER (metric IN ('aic_total_cycles', 'total_cycles')) AS cycles,
            max(value) FILTER (metric IN ('aic_total_time', 'total_time')) AS time_ns
        FROM pmu WHERE metric LIKE '%total%' GROUP BY task_id)
    JOIN kernel USING (task_id)
    WHERE core = 'AI_CORE' AND block_num <= {MOST_CUBE_CORES} AND cycles > 0 AND time_ns > 0"""
PLAUSIBLE_MHZ = 300, 3000


def chip_peaks(
    profile: Store, ranks: Selection = None, *, peak_tflops: Peak = None, peak_gbps: float | None = None
) -> dict[str, Any]:
    """`tflops` by precision, memory bandwidth in `gbps`, and the `basis` of whatever was not given.

    Args:
        peak_tflops: one number for all kernels, or some by precision, as in `{"bf16": 376, "fp32": 99}`.
            Otherwise it follows from the chip's clock and its cube cores, which multiply matrices: as many as
            msprof noted, or else the most that a kernel used.
        peak_gbps: in GB/s. Captures do not record it. It is taken to be 1,600 where the capture names an Ascend 910B
            or 910C, and is otherwise None.
    """
    if isinstance(peak_tflops, Mapping):
        given = {one_of(k, FLOPS_PER_CYCLE, "precision"): amount(v, "peak_tflops") for k, v in peak_tflops.items()}
    else:
        given = {} if peak_tflops is None else dict.fromkeys(FLOPS_PER_CYCLE, amount(peak_tflops, "peak_tflops"))
    gbps = None if peak_gbps is None else amount(peak_gbps, "peak_gbps")
    chosen, with_kernels = profile.pick_ranks(ranks), set(profile.ranks_with("kernel"))
    rank = next((rank for rank in chosen if rank in with_kernels), chosen[0])
    tflops, basis = {}, []
    if len(given) < len(FLOPS_PER_CYCLE) and (cube := _cube(profile, rank)):
        cores, mhz, is_assumed = cube
        tflops = {name: cores * mhz * per_cycle / 1e6 for name, per_cycle in FLOPS_PER_CYCLE.items()}
        basis.append(f"{cores:.0f} cube cores at {'an assumed ' if is_assumed else ''}{mhz:,.0f} MHz")
    if gbps is None and NAMES_910B.search(profile.registry.ranks[rank].source.chip or ""):
        gbps = USUAL_GBPS
        basis.append(f"an assumed {gbps:,.0f} GB/s")
    return {"tflops": tflops | given, "gbps": gbps, "basis": " and ".join(basis)}


@remembered
def _number(store: Store, rank: int, query: str) -> pd.DataFrame:
    return store.query(f"SELECT {rank} AS rank, coalesce(({query}), 0)::DOUBLE AS number", ranks=rank, by_rank=True)


def _cube(store: Store, rank: int) -> tuple[float, float, bool] | None:
    """The number of cube cores, their clock in MHz, and whether that is only assumed."""

    def number(query: str) -> float:
        return float(_number(store, rank, query)["number"].iloc[0])

    cores = number("SELECT max(ai_cores) FROM chip") or number(CORES_USED)
    if not cores:
        return None
    for query in ("SELECT max(value) FROM frequency", "SELECT max(frequency_mhz) FROM chip", MHZ_IN_METRICS):
        mhz = number(query)
        if PLAUSIBLE_MHZ[0] <= mhz <= PLAUSIBLE_MHZ[1]:
            return cores, mhz, False
    name = store.registry.ranks[rank].source.chip
    is_910b = NAMES_910B.search(name) if name else cores in CORES_910B
    return (cores, USUAL_MHZ, True) if is_910b else None
