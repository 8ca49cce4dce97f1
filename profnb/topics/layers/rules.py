"""Rules of `findings` that need to know a kernel's place in the model."""

from __future__ import annotations

import re
from collections.abc import Iterator

import pandas as pd

from profnb.model.units import duration
from profnb.query.case import Case, losing
from profnb.query.rule import Finding, Fix, Rule, listed

#: What a cross-entropy consists of when it is not one kernel, and the part that it cannot do without.
LOSS_PARTS = re.compile(r"(?i)^(cast|exp$|subs?$|realdiv|div|muls?$|reduce|argmax)|softmax|elementwise")
EXPONENTIAL = re.compile(r"(?i)^exp$|softmax|exp_kernel")
#: A fused loss reads the logits in the forward pass, and in the backward pass reads them and writes their gradient.
FUSED_PASSES = 3
#: Kernels this much shorter than the longest do not pass over the logits.
SHORTER = 4
#: Finding the layers takes time, so the exponentials must take this part of a step.
WORTH_READING = 0.001


def loss_kernels(case: Case) -> pd.DataFrame:
    """The busiest rank's kernels that each pass over the logits, in a training step whose loss is not fused."""
    own = case.kernels[case.kernels["rank"] == case.busiest]
    texts = {*own["op_type"].dropna().unique(), *own["name"].dropna().unique()}
    exponentials = [text for text in texts if EXPONENTIAL.search(text)]
    candidates = own[own["op_type"].isin(exponentials) | own["name"].isin(exponentials)]
    if not case.is_notable(case.weighted(candidates, candidates["dur_ns"]), WORTH_READING):
        return own.iloc[:0]
    own = case.described(case.busiest, "block, direction, microbatch")
    types = [name for name in own["op_type"].dropna().unique() if LOSS_PARTS.search(name)]
    parts = own[(own["block"] == "head") & own["op_type"].isin(types)]
    parts = parts[parts["dur_ns"] >= parts["dur_ns"].max() / SHORTER]
    has_exponential = (parts["op_type"].isin(exponentials) | parts["name"].isin(exponentials)).any()
    return parts if has_exponential and (parts["direction"] == "backward").any() else own.iloc[:0]


def unfused_loss(case: Case) -> Iterator[Finding]:
    parts = case.shared(loss_kernels)
    if parts.empty:
        return
    batches = len(parts[["step", "microbatch"]].drop_duplicates())
    passes, pass_ns = len(parts) / batches, parts["dur_ns"].min()
    if passes <= FUSED_PASSES:
        return
    least_ns = parts["dur_ns"] * (FUSED_PASSES * pass_ns * batches / parts["dur_ns"].sum())
    new_ns, rows = case.on_all_ranks(least_ns), losing(parts, parts["dur_ns"] - least_ns, case.busiest)
    call = case.words(ascend="torch_npu.npu_cross_entropy_loss", gpu="torch.compile on the loss function")
    yield Finding(
        "The loss is not fused",
        case.saved_by(new_ns),
        f"{listed(rows['op_type'], 5)} pass over the logits {passes:.0f} times a microbatch, for"
        f" {case.of_step(case.weighted(parts, parts['dur_ns']))}. The gain assumes that a fused loss"
        f" needs {FUSED_PASSES} passes, each as quick as the quickest now ({duration(pass_ns)}).",
        f"Use a fused cross-entropy: {call}, or in Megatron --cross-entropy-loss-fusion.",
        Fix(work_ns=new_ns),
        rows,
        basis="estimate",
        part_of="slow stage",
    )


RULES = [Rule("unfused loss", unfused_loss)]
