"""What bounds each kernel, and how close to the chip's peak does it come?"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.model.units import counted
from profnb.query.analysis import analysis, covering, noted
from profnb.query.arguments import amount, group_name
from profnb.query.filters import conditions
from profnb.query.scope import Scope, among
from profnb.store import Selection, Store, remembered
from profnb.topics.kernels import flops
from profnb.topics.kernels.buffers import are_buffers
from profnb.topics.kernels.peaks import Peak, chip_peaks
from profnb.topics.kernels.pipes import PIPES, RATIOS

SHAPES = ["input_shapes", "input_types", "input_formats", "output_shapes", "output_types", "output_formats"]
SIGNATURE = ["op_type", "core", *SHAPES]
KEYS = {"shape": SIGNATURE, "type": ["op_type", "core"], "kernel": ["rank", "task_id", "name", "start_ns", *SIGNATURE]}
SATURATED = 0.8
UNSATURATED = "none"
CONVERSIONS = f"""SELECT DISTINCT rank, {", ".join(SHAPES)} FROM kernel
    WHERE op_type = 'TransData' AND (contains(input_formats, 'FRACTAL') OR contains(output_formats, 'FRACTAL'))"""


@analysis
def kernel_efficiency(
    profile: Store,
    by: str = "shape",
    ranks: Selection = None,
    steps: Selection = None,
    *,
    peak_tflops: Peak = None,
    peak_gbps: float | None = None,
    saturated: float = SATURATED,
    pmu: bool = True,
    group: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """The bounding pipe and the achieved TFLOP/s of kernels, costliest first.

    Args:
        by: `shape` (type, core, and the shapes, types and formats of the tensors), `type`, or `kernel` for
            each execution.
        peak_tflops, peak_gbps: the chip's limits; see `chip_peaks`, whose answer is in `attrs["peaks"]`.
        saturated: the ratio from which a pipe bounds a kernel.
        pmu: False leaves out the pipes, which take longest to read.
        group: only kernels with this `name`, `op_type`, `core` or `input_shapes`.

    Columns:
        op_type, core: the key.
        input_shapes, input_types, input_formats, output_shapes, output_types, output_formats: the rest of the key,
            by `shape`.
        name, count, total_ns, mean_ns, share: one of the kernels' names, and their time.
        mac_ratio, vec_ratio, scalar_ratio, mte1_ratio, mte2_ratio, mte3_ratio, fixpipe_ratio: the part of the
            time that each pipe was busy, weighted by duration.
        busiest, busiest_ratio: the pipe with the highest ratio.
        bound: a saturated arithmetic pipe, else the busiest if it is saturated, else `none`.
            Missing where the counters cannot tell.
        impossible: kernels with a ratio outside 0 to 1, or a core busy for longer than they ran.
            Their counters are left out.
        kind, precision: `matmul`, `convolution` or `attention`, and the type of the first operand.
        flops, moved_bytes: of one execution; each tensor counts once.
        padded: `flops` may include the padding of a blocked format, as no conversion shows the plain shape.
        misaligned: which axis does not suit the cube.
        tflops, intensity: TFLOP/s achieved, and FLOPs per byte.
        peak_share, roof_share: `tflops` over the peak, and over what the peaks allow at this intensity.
    """
    scope = Scope.of(profile, ranks, steps)
    by = group_name(by, KEYS)
    if not isinstance(group, Mapping | None):
        raise ProfnbError(f"group={group!r} must be a dict, such as {{'op_type': 'MatMulV2'}}.")
    saturated = amount(saturated, "saturated", most=1)
    peaks = chip_peaks(profile, scope.ranks, peak_tflops=peak_tflops, peak_gbps=peak_gbps)
    frame = _measured(*scope, by == "kernel", bool(pmu) and profile.has("pmu"), group)
    # The time that the peaks allow is what adds up over the shapes of a type.
    by_arithmetic = frame["flops"] / frame["precision"].map(peaks["tflops"]).astype(float) / 1e3
    by_traffic = frame["moved_bytes"] / (peaks["gbps"] or float("nan"))
    # Such a kernel skips part of what its shapes suggest, as under a mask. A peak that is given may be any.
    above_peak = (by_arithmetic * frame["count"] > frame["total_ns"]) & (peak_tflops is None)
    by_arithmetic, by_traffic = by_arithmetic.mask(above_peak), by_traffic.mask(above_peak)
    frame["at_peak_ns"] = by_arithmetic * frame["count"]
    frame["at_roof_ns"] = by_arithmetic.clip(lower=by_traffic).where(by_traffic.notna()) * frame["count"]
    frame["counted_ns"] = frame["total_ns"].where(frame["flops"].notna() & ~above_peak)
    too_fast = int(frame["count"][above_peak].sum())
    if by == "type":
        frame = _by_type(frame)
    frame = _judged(frame, saturated)
    frame = frame.sort_values("total_ns", ascending=False, kind="stable", ignore_index=True)
    timing = ["count", "total_ns", "mean_ns", "share", "bound", "busiest", "busiest_ratio", *RATIOS, "impossible"]
    rates = ["tflops", "intensity", "peak_share", "roof_share"]
    columns = dict.fromkeys([*KEYS[by], "name", *timing, *flops.Work._fields, *rates])
    frame = frame[[column for column in columns if column in frame]]
    frame.attrs["peaks"] = peaks
    if too_fast:
        kernels = counted(too_fast, "kernel")
        noted(frame, f"No rate is given for {kernels} whose shapes would make it above the chip's peak.")
    return covering(frame, profile, scope.ranks, "kernel", "kernels")


def _sums(scope: Scope, each: bool, pmu: bool, group: Mapping[str, Any] | None) -> pa.Table:
    """Each ratio is multiplied by duration, so that it adds up over kernels and ranks."""
    where, params = conditions("kernel", group=group)
    counters = "LEFT JOIN kernel_pipes USING (rank, task_id)" if pmu else ""
    weighted = (f"sum({f'{name} * dur_ns' if pmu else 'NULL::DOUBLE'}) AS {name}" for name in RATIOS)
    measured = f"sum(dur_ns) FILTER (coalesce({', '.join(RATIOS)}) NOT NULL)" if pmu else "NULL"
    return scope.store.arrow(
        f"""SELECT {", ".join(KEYS["kernel"]) if each else ", ".join(["rank", *SIGNATURE, "min(name) AS name"])},
            count(*) AS count, sum(dur_ns)::BIGINT AS total_ns, bool_or(hf32) AS hf32, {", ".join(weighted)},
            {measured}::DOUBLE AS measured_ns, {"count(*) FILTER (impossible)" if pmu else "0::BIGINT"} AS impossible
        FROM kernel {counters} WHERE {among("step", scope.steps)} {where} GROUP BY ALL""",
        params,
        ranks=scope.ranks,
        by_rank=True,
    )


@remembered
def _measured(
    store: Store, ranks: list[int], steps: list[int] | None, each: bool, pmu: bool, group: Mapping[str, Any] | None
) -> pd.DataFrame:

    sums = _sums(Scope(store, ranks, steps), each, pmu, group)
    found = store.arrow(CONVERSIONS, ranks=ranks, by_rank=True)
    conversions = set(zip(*found.select(SHAPES).to_pydict().values(), strict=True))
    plain = flops.unblocked((flops.tensors(*shapes[:3])[0], flops.tensors(*shapes[3:])[0]) for shapes in conversions)
    key = ", ".join(KEYS["kernel" if each else "shape"])
    frame = store.query(
        f"""SELECT {key}, {"" if each else "min(name) AS name,"} sum(count)::BIGINT AS count,
            sum(total_ns)::BIGINT AS total_ns, {", ".join(f"sum({c}) AS {c}" for c in [*RATIOS, "measured_ns"])},
            sum(impossible)::BIGINT AS impossible, coalesce(bool_or(hf32), false) AS hf32
        FROM sums GROUP BY {key} ORDER BY {key}""",
        tables={"sums": sums},
    )
    types = frame["op_type"].dropna().unique()
    known = frame.loc[frame["op_type"].isin([name for name in types if flops.kind_of(name)]), ["op_type", *SHAPES]]
    distinct = known.drop_duplicates().astype(object)
    works = [
        flops.work(op_type, flops.tensors(*shapes[:3]), flops.tensors(*shapes[3:]), plain)
        for op_type, *shapes in distinct.where(distinct.notna(), None).itertuples(index=False)
    ]
    signature = known.groupby(list(known), dropna=False, sort=False).ngroup().reindex(frame.index, fill_value=-1)
    described = pd.DataFrame([*works, flops.Work()]).astype({"flops": float, "moved_bytes": float})
    frame = frame.join(described.iloc[signature].set_axis(frame.index))
    frame.loc[frame["hf32"].astype(bool) & (frame["precision"] == "fp32"), "precision"] = "hf32"
    is_grouped = frame["op_type"].str.lower().str.startswith("groupedmatmul", na=False).astype(bool)
    if is_grouped.any() and are_buffers(store, ranks):
        frame.loc[is_grouped, ["flops", "moved_bytes"]] = float("nan")
    return frame


def _by_type(shapes: pd.DataFrame) -> pd.DataFrame:
    sizes = ["flops", "moved_bytes"]
    shapes["counted"] = shapes["count"].where(shapes["counted_ns"].notna())
    shapes[sizes] = shapes[sizes].mul(shapes["counted"], axis=0)
    groups = shapes.groupby(KEYS["type"], dropna=False)
    times = ["total_ns", "measured_ns", "counted_ns", "at_peak_ns", "at_roof_ns"]
    types = groups[["count", "counted", "impossible", *times, *RATIOS, *sizes]].sum(min_count=1)
    types[sizes] = types[sizes].div(types["counted"], axis=0)
    precision = groups["precision"].first().where(groups["precision"].nunique() <= 1, "mixed")
    return types.assign(kind=groups["kind"].first(), precision=precision, padded=groups["padded"].any()).reset_index()


def _judged(frame: pd.DataFrame, saturated: float) -> pd.DataFrame:
    """Turn sums into ratios and rates, and name the bound."""

    frame[RATIOS] = frame[RATIOS].div(frame["measured_ns"].where(frame["measured_ns"] > 0), axis=0)
    ratios = frame[RATIOS].fillna(0).to_numpy(dtype=float)
    names, highest = np.array(list(PIPES), dtype=object), ratios.max(axis=1)
    busiest = np.where(highest > 0, names[ratios.argmax(axis=1)], np.array(None))
    arithmetic = ratios[:, :2]
    # Loads run ahead of the arithmetic, so they look busy in a kernel that the arithmetic bounds.
    cases = [arithmetic.max(axis=1) >= saturated, highest >= saturated, (highest > 0) & frame["mte2_ratio"].notna()]
    counted_ns = frame["counted_ns"].astype(float).where(lambda ns: ns > 0)
    return frame.assign(
        mean_ns=frame["total_ns"] / frame["count"],
        share=frame["total_ns"] / (frame["total_ns"].sum() or 1),
        bound=np.select(cases, [names[arithmetic.argmax(axis=1)], busiest, UNSATURATED], np.array(None)),
        busiest=busiest,
        busiest_ratio=np.where(highest > 0, highest, np.nan),
        tflops=frame["flops"] * frame.get("counted", frame["count"]) / counted_ns / 1e3,
        intensity=frame["flops"] / frame["moved_bytes"],
        peak_share=frame["at_peak_ns"] / counted_ns,
        roof_share=(frame["at_roof_ns"] / counted_ns).clip(upper=1),  # the cache can beat the memory's bandwidth
    )
