"""The allocators' samples of a rank, reduced piece by piece to peaks, drawable curves and totals per step."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profnb.formats.allocators import TOTALS
from profnb.query.scope import among
from profnb.store import RankJob
from profnb.store.pieces import stream
from profnb.topics.steps.assignment import step_at, steps_of

CURVES = ["allocated_bytes", "reserved_bytes", "active_bytes"]
#: Each rank's component that covers all tensors.
TOTAL = f"""(
    SELECT rank, first(component ORDER BY list_position({list(TOTALS)}, component), most DESC, component) AS total
    FROM (SELECT rank, component, max(allocated_bytes) AS most FROM memory GROUP BY ALL)
    WHERE most NOT NULL GROUP BY rank)"""


def _samples(steps: list[int] | None) -> str:
    rows = "memory" if steps is None else f"step_memory WHERE {among('step', steps)}"
    return f"(SELECT rank, component, ts_ns, {', '.join(CURVES)} FROM {rows})"


def peaks(steps: list[int] | None) -> str:
    return f"""SELECT * EXCLUDE (total), coalesce(component = total, false) AS is_total FROM (
            SELECT rank, component, {", ".join(f"max({curve}) AS {curve}" for curve in CURVES)},
                arg_max(ts_ns, (coalesce(allocated_bytes, reserved_bytes), -ts_ns)) AS ts_ns
            FROM {_samples(steps)} GROUP BY rank, component)
        LEFT JOIN {TOTAL} USING (rank) ORDER BY component"""


def curves(job: RankJob, steps: list[int] | None, points: int | None) -> pa.Table:
    """The samples that are kept, each with the number of `samples` that it stands for."""
    samples = f"""SELECT rank, component, ts_ns, {", ".join(CURVES)}, 1::BIGINT AS samples FROM {_samples(steps)}
        WHERE component NOT NULL AND ts_ns NOT NULL"""
    long = f"""SELECT rank, component, min(ts_ns) AS first, max(ts_ns) AS last FROM ({samples})
        GROUP BY ALL HAVING count(*) > {points or "NULL"}"""
    kept = [job.shared(f"FROM ({samples}) ANTI JOIN ({long}) USING (rank, component)")]
    for name, first, last in zip(*job.shared(long).to_pydict().values(), strict=True):
        edges = first + np.ceil(np.linspace(0, last - first, (points or 0) // 4, endpoint=False)).astype(np.int64)
        pieces = stream(job, f"{samples} AND component = $name", name=name)
        kept.append(_extremes(pa.concat_tables([_extremes(rows, edges) for rows in pieces]), edges))
    return pa.concat_tables(kept).sort_by([("component", "ascending"), ("ts_ns", "ascending")])


def _extremes(rows: pa.Table, edges: NDArray[Any]) -> pa.Table:
    """From each edge to the next: the highest sample of each curve, the lowest allocated, and the last."""
    order = np.argsort(times := rows["ts_ns"].to_numpy(), kind="stable")
    values = [rows[curve].fill_null(0).to_numpy()[order] for curve in CURVES]
    places = set()
    for first, end in pairwise(np.unique(np.append(np.searchsorted(times[order], edges), len(times))).tolist()):
        places |= {end - 1, first + values[0][first:end].argmin(), *(first + c[first:end].argmax() for c in values)}
    kept = sorted(places)
    samples = np.diff(rows["samples"].to_numpy()[order].cumsum()[kept], prepend=0)
    return rows.take(order[kept]).drop_columns("samples").append_column("samples", [samples])


def growth(job: RankJob, chosen: list[int] | None) -> pa.Table:
    totals = f"""SELECT rank, ts_ns, allocated_bytes, reserved_bytes FROM memory JOIN {TOTAL} USING (rank)
        WHERE component = total AND ts_ns NOT NULL"""
    steps = steps_of(job)
    steps = steps.filter(steps["start_ns"].is_valid())
    rows = _by_step(steps, stream(job, totals)).sort_by("step")
    return rows if chosen is None else rows.filter(np.isin(rows["step"], chosen))


def _by_step(steps: pa.Table, samples: Iterator[pa.Table]) -> pa.Table:
    """The steps that end after a sample. Below, -1 stands for what is not known."""

    starts = steps["start_ns"].to_numpy()
    ends = starts + steps["dur_ns"].to_numpy()
    peak, last = np.full(len(steps), -1), np.full((3, len(steps)), -1)
    for piece in samples:
        rows = np.array([column.fill_null(-1).to_numpy() for column in piece.columns])
        rows = rows[:, np.argsort(rows[0], kind="stable")]
        times, allocated, _ = rows
        home = pc.index_in(step_at(steps, times), steps["step"]).fill_null(-1).to_numpy()
        inside = home >= 0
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
            "step": steps["step"].to_numpy()[sampled],
            **{name: pa.array(size, mask=size < 0) for name, size in sizes.items()},
            "growth_bytes": pa.array(allocated - previous, mask=np.minimum(allocated, previous) < 0),
        }
    )
