"""Rules about the time in which a device runs nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from profnb.model.diagnosis import CAUSES
from profnb.model.units import counted, duration
from profnb.query.case import Case, losing, worst
from profnb.query.rule import Finding, Fix, Rule, sentences, short
from profnb.topics.host.idle import host_origin
from profnb.topics.host.rules.advice import AROUND_THE_GRAPH, STALLS
from profnb.topics.host.tables.idle import KERNEL_LATENCY_NS

MS = 1_000_000
LAUNCH_BOUND, PAUSE, UNEXPLAINED = "launch-bound host", "host pause", "unexplained idle"
#: Unexplained idle time this long in one piece is a pause of the host, not the cost of launching.
#: In a short step, less is enough if it is most of that step.
PAUSE_NS, LEAST_PAUSE_NS, PAUSE_OF_STEP = 20 * MS, 2 * MS, 0.75
#: Where the launch is recorded, unknown time comes after it, and so is not the host's.
UNLAUNCHED_NS = "if(has_launch, 0, unknown_ns)"
IS_PAUSE = f"launch_bound_ns + {UNLAUNCHED_NS} >= {{pause_ns}}"
UNKNOWN_PAUSE_NS = f"if({IS_PAUSE}, {UNLAUNCHED_NS}, 0)"
#: Each rule's parts of a row of `idle`, by cause. Memory that is freed after all work is only the job's end.
PARTS = {
    **{cause: {cause: column} for cause, column in CAUSES.items() if cause != "unknown"},
    "allocation": {"allocation": "if(position = 'after', 0, allocation_ns)"},
    LAUNCH_BOUND: {LAUNCH_BOUND: f"if({IS_PAUSE}, 0, launch_bound_ns)"},
    PAUSE: {LAUNCH_BOUND: f"if({IS_PAUSE}, launch_bound_ns, 0)", "unknown": UNKNOWN_PAUSE_NS},
    UNEXPLAINED: {"unknown": f"unknown_ns - {UNKNOWN_PAUSE_NS}"},
}
#: Host calls that are worth knowing of even while queued work hides them. `total_ns` is that of a step.
SUSPICIOUS: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "data loader": lambda calls: calls["max_ns"] >= 10 * MS,
    "garbage collection": lambda calls: calls["max_ns"] >= MS,
    "compilation": lambda calls: calls["count"] >= 20,
    "synchronisation": lambda calls: (calls["count"] > calls["launches"] / 2) & (calls["count"] >= 20),
    "allocation": lambda calls: calls["total_ns"] >= 10 * MS,
}
#: While a device runs work from before the capture, it only looks idle.
TRULY_IDLE = "(FROM idle i ANTI JOIN backlogs b ON i.rank = b.rank AND i.start_ns < b.start_ns + b.dur_ns)"
MOST_ROWS = 200
#: Without launches, a pass is taken to be host-bound if short gaps between kernels fill this part of it.
GAPS_OF_PASS = 0.3
PASSES = {"forward": "the forward pass", "backward": "the backward pass", "optimizer": "the optimizer"}


def _pause_ns(case: Case) -> int:
    return int(np.clip(PAUSE_OF_STEP * case.step_ns(case.busiest), LEAST_PAUSE_NS, PAUSE_NS))


def _parts(case: Case, rule: str) -> dict[str, str]:
    return {cause: part.format(pause_ns=_pause_ns(case)) for cause, part in PARTS[rule].items()}


def _idle(case: Case) -> pd.DataFrame:
    """By rank, in a mean step: each cause's time, and as `rule/cause` each of `PARTS`."""
    columns = CAUSES | {f"{rule}/{cause}": part for rule in PARTS for cause, part in _parts(case, rule).items()}
    sums = ", ".join(f'sum({part})::DOUBLE AS "{name}"' for name, part in columns.items())
    query = f"SELECT rank, {sums} {case.scope.rows(TRULY_IDLE)} GROUP BY rank"
    tables = {"backlogs": case.sample.backlogs}
    totals = case.store.query(query, ranks=case.scope.ranks, tables=tables, by_rank=True).set_index("rank")
    idle = totals.reindex(case.step_counts.index, fill_value=0.0).div(case.step_counts, axis=0)

    # Waiting for another rank at a barrier is not this rank's fault.
    barriers = case.sample.barriers
    is_long = barriers["dur_ns"] >= _pause_ns(case)
    for rules, waits in (([PAUSE, UNEXPLAINED], barriers[is_long]), ([UNEXPLAINED, LAUNCH_BOUND], barriers[~is_long])):
        waited = case.weighted(waits, waits["dur_ns"])
        for name in (f"{rule}/{cause}" for rule in rules for cause in PARTS[rule]):
            excused = waited.clip(upper=idle[name])
            idle[name] -= excused
            idle[name.split("/")[1]] -= excused
            waited -= excused
    return idle


def _calls(case: Case) -> pd.DataFrame:
    """By rank and cause, the host call that takes longest in all, as far as work follows it."""
    query = f"""
        SELECT rank, cause, name, count(*) AS count, sum(dur_ns)::BIGINT AS total_ns, max(dur_ns) AS max_ns,
            any_value(launches) AS launches
        FROM ({case.scope.rows("stall")} AND found_in <> 'task')
        JOIN (SELECT rank, count(*) AS launches, max(start_ns + dur_ns) AS last_ns {case.scope.rows("kernel")}
            GROUP BY rank) USING (rank)
        WHERE start_ns < last_ns GROUP BY rank, cause, name
        QUALIFY row_number() OVER (PARTITION BY rank, cause ORDER BY total_ns DESC, name) = 1"""
    return case.store.query(query, ranks=case.scope.ranks, by_rank=True)


def _fix(case: Case, removed_ns: dict[str, pd.Series]) -> Fix:
    idle = case.shared(_idle)
    return Fix(idle={cause: (ns / idle[cause]).dropna().clip(0, 1) for cause, ns in removed_ns.items()})


def _advice(case: Case, rule: str, rank: int) -> str:
    if rule == LAUNCH_BOUND:
        kernels = case.described(rank, "coalesce(replayed OR model_id NOT NULL, false) AS in_graph")
        if kernels["in_graph"].sum() > len(kernels) / 2:
            return AROUND_THE_GRAPH
    stall = STALLS[rule]
    return f"{stall.advice} {case.words(ascend=stall.ascend, gpu=stall.gpu)}".strip()


def stalled(rule: str, case: Case) -> Iterator[Finding]:
    idle = case.shared(_idle)
    removed = {cause: idle[f"{rule}/{cause}"] for cause in PARTS[rule]}
    if rule == UNEXPLAINED:
        gaps = case.shared(_gaps_without_launches)
        removed["unknown"] = (removed["unknown"] - case.weighted(gaps, gaps["dur_ns"])).clip(lower=0)
    costs = sum(removed.values(), case.no_cost())
    calls = case.shared(_calls)
    calls = calls[calls["cause"] == rule].set_index("rank")
    per_step = calls.assign(total_ns=calls["total_ns"] / case.step_counts.reindex(calls.index))
    suspects = calls.index[SUSPICIOUS[rule](per_step)] if rule in SUSPICIOUS else calls.index[:0]
    # Where ranks stall in turn, each has only its share of the cost.
    is_notable = case.is_notable(costs) or (rule in SUSPICIOUS and case.is_notable(costs * 0 + costs.sum()))
    if not (is_notable or len(suspects)):
        return

    if costs.any():
        rank = worst(costs)
        rows = _gaps(case, rule, rank)
        evidence = f"Idle for {case.of_step(costs)}, in gaps of up to {duration(rows['lost_ns'].max())}."
    else:
        rank = int(suspects[0])
        costs = costs[[rank]]
        query = f"""SELECT rank, step, name, start_ns, dur_ns, 0 AS lost_ns {case.scope.rows("stall")}
            AND cause = $cause AND found_in <> 'task' ORDER BY dur_ns DESC, start_ns LIMIT {MOST_ROWS}"""
        rows = case.store.query(query, {"cause": rule}, ranks=rank)
        evidence = f"Queued device work hides it for now, on rank {rank}."
    if rank in calls.index:
        call = calls.loc[rank]
        name = call["name"] if rule == "data loader" else short(call["name"])
        evidence += f" {name}: {counted(call['count'], 'call')}, {duration(call['total_ns'])} on the host."
    if rule == UNEXPLAINED and costs.any() and rows["lost_ns"][rows["has_launch"]].sum() > rows["lost_ns"].sum() / 2:
        evidence += " The next work was already launched, so the host is not the cause."
    if costs.any() and len(rows) and rule != UNEXPLAINED:
        start, length = int(rows["start_ns"].iloc[0]), int(rows["dur_ns"].iloc[0])
        if origin := host_origin(case.store, rank, start, start + length, rule):
            evidence += f" The largest is in {origin}."
    table = ("idle_gaps", {"cause": rule, "top": 1000}) if costs.any() and rule in SUSPICIOUS else None
    yield Finding(STALLS[rule].title, costs, evidence, _advice(case, rule, rank), _fix(case, removed), rows, table)


def _gaps(case: Case, rule: str, rank: int) -> pd.DataFrame:
    lost_ns = " + ".join(_parts(case, rule).values())
    query = f"""SELECT rank, step, $rule AS name, start_ns, dur_ns, has_launch, {lost_ns} AS lost_ns
        {case.scope.rows(TRULY_IDLE)} AND lost_ns > 0 ORDER BY lost_ns DESC, start_ns LIMIT {MOST_ROWS}"""
    gaps = case.store.query(query, {"rule": rule}, ranks=rank, tables={"backlogs": case.sample.backlogs})
    others = [case.sample.barriers] + ([case.shared(_gaps_without_launches)] if rule == UNEXPLAINED else [])
    is_other = gaps["start_ns"].isin(pd.concat([rows.loc[rows["rank"] == rank, "start_ns"] for rows in others]))
    return gaps if is_other.all() else gaps[~is_other]


def _gaps_without_launches(case: Case) -> pd.DataFrame:
    """On ranks that recorded no launches: the short gaps between two kernels, in passes that have many of them.

    A stream starts a kernel that is ready within microseconds, so before a later one it was waiting for the host.
    """
    unlaunched = set(case.scope.ranks) - set(case.store.ranks_with("launch"))
    kernels = case.kernels[case.kernels["rank"].isin(unlaunched)]
    busy = case.spans(kernels) | case.spans(case.ops)
    starts = case.starts(kernels)
    ends = starts + kernels["dur_ns"].to_numpy()
    before = np.append(-1, busy.ends)[np.searchsorted(busy.starts, starts)]
    gap_ns = starts - before
    is_gap = np.isin(before, ends) & (gap_ns > KERNEL_LATENCY_NS // 3) & (gap_ns < _pause_ns(case))
    is_gap &= kernels.duplicated(["rank", "step"]).to_numpy()
    gaps = kernels.assign(kernel_ns=kernels["dur_ns"], dur_ns=gap_ns * is_gap, start_ns=kernels["start_ns"] - gap_ns)
    gaps = gaps.drop(columns="task_id").assign(phase="")
    costs = case.weighted(gaps, gaps["dur_ns"])
    if not case.is_notable(costs):
        return gaps.iloc[:0]

    # One rank shows which kernels belong to which pass.
    witness = case.described(worst(costs), "coalesce(direction, block, '') AS phase")
    gaps["phase"] = gaps["label"].map(witness.groupby("label")["phase"].first()).fillna("")
    gaps.loc[witness.index, "phase"] = witness["phase"]
    own = gaps.loc[witness.index].groupby("phase")[["dur_ns", "kernel_ns"]].sum()
    host_bound = own.index[own["dur_ns"] >= GAPS_OF_PASS * own.sum(axis=1)]
    return gaps[gaps["phase"].isin(host_bound) & (gaps["dur_ns"] > 0)]


def launch_bound(case: Case) -> Iterator[Finding]:
    yield from stalled(LAUNCH_BOUND, case)
    for phase, gaps in case.shared(_gaps_without_launches).groupby("phase"):
        costs = case.weighted(gaps, gaps["dur_ns"]).clip(upper=case.shared(_idle)[f"{UNEXPLAINED}/unknown"])
        if not case.is_notable(costs):
            continue
        rank = worst(costs)
        rows = losing(gaps, gaps["dur_ns"], rank)
        where = f" in {PASSES[phase]}" if phase in PASSES else ""
        yield Finding(
            f"The host seems to launch work too slowly{where}",
            costs,
            sentences(
                f"Idle for {case.of_step(costs)}, in gaps between kernels with a median of"
                f" {duration(rows['dur_ns'].median())}.",
                "The capture has no launches to prove it, but a stream that has work queued leaves no such gaps.",
            ),
            _advice(case, LAUNCH_BOUND, rank),
            _fix(case, {"unknown": costs}),
            rows.assign(name="before " + rows["name"].astype(str)),
            variant=str(phase) or "gaps",
        )


RULES = [Rule(name, launch_bound if name == LAUNCH_BOUND else partial(stalled, name)) for name in STALLS]
