"""Rules about kernels. Those that need counters or shapes look at the rank that computes longest."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from profnb.model.units import counted, duration
from profnb.topics.findings.rule import Case, Finding, Place, listed, rule, worst
from profnb.topics.kernels.efficiency import SATURATED, UNSATURATED, kernel_efficiency
from profnb.topics.kernels.pipes import PIPES

#: Shorter kernels are mostly start-up, whatever their counters say.
LONG_NS = 20_000
#: The part of a kernel's time that reshaping or fusing it is taken to save. Nothing in a capture measures it.
GAIN = 0.15
ASSUMED = f"The cost assumes a gain of {GAIN:.0%}."
#: The cube and vector cores of Ascend chips.
CORE_COUNTS = "8, 10, 20, 24, 25, 28, 30, 32, 40, 48, 50, 56, 64"


@rule("AI CPU", "kernel", timed=False)
def ai_cpu(case: Case) -> Iterator[Finding]:
    rows = case.profile.query(_on_ai_cpu(case.scope.rows("kernel")), ranks=case.scope.ranks, by_rank=True)
    if len(rows):
        costs = case.per_step(rows, "total_ns")
        rows = rows[rows["rank"] == worst(costs)]
        yield Finding(
            f"{listed(rows['op_type'], 2)} runs on the AI CPU",
            costs,
            f"{case.of_step(costs)}, in {counted(rows['count'].sum(), 'call')}"
            f" of up to {duration(rows['max_ns'].max())}.",
            "The AI CPU is the fallback for types and operators that the AI cores lack. Try int32 or float32 in"
            " place of int64 or float64, or an equivalent operator, such as where() for index_put_().",
            ("op_stats", {"by": "shape", "search": "AI_CPU"}),
            Place(worst(costs), search=rows["name"].iloc[0]),
        )


def _on_ai_cpu(kernels: str) -> str:
    # The AI CPU also schedules collectives: those kernels last as long as the collective.
    return f"""
        SELECT rank, coalesce(op_type, name, '?') AS op_type, coalesce(arg_max(name, dur_ns), '') AS name,
            count(*) AS count, sum(dur_ns)::BIGINT AS total_ns, max(dur_ns) AS max_ns
        {kernels} AND core = 'AI_CPU' AND dur_ns >= {LONG_NS}
            AND NOT regexp_matches(coalesce(name, ''), 'AicpuKernel|^hcom_|^Hccl|AicpuRpc', 'i')
        GROUP BY rank, 2 ORDER BY total_ns DESC, 2"""


def _shapes(case: Case) -> pd.DataFrame:
    """The busiest rank's long kernels, each with the one `fault` that it is listed under."""

    rows = kernel_efficiency(case.profile, "shape", [case.busiest], case.scope.steps)
    rows = rows[(rows["mean_ns"] > LONG_NS) & (rows["core"] != "AI_CPU")]
    faults = {
        "shape": rows["misaligned"].notna() & (rows["misaligned"] != "") & (rows["bound"] != "mac"),
        "unsaturated": rows["bound"] == UNSATURATED,
        "memory": rows["bound"].isin(["mte1", "mte2", "mte3", "fixpipe"]),
        "vector": rows["bound"].isin(["vec", "scalar"]),
    }
    return rows.assign(
        rank=case.busiest, fault=np.select([f.to_numpy(bool) for f in faults.values()], list(faults), "")
    )


def estimate(case: Case, rows: pd.DataFrame, title: str, detail: str, advice: str, table: tuple) -> Iterator[Finding]:
    """A finding for kernels of the busiest rank, if `GAIN` of their time is worth a look."""
    if len(rows) and case.is_notable(time := case.per_step(rows, "total_ns"), 0.002):
        types = rows.groupby(rows["op_type"].fillna(rows["name"]))["total_ns"].sum().sort_values(ascending=False).index
        yield Finding(
            f"{title}: {listed(types, 2)}",
            (time * GAIN)[[case.busiest]],
            f"They take {case.of_step(time)}. {detail} {ASSUMED}",
            advice,
            (table[0], {**table[1], "ranks": case.busiest}),
            Place(case.busiest, search=rows["name"].iloc[0]),
            "estimate",
        )


def _faulty(case: Case, fault: str, title: str, advice: str) -> Iterator[Finding]:
    rows = case.shared(_shapes)
    if len(rows := rows[rows["fault"] == fault]):
        top = rows.iloc[0]
        why = (
            top["misaligned"]
            if fault == "shape"
            else (f"{top['busiest']} ({PIPES[top['busiest']]}) is busiest, at {top['busiest_ratio']:.0%}")
        )
        shapes = top["input_shapes"]
        on = f" on {shapes}" if isinstance(shapes, str) and len(shapes) <= 60 else ""
        detail = f"The largest is {top['op_type']}{on}: {why}."
        yield from estimate(case, rows, title, detail, advice, ("kernel_efficiency", {}))


@rule("shape affinity", "kernel", timed=False)
def shape_affinity(case: Case) -> Iterator[Finding]:
    advice = "Pad hidden, head and vocabulary sizes to a multiple of 256 (attention: 128), or swap the operands' axes."
    return _faulty(case, "shape", "Shapes do not suit the cube", advice)


@rule("no saturated unit", "pmu", timed=False)
def unsaturated(case: Case) -> Iterator[Finding]:
    advice = (
        f"No pipe is busy {SATURATED:.0%} of the time, so they wait for each other. Try larger or aligned shapes,"
        " contiguous inputs, another memory format, or a newer CANN."
    )
    return _faulty(case, "unsaturated", "Kernels saturate no unit", advice)


@rule("memory bound", "pmu", timed=False)
def memory_bound(case: Case) -> Iterator[Finding]:
    advice = "Move fewer bytes: use 16-bit types, fuse neighbouring kernels, and avoid casts, transposes and copies."
    return _faulty(case, "memory", "Kernels are bound by memory", advice)


@rule("vector bound", "pmu", timed=False)
def vector_bound(case: Case) -> Iterator[Finding]:
    advice = "Use 16-bit types or a cheaper formula, such as fast_gelu; for scalar work, make the inputs contiguous."
    return _faulty(case, "vector", "Kernels are bound by vector or scalar work", advice)


@rule("block dim", "kernel", timed=False)
def block_dim(case: Case) -> Iterator[Finding]:
    # A chip's core count is not recorded: it is the usual count that most of the time ran with.
    rows = case.profile.query(
        f"""WITH used AS (SELECT rank, op_type, min(name) AS name, core IN ('AI_CORE', 'MIX_AIC') AS is_cube, block_num,
                sum(dur_ns)::BIGINT AS total_ns {case.scope.rows("kernel")} AND block_num > 0 AND dur_ns > {LONG_NS}
                AND core IN ('AI_CORE', 'MIX_AIC', 'AI_VECTOR_CORE', 'MIX_AIV') GROUP BY ALL)
        FROM used JOIN (SELECT is_cube, arg_max(block_num, (ns, block_num)) AS cores FROM (
            SELECT is_cube, block_num, sum(total_ns) AS ns FROM used WHERE block_num IN ({CORE_COUNTS}) GROUP BY ALL)
            GROUP BY ALL) USING (is_cube)
        WHERE block_num / (ceil(block_num / cores) * cores) <= {1 - GAIN} ORDER BY total_ns DESC, name""",
        ranks=case.busiest,
    )
    if len(rows):
        top = rows.iloc[0]
        detail = f"The largest is {top['op_type']}, with {counted(top['block_num'], 'block')} for {top['cores']} cores."
        advice = "Choose batch or head counts that split evenly over the cores, or tune the tiling with AOE."
        table = "op_calls", {"by": "name", "group": top["name"], "top": 1000, "pmu": False}
        yield from estimate(case, rows, "Kernels leave cores unused", detail, advice, table)


@rule("dynamic shape", "kernel", timed=False)
def dynamic_shape(case: Case) -> Iterator[Finding]:
    query = f"SELECT count(op_state), count_if(lower(op_state) = 'static') {case.scope.rows('kernel')}"
    recorded, static = case.profile.query(query, ranks=case.busiest).fillna(0).iloc[0]
    if recorded and not static:
        yield Finding(
            "Every kernel has a dynamic shape",
            case.no_cost(),
            f"All {counted(int(recorded), 'kernel')} of rank {case.busiest} are tiled on the host at each launch."
            " Any time lost is under the launch-bound host or compilation.",
            "With changing shapes, set torch_npu.npu.set_compile_mode(jit_compile=False). With fixed ones, a"
            " compiled graph saves the tiling.",
            ("op_stats", {"by": "shape"}),
            basis="estimate",
        )
