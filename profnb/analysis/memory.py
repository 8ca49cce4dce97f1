"""How much memory is held, by which tensors, and does it grow?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from profnb.analysis.attribution import UNATTRIBUTED
from profnb.analysis.listing import one_of, ordered, whole
from profnb.analysis.operators import compare_frames
from profnb.analysis.scope import Scope
from profnb.analysis.steps import among
from profnb.store import Job, Selection, Store, engine, remembered
from profnb.store.derived.steps import in_step
from profnb.store.pieces import stream

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from numpy.typing import NDArray

    from profnb.store.job import RankJob

CURVES = ["allocated_bytes", "reserved_bytes", "active_bytes"]
ORIGINS = ["op", "source", "module", "phase"]
EARLIER = "(allocated before the capture)"
#: Each rank's component that covers all tensors.
TOTAL = """(SELECT rank, first(component ORDER BY component = 'PTA+GE' DESC, most DESC, component) AS total FROM (
    SELECT rank, component, max(allocated_bytes) AS most FROM memory GROUP BY ALL) WHERE most NOT NULL GROUP BY rank)"""
#: Growth is steady if it shows in this part of the steps, and in at least so many.
STEADY_SHARE, STEADY_STEPS = 0.75, 2


def _samples(steps: list[int] | None) -> str:
    samples = f"SELECT rank, component, ts_ns, {', '.join(CURVES)} FROM memory"
    if steps is None:
        return f"({samples})"
    chosen = f"FROM step WHERE {among('step', steps)}"
    near = f"ts_ns BETWEEN (SELECT min(start_ns) {chosen}) AND (SELECT max(start_ns + dur_ns) {chosen})"
    return f"(FROM ({in_step(f'({samples} WHERE {near})', 'ts_ns')}) WHERE {among('step', steps)})"


def _streamed(job: Job, query: str, /, **params: Any) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """Samples by rank. Those of a single rank come as they are stored, which spares sorting millions."""
    return stream(job, query + " ORDER BY rank, ts_ns" * (len(job.ranks) > 1), **params)


@remembered
def memory_curves(
    profile: Store, ranks: Selection = None, steps: Selection = None, *, points: int | None = 2000
) -> pd.DataFrame:
    """The allocators' totals over time: `rank, component, ts_ns, allocated_bytes, reserved_bytes, active_bytes`.

    `PTA+GE` is the total of `PTA` and `GE`. A curve with more than `points` samples is reduced to about that many
    real ones, which include every peak; None keeps all. `attrs["samples"]` is the number before reducing.
    """
    options = profile.pick_steps(steps), None if points is None else whole(points, "points", 10)
    found = profile.gather(_curves, *options, ranks=ranks, label="Reading memory")
    frame = engine.to_frame(found.drop_columns("samples"))
    frame.attrs["samples"] = int(found["samples"].to_numpy().sum())
    return frame


def _curves(job: Job, steps: list[int] | None, points: int | None) -> pa.Table:
    """The samples that are kept, each with the number of `samples` that it stands for."""
    import numpy as np
    import pyarrow as pa

    samples = f"""SELECT rank, component, ts_ns, {", ".join(CURVES)}, 1::BIGINT AS samples FROM {_samples(steps)}
        WHERE component NOT NULL AND ts_ns NOT NULL"""
    long = job.arrow(f"""SELECT rank, component, min(ts_ns) AS first, max(ts_ns) AS last FROM ({samples})
        GROUP BY ALL HAVING count(*) > {points or "NULL"}""")
    job.connection.register("long", long)
    kept = [job.arrow(f"FROM ({samples}) ANTI JOIN long USING (rank, component)")]
    edges = {
        (rank, name): first + np.ceil(np.linspace(0, last - first, (points or 0) // 4, endpoint=False)).astype(np.int64)
        for rank, name, first, last in zip(*long.to_pydict().values(), strict=True)
    }
    for name in {name for _, name in edges}:
        for rank, pieces in _streamed(job, f"{samples} AND component = $name", name=name):
            if (own := edges.get((rank, name))) is not None:
                kept.append(_extremes(pa.concat_tables([_extremes(rows, own) for rows in pieces]), own))
    return pa.concat_tables(kept).sort_by([("component", "ascending"), ("ts_ns", "ascending")])


def _extremes(rows: pa.Table, edges: NDArray[Any]) -> pa.Table:
    """From each edge to the next: the highest sample of each curve, the lowest allocated, and the last."""
    import numpy as np

    order = np.argsort(times := rows["ts_ns"].to_numpy(), kind="stable")
    curves = [rows[curve].fill_null(0).to_numpy()[order] for curve in CURVES]
    places = set()
    for first, end in pairwise(np.unique(np.append(np.searchsorted(times[order], edges), len(times))).tolist()):
        places |= {end - 1, first + curves[0][first:end].argmin(), *(first + c[first:end].argmax() for c in curves)}
    kept = sorted(places)
    samples = np.diff(rows["samples"].to_numpy()[order].cumsum()[kept], prepend=0)
    return rows.take(order[kept]).drop_columns("samples").append_column("samples", [samples])


def memory_peaks(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Store | None = None,
    *,
    base_ranks: Selection = None,
    base_steps: Selection = None,
) -> pd.DataFrame:
    """The highest value of each curve, one row per rank and component.

    Columns:
        allocated_bytes, reserved_bytes, active_bytes: the peaks. With a baseline also `X_base`, `X_diff`, `X_ratio`.
        ts_ns: when the allocated peak was first reached.
        is_total: this component covers all tensors.
    """
    scope = Scope.of(profile, ranks, steps)
    now = _peaks(*scope)
    if (base := _base(scope, baseline, base_ranks, base_steps, ranks)) is None:
        return now
    before = _peaks(*base)
    if len(scope.ranks) == len(base.ranks):
        before["rank"] = before["rank"].map(dict(zip(base.ranks, scope.ranks, strict=True))).astype("int64")
    return compare_frames(now, before, ["rank", "component"], CURVES)


def _base(scope: Scope, store: Store | None, ranks: Selection, steps: Selection, chosen: Selection) -> Scope | None:
    """Another run's steps have their own numbers, so all of them count unless some are named."""
    steps = "all" if steps is None and store is not None else steps
    return scope.baseline(store, ranks, steps, same_ranks=chosen is not None)


@remembered
def _peaks(store: Store, ranks: list[int], steps: list[int] | None) -> pd.DataFrame:
    query = f"""SELECT * EXCLUDE (total), coalesce(component = total, false) AS is_total FROM (
            SELECT rank, component, {", ".join(f"max({curve}) AS {curve}" for curve in CURVES)},
                arg_max(ts_ns, (coalesce(allocated_bytes, reserved_bytes), -ts_ns)) AS ts_ns
            FROM {_samples(steps)} GROUP BY rank, component)
        LEFT JOIN {TOTAL} USING (rank) ORDER BY component"""
    return engine.to_frame(store.gather(Job.arrow, query, ranks=ranks, label="Reading memory"))


def peak_tensors(
    profile: Store,
    by: str | Sequence[str] = "op",
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Store | None = None,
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
        count, bytes, share: tensors, their size, and that over the peak.
            With a baseline also `X_base`, `X_diff`, `X_ratio` and `status`, by difference.
        allocated_ns, released_ns: of each `tensor`.
    """
    scope = Scope.of(profile, ranks, steps)
    base = _base(scope, baseline, base_ranks, base_steps, ranks)
    key = [] if by == "tensor" and base is None else _key(by)
    now = _at_peak(*scope, key)
    if base is None:
        return now
    before = _at_peak(*base, key)
    frame = ordered(compare_frames(now, before, key, ["count", "bytes"]), "bytes_diff", False).reset_index(drop=True)
    frame.attrs = {**now.attrs, "base": before.attrs}
    return frame


def _key(by: Any) -> list[str]:
    names = by if isinstance(by, (list, tuple)) and by else [by]
    return list(dict.fromkeys(one_of(name, ORIGINS, "by") for name in names))


def _tensors(job: Job, rows: str, key: list[str]) -> pa.Table:
    """Rows of `allocation` with the columns of `key`. The op is recorded; the rest is where the host then was."""
    import pyarrow as pa

    found = job.arrow(f"SELECT * EXCLUDE (name), coalesce(name, '{UNATTRIBUTED}') AS op FROM ({rows})")
    if not (traced := [name for name in key if name != "op"]):
        return found
    from profnb.store.derived.origins import at_times

    origins = None
    if len(found) and job.ready("host_op") != []:
        (origins,) = job.each(at_times, found["allocated_ns"].fill_null(0).to_numpy())
    for name in traced:
        column = pa.nulls(len(found), pa.string()) if origins is None else origins[name].cast(pa.string())
        found = found.append_column(name, column.fill_null(UNATTRIBUTED))
    return found


def _alive(job: RankJob, at_ns: int, key: list[str]) -> pa.Table:
    rows = f"""SELECT name, bytes, allocated_ns, released_ns FROM allocation
        WHERE allocated_ns <= {at_ns} AND coalesce(released_ns > {at_ns}, true) AND bytes > 0"""
    job.connection.register("alive", _tensors(job, rows, key or ORIGINS))
    if not key:
        return job.arrow(
            f"SELECT {', '.join(ORIGINS)}, 1::BIGINT AS count, bytes, allocated_ns, released_ns FROM alive"
        )
    return job.arrow(f"SELECT {', '.join(key)}, count(*) AS count, sum(bytes)::BIGINT AS bytes FROM alive GROUP BY ALL")


@remembered
def _at_peak(store: Store, ranks: list[int], steps: list[int] | None, key: list[str]) -> pd.DataFrame:
    import pyarrow as pa

    peaks = _peaks(store, ranks, steps)
    peaks = ordered(peaks[peaks["is_total"]], "allocated_bytes", False)
    highest = next(peaks[["rank", "ts_ns", "allocated_bytes"]].itertuples(index=False), (ranks[0], 0, 0))
    rank, at_ns, peak = map(int, highest)
    (rows,) = store.map_ranks(_alive, at_ns, key, ranks=rank, label="Reading tensors")
    if (rest := peak - sum(rows["bytes"].to_pylist())) > 0:
        earlier = {**dict.fromkeys(key or ORIGINS, EARLIER), "count": None, "bytes": rest}
        rows = pa.concat_tables([rows, pa.Table.from_pylist([earlier], rows.schema)])
    frame = engine.to_frame(
        rows.sort_by([("bytes", "descending"), *((c, "ascending") for c in key or ["allocated_ns"])])
    )
    frame["share"] = frame["bytes"] / (peak or 1)
    frame.attrs = {"rank": rank, "ts_ns": at_ns, "peak_bytes": peak} if len(peaks) else {}
    return frame


@remembered
def memory_growth(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """The memory of all tensors, one row per rank and step.

    Columns:
        peak_bytes: the most allocated during the step.
        allocated_bytes, reserved_bytes: when the step ended.
        growth_bytes: `allocated_bytes` less that of the step before.
    """
    frame = engine.to_frame(profile.gather(_growth, ranks=ranks, label="Reading memory"))
    chosen = profile.pick_steps(steps)
    return (frame if chosen is None else frame[frame["step"].isin(chosen)]).reset_index(drop=True)


def _growth(job: Job) -> pa.Table:
    import pyarrow as pa

    found = job.split("SELECT rank, step, start_ns, dur_ns FROM step WHERE start_ns NOT NULL ORDER BY start_ns")
    steps = {rank.rank: own for rank, own in zip(job.ranks, found, strict=True)}
    totals = f"""SELECT rank, ts_ns, allocated_bytes, reserved_bytes FROM memory JOIN {TOTAL} USING (rank)
        WHERE component = total AND ts_ns NOT NULL"""
    ranks = [_by_step(rank, steps[rank], pieces) for rank, pieces in _streamed(job, totals)]
    return pa.concat_tables(ranks or [_by_step(0, found[0], iter(()))]).sort_by("step")


def _by_step(rank: int, steps: pa.Table, samples: Iterator[pa.Table]) -> pa.Table:
    """The steps that end after a sample. Below, -1 stands for what is not known."""
    import numpy as np
    import pyarrow as pa

    starts = steps["start_ns"].to_numpy()
    ends = starts + steps["dur_ns"].to_numpy()
    peak, last = np.full(len(steps), -1), np.full((3, len(steps)), -1)
    for piece in samples:
        rows = np.array([column.fill_null(-1).to_numpy() for column in piece.columns[1:]])
        rows = rows[:, np.argsort(rows[0], kind="stable")]
        times, allocated, _ = rows
        home = starts.searchsorted(times, "right") - 1
        inside = times <= np.append(ends, -1)[home]
        np.maximum.at(peak, home[inside], allocated[inside])
        before = times.searchsorted(ends, "right") - 1
        last = np.where((before >= 0) & (times[before] >= last[0]), rows[:, before], last)
    sampled = last[0] >= 0
    peak, (_, allocated, reserved) = peak[sampled], last[:, sampled]
    sizes = {
        "peak_bytes": np.where(peak < 0, allocated, peak),
        "allocated_bytes": allocated,
        "reserved_bytes": reserved,
    }
    previous = np.append(-1, allocated)[:-1]
    return pa.table(
        {
            "rank": np.full(len(peak), rank),
            "step": steps["step"].to_numpy()[sampled],
            **{name: pa.array(size, mask=size < 0) for name, size in sizes.items()},
            "growth_bytes": pa.array(allocated - previous, mask=np.minimum(allocated, previous) < 0),
        }
    )


def memory_trend(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Whether memory grows, one row per rank that has two steps or more, fastest growth first.

    Columns:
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


def _kept(job: Job, steps: list[int] | None, key: list[str]) -> pa.Table:
    import pyarrow as pa

    if len(job.ranks) > 1 and key != ["op"]:
        return pa.concat_tables(job.each(_kept, steps, key))
    earlier = f"""(SELECT rank, step FROM step
        QUALIFY {among("step", steps)} AND step < max(step) OVER (PARTITION BY rank))"""
    unreleased = (
        "(SELECT rank, name, bytes, allocated_ns FROM allocation WHERE released_ns IS NULL AND allocated_ns > 0)"
    )
    rows = f"FROM ({in_step(unreleased, 'allocated_ns')}) SEMI JOIN {earlier} USING (rank, step)"
    job.connection.register("kept", _tensors(job, rows, key))
    return job.arrow(f"""
        SELECT rank, {", ".join(key)}, count(DISTINCT step) AS steps, count(*) AS count, sum(bytes)::BIGINT AS bytes,
            sum(bytes) / any_value(of_steps) AS growth_bytes
        FROM kept JOIN (SELECT rank, count(*) AS of_steps FROM {earlier} GROUP BY rank) USING (rank)
        GROUP BY ALL ORDER BY ALL""")


@remembered
def kept_tensors(
    profile: Store, by: str | Sequence[str] = "op", ranks: Selection = None, steps: Selection = None
) -> pd.DataFrame:
    """Tensors that are never freed, per rank, largest first. The last step's may still be in use, and are left out.

    Columns:
        steps, count, bytes: the steps that left such tensors, their number and size.
        growth_bytes: `bytes` per step.
    """
    found = profile.gather(_kept, profile.pick_steps(steps), _key(by), ranks=ranks, label="Reading tensors")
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
    samples = memory_curves(profile, int(highest["rank"]), steps)
    return samples[samples["component"] == highest["component"]]
