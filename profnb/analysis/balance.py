"""Why devices that should be alike are not: uneven expert load and lowered clock frequency."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from profnb.analysis.steps import among, chosen_steps
from profnb.store import RankJob, Selection, Store, remembered
from profnb.store.derived.communication import kernels, step_of
from profnb.store.selection import spell

if TYPE_CHECKING:
    import pandas as pd

EXPERT_DIMENSIONS = "['exp', 'ep', 'moe_ep', 'tp_exp', 'mc2']"
THROTTLED_DROP = 0.05
WITNESSES = 2  # ranks that are always read, so that a rank that never reaches its full frequency has a comparison


@remembered
def expert_load(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """The work of each rank's experts, from its `GroupedMatmul` kernels. Tokens need the shapes of profiler level 1.

    Columns:
        rank, group: the rank, and the ranks of its expert-parallel group; all, where groups are not recorded.
        count, total_ns: the kernels and their time.
        tokens: the summed leading dimensions of their inputs, without weights and group list.
        load: its tokens, or else its time, over the mean of its group's chosen ranks.
        spread: the most tokens in its group less the fewest.
    """
    import pandas as pd

    found = profile.map_ranks(_experts, chosen_steps(profile, steps), ranks=ranks, label="Counting tokens")
    frame = pd.DataFrame([row for row in found if row], columns=["rank", "group", "count", "total_ns", "tokens"])
    frame = frame.astype({"rank": "int64", "count": "int64", "total_ns": "int64", "tokens": "Int64"})
    measure = frame["total_ns" if frame["tokens"].isna().any() else "tokens"].astype(float)
    tokens = frame.groupby("group")["tokens"]
    frame["load"] = measure / measure.groupby(frame["group"]).transform("mean")
    frame["spread"] = tokens.transform("max") - tokens.transform("min")
    return frame


def _experts(job: RankJob, steps: list[int] | None) -> tuple[int, str, int, int, int | None] | None:
    chosen = "true" if steps is None else among(step_of(job), steps)
    ((count, total, tokens),) = job.rows(f"""
        SELECT count(*), sum(dur_ns), sum(list_sum([TRY_CAST(split_part(shape, ',', 1) AS BIGINT)
            FOR shape IN shapes[:greatest(1, len(shapes) - 2)]]))
        FROM (SELECT dur_ns, [s FOR s IN split(input_shapes, ';') IF trim(s) <> ''] AS shapes
            FROM kernel WHERE op_type ILIKE 'GroupedMatmul%' AND {chosen})""")
    if not count:
        return None
    groups = job.rows(f"""SELECT members FROM comm_group WHERE len(members) > 1 AND dimension IN {EXPERT_DIMENSIONS}
        ORDER BY list_position({EXPERT_DIMENSIONS}, dimension), group_name LIMIT 1""")
    return job.rank.rank, spell(groups[0][0], limit=len(groups[0][0])) if groups else "all", count, total, tokens


@remembered
def throttling(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """The AI cores' frequency while kernels ran, one row per rank that recorded it. An idle core's does not count.

    Columns:
        rank, nominal_mhz: the rank, and the highest frequency seen on a rank with its chip.
        mean_mhz, min_mhz: over the time in which kernels ran.
        compute_ns, slow_ns: that time, and its part below the nominal frequency.
        lost_ns: what kernels would save at the nominal frequency, if they scale with it.
        is_throttled: the mean is 5 % or more below it.
    """
    import pandas as pd

    profile.need_times()
    chosen = profile.pick_ranks(ranks)
    read = sorted({*chosen, *profile.pick_ranks(None)[:WITNESSES]})
    found = profile.map_ranks(_frequencies, chosen_steps(profile, steps), ranks=read, label="Reading frequencies")
    times = {rank: by_mhz for rank, by_mhz in zip(read, found, strict=True) if by_mhz}
    chips = {rank: profile.registry.ranks[rank].source.chip for rank in times}
    highest = {chip: max(max(times[rank]) for rank in times if chips[rank] == chip) for chip in set(chips.values())}
    rows = []
    for rank in filter(times.__contains__, chosen):
        nominal, used = highest[chips[rank]], {mhz: ns for mhz, ns in times[rank].items() if ns}
        if total := sum(used.values()):
            mean = sum(mhz * ns for mhz, ns in used.items()) / total
            slow = sum(ns for mhz, ns in used.items() if mhz < nominal)
            drop = max(0, 1 - mean / nominal)
            rows.append((rank, nominal, mean, min(used), total, slow, total * drop, drop >= THROTTLED_DROP))
    types = {"rank": "int64", "nominal_mhz": float, "mean_mhz": float, "min_mhz": float}
    types |= {"compute_ns": "int64", "slow_ns": "int64", "lost_ns": "int64", "is_throttled": bool}
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def _frequencies(job: RankJob, steps: list[int] | None) -> dict[float, float]:
    """The time that kernels ran at each frequency, as a mean over the chip's dies."""
    import numpy as np

    from profnb.store.intervals import Intervals

    curves = job.rows("""SELECT list(ts_ns ORDER BY ts_ns), list(value ORDER BY ts_ns) FROM reading
        WHERE family = 'AI Core frequency' AND value > 0 GROUP BY series""")
    if not curves:
        return {}
    chosen = "true" if steps is None else among(step_of(job), steps)
    busy = Intervals.of(job.arrow(f"SELECT start_ns, dur_ns {kernels(job)} AND start_ns NOT NULL AND {chosen}"))
    times: Counter[float] = Counter()
    for changes, values in curves:
        edges = np.array([0, *changes[1:], np.iinfo(np.int64).max])
        for mhz, ns in zip(values, busy.covered(edges[:-1], edges[1:]).tolist(), strict=True):
            times[mhz] += ns / len(curves)
    return dict(times)
