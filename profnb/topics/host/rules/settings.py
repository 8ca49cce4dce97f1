"""Rules about how the job is set up."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from profnb.formats.environment import environment
from profnb.model.units import counted
from profnb.query.case import Case, losing
from profnb.query.rule import Finding, Fix, Rule, listed, sentences
from profnb.store import RankJob
from profnb.topics.communication.rules.exposed import exposed
from profnb.topics.steps.assignment import with_step

#: {variable: (whether its value is a concern, what to do)}.
Settings = dict[str, tuple[Callable[[str], bool], str]]
SETTINGS: Settings = {
    "ASCEND_LAUNCH_BLOCKING": (lambda value: value == "1", "unset ASCEND_LAUNCH_BLOCKING, which waits for each kernel"),
    "ASCEND_GLOBAL_LOG_LEVEL": (lambda value: value in ("0", "1", "2"), "log only errors: ASCEND_GLOBAL_LOG_LEVEL=3"),
    "HCCL_ALGO": (bool, "unset HCCL_ALGO, so that HCCL chooses by size"),
    "HCCL_RDMA_TC": (bool, "check that HCCL_RDMA_TC is four times the switches' DSCP"),
    "HCCL_RDMA_SL": (bool, "check that HCCL_RDMA_SL is the network's PFC priority"),
}
FOR_A_SLOW_HOST: Settings = {
    "ACLNN_CACHE_LIMIT": (lambda value: not value.isdigit() or int(value) < 10_000, "set ACLNN_CACHE_LIMIT=100000"),
    "HOST_CACHE_CAPACITY": (lambda value: value in ("", "0"), "set HOST_CACHE_CAPACITY=20"),
    "PYTORCH_NPU_ALLOC_CONF": (
        lambda value: "expandable_segments:true" not in value.lower(),
        "set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True",
    ),
}
LEAST_BATCH_NORMS = 20


def settings(case: Case) -> Iterator[Finding]:
    rank = case.busiest
    step = case.mean_step.loc[rank]
    is_idle = step["compute_ns"] + step["exposed_comm_ns"] < 0.9 * step["step_ns"]
    known = SETTINGS | FOR_A_SLOW_HOST if is_idle else SETTINGS
    recorded = environment(case.store.registry.ranks[rank].source)
    concerns = {name: value for name, value in recorded.items() if name in known and known[name][0](value)}
    if not concerns:
        return
    # Findings go into reports, and a value may be private.
    values = ", ".join(f"{name} is {'set' if value else 'unset'}" for name, value in concerns.items())
    yield Finding(
        "Environment variables could suit the job better",
        case.no_cost()[[rank]],
        f"On rank {rank}: {values}.",
        sentences(f"{'; '.join(known[name][1] for name in concerns)}."),
        # A variable that slows the job whatever else it does is always listed; tuning only when asked.
        fix=None if concerns.keys() & SETTINGS.keys() else Fix(),
        table=("idle_causes", {}),
        basis="estimate",
    )


def sync_batch_norm(case: Case) -> Iterator[Finding]:
    """All ranks run the same model, so one rank's host ops are enough."""
    rank = case.busiest
    names = case.store.per_rank(_batch_norms, case.scope.step_ids, ranks=rank)[rank]
    if len(names) < LEAST_BATCH_NORMS:
        return
    query = f"SELECT id {case.scope.rows('attribution')} AND kind = 'comm_op' AND op_path ILIKE '%SyncBatchNorm%'"
    is_own = (case.ops["rank"] == rank) & case.ops["op_id"].isin(case.store.query(query, ranks=rank)["id"])
    is_theirs = case.ops["collective"].isin(case.ops["collective"][is_own])
    lost_ns = case.shared(exposed).transfer.of_ops * is_own.to_numpy()
    costs = case.weighted(case.ops, lost_ns)[[rank]]
    yield Finding(
        "SyncBatchNorm exchanges statistics in every layer",
        costs,
        f"{listed(names)}: {counted(len(names), 'call')}. Their collectives are exposed for {case.of_step(costs)}."
        " The gain assumes that they are no longer needed.",
        "Use plain BatchNorm or GroupNorm where each device's batch is large enough, or synchronise within"
        " one host with process_group.",
        Fix(work_ns=case.ops["transfer_ns"][is_theirs] * 0),
        losing(case.ops, lost_ns, rank),
        table=None if is_own.any() else ("host_ops", {"search": "SyncBatchNorm"}),
        basis="estimate",
        part_of="exposed communication",
    )


def _batch_norms(job: RankJob, steps: list[int]) -> list[str]:
    calls = with_step(job, job.shared(job.named("host_op", "^(?i:SyncBatchNorm)"))).to_pandas()
    return sorted(calls.loc[calls["step"].isin(steps), "name"])


RULES = [Rule("SyncBatchNorm", sync_batch_norm, ("host_op",)), Rule("environment", settings, (), timed=False)]
