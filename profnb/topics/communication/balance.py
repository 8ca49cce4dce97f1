"""Why devices that should be alike are not: uneven expert load and lowered clock frequency."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.query.analysis import analysis, noted
from profnb.query.intervals import Intervals
from profnb.query.scope import Scope, among
from profnb.store import RankJob, Selection, Store, remembered, stacked
from profnb.store.engine import to_frame
from profnb.store.selection import spell
from profnb.topics.communication.tables import KERNEL_TIMES
from profnb.topics.kernels.buffers import OF_EXPERTS, are_buffers

EXPERT_DIMENSIONS = "['exp', 'ep', 'moe_ep', 'tp_exp', 'mc2']"
THROTTLED_DROP = 0.05
WITNESSES = 2  # ranks that are always read, so that a rank that never reaches its full frequency has a comparison


@analysis
@remembered
def expert_load(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """The work of each rank's experts, from its `GroupedMatmul` kernels. Tokens need the shapes of profiler level 1.

    Columns:
        rank, group: the rank, and the ranks of its expert-parallel group; all, where groups are not recorded.
        count, total_ns: the kernels and their time.
        tokens: the summed leading dimensions of their inputs, without weights and group list. Missing where
            those are only the sizes of buffers.
        load: its tokens, or else its time, over the mean of its group's chosen ranks.
        spread: the most tokens in its group less the fewest.
    """
    scope = Scope.of(profile, ranks, steps)
    frame = profile.query(_experts(scope), ranks=scope.ranks, by_rank=True)
    groups = ["all" if members is None else spell(members.tolist(), len(members)) for members in frame["group"]]
    frame = frame.assign(group=groups).astype({"tokens": "Int64"})
    if len(frame) and are_buffers(profile, scope.ranks):
        frame["tokens"] = pd.Series(pd.NA, frame.index, "Int64")
        noted(frame, "The experts' shapes are those of buffers and do not count tokens, so the load is their time.")
    measure = frame["total_ns" if frame["tokens"].isna().any() else "tokens"].astype(float)
    tokens = frame.groupby("group")["tokens"]
    frame["load"] = measure / measure.groupby(frame["group"]).transform("mean")
    frame["spread"] = tokens.transform("max") - tokens.transform("min")
    return frame


def _experts(scope: Scope) -> str:
    return f"""
        SELECT rank, "group", count, total_ns, tokens FROM (
            SELECT rank, count(*) AS count, sum(dur_ns)::BIGINT AS total_ns,
                sum(list_sum([TRY_CAST(split_part(shape, ',', 1) AS BIGINT)
                    FOR shape IN shapes[:greatest(1, len(shapes) - 2)]]))::BIGINT AS tokens
            FROM (SELECT rank, dur_ns, [s FOR s IN split(input_shapes, ';') IF trim(s) <> ''] AS shapes
                {scope.rows("kernel")} AND {OF_EXPERTS}) GROUP BY rank)
        LEFT JOIN (SELECT rank, arg_min(members, (list_position({EXPERT_DIMENSIONS}, dimension), group_name)) AS "group"
            FROM comm_group WHERE len(members) > 1 AND dimension IN {EXPERT_DIMENSIONS} GROUP BY rank) USING (rank)"""


@analysis
@remembered
def throttling(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """The AI cores' frequency while kernels ran, one row per rank that recorded it. An idle core's does not count.

    Columns:
        rank, nominal_mhz: the rank, and the highest frequency seen on a rank with its chip.
        mean_mhz, min_mhz: over the time in which kernels ran.
        slow_ns: the part of that time below the nominal frequency.
        lost_ns: what kernels would save at the nominal frequency, if they scale with it.
        is_throttled: the mean is 5 % or more below it.
    """

    profile.need_times()
    chosen, steps = profile.pick_ranks(ranks), profile.pick_steps(steps, ranks)
    read = sorted({*chosen, *profile.pick_ranks(None)[:WITNESSES]})
    extremes = "SELECT rank, min(value) AS lowest, max(value) AS highest FROM frequency WHERE value > 0 GROUP BY rank"
    frame = profile.query(extremes, ranks=read).set_index("rank")
    chips = pd.Series([str(profile.registry.ranks[rank].source.chip) for rank in frame.index], frame.index)
    frame = frame.assign(nominal_mhz=frame["highest"].groupby(chips).transform("max"))[frame.index.isin(chosen)]
    # A rank that never left the nominal frequency lost nothing, whenever its kernels ran.
    nominal = frame["nominal_mhz"]
    rows = {rank: (mhz, mhz, 0.0, 0.0) for rank, mhz in nominal[frame["lowest"] == nominal].items()}
    if varying := frame.index.difference(list(rows)).tolist():
        times = to_frame(stacked(profile.per_rank(_time_at_each, steps, ranks=varying, label="Reading kernels")))
        for rank, used in times[times["ns"] > 0].groupby("rank"):
            mhz, ns = used["mhz"].to_numpy(), used["ns"].to_numpy()
            mean = mhz @ ns / ns.sum()
            rows[rank] = mean, mhz.min(), ns[mhz < nominal[rank]].sum(), ns.sum() * max(0, 1 - mean / nominal[rank])
    types = {"rank": "int64", "nominal_mhz": float, "mean_mhz": float, "min_mhz": float}
    types |= {"slow_ns": "int64", "lost_ns": "int64"}
    frame = pd.DataFrame([(rank, nominal[rank], *rows[rank]) for rank in sorted(rows)], columns=list(types))
    frame = frame.astype(types)
    return frame.assign(is_throttled=1 - frame["mean_mhz"] / frame["nominal_mhz"] >= THROTTLED_DROP)


def _time_at_each(job: RankJob, steps: list[int] | None) -> pa.Table:
    """The time that kernels ran at each frequency, as a mean over the chip's dies."""

    curves = job.shared("SELECT rank, series, ts_ns, value FROM frequency WHERE value > 0 ORDER BY series, ts_ns")
    kernels = job.shared(f"{KERNEL_TIMES} AND {among('step', steps)}")
    series, changes, values = (column.to_numpy() for column in curves.columns)
    is_first = series != np.r_[None, series][:-1]
    is_last = np.r_[is_first, True][1:]
    # A curve's first value holds from the beginning, and its last to the end.
    ns = Intervals.of(kernels).covered(changes * ~is_first, np.where(is_last, 2**63 - 1, np.roll(changes, -1)))
    mhz, which = np.unique(values, return_inverse=True)
    return pa.table({"mhz": mhz, "ns": np.bincount(which, ns) / max(1, is_first.sum())})
