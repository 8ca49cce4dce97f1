"""How much of the chip's arithmetic does the model use?"""

from __future__ import annotations

from typing import Any

import pandas as pd

from profnb.formats.llm_names import multiplies_matrices
from profnb.query.analysis import analysis, covering, noted
from profnb.query.scope import Scope
from profnb.store import Selection, Store, remembered
from profnb.topics.kernels.efficiency import SIGNATURE, kernel_efficiency
from profnb.topics.kernels.peaks import Peak

#: The backward pass of flash attention has five matrix products, one of which repeats the forward pass's scores.
ATTENTION_GRAD_USEFUL = 4 / 5
#: These cores multiply matrices. By convention, the arithmetic of kernels that multiply none does not count.
ON_CUBE_CORE = "core IN ('AI_CORE', 'MIX_AIC')"
SAME_SHAPES = " AND ".join(f"c.{name} IS NOT DISTINCT FROM w.{name}" for name in SIGNATURE)


@analysis
@remembered
def mfu(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    *,
    peak_tflops: Peak = None,
    peak_gbps: float | None = None,
) -> pd.DataFrame:
    """Model FLOPs utilisation, one row per rank and step: the part of the chip's peak that went into the model.

    FLOPs come from the shapes of matmul, convolution and attention kernels, which need profiler level 1. A causal
    mask halves attention, and recomputation does not count. The notes and `attrs["peaks"]` state the peak.

    Args:
        peak_tflops, peak_gbps: the chip's limits; see `chip_peaks`.

    Columns:
        rank, step, kind, step_ns: the step.
        flops: the model's arithmetic in it.
        mfu: the time that those take at the peak, over `step_ns`. It is a lower bound if there is `unknown_ns`.
        hardware_share: the same with recomputation.
        unknown_ns: the time of kernels that multiply matrices but whose FLOPs are not known.
        moved_gbps, bandwidth_share: in a decode step, the bytes that the counted kernels read and write over
            `step_ns`, and that over the peak. The key-value cache is not among them.
    """
    scope = Scope.of(profile, ranks, steps)
    shapes = kernel_efficiency(profile, "shape", *scope[1:], peak_tflops=peak_tflops, peak_gbps=peak_gbps, pmu=False)
    peaks = shapes.attrs["peaks"]
    multiplying = sorted(filter(multiplies_matrices, shapes["op_type"].dropna().unique()))
    frame = profile.query(
        f"""WITH sums AS (
            SELECT rank, step, sum(calls * flops * useful) FILTER (NOT is_repeated) AS flops,
                sum(calls * peak_ns * useful) FILTER (NOT is_repeated) AS model_ns,
                sum(calls * peak_ns) AS hardware_ns, sum(calls * moved_bytes) AS moved,
                sum(total_ns) FILTER (flops IS NULL) AS unknown_ns
            FROM calls c LEFT JOIN work w ON {SAME_SHAPES}
            GROUP BY ALL)
        SELECT rank, step, kind, dur_ns AS step_ns, flops, model_ns / nullif(dur_ns, 0) AS mfu,
            hardware_ns / nullif(dur_ns, 0) AS hardware_share, coalesce(unknown_ns, 0) AS unknown_ns,
            if(kind = 'decode', moved / nullif(dur_ns, 0), NULL) AS moved_gbps,
            moved_gbps / $gbps::DOUBLE AS bandwidth_share
        FROM step LEFT JOIN sums USING (rank, step) SEMI JOIN (SELECT DISTINCT rank, step FROM calls) USING (rank, step)
        ORDER BY rank, step""",
        {"gbps": peaks["gbps"]},
        ranks=scope.ranks,
        tables={"calls": _calls(*scope, multiplying), "work": _work(shapes, peaks)},
    )
    frame.attrs["peaks"] = peaks
    return covering(noted(frame, *_notes(frame, shapes, peaks)), profile, scope.ranks, "kernel", "kernels")


def overall(steps: pd.DataFrame, column: str = "mfu") -> float | None:
    """A column of `mfu` over all its steps that have it, each counting by its length."""
    known = steps[steps[column].notna()]
    return float((known[column] * known["step_ns"]).sum() / known["step_ns"].sum()) if len(known) else None


@remembered
def _calls(store: Store, ranks: list[int], steps: list[int] | None, multiplying_types: list[str]) -> pd.DataFrame:
    """Every step with kernels has a row; those that multiply no matrices have no time in it."""
    query = f"""
        SELECT rank, step, {", ".join(f"if(multiplies, {name}, NULL) AS {name}" for name in SIGNATURE)},
            coalesce(direction = 'recompute', false) AS is_repeated, count(*) FILTER (multiplies) AS calls,
            coalesce(sum(dur_ns) FILTER (multiplies), 0)::BIGINT AS total_ns
        FROM (SELECT rank, step, direction, dur_ns, {", ".join(SIGNATURE)},
                coalesce({ON_CUBE_CORE} OR list_contains($types::VARCHAR[], op_type), false) AS multiplies
            {Scope(store, ranks, steps).rows("kernel")} AND step NOT NULL)
        GROUP BY ALL"""
    calls = store.query(query, {"types": multiplying_types}, ranks=ranks, by_rank=True)
    return calls.astype(dict.fromkeys(SIGNATURE, "string"))


def _work(shapes: pd.DataFrame, peaks: dict[str, Any]) -> pd.DataFrame:
    """One execution of each shape. FLOPs that would make a kernel faster than the peak cannot be its own."""
    known = shapes[shapes["tflops"].notna()].astype(dict.fromkeys(SIGNATURE, "string"))
    is_attention_grad = (known["kind"] == "attention") & known["op_type"].str.contains("Grad")
    return known[[*SIGNATURE, "flops", "moved_bytes"]].assign(
        peak_ns=known["flops"] / known["precision"].map(peaks["tflops"]).astype(float) / 1e3,
        useful=is_attention_grad.map({True: ATTENTION_GRAD_USEFUL, False: 1.0}).astype(float),
    )


def _notes(frame: pd.DataFrame, shapes: pd.DataFrame, peaks: dict[str, Any]) -> list[str]:
    if frame["flops"].isna().all():
        return ["No kernel's FLOPs are known. They need the shapes that an Ascend capture has from profiler level 1."]
    precision = (shapes["flops"] * shapes["count"]).groupby(shapes["precision"]).sum().idxmax()
    if precision not in peaks["tflops"]:
        return [f"The chip's peak for {precision} is not known. Give peak_tflops."]
    source = f"from {peaks['basis']}" if "cores" in peaks["basis"] else "as given"
    notes = [f"The peak is {peaks['tflops'][precision]:,.0f} TFLOP/s in {precision}, {source}."]
    if unknown := frame["unknown_ns"].sum() / max(1, frame["step_ns"].sum()):
        notes.append(f"Kernels whose FLOPs are not known take {unknown:.1%} of the steps, so MFU is a lower bound.")
    if frame["moved_gbps"].notna().any() and not peaks["gbps"]:
        notes.append("The capture does not name the chip. Give peak_gbps for the share of its memory bandwidth.")
    return notes
