"""Rules about ranks that hold the others up."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from profnb.model.units import counted, duration
from profnb.query.case import Case, losing, worst
from profnb.query.place import Place
from profnb.query.rule import Finding, Fix, Rule, listed, named_ranks, sentences
from profnb.topics.communication.balance import expert_load, throttling
from profnb.topics.communication.late_ops import late_ops
from profnb.topics.communication.stragglers import STRAGGLER_SHARE, stragglers
from profnb.topics.kernels.buffers import OF_EXPERTS
from profnb.topics.layout.ranks import same_work

#: A rank stands out if its extra kernel time is this many times that of three in four other ranks.
STANDS_OUT = 4
#: A rank is late on the host only if its device idles longer than its peers' by this part of the delay.
IDLE_OF_DELAY = 0.3
BUSY_EXPERTS = 1.1
COMPARE_SHAPES = (
    "Compare the shapes of those kernels with another rank's. If they differ, balance the work. If they do not, check"
    " the device's clock and health, and what else runs on it."
)
BALANCE_EXPERTS = (
    "Even out the experts' load: spread the busy experts over ranks or, in training, raise the load-balancing loss."
)


def _peers(case: Case) -> pd.Series:
    """For each rank, a number that it shares with those that do the same work."""
    return same_work(case.store) if case.sample.has_all_ranks else pd.Series(0, case.scope.ranks)


def _loads(case: Case) -> pd.DataFrame:
    """By rank and sampled step: `total_ns` of its kernels, and `extra_ns` beyond its median peer's."""
    loads = case.kernels.groupby(["rank", "step"], as_index=False).agg(total_ns=("dur_ns", "sum"))
    loads["peers"] = loads["rank"].map(case.shared(_peers))
    usual = loads.groupby(["peers", "step"])["total_ns"].transform("quantile", 0.5, interpolation="lower")
    return loads.assign(extra_ns=(loads["total_ns"] - usual).clip(lower=0))


def _slow_ranks(case: Case) -> list[int]:
    """The ranks whose kernels take longer than their peers', beyond what those differ among themselves."""
    loads = case.shared(_loads)
    weighted = loads["extra_ns"] * loads["step"].map(case.sample.weights)
    slow = []
    for _, extra in weighted.groupby([loads["peers"], loads["rank"]]).sum().groupby("peers"):
        of_others = extra.sort_values().iloc[:-1].quantile(0.75, interpolation="higher")
        least = max(STANDS_OUT * of_others, STRAGGLER_SHARE * case.step_ns(case.busiest))
        slow += extra.index.get_level_values("rank")[extra > least].tolist()
    return slow


def _chosen_slow_ranks(case: Case) -> list[int]:
    return [rank for rank in case.shared(_slow_ranks) if rank in case.step_counts.index]


def _stragglers(case: Case) -> pd.DataFrame:
    if len(case.store.registry) < 2 or not (case.sample.has_all_ranks and len(case.ops)):
        return pd.DataFrame({"rank": [], "cause": []})
    ranks = case.ask(stragglers)
    return ranks[ranks["is_straggler"] & ranks["rank"].isin(case.step_counts.index)]


def _late_on_device(case: Case) -> list[int]:
    late = case.shared(_stragglers)
    return late.loc[late["cause"] == "device", "rank"].tolist()


def _are_late(ranks: list[int], where: str) -> str:
    return sentences(f"{named_ranks(ranks)} {'is' if len(ranks) == 1 else 'are'} late{where}, and the others wait")


def late_rank(case: Case) -> Iterator[Finding]:
    """Late ranks are one finding, because mending one of two gains nothing."""
    if on_device := _late_on_device(case):
        slow = sorted({*on_device, *_chosen_slow_ranks(case)})
        yield from _longer_kernels(case, slow, _are_late(slow, " on the device"))
    late = case.shared(_stragglers)
    if len(late := late[late["cause"] != "device"]):
        yield from _late_otherwise(case, late)


def _late_otherwise(case: Case, late: pd.DataFrame) -> Iterator[Finding]:
    costs = case.per_step(late, "delay_ns")[late["rank"]]
    is_on_host = (late["cause"] == "host").all()
    if is_on_host:
        # In a pipeline a rank may only pass on the delay of another stage.
        step, barriers = case.mean_step, case.sample.barriers
        idle = step["step_ns"] - step["compute_ns"] - step["exposed_comm_ns"]
        idle -= case.weighted(barriers, barriers["dur_ns"])
        usual = idle.drop(costs.index).median() if len(idle) > len(costs) else 0
        costs = costs[idle[costs.index] - usual >= IDLE_OF_DELAY * costs]
    if costs.empty:
        return
    rank, ranks = worst(costs), sorted(costs.index)
    row, ops = late.set_index("rank").loc[rank], late_ops(case.store, rank, case.scope.steps)
    binding = case.words(ascend="CPU_AFFINITY_CONF=1", gpu="numactl --cpunodebind")
    yield Finding(
        _are_late(ranks, " on the host" if is_on_host else ""),
        costs,
        sentences(
            f"The delay is {case.of_step(costs)}, which comes last to {counted(row['late_count'], 'collective')}.",
            f"Extra time over all steps: {row['ops']}." if row["ops"] else "",
            "The gain assumes that no collective has to wait for it.",
        ),
        "Look at what its host does there: uneven input, logging on one rank, or CPU cores shared with other"
        f" processes ({binding} binds them).",
        Fix(on_time=tuple(ranks)),
        table=("late_ops", {"rank": rank, "ranks": None}) if len(ops) else ("stragglers", {}),
        place=Place.of({**ops.to_dict("records")[0], "rank": rank}) if len(ops) else None,
        variant="host",
    )


def uneven_ranks(case: Case) -> Iterator[Finding]:
    if (slow := _chosen_slow_ranks(case)) and not _late_on_device(case):
        verb = "computes" if len(slow) == 1 else "compute"
        yield from _longer_kernels(case, slow, sentences(f"{named_ranks(slow)} {verb} longer than the others"))


def _longer_kernels(case: Case, slow: list[int], title: str) -> Iterator[Finding]:
    loads = case.shared(_loads)
    loads = loads[loads["rank"].isin(slow)]
    costs = case.weighted(loads, loads["extra_ns"]).clip(upper=case.mean_step["compute_ns"])[slow]
    if not costs.any():
        return
    rank, kernels = worst(costs), case.kernels[case.kernels["rank"].isin(slow)]
    lost_ns = _spread_extra(case, kernels, loads)
    rows = losing(kernels, lost_ns, rank)
    by_type = rows.groupby("op_type", observed=True)["lost_ns"].sum().nlargest(3)
    main = by_type.index[by_type >= by_type.max() / 10]
    yield Finding(
        title,
        costs,
        sentences(
            f"Kernels take longer than on the median rank with the same work, by {case.of_step(costs)}.",
            f"Most of it is in {listed(main)}." if len(main) else "",
            "The gain assumes that it runs at the median rank's pace.",
        ),
        BALANCE_EXPERTS if main[:1].isin(case.shared(_expert_types)).any() else COMPARE_SHAPES,
        Fix(work_ns=kernels["dur_ns"] - lost_ns),
        rows,
        variant="device",
    )


def _spread_extra(case: Case, kernels: pd.DataFrame, loads: pd.DataFrame) -> pd.Series:
    """Slow ranks' extra time, spread over their kernels of the types that take longer than on the other ranks."""
    peers = case.shared(_peers)
    every = case.kernels.assign(peers=case.kernels["rank"].map(peers), type=pd.factorize(case.kernels["op_type"])[0])
    own, others, keys = every.loc[kernels.index], every.drop(kernels.index), ["peers", "step", "type"]
    usual = others.groupby([*keys, "rank"])["dur_ns"].sum().groupby(keys).median().rename("usual_ns")
    of_type = own.groupby([*keys, "rank"])["dur_ns"].transform("sum").clip(lower=1)
    beyond = own["dur_ns"] * (1 - own.join(usual, on=keys)["usual_ns"].fillna(0) / of_type).clip(lower=0)
    extra_ns = own.join(loads.set_index(["rank", "step"])["extra_ns"], on=["rank", "step"])["extra_ns"]
    in_step = beyond.groupby([own["rank"], own["step"]]).transform("sum").clip(lower=1)
    return beyond * (extra_ns / in_step).clip(upper=1)


def uneven_batches(case: Case) -> Iterator[Finding]:
    """Now one rank has the most work and now another, or in a pipeline now one microbatch and now another."""
    loads, kernels, peers = case.shared(_loads), case.kernels, case.shared(_peers)
    is_pipeline = peers.nunique() > 1
    if not len(case.ops) or loads["rank"].nunique() < 2:
        return
    is_slow = loads["rank"].isin(case.shared(_slow_ranks))
    if _longest_beyond_mean(case, loads[~is_slow]) < _longest_beyond_mean(case, loads) / 2:
        return
    lost_ns = _longest_beyond_mean(case, loads)
    if lost_ns < STRAGGLER_SHARE * case.step_ns(case.busiest):
        return

    new_ns, stage = kernels["dur_ns"].astype(float), kernels["rank"].map(peers)
    if is_pipeline:
        new_ns = new_ns.groupby([stage, kernels["step"], kernels["label"]]).transform("mean")
    loads = loads.assign(mean_ns=loads.groupby(["peers", "step"])["total_ns"].transform("mean"))
    wanted = kernels.join(loads.set_index(["rank", "step"]), on=["rank", "step"])["mean_ns"]
    new_ns *= wanted / new_ns.groupby([kernels["rank"], kernels["step"]]).transform("sum").clip(lower=1)
    costs = case.weighted(loads, (loads["total_ns"] - loads["mean_ns"]).clip(lower=0))
    yield Finding(
        "Work is spread unevenly over the ranks, as by unequal sequence lengths",
        costs,
        f"In a mean step the busiest rank computes {duration(lost_ns)} longer than the mean of those with the same"
        " work, and it is not always the same rank. The gain assumes an even split of the same work.",
        "Give every rank and microbatch an equal load. With sequences of unequal length, attention grows with the"
        " square of the length: pack them so that the sums of squares are equal, not only the numbers of tokens.",
        Fix(work_ns=new_ns),
        losing(kernels, kernels["dur_ns"] - new_ns, worst(costs)),
    )


def _longest_beyond_mean(case: Case, loads: pd.DataFrame) -> float:
    totals = loads.groupby(["step", "peers"])["total_ns"]
    by_step = (totals.max() - totals.mean()).groupby("step").max()
    return float((by_step * case.sample.weights).sum())


def lowered_clock(case: Case) -> Iterator[Finding]:
    clocks = case.ask(throttling)
    clocks = clocks[clocks["is_throttled"]]
    if clocks.empty:
        return
    costs, clocks = case.per_step(clocks, "lost_ns"), clocks.set_index("rank")
    clock = clocks.loc[worst(costs)]
    factors = case.kernels["rank"].map(clocks["mean_mhz"] / clocks["nominal_mhz"])
    yield Finding(
        "The AI cores are throttled to a lower frequency",
        costs,
        f"Kernels ran at a mean of {clock['mean_mhz']:,.0f} MHz in place of {clock['nominal_mhz']:,.0f}. If they"
        f" scale with it, that is {case.of_step(costs)}.",
        "Check the device's temperature and power with npu-smi info, and the server's cooling.",
        Fix(work_ns=(case.kernels["dur_ns"] * factors).dropna()),
        table=("throttling", {}),
    )


def _expert_types(case: Case) -> pd.Series:
    kinds = case.kernels[["op_type", "name"]].drop_duplicates().astype("string")
    return case.store.query(f"SELECT op_type FROM kinds WHERE {OF_EXPERTS}", tables={"kinds": kinds})["op_type"]


def expert_imbalance(case: Case) -> Iterator[Finding]:
    of_experts = case.shared(_expert_types)
    if of_experts.empty:
        return
    loads = case.ask(expert_load).set_index("rank")
    busy = loads[loads["load"] > BUSY_EXPERTS]
    is_expert = case.kernels["op_type"].isin(of_experts)
    if loads["tokens"].isna().any():
        # Without token counts, only its other kernels tell a busy device from a slow one.
        others = case.weighted(case.kernels[~is_expert], case.kernels["dur_ns"][~is_expert])
        slower = (others / others.median()).reindex(busy.index).fillna(1)
        busy = busy[slower - 1 < (busy["load"] - 1) / 2]
        # That leaves some doubt, so a rank that is known to be late is called only that.
        busy = busy.drop(case.shared(_late_on_device), errors="ignore")
    if busy.empty:
        return
    group_ns = loads.groupby("group")["total_ns"]
    extra = loads["total_ns"] - group_ns.transform("quantile", 0.5, interpolation="lower")
    costs = case.per_step(extra[busy.index].reset_index(), "total_ns")
    experts = case.kernels[is_expert]
    factors = experts["rank"].map(group_ns.transform("mean") / np.maximum(loads["total_ns"], 1))
    new_ns, rank = (experts["dur_ns"] * factors).dropna(), worst(costs)
    measure = "time" if loads["tokens"].isna().any() else "tokens"
    yield Finding(
        f"The experts of rank {rank} get more work than the others",
        costs,
        f"They have {loads['load'].get(rank, 1):.2f} times the mean {measure} of their group. Their extra time is"
        f" {case.of_step(costs)}. The gain assumes an even split within each group.",
        BALANCE_EXPERTS,
        Fix(work_ns=new_ns),
        losing(experts, experts["dur_ns"] - new_ns, rank),
        table=("expert_load", {}),
    )


RULES = [
    Rule("late rank", late_rank, ("comm_op",), reads_all_ranks=True),
    Rule("uneven ranks", uneven_ranks, timed=False, reads_all_ranks=True),
    Rule("uneven batches", uneven_batches, ("kernel", "comm_op"), reads_all_ranks=True),
    Rule("throttling", lowered_clock, ("reading", "kernel")),
    Rule("expert imbalance", expert_imbalance),
]
