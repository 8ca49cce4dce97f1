"""Rules about kernels that make poor use of the chip."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from profnb.model.units import counted, duration
from profnb.query.case import Case, losing, worst
from profnb.query.rule import Finding, Fix, Rule, listed, short
from profnb.topics.kernels.efficiency import SATURATED, SIGNATURE, UNSATURATED, kernel_efficiency
from profnb.topics.kernels.flops import tensors
from profnb.topics.kernels.pipes import PIPES
from profnb.topics.kernels.rules.quicker import quicker, type_names
from profnb.topics.layers.rules import loss_kernels

#: Shorter kernels are mostly start-up, whatever their counters say.
LONG_NS = 20_000
#: The cube and vector cores of Ascend chips.
CORE_COUNTS = (8, 10, 20, 24, 25, 28, 30, 32, 40, 48, 50, 56, 64)
CUBE_CORES, VECTOR_CORES = ("AI_CORE", "MIX_AIC"), ("AI_VECTOR_CORE", "MIX_AIV")
MOST_CORES_USED = 0.85
MEMORY_PIPES = ["mte1", "mte2", "mte3", "fixpipe"]
#: Kernels that need their 32 bits: optimizers, norms of gradients, and what converts or accumulates.
NEEDS_FP32 = re.compile(r"(?i)^(?:apply|foreach|lpnorm|cast|zeroslike|tensormove)|adam")
#: The AI CPU also schedules collectives: those kernels last as long as the collective.
SCHEDULES_COLLECTIVE = re.compile(r"(?i)AicpuKernel|^hcom_|^Hccl|AicpuRpc")


def ai_cpu(case: Case) -> Iterator[Finding]:
    kernels = case.kernels
    slow = kernels[(kernels["core"] == "AI_CPU") & (kernels["dur_ns"] >= LONG_NS)]
    slow = slow[~slow["name"].astype(str).str.contains(SCHEDULES_COLLECTIVE)]
    totals = case.weighted(slow, slow["dur_ns"]).clip(upper=case.mean_step["compute_ns"])
    if not totals.any():
        return
    rank = worst(totals)
    rows = losing(slow, slow["dur_ns"], rank)
    new_ns = slow["dur_ns"] * 0
    costs = case.saved_by(new_ns)
    yield Finding(
        f"{listed(type_names(rows), 2)} runs on the AI CPU",
        costs if costs.any() else costs[[rank]],
        f"{case.of_step(totals)}, in calls of up to {duration(rows['dur_ns'].max())}. No other kernel runs beside"
        f" {duration(costs[rank])} of it. The gain is an upper bound: it counts all of their time.",
        "The AI CPU is the fallback for types and operators that the AI cores lack. Try int32 or float32 in"
        " place of int64 or float64, or an equivalent operator, such as where() for index_put_().",
        Fix(work_ns=new_ns),
        rows,
    )


def _details(case: Case) -> pd.DataFrame:
    more = [name for name in SIGNATURE if name not in case.kernels]
    return case.described(case.busiest, ", ".join([*more, "block_num", "op_state"]))


def _judged(case: Case) -> pd.DataFrame:
    """The busiest rank's long kernels, with the columns of `kernel_efficiency` and the one `fault` that they have."""
    store, ranks, steps = case.sampled([case.busiest])
    shapes = kernel_efficiency(store, "shape", ranks, steps)
    peaks = shapes.attrs["peaks"]
    shapes = shapes[(shapes["mean_ns"] > LONG_NS) & (shapes["core"] != "AI_CPU")].drop(columns="name")
    shapes.attrs = {}
    shapes["best_tflops"] = shapes.groupby(["kind", "precision"])["tflops"].transform("max")
    is_best = shapes["tflops"] >= shapes["best_tflops"]
    shapes["best_tflops"] = shapes["best_tflops"].mask(is_best, shapes["precision"].map(peaks["tflops"]).astype(float))
    shapes["is_best"] = is_best
    # Loads run ahead of a matmul's arithmetic, so they look busy even where they do not bound it.
    is_plain = shapes["kind"].isna()
    faults = {
        "shape": shapes["misaligned"].notna() & (shapes["misaligned"] != "") & (shapes["bound"] != "mac"),
        "unsaturated": shapes["bound"] == UNSATURATED,
        "memory": shapes["bound"].isin(MEMORY_PIPES) & is_plain,
        "vector": shapes["bound"].isin(["vec", "scalar"]) & is_plain,
    }
    shapes["fault"] = np.select([holds.to_numpy(bool) for holds in faults.values()], list(faults), "")
    texts = dict.fromkeys(SIGNATURE, "string")
    kernels = case.shared(_details).astype(texts).reset_index(names="position")
    kernels = kernels.merge(shapes.astype(texts), on=SIGNATURE).set_index("position")
    return kernels.sort_values("total_ns", ascending=False, kind="stable")


def _with_fault(case: Case, fault: str) -> pd.DataFrame:
    kernels = case.shared(_judged)
    return kernels[kernels["fault"] == fault]


def _largest(kernels: pd.DataFrame, why: str = "") -> str:
    top = kernels.iloc[0]
    shapes = top["input_shapes"]
    on = f" on {shapes}" if isinstance(shapes, str) and len(shapes) <= 60 else ""
    why = why or f"{top['busiest']} ({PIPES[top['busiest']]}) is busiest, at {top['busiest_ratio']:.0%}"
    return f"The largest is {short(top['op_type'])}{on}: {why}."


def shape_affinity(case: Case) -> Iterator[Finding]:
    kernels = _with_fault(case, "shape").dropna(subset=["best_tflops", "tflops"])
    if kernels.empty:
        return
    top = kernels.iloc[0]
    bound = "the chip's peak" if top["is_best"] else f"the best {top['kind']} in the capture"
    # A small matmul is bound by its bytes, whatever its alignment.
    least_share = np.fmax(kernels["tflops"] / kernels["best_tflops"], kernels["roof_share"].astype(float))
    yield from quicker(
        case,
        kernels["dur_ns"] * least_share,
        "Shapes do not suit the cube: {types}",
        f"{_largest(kernels, top['misaligned'])} It reaches {top['tflops']:,.0f} TFLOP/s. The gain assumes"
        f" that it reaches {bound}, {top['best_tflops']:,.0f}.",
        "Pad hidden, head and vocabulary sizes to a multiple of 256 (attention: 128), or swap the operands' axes.",
    )


def unsaturated(case: Case) -> Iterator[Finding]:
    if len(kernels := _with_fault(case, "unsaturated")):
        yield from quicker(
            case,
            kernels["dur_ns"] * kernels["busiest_ratio"] / SATURATED,
            "Kernels saturate no unit: {types}",
            f"{_largest(kernels)} The gain assumes that each one's busiest pipe is {SATURATED:.0%} busy.",
            "Their pipes wait for each other. Try larger or aligned shapes, contiguous inputs, another memory format,"
            " or a newer CANN.",
        )


def memory_bound(case: Case) -> Iterator[Finding]:
    kernels = _with_fault(case, "memory")
    kernels = kernels[~type_names(kernels).astype(str).str.contains(NEEDS_FP32)]
    if kernels.empty:
        return
    kernels = kernels.drop(case.shared(loss_kernels).index, errors="ignore")
    shares = {key: _bytes_in_16_bits(*key) for key in set(_tensor_texts(kernels))}
    kernels = kernels.assign(narrow=[shares[key] for key in _tensor_texts(kernels)])
    if len(kernels := kernels[kernels["narrow"] < 0.75]):
        yield from quicker(
            case,
            kernels["dur_ns"] * kernels["narrow"],
            "Kernels are bound by memory, and move 32-bit data: {types}",
            f"{_largest(kernels)} The gain assumes that their floating-point inputs have 16 bits.",
            "Use bfloat16 or float16 there where accuracy allows, or fuse them with their neighbours.",
        )


def _tensor_texts(kernels: pd.DataFrame) -> list[tuple[str, str]]:
    return list(zip(kernels["input_shapes"].fillna(""), kernels["input_types"].fillna(""), strict=True))


def _bytes_in_16_bits(shapes: str, types: str) -> float:
    """The part of the inputs' bytes that is left if those in fp32 are halved. 1 if the job already mixes them."""
    inputs = tensors(shapes, types, None)
    total = sum(tensor.bytes or 0 for tensor in inputs)
    wide = sum(tensor.bytes or 0 for tensor in inputs if tensor.type in ("FLOAT", "FLOAT32"))
    is_mixed = any(tensor.type.endswith("16") for tensor in inputs)
    return 1 if is_mixed or not total else 1 - wide / total / 2


def vector_bound(case: Case) -> Iterator[Finding]:
    if len(kernels := _with_fault(case, "vector")):
        yield from quicker(
            case,
            kernels["dur_ns"] * kernels[["mte2_ratio", "mte3_ratio"]].max(axis=1),
            "Kernels are bound by vector or scalar work: {types}",
            f"{_largest(kernels)} The gain assumes that they take only as long as their loads or stores.",
            "Use a cheaper formula, such as torch_npu.fast_gelu. For scalar work, make the inputs contiguous.",
        )


def block_dim(case: Case) -> Iterator[Finding]:
    kernels = case.shared(_details)
    kernels = kernels[kernels["core"].isin(CUBE_CORES + VECTOR_CORES) & (kernels["dur_ns"] > LONG_NS)]
    kernels = kernels[kernels["block_num"].fillna(0) > 0].astype({"block_num": "int64"})
    usual = kernels[kernels["block_num"].isin(CORE_COUNTS)]
    if usual.empty:
        return
    # A chip's core count is not always recorded: it is the usual count that most of the time ran with.
    times = usual["dur_ns"].groupby([usual["core"].isin(CUBE_CORES), usual["block_num"]]).sum()
    cores = kernels["core"].isin(CUBE_CORES).map(dict(times.groupby(level=0).idxmax().tolist()))
    used = kernels["block_num"] / (np.ceil(kernels["block_num"] / cores) * cores)
    kernels = kernels.assign(cores=cores, used=used)[used <= MOST_CORES_USED]
    if kernels.empty:
        return
    top = kernels.loc[kernels["dur_ns"].idxmax()]
    yield from quicker(
        case,
        kernels["dur_ns"] * kernels["used"],
        "Kernels leave cores unused: {types}",
        f"The longest is {short(top['op_type'])}, with {counted(top['block_num'], 'block')} for {top['cores']:.0f}"
        " cores. The gain assumes that their work is spread over all cores.",
        "Choose batch or head counts that split evenly over the cores, or tune the tiling with AOE.",
    )


def dynamic_shape(case: Case) -> Iterator[Finding]:
    states = case.shared(_details)["op_state"].dropna().astype(str).str.lower()
    if len(states) and not (states == "static").any():
        yield Finding(
            "Every kernel has a dynamic shape",
            case.no_cost()[[case.busiest]],
            f"All kernels of rank {case.busiest} are tiled on the host at each launch."
            " Any time lost is under the launch-bound host or compilation.",
            "With changing shapes, set torch_npu.npu.set_compile_mode(jit_compile=False). With fixed ones, a"
            " compiled graph saves the tiling.",
            Fix(),
            table=("op_stats", {"by": "shape"}),
            basis="estimate",
        )


RULES = [
    Rule("AI CPU", ai_cpu, timed=False),
    Rule("shape affinity", shape_affinity, timed=False),
    Rule("no saturated unit", unsaturated, ("pmu",), timed=False),
    Rule("memory bound", memory_bound, ("pmu",), timed=False),
    Rule("vector bound", vector_bound, ("pmu",), timed=False),
    Rule("block dim", block_dim, timed=False),
    Rule("dynamic shape", dynamic_shape, timed=False),
]
