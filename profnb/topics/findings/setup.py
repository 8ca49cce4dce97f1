"""Rules about the job's settings and memory. They cost no time that a capture measures."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from profnb.formats.environment import environment
from profnb.model.units import counted, size
from profnb.topics.findings.rule import Case, Finding, Place, listed, rule
from profnb.topics.memory.usage import memory_trend

#: {variable: (whether its value is a concern, what to do)}. The last three only help a host that is behind.
SETTINGS: dict[str, tuple[Callable[[str], bool], str]] = {
    "ASCEND_LAUNCH_BLOCKING": (lambda value: value == "1", "unset ASCEND_LAUNCH_BLOCKING, which waits for each kernel"),
    "ASCEND_GLOBAL_LOG_LEVEL": (lambda value: value in ("0", "1", "2"), "log only errors: ASCEND_GLOBAL_LOG_LEVEL=3"),
    "HCCL_ALGO": (bool, "unset HCCL_ALGO, so that HCCL chooses by size"),
    "HCCL_RDMA_TC": (bool, "check that HCCL_RDMA_TC is four times the switches' DSCP"),
    "HCCL_RDMA_SL": (bool, "check that HCCL_RDMA_SL is the network's PFC priority"),
    "ACLNN_CACHE_LIMIT": (lambda value: not value.isdigit() or int(value) < 10_000, "set ACLNN_CACHE_LIMIT=100000"),
    "HOST_CACHE_CAPACITY": (lambda value: value in ("", "0"), "set HOST_CACHE_CAPACITY=20"),
    "PYTORCH_NPU_ALLOC_CONF": (
        lambda value: "expandable_segments:true" not in value.lower(),
        "set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True",
    ),
}
LEAK_RANKS, LEAK_BYTES = 8, 1_000_000_000
FOR_A_SLOW_HOST = list(SETTINGS)[-3:]


@rule("environment", timed=False)
def settings(case: Case) -> Iterator[Finding]:
    rank = case.busiest
    step = case.mean_step.loc[rank]
    is_idle = step["compute_ns"] + step.get("exposed_comm_ns", 0) < 0.9 * step["step_ns"]
    concerns = {
        name: value
        for name, value in environment(case.profile.registry.ranks[rank].source).items()
        if name in SETTINGS and SETTINGS[name][0](value) and (is_idle or name not in FOR_A_SLOW_HOST)
    }
    if concerns:
        # Findings go into reports, and a value may be private.
        values = listed((f"{name} is set" if value else f"{name} is unset" for name, value in concerns.items()), 8)
        advice = "; ".join(SETTINGS[name][1] for name in concerns)
        yield Finding(
            "Environment variables could suit the job better",
            case.no_cost(),
            f"On rank {rank}: {values}.",
            f"{advice[0].upper()}{advice[1:]}.",
            ("idle_causes", {}),
            basis="estimate",
        )


@rule("memory growth", "memory", "step")
def memory_leak(case: Case) -> Iterator[Finding]:
    # The code is the same on most ranks, and so is a leak.
    ranks = case.profile.first_within(case.scope.ranks[:LEAK_RANKS], LEAK_BYTES) or case.scope.ranks[:1]
    trends = memory_trend(case.profile, ranks, case.scope.steps)
    for trend in trends[trends["is_growing"].astype(bool)].head(1).to_dict("records"):
        rank = trend["rank"]
        yield Finding(
            "Memory grows from step to step",
            case.no_cost(),
            f"By {size(trend['growth_bytes'])} a step on rank {rank}, in {trend['grew']:,} of"
            f" {counted(trend['steps'], 'step')}, to {size(trend['allocated_bytes'])}.",
            "Look for tensors that are kept, such as a loss without detach(): run.view.memory() has their lines.",
            ("memory_growth", {"ranks": rank}),
            Place(rank),
            basis="estimate",
        )
