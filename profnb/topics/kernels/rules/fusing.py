"""Rules about kernels that could be one."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from profnb.model.units import counted
from profnb.query.case import Case
from profnb.query.rule import Finding, Rule, listed, short
from profnb.topics.kernels.fusion import ARROW, frequent_runs, holds_collective
from profnb.topics.kernels.rules.quicker import quicker, type_names
from profnb.topics.layers.rules import loss_kernels

BOUND = "The gain assumes that the fused kernel takes as long as the longest one that it replaces."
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
}
#: Versions and scalar forms of a type, as in MatMulV2, Muls and ConcatD.
VARIANT = re.compile(r"(V\d+|(?<=[a-z])D|(?<=Mul|Add|Pow|Sub|Div)s)$")
#: Changes of layout or type, which may come anywhere between the kernels of a pattern.
GLUE = ("Cast", "Transpose", "TransData", "Slice", "StridedSlice", "SplitV", "AsStrided", "MemSet", "BroadcastTo")
#: Kernels that work element by element. Any other may be a matmul under an unknown name, or be fused already.
ELEMENTWISE = re.compile(
    r"(Add|Sub|Mul|(Real)?Div|Neg|Abs|Exp|Log|Pow|Square|R?[sS]qrt|Reciprocal|Sin|Cos|Cast|Maximum|Minimum|Axpy"
    r"|Addcmul|Addcdiv|Lerp|Select|MaskedFill|ClipByValue|(Not)?Equal|(Less|Greater)(Equal)?|Logical(And|Or|Not)"
    r"|(Relu|(Fast)?Gelu|Sigmoid|Tanh|Swish|Silu)(Grad)?|(\w+_)?elementwise_kernel)"
)
LEAST_COUNT, MOST_LENGTH, NAMED_TYPES = 6, 10, 4


def _own(case: Case) -> pd.DataFrame:
    """The busiest rank's kernels in order of stream and start, with their `plain` type."""
    kernels = case.described(case.busiest, "coalesce(stream, -1) AS stream")
    types = type_names(kernels)
    plain = {name: re.sub(r"\W", "_", VARIANT.sub("", name)) for name in types.unique()}
    return kernels.assign(plain=types.map(plain)).sort_values(["stream", "start_ns"], kind="stable")


def _as_one(kernels: pd.DataFrame, group: np.ndarray) -> pd.Series:
    """Each kernel's share of the time of the longest in its group."""
    times = kernels["dur_ns"].groupby(group)
    return kernels["dur_ns"] * times.transform("max") / times.transform("sum").clip(lower=1)


def _api_matches(case: Case) -> pd.DataFrame:
    """The kernels that a call could replace, with that `api` and the number of their `match`."""
    kernels = case.shared(_own)
    kernels = kernels[~kernels["op_type"].isin(GLUE)]
    words = [f"{name} " for name in kernels["plain"]]
    offsets = np.cumsum([0, *map(len, words)])
    apis = {f"p{i}": api for i, api in enumerate(FUSED_APIS)}
    patterns = "|".join(f"(?P<{key}>{FUSED_APIS[api]})" for key, api in apis.items())
    api, number = np.full(len(kernels), "", object), np.zeros(len(kernels), np.int64)
    for count, match in enumerate(re.finditer(rf"\b(?:{patterns})", "".join(words))):
        members = slice(*np.searchsorted(offsets, match.span()))
        api[members], number[members] = apis[str(match.lastgroup)], count
    return kernels.assign(api=api, match=number)[api != ""]


def fused_api(case: Case) -> Iterator[Finding]:
    if case.store.platform.device != "NPU":
        return
    for api, kernels in case.shared(_api_matches).groupby("api"):
        first = kernels[kernels["match"] == kernels["match"].iloc[0]]
        title = f"One call could replace {listed(type_names(first), NAMED_TYPES)}"
        least_ns = _as_one(kernels, kernels["match"].to_numpy())
        yield from quicker(case, least_ns, title, BOUND, f"Use {api}.", variant=str(api).rpartition(".")[2])


def fusible(case: Case) -> Iterator[Finding]:
    kernels = case.shared(_own)
    simple = [name for name in kernels["plain"].unique() if ELEMENTWISE.fullmatch(name)]
    is_free = kernels["plain"].isin(simple) & (kernels["core"] != "AI_CPU")
    if is_free.sum() < 2 * LEAST_COUNT:
        return
    is_free &= ~kernels.index.isin(case.shared(_api_matches).index.union(case.shared(loss_kernels).index))
    start, length, stream, step = (kernels[name].to_numpy() for name in ("start_ns", "dur_ns", "stream", "step"))
    free, codes = is_free.to_numpy(bool), pd.factorize(kernels["name"].astype(str))[0]
    joins = free[1:] & free[:-1] & (stream[1:] == stream[:-1]) & (step[1:] == step[:-1])
    # One kernel again and again is a loop over tensors, or a benchmark: none uses what the one before it wrote.
    joins &= codes[1:] != codes[:-1]
    ops = case.ops[case.ops["rank"] == case.busiest].sort_values("start_ns")
    joins &= ~holds_collective(ops, (start + length)[:-1], start[1:])
    runs = frequent_runs(codes, length, joins, LEAST_COUNT, MOST_LENGTH)
    if not runs:
        return

    members = np.concatenate([(firsts[:, None] + np.arange(size)).ravel() for size, firsts in runs])
    group = np.concatenate([np.repeat(firsts, size) for size, firsts in runs])
    size, firsts = runs[0]
    types = [short(name) for name in type_names(kernels.iloc[firsts[0] : firsts[0] + size])]
    sequence = ARROW.join(types if size <= NAMED_TYPES else [*types[:NAMED_TYPES], "…"])
    yield from quicker(
        case,
        _as_one(kernels.iloc[members], group),
        "Elementwise kernels could be fused: {types}",
        f"The largest of {counted(len(runs), 'sequence')} is {sequence}. {BOUND}",
        case.words(
            ascend="Use a fused operator of torch_npu, compile the region with torch.compile, or write one kernel.",
            gpu="Compile the region with torch.compile, or write one kernel for it.",
        ),
    )


RULES = [Rule("fusible sequence", fusible), Rule("fused API", fused_api)]
