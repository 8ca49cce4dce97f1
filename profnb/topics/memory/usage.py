"""How much memory is held, by which tensors, and does it grow?"""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from profnb.query.analysis import analysis
from profnb.query.arguments import group_names, one_of, whole
from profnb.query.baseline import Baseline, Comparison
from profnb.query.paging import ordered
from profnb.query.scope import Scope, among
from profnb.store import Selection, Store, engine, remembered, stacked
from profnb.store.job import RankJob
from profnb.topics.host.attribution import UNATTRIBUTED
from profnb.topics.host.tables.origins import at_times
from profnb.topics.memory import samples
from profnb.topics.memory.samples import CURVES

ORIGINS = ["op", "source", "module", "phase"]
EARLIER = "(allocated before the capture)"
#: Growth is steady if it shows in this part of the steps, and in at least so many.
STEADY_SHARE, STEADY_STEPS = 0.75, 2


@analysis
@remembered
def memory_curves(
    profile: Store, ranks: Selection = None, steps: Selection = None, *, points: int | None = 2000
) -> pd.DataFrame:
    """The allocators' totals over time, one row per sample.

    `PTA+GE` is the total of `PTA` and `GE`; `PTA+GE+WORKSPACE` adds the kernels' workspaces, where these are kept
    apart. A curve with more than `points` samples is reduced to about that many
    real ones, which include every peak; None keeps all. `attrs["samples"]` is the number before reducing.

    Columns:
        rank, component, ts_ns: the allocator, and the time of the sample.
        allocated_bytes: held by tensors.
        reserved_bytes: taken from the device, whether in use or cached.
        active_bytes: allocated, or freed but still in use by a stream.
    """
    options = profile.pick_steps(steps), None if points is None else whole(points, "points", 10)
    found = stacked(profile.per_rank(samples.curves, *options, ranks=ranks, label="Reading memory"))
    frame = engine.to_frame(found.drop_columns("samples"))
    frame.attrs["samples"] = int(found["samples"].to_numpy().sum())
    return frame


@analysis
def memory_peaks(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Baseline = None,
    *,
    base_ranks: Selection = None,
    base_steps: Selection = None,
) -> pd.DataFrame:
    """The highest value of each curve, one row per rank and component.

    Columns:
        rank, component: the key, as in `memory_curves`.
        allocated_bytes, reserved_bytes, active_bytes: the peaks. With a baseline also `X_base`, `X_diff`, `X_ratio`.
        ts_ns: when the allocated peak was first reached.
        is_total: this component covers all tensors.
    """
    if (sides := Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)) is None:
        return _peaks(*Scope.of(profile, ranks, steps))
    keys = ["rank", "component"]
    now, base = (peaks[[*keys, *CURVES]] for peaks in sides.both(_peaks))
    return sides.pair(now, base, keys, CURVES)


@remembered
def _peaks(store: Store, ranks: list[int], steps: list[int] | None) -> pd.DataFrame:
    return store.query(samples.peaks(steps), ranks=ranks, by_rank=True)


@analysis
def peak_tensors(
    profile: Store,
    by: str | Sequence[str] = "op",
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Baseline = None,
    *,
    base_ranks: Selection = None,
    base_steps: Selection = None,
) -> pd.DataFrame:
    """The tensors alive at the highest peak of any chosen rank, largest first.

    Memory that no recorded tensor explains, such as the weights, is one more row, so `bytes` adds up to the peak.
    `attrs` has the peak's `rank`, `ts_ns` and `peak_bytes`; with a baseline, `base` has the same of its peak.

    Args:
        by: `op`, `source`, `module` or `phase`, or several of them; `tensor` for each one.

    Columns:
        op, source, module, phase: the key, as far as `by` chooses it: where the tensors were allocated.
        count, bytes, share: tensors, their size, and that over the peak.
            With a baseline also `X_base`, `X_diff`, `X_ratio` and `status`, by difference.
        allocated_ns, released_ns: of each `tensor`.
    """
    if (sides := Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)) is None:
        return _at_peak(*Scope.of(profile, ranks, steps), [] if by == "tensor" else group_names(by, ORIGINS))
    key = group_names(by, ORIGINS)
    now, base = sides.both(_at_peak, key=key)
    frame = sides.pair(now.drop(columns="share"), base, key, ["count", "bytes"])
    frame.attrs["base"] = base.attrs
    return ordered(frame, "bytes_diff", False).reset_index(drop=True)


def _tensors(job: RankJob, rows: str, key: list[str]) -> pa.Table:
    """Rows of `allocation` with the columns of `key`. The op is recorded; the rest is where the host then was."""
    found = job.shared(f"SELECT * EXCLUDE (name), coalesce(name, '{UNATTRIBUTED}') AS op FROM ({rows})")
    traced = [name for name in key if name != "op"]
    origins = None
    if traced and len(found) and job.has("host_op"):
        origins = at_times(job, found["allocated_ns"].fill_null(0).to_numpy())
    for name in traced:
        column = pa.nulls(len(found), pa.string()) if origins is None else origins[name].cast(pa.string())
        found = found.append_column(name, column.fill_null(UNATTRIBUTED))
    return found


def _alive(job: RankJob, at_ns: int, key: list[str]) -> pa.Table:
    rows = f"""SELECT rank, name, bytes, allocated_ns, released_ns FROM allocation
        WHERE allocated_ns <= {at_ns} AND coalesce(released_ns > {at_ns}, true) AND bytes > 0"""
    job.connection.register("alive", _tensors(job, rows, key or ORIGINS))
    if not key:
        return job.arrow(
            f"SELECT {', '.join(ORIGINS)}, 1::BIGINT AS count, bytes, allocated_ns, released_ns FROM alive"
        )
    return job.arrow(f"SELECT {', '.join(key)}, count(*) AS count, sum(bytes)::BIGINT AS bytes FROM alive GROUP BY ALL")


@remembered
def _at_peak(store: Store, ranks: list[int], steps: list[int] | None, key: list[str]) -> pd.DataFrame:

    peaks = _peaks(store, ranks, steps)
    peaks = ordered(peaks[peaks["is_total"]], "allocated_bytes", False)
    highest = next(peaks[["rank", "ts_ns", "allocated_bytes"]].itertuples(index=False), (ranks[0], 0, 0))
    rank, at_ns, peak = map(int, highest)
    rows = store.per_rank(_alive, at_ns, key, ranks=rank, label="Reading tensors")[rank]
    if (rest := peak - sum(rows["bytes"].to_pylist())) > 0:
        earlier = {**dict.fromkeys(key or ORIGINS, EARLIER), "count": None, "bytes": rest}
        rows = pa.concat_tables([rows, pa.Table.from_pylist([earlier], rows.schema)])
    frame = engine.to_frame(
        rows.sort_by([("bytes", "descending"), *((c, "ascending") for c in key or ["allocated_ns"])])
    )
    frame["share"] = frame["bytes"] / (peak or 1)
    frame.attrs = {"rank": rank, "ts_ns": at_ns, "peak_bytes": peak} if len(peaks) else {}
    return frame


@analysis
@remembered
def memory_growth(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """The memory of all tensors, one row per rank and step.

    Columns:
        rank, step: the key.
        peak_bytes: the most allocated during the step.
        allocated_bytes, reserved_bytes: when the step ended.
        growth_bytes: `allocated_bytes` less that of the step before.
    """
    return engine.to_frame(
        stacked(profile.per_rank(samples.growth, profile.pick_steps(steps, ranks), ranks=ranks, label="Reading memory"))
    )


@analysis
def memory_trend(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Whether memory grows, one row per rank that has two steps or more, fastest growth first.

    Columns:
        rank: the key.
        steps, grew: steps that follow another, and those of them that ended with more allocated.
        growth_bytes: their median growth.
        is_growing: most steps grew, so it is a leak and not a tensor made once.
        allocated_bytes: at the end.
    """
    growth = memory_growth(profile, ranks, steps).dropna(subset="growth_bytes")
    frame = growth.assign(grew=growth["growth_bytes"] > 0).groupby("rank", as_index=False)
    frame = frame.agg(
        steps=("step", "size"),
        grew=("grew", "sum"),
        growth_bytes=("growth_bytes", "median"),
        allocated_bytes=("allocated_bytes", "last"),
    ).astype({"grew": "int64", "growth_bytes": float})
    frame["is_growing"] = frame["grew"] >= (frame["steps"] * STEADY_SHARE).clip(lower=STEADY_STEPS)
    return ordered(frame, "growth_bytes", False).reset_index(drop=True)


def _kept(job: RankJob, steps: list[int] | None, key: list[str]) -> pa.Table:
    earlier = f"""SELECT rank, step FROM step
        QUALIFY {among("step", steps)} AND step < max(step) OVER (PARTITION BY rank)"""
    unreleased = f"""SELECT rank, step, name, bytes, allocated_ns FROM allocation
        SEMI JOIN ({earlier}) USING (rank, step) WHERE released_ns IS NULL AND allocated_ns > 0"""
    sums = _tensors(job, unreleased, key).group_by(key, use_threads=False)
    sums = sums.aggregate([("step", "count_distinct"), ([], "count_all"), ("bytes", "sum")])
    sums = sums.rename_columns([*key, "steps", "count", "bytes"]).sort_by([(name, "ascending") for name in key])
    per_step = pc.divide(sums["bytes"].cast(pa.float64()), max(1, len(job.shared(earlier))))
    return sums.append_column("growth_bytes", per_step)


@analysis
@remembered
def kept_tensors(
    profile: Store, by: str | Sequence[str] = "op", ranks: Selection = None, steps: Selection = None
) -> pd.DataFrame:
    """Tensors that are never freed, per rank, largest first. The last step's may still be in use, and are left out.

    Columns:
        rank, op: the key: the rank, and the columns that `by` names, as in `peak_tensors`.
        steps, count, bytes: the steps that left such tensors, their number and size.
        growth_bytes: `bytes` per step.
    """
    options = profile.pick_steps(steps, ranks), group_names(by, ORIGINS)
    found = stacked(profile.per_rank(_kept, *options, ranks=ranks, label="Reading tensors"))
    return ordered(engine.to_frame(found), "bytes", False).reset_index(drop=True)


def highest_curves(
    profile: Store, ranks: Selection = None, steps: Selection = None, component: str | None = None
) -> pd.DataFrame:
    """`memory_curves` of one component, by default the total, on the chosen rank where it peaks highest."""
    peaks = memory_peaks(profile, ranks, steps)
    if peaks.empty:
        return memory_curves(profile, profile.pick_ranks(ranks)[0], steps)
    if component:
        peaks = peaks[peaks["component"] == one_of(component, peaks["component"].unique().tolist(), "component")]
    highest = peaks.sort_values(["is_total", *CURVES], ascending=False, kind="stable").iloc[0]
    curves = memory_curves(profile, int(highest["rank"]), steps)
    return curves[curves["component"] == highest["component"]]
