"""Rules about ranks working together."""

from __future__ import annotations

from collections.abc import Iterator

from profnb.analysis.findings.blame import EXPOSED, UNEVEN
from profnb.analysis.findings.rule import Case, Finding, Place, rule, worst
from profnb.model.units import duration


@rule(EXPOSED, "comm_op")
def exposed_communication(case: Case) -> Iterator[Finding]:
    costs = case.mean_step["exposed_comm_ns"]
    if case.is_notable(costs):
        rank = worst(costs)
        query = f"SELECT name, start_ns, dur_ns {case.scope.rows('comm_op')} ORDER BY dur_ns DESC, start_ns LIMIT 1"
        name, start, dur = case.profile.arrow(query, ranks=rank).to_pylist()[0].values()
        hidden = case.mean_step["overlap_ns"][rank] / case.mean_step["comm_ns"][rank]
        yield Finding(
            "Exposed communication: no kernel runs beside it",
            costs,
            f"{case.of_step(costs)}; compute hides {hidden:.0%} of communication. The longest op, {name}, takes"
            f" {duration(dur)}.",
            "Overlap it with compute (gradient buckets, async_op=True), communicate less often (gradient"
            " accumulation with no_sync) or in 16 bits. If a collective is long for its size, a rank is late.",
            ("op_calls", {"by": "comm", "top": 1000}),
            Place(rank, start, start + dur),
        )


@rule(UNEVEN, "kernel", timed=False)
def uneven_ranks(case: Case) -> Iterator[Finding]:
    compute = case.mean_step["compute_ns"]
    if case.is_notable(costs := (compute - compute.median()).clip(lower=0), 0.05):
        rank = worst(costs)
        yield Finding(
            f"Rank {rank} computes longer than the others",
            costs,
            f"{duration(compute[rank])} a step, against a median of {duration(compute.median())}.",
            "Compare its operators with another rank's. Balance sequence lengths or layers, or replace the device.",
            ("op_stats", {"ranks": rank, "base_ranks": int(compute.idxmin())}),
            basis="estimate",
        )
