"""Rules about the host: what keeps the device waiting for work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from profnb.model.diagnosis import CAUSES
from profnb.model.units import counted, duration
from profnb.store import RankJob, stacked
from profnb.topics.findings.rule import Case, Finding, Place, listed, rule, worst
from profnb.topics.host.idle import host_origin
from profnb.topics.steps.assignment import with_step

MS = 1_000_000
#: Unexplained idle time this long in one piece is a pause of the host, not the cost of launching.
PAUSE_NS = 20 * MS
UNEXPLAINED = "launch_bound_ns + unknown_ns"
PARTS = {
    **CAUSES,
    "launch-bound host": f"if({UNEXPLAINED} < {PAUSE_NS}, launch_bound_ns, 0)",
    "unknown": f"if({UNEXPLAINED} < {PAUSE_NS}, unknown_ns, 0)",
    "pause": f"if({UNEXPLAINED} >= {PAUSE_NS}, {UNEXPLAINED}, 0)",
}


class Stall(NamedTuple):
    """A cause of idle time. It is also reported, whatever it costs now, if a rank's calls are `suspicious`."""

    title: str
    advice: str
    suspicious: Callable[[Any], Any] = lambda calls: False


STALLS = {
    "data loader": Stall(
        "The device waits for the data loader",
        "Raise num_workers and prefetch_factor, set pin_memory=True and persistent_workers=True, and keep the data"
        " on a local disk, decoded ahead of time.",
        lambda calls: calls["max_ns"] >= 10 * MS,
    ),
    "garbage collection": Stall(
        "Python's garbage collector stops the host",
        "Call gc.freeze() after setup, or gc.disable() and then gc.collect() at the same step on every rank.",
        lambda calls: calls["max_ns"] >= MS,
    ),
    "compilation": Stall(
        "Operators are compiled or looked up while the job runs",
        "Use precompiled operators: torch_npu.npu.set_compile_mode(jit_compile=False) and"
        " torch_npu.npu.config.allow_internal_format = False. Keep shapes fixed, and profile after warm-up.",
        lambda calls: calls["count"] >= 20,
    ),
    "synchronisation": Stall(
        "Synchronisation empties the device's queue",
        "Remove .item(), .cpu(), printing of tensors and synchronize() from the step, or read values once every"
        " few steps. Check that ASCEND_LAUNCH_BLOCKING is unset.",
        lambda calls: (calls["count"] > calls["launches"] / 2) & (calls["count"] >= 20),
    ),
    "allocation": Stall(
        "The allocator asks the driver for memory",
        "Set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True, do not call empty_cache() in the step, and lower"
        " the peak if memory is nearly full.",
        lambda calls: calls["total_ns"] >= 10 * MS,
    ),
    "copy": Stall(
        "The device waits for copies",
        "Copy from pinned memory with non_blocking=True, fetch the next batch on a second stream, and keep"
        " results on the device.",
    ),
    "launch-bound host": Stall(
        "The host launches work slower than the device runs it",
        "Give each kernel more work (larger batches, fused operators), capture the step as a graph, set"
        " TASK_QUEUE_ENABLE=2 and CPU_AFFINITY_CONF=1. Profiling with with_stack=True slows the host itself.",
    ),
    "pause": Stall(
        "Long pauses in which no work reaches the device",
        "See in the timeline what the host does there: checkpoints, logging and evaluation can run in the"
        " background. If it is nothing, profile with gc_detect_threshold=1 and with_stack=True.",
    ),
    "unknown": Stall(
        "The device is idle for no recorded reason",
        "Work was already launched, or the capture has no launches. Look for waits between streams in the"
        " timeline; fewer, larger kernels leave fewer gaps.",
    ),
}


def _idle(case: Case) -> pd.DataFrame:
    """By rank and cause: its idle time, its largest piece, and the host calls of that kind."""
    scope = case.scope
    idle, stalls, kernels = scope.rows("idle"), f"{scope.rows('stall')} AND found_in <> 'task'", scope.rows("kernel")
    causes = ", ".join(
        f"""{{'cause': '{cause}', 'idle_ns': sum({part})::BIGINT, 'gaps': count_if({part} > 0)::BIGINT,
        'largest_ns': max({part}), 'from_ns': arg_max(start_ns, ({part}, -start_ns)),
        'to_ns': arg_max(start_ns + dur_ns, ({part}, -start_ns))}}"""
        for cause, part in PARTS.items()
    )
    query = f"""
        SELECT rank, cause, call, coalesce(COLUMNS('count|gaps|_ns$|launches'), 0)
        FROM (SELECT DISTINCT rank FROM step)
        CROSS JOIN (SELECT unnest({list(PARTS)}) AS cause)
        LEFT JOIN (SELECT rank, unnest([{causes}], recursive := true) {idle} GROUP BY rank) USING (rank, cause)
        LEFT JOIN (
            SELECT rank, cause, name AS call, count(*) AS count, sum(dur_ns)::BIGINT AS total_ns,
                max(dur_ns) AS max_ns, arg_max(start_ns, (dur_ns, -start_ns)) AS call_ns
            {stalls} GROUP BY rank, cause, name
            QUALIFY row_number() OVER (PARTITION BY rank, cause ORDER BY total_ns DESC, name) = 1
        ) USING (rank, cause)
        LEFT JOIN (SELECT rank, count(*) AS launches {kernels} GROUP BY rank) USING (rank)"""
    return case.profile.query(query, ranks=scope.ranks, by_rank=True)


def _stalled(case: Case, cause: str) -> Iterator[Finding]:
    stall, rows = STALLS[cause], case.shared(_idle)
    rows = rows[rows["cause"] == cause]
    costs, steps = case.per_step(rows, "idle_ns"), rows["rank"].map(case.step_counts)
    flagged = rows[(rows["count"] > 0) & stall.suspicious(rows.assign(total_ns=rows["total_ns"] / steps))]
    if not (case.is_notable(costs) or len(flagged)):
        return
    rank = worst(costs) if costs.max() else int(flagged["rank"].iloc[0])
    row = rows[rows["rank"] == rank].iloc[0]
    if row["idle_ns"]:
        start, end = int(row["from_ns"]), int(row["to_ns"])
        evidence = f"Idle for {case.of_step(costs)}: {counted(row['gaps'], 'gap')} in all,"
        evidence += f" up to {duration(row['largest_ns'])}."
    else:
        start, end = int(row["call_ns"]), int(row["call_ns"] + row["max_ns"])
        evidence = f"Queued device work hides it for now, on rank {rank}."
    if row["count"]:
        evidence += f" {row['call']}: {counted(row['count'], 'call')}, {duration(row['total_ns'])} on the host."
    if row["idle_ns"] and (origin := host_origin(case.profile, rank, start, end, cause)):
        evidence += f" The largest is in {origin}."
    table = {"cause": cause if cause in CAUSES else None, "top": 1000}
    yield Finding(stall.title, costs, evidence, stall.advice, ("idle_gaps", table), Place(rank, start, end))


for _cause in STALLS:
    rule({"pause": "host pause", "unknown": "unexplained idle"}.get(_cause, _cause), "kernel")(
        lambda case, cause=_cause: _stalled(case, cause)  # type: ignore[misc]
    )


@rule("SyncBatchNorm", "host_op")
def sync_batch_norm(case: Case) -> Iterator[Finding]:
    found = case.profile.per_rank(_batch_norms, case.scope.step_ids, ranks=case.scope.ranks, label="Reading host ops")
    calls = stacked(found).to_pandas()
    if len(calls) and calls["count"].max() >= 20:
        # Their host time is at stake only as far as the step is not computing.
        costs = case.per_step(calls, "total_ns").clip(upper=case.mean_step["step_ns"] - case.mean_step["compute_ns"])
        yield Finding(
            "SyncBatchNorm exchanges statistics in every layer",
            costs.clip(lower=0),
            f"{listed(calls['name'])}: {counted(calls['count'].max(), 'call')}, up to {case.of_step(costs)}.",
            "Use plain BatchNorm or GroupNorm where each device's batch is large enough, or synchronise within"
            " one host with process_group.",
            ("host_ops", {"search": "SyncBatchNorm"}),
            Place(worst(costs), search="SyncBatchNorm"),
            "estimate",
            part_of="exposed communication",
        )


def _batch_norms(job: RankJob, steps: list[int]) -> pa.Table:
    calls = with_step(job, job.shared(job.named("host_op", "^(?i:SyncBatchNorm)")))
    calls = calls.filter(pc.is_in(calls["step"], pa.array(steps)))
    sums = calls.group_by("name", use_threads=False).aggregate([([], "count_all"), ("dur_ns", "sum")])
    return sums.rename_columns(["name", "count", "total_ns"]).sort_by("name")
