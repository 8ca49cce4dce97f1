"""Rules about the time that communication ops take."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from profnb.model.units import counted, duration, size
from profnb.query.case import Case, losing, worst
from profnb.query.rule import Finding, Fix, Rule, sentences, short
from profnb.topics.communication.groups import missing_note, missing_ranks
from profnb.topics.communication.links import SMALL_BYTES, awaited_ranks, slow_links
from profnb.topics.communication.rules.exposed import exposed
from profnb.topics.communication.stragglers import STRAGGLER_SHARE
from profnb.topics.communication.transfers import IS_HANDED_OVER, IS_PAYLOAD

EXPOSED = "exposed communication"
CONTENDED_GBPS = 14.4
RETRANSMISSION_NS = 4_000_000_000
#: Small ops are a finding from this part of all ops.
MANY = 0.2


def exposed_communication(case: Case) -> Iterator[Finding]:
    costs, of_ops = case.shared(exposed).transfer
    if not case.is_notable(costs):
        return
    rank = worst(costs)
    rows, step = losing(case.ops, of_ops, rank), case.mean_step.loc[rank]
    can_hide_ns = step["compute_ns"] - step["overlap_ns"]
    kinds = rows["op_type"].astype(object).fillna("ops") + (" in " + rows["dimension"].astype(object)).fillna("")
    by_kind = rows["lost_ns"].groupby(kinds).sum().nlargest(3) / rows["lost_ns"].sum()
    shares = ", ".join(f"{short(kind)} {share:.0%}" for kind, share in by_kind.items() if share >= 0.01)
    is_alone = rows["incomplete"].any() if case.sample.has_all_ranks else True
    yield Finding(
        "Exposed communication: no kernel runs beside it",
        costs,
        sentences(
            f"Only transfers run for {case.of_step(costs)}: {shares}.",
            "That may include waiting for ranks that were not read." if is_alone else "",
            "The gain is an upper bound: it assumes that nothing waits for a transfer.",
            f"Compute could hide only {duration(can_hide_ns)} of it." if can_hide_ns < costs[rank] else "",
        ),
        "Overlap it with compute (async_op=True, gradient buckets; in Megatron --overlap-grad-reduce and"
        " --overlap-param-gather), or communicate less often (in training, gradient accumulation under no_sync()).",
        Fix(work_ns=case.ops["transfer_ns"] * 0),
        rows,
    )


def absent_rank(case: Case) -> Iterator[Finding]:
    costs, of_ops = case.shared(exposed).absent
    witness = worst(costs if costs.any() else case.mean_step["exposed_comm_ns"])
    awaited, waited_ns = _awaited_rank(case, witness)
    if case.is_notable(costs):
        rows = losing(case.ops, of_ops, witness)
        op, fix = rows.iloc[0], Fix(absent=True)
        evidence = (
            f"The waiting is {case.of_step(costs)}. {short(op['name'])} takes {duration(op['dur_ns'])}, and its data"
            f" needs {duration(op['transfer_ns'])}, as the fastest op of at least its size shows."
        )
    elif awaited is not None:
        transfers = case.shared(exposed).transfer
        costs = transfers.costs[[witness]].clip(upper=waited_ns)
        if not case.is_notable(costs, STRAGGLER_SHARE):
            return
        share = costs[witness] / transfers.costs[witness]
        rows = losing(case.ops, transfers.of_ops * share, witness)
        fix = Fix(work_ns=case.ops["transfer_ns"] * (1 - share))
        evidence = f"The waiting is {case.of_step(costs)}."
    else:
        return
    if not case.sample.has_all_ranks:
        title, advice = "Collectives wait for a late rank", "Let run.findings() read all ranks, to find which and why."
    elif awaited is None:
        title = "Collectives wait for a rank whose work is not in the capture"
        if rows["lost_ns"][rows["role"] > 0].sum() > rows["lost_ns"].sum() / 2:
            title = "Sends and receives wait for a pipeline stage that is not in the capture"
        advice = "Record and open all ranks: the cause is on the one that comes last. Less data would not help."
        evidence = sentences(evidence, missing_note(case.store))
    else:
        title = f"Rank {awaited}, which is not loaded, is waited for"
        advice = f"Open rank {awaited} with the others, and see what it does before the collective."
        evidence += f" The signal of rank {awaited} comes last; it may be passing a delay on."
    yield Finding(title, costs, evidence, advice, fix, rows)


def _awaited_rank(case: Case, witness: int) -> tuple[int | None, float]:
    """The missing rank whose signal a rank waits for longest, and for how long in a mean step."""
    is_recorded = case.sample.has_all_ranks and witness in case.store.ranks_with("comm_task")
    if not (is_recorded and len(missing_ranks(case.store))):
        return None, 0
    waits = awaited_ranks(case.store, witness, case.scope.steps).dropna(subset="awaited_rank")
    waits = waits[~waits["is_loaded"]].head(1)
    costs = case.per_step(waits, "wait_ns")
    if not case.is_notable(costs, STRAGGLER_SHARE):
        return None, 0
    return int(waits["awaited_rank"].iloc[0]), costs[witness]


def _moved(case: Case) -> pd.DataFrame:
    """The sampled ops of the rank with the most exposed transfers, with what their tasks moved."""
    transfers = case.shared(exposed).transfer
    recorded = transfers.costs[transfers.costs.index.isin(case.store.ranks_with("comm_task"))]
    rank = worst(recorded if len(recorded) else transfers.costs)
    sampled = case.sampled([rank])
    query = f"""
        SELECT op_id, sum(bytes)::DOUBLE AS bytes, bool_or({IS_HANDED_OVER}) AS is_rdma,
            sum(bytes) / sum(dur_ns) AS gbps, avg(bytes) >= 1e6 AND NOT is_rdma AS is_large,
            coalesce(max(bytes) FILTER (transport = 'SDMA' AND bytes > 512 AND bytes % 512 > 0), 0) AS misaligned
        FROM comm_task
        WHERE {IS_PAYLOAD} AND transport <> 'LOCAL' AND link IS DISTINCT FROM 'ON_CHIP' AND dur_ns > 0
            AND op_id IN (SELECT op_id {sampled.rows("comm_op")})
        GROUP BY op_id"""
    ops = case.ops.assign(exposed_ns=transfers.of_ops)
    moved = sampled.store.query(query, ranks=rank).set_index("op_id")
    return ops[ops["rank"] == rank].join(moved, on="op_id", how="inner")


def _slower_than(case: Case, ops: pd.DataFrame, fast: pd.DataFrame, title: str, what: str, advice: str) -> Finding:
    """A finding for some of `_moved`, which are taken to reach the best rate among the `fast` ones."""
    rank, best_gbps = int(ops["rank"].iloc[0]), (fast["bytes"] / fast["transfer_ns"].clip(lower=1)).max()
    factors = (ops["bytes"] / best_gbps / ops["transfer_ns"].clip(lower=1)).clip(upper=1).fillna(1)
    lost_ns = ops["exposed_ns"] * (1 - factors)
    everywhere = case.ops["collective"].map(factors.groupby(ops["collective"]).min()) * case.ops["transfer_ns"]
    bound = "No other op shows what they could reach."
    if len(fast):
        bound = f"The gain assumes the best rate in the capture, {best_gbps:.1f} GB/s."
    return Finding(
        title,
        case.weighted(ops, lost_ns).clip(upper=case.shared(exposed).transfer.costs)[[rank]],
        f"{len(ops):,} of {counted(len(case.shared(_moved)), 'op')} on rank {rank}. {what} {bound}",
        advice,
        Fix(work_ns=everywhere.dropna()),
        ops.assign(lost_ns=lost_ns).sort_values(["lost_ns", "dur_ns"], ascending=False),
        basis="estimate",
        part_of=EXPOSED,
    )


def small_packets(case: Case) -> Iterator[Finding]:
    ops = case.shared(_moved)
    small = ops[ops["bytes"] < np.where(ops["is_rdma"], SMALL_BYTES["RDMA"], SMALL_BYTES["SDMA"])]
    if len(small) > MANY * len(ops):
        what = f"The median one moves {size(small['bytes'].median())}."
        advice = "Send more at once: larger gradient buckets or batches, gradient accumulation, or less sharding."
        alike = ops[ops["is_rdma"] == small["is_rdma"].any()]
        yield _slower_than(case, small, alike, "Many collectives move little data", what, advice)


def alignment(case: Case) -> Iterator[Finding]:
    ops = case.shared(_moved)
    if len(odd := ops[ops["misaligned"] > 0]):
        title, what = "Transfers are not multiples of 512 bytes", f"One has {odd['misaligned'].max():,} bytes."
        advice = "Pad buffers so that each rank's share is a multiple of 512 bytes."
        large = odd[odd["bytes"] >= odd["bytes"].max() / 2]  # small ones are slow anyway
        yield _slower_than(case, large, ops[ops["misaligned"] == 0], title, what, advice)


def contention(case: Case) -> Iterator[Finding]:
    ops = case.shared(_moved)
    ops = ops[ops["is_large"].astype(bool)]
    if ops.empty:
        return
    types = [name for name in case.kernels["op_type"].dropna().unique() if "matmul" in name.lower()]
    matmuls = case.spans(case.kernels[case.kernels["op_type"].isin(types)])
    ends = case.starts(ops) + ops["dur_ns"].to_numpy()
    beside = matmuls.covered(ends - ops["transfer_ns"].to_numpy(), ends) > 0
    alone = ops[~beside]
    limit = np.fmin(CONTENDED_GBPS, 0.8 * alone["gbps"].median()) if len(alone) else 0
    if len(slow := ops[beside & (ops["gbps"] < limit)]):
        what = f"Their pieces reach {slow['gbps'].median():.1f} GB/s, and {alone['gbps'].median():.1f} without one."
        advice = "They compete for memory bandwidth. Time the step without this overlap: it may not pay."
        yield _slower_than(case, slow, alone, "Transfers slow down beside matmuls", what, advice)


def slow_link(case: Case) -> Iterator[Finding]:
    links = slow_links(*case.sampled(case.scope.ranks))
    if links.empty:
        return
    link, transfers = links.to_dict("records")[0], case.shared(exposed).transfer
    sender, receiver = int(link["src_rank"]), None if pd.isna(link["dst_rank"]) else int(link["dst_rank"])
    rank = sender if sender in case.step_counts.index else case.busiest
    all_ns = max(case.weighted(case.ops, case.ops["transfer_ns"])[rank], 1)
    extra_share = min(link["lost_ns"] / len(case.sample.weights) / all_ns, 1)
    factor = link["bandwidth_gbps"] / link["typical_gbps"]
    # Without a replay of the link itself, all transfers are taken to share in its extra time.
    fix = Fix(work_ns=case.ops["transfer_ns"] * (1 - extra_share))
    if receiver is not None and len(links) == 1:
        fix = Fix(work_ns=fix.work_ns, link=(sender, receiver, factor))
    costs = transfers.costs[[rank]] * extra_share
    yield Finding(
        f"The link from rank {sender} to {'another rank' if receiver is None else f'rank {receiver}'} is slow",
        costs,
        sentences(
            f"{link['link']} reaches {link['bandwidth_gbps']:.1f} GB/s there and {link['typical_gbps']:.1f} GB/s"
            " elsewhere, which is the rate that the gain rests on.",
            f"Compute does not hide {duration(costs[rank])} a step of the extra time.",
            f"{len(links):,} links are slow in all." if len(links) > 1 else "",
        ),
        "Check both devices' link state and error counters with npu-smi and hccn_tool, and test the pair alone.",
        fix,
        losing(case.ops, transfers.of_ops * extra_share, rank),
        table=("slow_links", {}),
    )


def retransmission(case: Case) -> Iterator[Finding]:
    shortest = case.ops.groupby("collective")["transfer_ns"].transform("min")
    ops = case.ops[(shortest >= RETRANSMISSION_NS) & case.ops["rank"].isin(case.scope.ranks)]
    if ops.empty:
        return
    query = f"""SELECT rank, op_id, sum(bytes)::DOUBLE AS bytes FROM comm_task SEMI JOIN slow USING (rank, op_id)
        WHERE {IS_HANDED_OVER} GROUP BY ALL"""
    sent = case.store.query(query, ranks=ops["rank"].unique().tolist(), tables={"slow": ops[["rank", "op_id"]]})
    ops = ops.join(sent.set_index(["rank", "op_id"]), on=["rank", "op_id"], how="inner")
    ops = ops[ops["bytes"].fillna(0) < ops["dur_ns"]]  # under 1 GB/s
    if ops.empty:
        return
    costs = case.weighted(ops, RETRANSMISSION_NS).clip(upper=case.mean_step["exposed_comm_ns"])
    rows = losing(ops, RETRANSMISSION_NS, worst(costs))
    affected = case.ops[case.ops["collective"].isin(ops["collective"])]
    yield Finding(
        "RDMA packets seem to be lost and sent again",
        costs,
        f"{counted(ops['collective'].nunique(), 'op')} took over 4 s, the default RDMA timeout, on every rank."
        f" Timeouts are {case.of_step(costs)}.",
        "Check the switches' and network cards' drop counters, PFC, and HCCL_RDMA_TC and HCCL_RDMA_SL.",
        Fix(work_ns=affected["transfer_ns"] - RETRANSMISSION_NS),
        rows,
    )


RULES = [
    Rule(EXPOSED, exposed_communication, ("comm_op",)),
    Rule("late rank not loaded", absent_rank, ("comm_op",)),
    Rule("slow link", slow_link, ("comm_task",), reads_all_ranks=True),
    Rule("retransmission", retransmission, ("comm_task",), reads_all_ranks=True),
    Rule("small packets", small_packets, ("comm_task",)),
    Rule("alignment", alignment, ("comm_task",)),
    Rule("bandwidth contention", contention, ("comm_task",)),
]
