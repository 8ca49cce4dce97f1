"""The allocators' samples of a job's ranks, reduced piece by piece to peaks, drawable curves and totals per step."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from profnb.store import Job
from profnb.store.pieces import stream
from profnb.topics.steps.breakdown import among

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

CURVES = ["allocated_bytes", "reserved_bytes", "active_bytes"]
#: Each rank's component that covers all tensors.
TOTAL = """(SELECT rank, first(component ORDER BY component = 'PTA+GE' DESC, most DESC, component) AS total FROM (
    SELECT rank, component, max(allocated_bytes) AS most FROM memory GROUP BY ALL) WHERE most NOT NULL GROUP BY rank)"""


def _samples(steps: list[int] | None) -> str:
    samples = f"SELECT rank, component, ts_ns, {', '.join(CURVES)} FROM memory"
    if steps is None:
        return f"({samples})"
    # Samples find their step through a slot of time, a mean step long. An ASOF join would sort them all.
    return f"""(
        WITH chosen AS MATERIALIZED (
            SELECT rank, start_ns,
                least(start_ns + dur_ns, lead(start_ns) OVER (PARTITION BY rank ORDER BY start_ns) - 1) AS end_ns
            FROM step QUALIFY {among("step", steps)}),
        slot AS (SELECT greatest(1, avg(end_ns - start_ns))::BIGINT AS ns FROM chosen)
        FROM ({samples} WHERE ts_ns BETWEEN (SELECT min(start_ns) FROM chosen) AND (SELECT max(end_ns) FROM chosen)) m
        SEMI JOIN (SELECT *, unnest(range(start_ns // ns, end_ns // ns + 1)) AS number FROM chosen, slot) s
        ON m.rank = s.rank AND ts_ns // (FROM slot) = number AND ts_ns BETWEEN start_ns AND end_ns)"""


def _streamed(job: Job, query: str, /, **params: Any) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """Samples by rank. Those of a single rank come as they are stored, which spares sorting millions."""
    return stream(job, query + " ORDER BY rank, ts_ns" * (len(job.ranks) > 1), **params)


def peaks(job: Job, steps: list[int] | None) -> pa.Table:
    query = f"""SELECT * EXCLUDE (total), coalesce(component = total, false) AS is_total FROM (
            SELECT rank, component, {", ".join(f"max({curve}) AS {curve}" for curve in CURVES)},
                arg_max(ts_ns, (coalesce(allocated_bytes, reserved_bytes), -ts_ns)) AS ts_ns
            FROM {_samples(steps)} GROUP BY rank, component)
        LEFT JOIN {TOTAL} USING (rank) ORDER BY component"""
    return job.arrow(query)


def curves(job: Job, steps: list[int] | None, points: int | None) -> pa.Table:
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
    values = [rows[curve].fill_null(0).to_numpy()[order] for curve in CURVES]
    places = set()
    for first, end in pairwise(np.unique(np.append(np.searchsorted(times[order], edges), len(times))).tolist()):
        places |= {end - 1, first + values[0][first:end].argmin(), *(first + c[first:end].argmax() for c in values)}
    kept = sorted(places)
    samples = np.diff(rows["samples"].to_numpy()[order].cumsum()[kept], prepend=0)
    return rows.take(order[kept]).drop_columns("samples").append_column("samples", [samples])


def growth(job: Job, chosen: list[int] | None) -> pa.Table:
    import numpy as np
    import pyarrow as pa

    found = job.split("SELECT rank, step, start_ns, dur_ns FROM step WHERE start_ns NOT NULL ORDER BY start_ns")
    steps = {rank.rank: own for rank, own in zip(job.ranks, found, strict=True)}
    totals = f"""SELECT rank, ts_ns, allocated_bytes, reserved_bytes FROM memory JOIN {TOTAL} USING (rank)
        WHERE component = total AND ts_ns NOT NULL"""
    ranks = [_by_step(rank, steps[rank], pieces) for rank, pieces in _streamed(job, totals)]
    rows = pa.concat_tables(ranks or [_by_step(0, found[0], iter(()))]).sort_by("step")
    return rows if chosen is None else rows.filter(np.isin(rows["step"], chosen))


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
