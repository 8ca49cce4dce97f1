"""Rules about kernels that could be one."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from profnb.model.units import counted, duration
from profnb.store import RankJob
from profnb.topics.findings.rule import Case, Finding, Place, listed, rule
from profnb.topics.kernels.fusion import fusible_sequences

#: Fusing is taken to save this part of the time of all but the longest kernel.
GAIN = 0.5
ASSUMED = f"The cost assumes that fusing saves {GAIN:.0%} of all but the longest kernel."
#: The kernels that PyTorch's separate ops run, by operator type, and the one call that replaces them.
FUSED_APIS = {
    "torch_npu.npu_fusion_attention": (
        "(Batch)?MatMul ((Add|Mul|RealDiv|MaskedFill) ){0,3}Softmax (Drop[Oo]ut\\w* ){0,2}(Batch)?MatMul "
    ),
    "torch_npu.npu_scaled_masked_softmax": "(Mul )?MaskedFill Softmax ",
    "torch_npu.npu_rms_norm": "(Pow|Square) ReduceMean Add Rsqrt Mul (Mul )?",
    "torch_npu.npu_rotary_mul": "(Mul )?Neg Concat (Mul ){1,2}Add ",
    "torch_npu.npu_swiglu": "(Swish|Silu|Sigmoid Mul) Mul ",
    "torch_npu.npu_geglu": "Gelu Mul ",
    "torch_npu.npu_group_norm_silu": "GroupNorm (Swish|Silu) ",
    "torch_npu.npu_add_layer_norm": "Add LayerNorm ",
    "a fused optimizer, such as torch_npu.optim.NpuFusedAdamW": "(Foreach\\w+ ){3,}|Addcmul (\\w+ ){1,4}?Addcdiv ",
    "the fused optimizers' clip_grad_norm_fused_": "(LpNorm ){4,}",
}
#: Versions and scalar forms of a type, as in MatMulV2, Muls and ConcatD.
VARIANT = re.compile(r"(V\d+|(?<=[a-z])D|(?<=Mul|Add|Pow)s)$")
#: Changes of layout or type, which may come anywhere between the kernels of a pattern.
GLUE = "'Cast', 'Transpose', 'TransData', 'Slice', 'StridedSlice', 'SplitV', 'AsStrided', 'MemSet', 'BroadcastTo'"
SAMPLE_KERNELS = 200_000


@rule("fusible sequence", "kernel")
def fusible(case: Case) -> Iterator[Finding]:
    runs = fusible_sequences(case.profile, [case.busiest], case.scope.steps)
    steps, step_ns = case.step_counts[case.busiest], case.step_ns(case.busiest)
    runs = runs[(runs["total_ns"] > 0.01 * step_ns * steps) | (runs["mte_share"] > 0.8)]
    if len(runs) and case.is_notable(costs := case.per_step(runs, "saving_ns")[[case.busiest]] * GAIN, 0.001):
        top = runs.iloc[0]
        host_bound = " The device idles between them, so the host is the limit." * int(top["busy_share"] < 0.4)
        yield Finding(
            f"Kernel sequences could be fused: {listed(runs['sequence'], 1)}",
            costs,
            f"The largest runs {counted(top['count'], 'time')}, for {duration(top['total_ns'] / steps)} a step on rank"
            f" {case.busiest}.{host_bound} {ASSUMED}",
            "Use a fused operator of torch_npu, compile the region with torch.compile, or write one kernel for it.",
            ("fusible_sequences", {"ranks": case.busiest}),
            Place(case.busiest, int(top["start_ns"]), int(top["end_ns"])),
            "estimate",
        )


@rule("fused API", "kernel")
def fused_api(case: Case) -> Iterator[Finding]:
    rank = case.busiest
    matches = case.profile.per_rank(_matches, case.scope.rows("kernel"), ranks=rank)[rank]
    for api, (share, saved_share, kernels, start, end) in matches.items():
        compute_ns = case.mean_step.loc[[rank], "compute_ns"]
        if case.is_notable(compute_ns * share, 0.001):
            yield Finding(
                f"One call could replace {kernels}",
                compute_ns * saved_share * GAIN,
                f"These kernels take {case.of_step(compute_ns * share)}. {ASSUMED}",
                f"Use {api}.",
                ("op_stats", {"by": "type", "ranks": rank}),
                Place(rank, start, end),
                "estimate",
            )


def _matches(job: RankJob, kernels: str) -> dict[str, tuple[float, float, str, int, int]]:
    """By API: its matches' part of the kernel time, that without each one's longest kernel, and the first match."""

    rows = job.arrow(f"""SELECT coalesce(op_type, '?'), start_ns, dur_ns, coalesce(op_type IN ({GLUE}), false)
        {kernels} AND start_ns NOT NULL ORDER BY start_ns, task_id LIMIT {SAMPLE_KERNELS}""")
    total = max(1, int(rows[2].to_numpy().sum()))
    rows = rows.filter(~rows[3].to_numpy())
    types, starts, times = rows[0].to_pylist(), rows[1].to_numpy(), rows[2].to_numpy()
    plain = {name: re.sub(r"\W", "_", VARIANT.sub("", name)) + " " for name in set(types)}
    words = [plain[name] for name in types]
    offsets = np.cumsum([0, *map(len, words)])
    patterns = "|".join(f"(?P<p{i}>{pattern})" for i, pattern in enumerate(FUSED_APIS.values()))
    apis = {f"p{i}": api for i, api in enumerate(FUSED_APIS)}
    found: dict[str, tuple[float, float, str, int, int]] = {}
    for match in re.finditer(rf"\b(?:{patterns})", "".join(words)):
        first, end = np.searchsorted(offsets, match.span()).tolist()
        own, api = times[first:end], apis[str(match.lastgroup)]
        example = listed(types[first:end], 4), int(starts[first]), int(starts[end - 1] + own[-1])
        share, saved, *_ = before = found.get(api, (0.0, 0.0, *example))
        found[api] = (share + own.sum() / total, saved + (own.sum() - own.max()) / total, *before[2:])
    return found
