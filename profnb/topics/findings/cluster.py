"""Rules about ranks working together."""

from __future__ import annotations

from collections.abc import Iterator

from profnb.model.units import counted, duration
from profnb.topics.communication.balance import expert_load, throttling
from profnb.topics.communication.groups import missing_note, missing_ranks
from profnb.topics.communication.late_ops import late_ops
from profnb.topics.communication.links import awaited_ranks
from profnb.topics.communication.stragglers import EXPLAINED_RANKS, STRAGGLER_SHARE, stragglers
from profnb.topics.findings.blame import EXPOSED, LATE, UNEVEN
from profnb.topics.findings.rule import Case, Finding, Place, rule, worst

LATE_ADVICE = {
    "host": "Look at what its host does there: uneven input, logging on one rank, or CPU cores shared with other"
    " processes (CPU_AFFINITY_CONF=1 binds them).",
    "device": "Compare the shapes of those kernels with another rank's: balance the work if they differ, and check"
    " the device's clock and health if they do not.",
}


@rule(LATE, "comm_op", reads_all_ranks=True)
def late_rank(case: Case) -> Iterator[Finding]:
    if len(case.profile.registry) < 2:
        return
    ranks = case.ask(stragglers)
    late = ranks[ranks["is_straggler"] & ranks["rank"].isin(case.step_counts.index)]
    for row in late.head(EXPLAINED_RANKS).to_dict("records"):
        rank, ops = row["rank"], late_ops(case.profile, row["rank"], case.scope.steps)
        costs = case.per_step(late, "delay_ns")[[rank]]
        evidence = f"The delay is {case.of_step(costs)}. It comes last to {counted(row['late_count'], 'collective')}."
        evidence += f" Extra time over all steps: {row['ops']}." * bool(row["ops"])
        evidence += f" {len(late):,} ranks are late: see run.stragglers()." * (len(late) > EXPLAINED_RANKS)
        start, dur = ops[["start_ns", "dur_ns"]].to_numpy().tolist()[0] if len(ops) else (None, None)
        yield Finding(
            f"Rank {rank} is late on the {row['cause']}, and the others wait",
            costs,
            evidence,
            LATE_ADVICE[row["cause"] or "host"],
            ("late_ops", {"rank": rank, "ranks": None}),
            Place(rank, start, start and start + dur),
        )


@rule("late rank not loaded", "comm_task", reads_all_ranks=True)
def absent_rank(case: Case) -> Iterator[Finding]:
    if not len(missing_ranks(case.profile)):
        return
    witness = worst(case.mean_step["exposed_comm_ns"])
    waits = awaited_ranks(case.profile, witness, case.scope.steps).dropna(subset="awaited_rank")
    waits = waits[~waits["is_loaded"]].head(1)
    if len(waits) and case.is_notable(costs := case.per_step(waits, "wait_ns")[[witness]], STRAGGLER_SHARE):
        late = int(waits["awaited_rank"].iloc[0])
        yield Finding(
            f"Rank {late}, which is not loaded, is waited for",
            costs,
            f"Its signal comes later than any other peer's, by {case.of_step(costs)}. It may be passing a delay on.",
            f"Open rank {late} with the others, and see what it does before the collective.",
            ("awaited_ranks", {}),
            Place(witness, search="Notify"),
            part_of=EXPOSED,
        )


@rule("pipeline bubble", "comm_op")
def pipeline_bubble(case: Case) -> Iterator[Finding]:
    if case.is_notable(costs := case.mean_step["bubble_ns"]):
        yield Finding(
            "Pipeline stages wait for each other",
            costs,
            f"Only sends and receives run for {case.of_step(costs)}.",
            "Use more microbatches or an interleaved schedule, and give the stages equal work.",
            ("step_breakdown", {}),
            Place(worst(costs), search="receive"),
        )


@rule(EXPOSED, "comm_op")
def exposed_communication(case: Case) -> Iterator[Finding]:
    costs = case.mean_step["exposed_comm_ns"]
    if case.is_notable(costs):
        rank = worst(costs)
        query = f"SELECT name, start_ns, dur_ns {case.scope.rows('comm_op')} ORDER BY dur_ns DESC, start_ns LIMIT 1"
        name, start, dur = case.profile.arrow(query, ranks=rank).to_pylist()[0].values()
        is_whole = len(case.scope.ranks) == len(case.profile.registry)
        missing = f" {missing_note(case.profile)}" if is_whole and len(missing_ranks(case.profile)) else ""
        hidden = case.mean_step["overlap_ns"][rank] / case.mean_step["comm_ns"][rank]
        yield Finding(
            "Exposed communication: no kernel runs beside it",
            costs,
            f"{case.of_step(costs)}; compute hides {hidden:.0%} of communication. The longest op, {name}, takes"
            f" {duration(dur)}.{missing}",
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


@rule("throttling", "reading", "kernel")
def lowered_clock(case: Case) -> Iterator[Finding]:
    clocks = case.ask(throttling)
    if len(clocks := clocks[clocks["is_throttled"]]):
        costs = case.per_step(clocks, "lost_ns")
        clock = clocks.set_index("rank").loc[worst(costs)]
        yield Finding(
            "The AI cores are throttled to a lower frequency",
            costs,
            f"Kernels ran at a mean of {clock['mean_mhz']:,.0f} MHz in place of {clock['nominal_mhz']:,.0f}. If they"
            f" scale with it, that is {case.of_step(costs)}.",
            "Check the device's temperature and power with npu-smi info, and the server's cooling.",
            ("throttling", {}),
        )


@rule("expert imbalance", "kernel", "comm_op")
def expert_imbalance(case: Case) -> Iterator[Finding]:
    loads = case.ask(expert_load)
    # Without token counts, a slow device would look like a busy one.
    if len(loads := loads[loads["tokens"].notna()]) and loads["load"].max() > 1.1:
        extra = loads["total_ns"] - loads.groupby("group")["total_ns"].transform("quantile", 0.5, interpolation="lower")
        if case.is_notable(costs := case.per_step(loads.assign(extra=extra.where(loads["load"] > 1.1, 0)), "extra")):
            load = loads.set_index("rank").loc[worst(costs), "load"]
            yield Finding(
                f"The experts of rank {worst(costs)} get more tokens than the others",
                costs,
                f"{load:.2f} times the mean of its group. Their extra time is {case.of_step(costs)}.",
                "Raise the load-balancing loss, limit each expert's capacity, or spread the busy experts over ranks.",
                ("expert_load", {}),
                Place(worst(costs), search="GroupedMatmul"),
            )
