"""Rules about how collectives move their data."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from profnb.model.units import counted, duration, size
from profnb.query.intervals import Intervals
from profnb.store import RankJob
from profnb.topics.communication.links import LATENCY_BOUND_BYTES, slow_links
from profnb.topics.communication.tables import computing
from profnb.topics.findings.blame import EXPOSED
from profnb.topics.findings.rule import Case, Finding, Place, rule, worst

#: The part of a transfer that better sizes are taken to save. Nothing in a capture measures it.
GAIN = 0.2
CONTENDED_GBPS = 14.4
RETRANSMISSION_NS = 4_000_000_000
#: Conditions on a row of `ops` in `_rank_transfers`.
FAULTS = {
    "small": "bytes < if(is_rdma, 1e6, 16e6)",
    "misaligned": "misaligned > 0",
    # Small packets are slow anyway, and so is a bad link when no matmul runs.
    "contended": f"beside_matmul AND is_large AND gbps < least({CONTENDED_GBPS}, 0.8 * undisturbed_gbps)",
}


def _transfers(case: Case) -> pd.DataFrame:
    return case.profile.query(_rank_transfers(case.scope.rows("comm_op")), ranks=case.scope.ranks, by_rank=True)


def _rank_transfers(comm_ops: str) -> str:
    """For each fault: the ops that have it, their transfer time, and the longest of them."""
    faults = ", ".join(f"if({condition}, '{fault}', NULL)" for fault, condition in FAULTS.items())
    return f"""
        WITH moved AS (
            SELECT rank, op_id, sum(bytes) AS bytes, bool_or(transport = 'RDMA') AS is_rdma,
                sum(bytes) / sum(dur_ns) AS gbps, avg(bytes) >= 1e6 AND NOT is_rdma AS is_large,
                sum(dur_ns) / greatest(1, count(DISTINCT (src_rank, dst_rank))) AS ns,
                coalesce(max(bytes) FILTER (transport = 'SDMA' AND bytes > 512 AND bytes % 512 > 0), 0) AS misaligned
            FROM comm_task WHERE transport IN ('SDMA', 'RDMA') AND link IS DISTINCT FROM 'ON_CHIP' AND bytes > 4
                AND dur_ns > 0 AND NOT regexp_matches(coalesce(task_type, ''), 'notify', 'i')
            GROUP BY rank, op_id),
        ops AS (
            SELECT o.*, coalesce(m.end_ns > o.start_ns, false) AS beside_matmul, count(*) OVER own AS all_ops,
                median(gbps) FILTER (is_large AND NOT beside_matmul) OVER own AS undisturbed_gbps
            FROM (FROM (SELECT rank, op_id, name, start_ns, dur_ns {comm_ops}) JOIN moved USING (rank, op_id)) o
            ASOF LEFT JOIN (SELECT rank, start_ns, start_ns + dur_ns AS end_ns FROM kernel
                WHERE op_type ILIKE '%matmul%') m ON o.rank = m.rank AND o.start_ns + o.dur_ns > m.start_ns
            WINDOW own AS (PARTITION BY o.rank))
        SELECT rank, fault, count(*) AS count, any_value(all_ops) AS all_ops, sum(least(ns, dur_ns)) AS transfer_ns,
            unnest(arg_max({{'name': coalesce(name, '?'), 'start_ns': start_ns, 'dur_ns': dur_ns,
                'bytes': bytes::BIGINT, 'misaligned': misaligned, 'gbps': gbps}}, (ns, -start_ns)))
        FROM (SELECT *, unnest([{faults}]) AS fault FROM ops) WHERE fault NOT NULL GROUP BY rank, fault"""


def _faulty(case: Case, fault: str, title: str, example: str, advice: str, least: float = 0) -> Iterator[Finding]:
    rows = case.shared(_transfers)
    if len(rows := rows[(rows["fault"] == fault) & (rows["count"] > least * rows["all_ops"])]):
        exposed = (case.mean_step["exposed_comm_ns"] / case.mean_step["comm_ns"]).fillna(0)
        times = case.per_step(rows, "transfer_ns")
        costs = (times * exposed * GAIN)[rows["rank"]]
        op = rows[rows["rank"] == worst(costs)].to_dict("records")[0]
        yield Finding(
            title,
            costs,
            f"{op['count']:,} of {counted(op['all_ops'], 'op')} on rank {op['rank']}, transferring for"
            f" {duration(times[op['rank']])} a step. {example.format(**op, size=size(op['bytes']))}"
            f" The cost assumes a gain of {GAIN:.0%} of what is exposed.",
            advice,
            ("op_calls", {"by": "comm", "ranks": op["rank"], "top": 1000}),
            Place(op["rank"], op["start_ns"], op["start_ns"] + op["dur_ns"]),
            "estimate",
            EXPOSED,
        )


@rule("small packets", "comm_task")
def small_packets(case: Case) -> Iterator[Finding]:
    advice = "Send more at once: larger gradient buckets or batches, gradient accumulation, or less sharding."
    return _faulty(case, "small", "Many collectives move little data", "{name} moves {size}.", advice, least=0.2)


@rule("alignment", "comm_task")
def alignment(case: Case) -> Iterator[Finding]:
    title, example = "Transfers are not multiples of 512 bytes", "{name} sends pieces of {misaligned:,} bytes."
    return _faulty(
        case, "misaligned", title, example, "Pad buffers so that each rank's share is a multiple of 512 bytes."
    )


@rule("bandwidth contention", "comm_task")
def contention(case: Case) -> Iterator[Finding]:
    advice = "They compete for memory bandwidth. Time the step without this overlap: it may not pay."
    return _faulty(case, "contended", "Transfers slow down beside matmuls", "{name} reaches {gbps:.1f} GB/s.", advice)


@rule("slow link", "comm_task", reads_all_ranks=True)
def slow_link(case: Case) -> Iterator[Finding]:
    if not len(links := case.ask(slow_links)):
        return
    link = links.to_dict("records")[0]
    ends = [
        rank for rank in case.step_counts.index if rank in links[["src_rank", "dst_rank"]].iloc[0].dropna().tolist()
    ]
    limit = (link["bandwidth_gbps"] + link["typical_gbps"]) / 2
    found = case.profile.per_rank(
        _exposed_slow_transfers, case.scope.rows("comm_op"), link["link"], limit, ranks=ends or case.busiest
    )
    exposed_ns, place = max(found.values(), key=lambda result: result[0])
    lost = exposed_ns * (1 - link["bandwidth_gbps"] / link["typical_gbps"])
    if place.start_ns is None:  # an RDMA send returns at once, so its task does not show when it was slow
        step = case.mean_step.loc[place.rank]
        lost = link["lost_ns"] * step["exposed_comm_ns"] / max(1, step["comm_ns"])
    # The whole job waits for its slowest link.
    costs = case.no_cost() + lost / case.step_counts[place.rank]
    others = f" {len(links):,} links are slow in all." * (len(links) > 1)
    yield Finding(
        f"The link from rank {link['src_rank']} to rank {link['dst_rank']} is slow".replace(
            "rank <NA>", "another rank"
        ),
        costs,
        f"{link['link']} reaches {link['bandwidth_gbps']:.1f} GB/s there and {link['typical_gbps']:.1f} GB/s elsewhere."
        f" Compute does not hide {duration(costs.max())} a step of the extra time.{others}",
        "Check both devices' link state and error counters with npu-smi and hccn_tool, and test the pair alone.",
        ("slow_links", {}),
        place,
    )


def _exposed_slow_transfers(job: RankJob, comm_ops: str, link: str, below_gbps: float) -> tuple[int, Place]:
    """The time in which such transfers ran with no kernel beside them, and the longest stretch of them."""

    query = f"""SELECT start_ns, dur_ns FROM comm_task WHERE op_id IN (SELECT op_id {comm_ops})
        AND link = $link AND bytes >= {LATENCY_BOUND_BYTES} AND bytes < $gbps * dur_ns AND start_ns NOT NULL"""
    slow = Intervals.of(job.arrow(query, link=link, gbps=below_gbps))
    if not slow.length:
        return 0, Place(job.rank.rank)
    longest = (slow.ends - slow.starts).argmax()
    return (slow - computing(job)).length, Place(job.rank.rank, int(slow.starts[longest]), int(slow.ends[longest]))


@rule("retransmission", "comm_task")
def retransmission(case: Case) -> Iterator[Finding]:
    ranks, ops = case.scope.ranks, case.scope.rows("comm_op")
    slow = f"SELECT rank, op_id, name, start_ns, dur_ns {ops} QUALIFY min(dur_ns) OVER (PARTITION BY group_name, name)"
    if not len(rows := case.profile.query(f"{slow} >= {RETRANSMISSION_NS}", ranks=ranks)):
        return
    rows = case.profile.arrow(
        """SELECT * FROM slow SEMI JOIN (SELECT rank, op_id, sum(bytes) AS bytes FROM comm_task
            WHERE transport = 'RDMA' GROUP BY ALL) t ON t.rank = slow.rank AND t.op_id = slow.op_id
            AND coalesce(t.bytes, 0) < slow.dur_ns ORDER BY dur_ns DESC, rank, op_id""",  # under 1 GB/s
        ranks=rows["rank"].unique().tolist(),
        tables={"slow": rows},
    ).to_pandas()
    if len(rows):
        costs, op = case.per_step(rows.assign(lost=RETRANSMISSION_NS), "lost"), rows.to_dict("records")[0]
        yield Finding(
            "RDMA packets seem to be lost and sent again",
            costs,
            f"{counted(rows['name'].nunique(), 'op')} took over 4 s, the default RDMA timeout, on every rank:"
            f" {op['name']} took {duration(op['dur_ns'])}. Timeouts are {case.of_step(costs)}.",
            "Check the switches' and network cards' drop counters, PFC, and HCCL_RDMA_TC and HCCL_RDMA_SL.",
            ("op_calls", {"by": "comm", "top": 1000}),
            Place(op["rank"], op["start_ns"], op["start_ns"] + op["dur_ns"]),
        )
