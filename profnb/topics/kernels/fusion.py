"""Which runs of kernels repeat often enough to be worth fusing?"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from profnb.formats.llm_names import multiplies_matrices
from profnb.query.analysis import analysis
from profnb.query.arguments import whole
from profnb.query.scope import Scope, among
from profnb.store import RankJob, Selection, Store, remembered, stacked
from profnb.store.engine import to_frame
from profnb.store.pieces import stream

ARROW = " → "
MOST_SEQUENCES, MOST_CANDIDATES = 30, 300
SUMS = ["count", "total_ns", "gap_ns", "saving_ns", "mte_ns", "measured_ns"]
EXAMPLE = ["length", "rank", "start_ns", "end_ns"]
NUMBERS = ["length", "start_ns", "end_ns", *SUMS]


@analysis
@remembered
def fusible_sequences(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    *,
    min_count: int = 6,
    max_length: int = 10,
    pmu: bool = True,
) -> pd.DataFrame:
    """Runs of operator types that repeat on a stream, by the time that fusing them could save.

    A run stays within one step and waits for no collective. Only its first kernel may be a matmul, convolution or
    attention. No kernel counts in two runs, so the savings add up.
    A rank is searched half a million kernels at a time.

    Args:
        min_count: how often a run must occur among those.
        pmu: False leaves out `mte_share`, which takes longest to read.

    Columns:
        sequence, length, count: the types, and the occurrences on all chosen ranks.
        total_ns, share: the time of its kernels, and that over the time of all kernels.
        saving_ns: the most that fusing saves in kernel time: all but the longest kernel of each occurrence.
        gap_ns, busy_share: the time between its kernels; a low busy share means that the host is the limit.
        mte_share: the part of the kernels' time in which loads or stores were busy.
        rank, start_ns, end_ns: its first occurrence.
    """
    scope = Scope.of(profile, ranks, steps)
    limits = whole(min_count, "min_count", 2), whole(max_length, "max_length", 2, 32)
    profile.need_times()
    options = scope.steps, *limits, bool(pmu) and profile.has("pmu")
    found = to_frame(stacked(profile.per_rank(_sequences, *options, ranks=scope.ranks, label="Looking for sequences")))
    rows = found.dropna(subset="sequence").astype(dict.fromkeys(NUMBERS, "int64")).sort_values(["rank", "start_ns"])
    frame = rows.groupby("sequence").agg(dict.fromkeys(EXAMPLE, "first") | dict.fromkeys(SUMS, "sum")).reset_index()
    frame["share"] = frame["total_ns"] / (found.loc[found["sequence"].isna(), "total_ns"].sum() or 1)
    frame["busy_share"] = frame["total_ns"] / (frame["total_ns"] + frame["gap_ns"])
    frame["mte_share"] = frame["mte_ns"] / frame["measured_ns"].where(frame["measured_ns"] > 0)
    frame = frame.sort_values("saving_ns", ascending=False, kind="stable", ignore_index=True)
    shown = ["count", "total_ns", "share", "saving_ns", "gap_ns", "busy_share", "mte_share"]
    return frame[["sequence", "length", *shown, *EXAMPLE[1:]]]


def _sequences(job: RankJob, steps: list[int] | None, min_count: int, max_length: int, pmu: bool) -> pa.Table:
    """Rows without a sequence have the time of all kernels."""

    comm = job.shared("SELECT rank, start_ns, dur_ns FROM comm_op WHERE start_ns NOT NULL ORDER BY start_ns")
    query = f"""SELECT rank, coalesce(op_type, name, '?') AS type, start_ns, dur_ns, coalesce(stream, -1) AS stream,
            coalesce(step, -1) AS step, coalesce(core NOT IN ('AI_CPU', 'DSA_SQE', 'DVPP'), true) AS on_core,
            coalesce({"greatest(mte2_ratio, mte3_ratio)" if pmu else "NULL"}, -1)::FLOAT AS mte
        FROM kernel {"LEFT JOIN kernel_pipes USING (rank, task_id)" if pmu else ""}
        WHERE start_ns NOT NULL AND {among("step", steps)}
        ORDER BY rank, stream, start_ns, task_id"""
    rows: list[dict[str, Any]] = []
    for kernels in _whole_steps(stream(job, query)):
        rows += _runs(kernels, comm, min_count, max_length)
        rows.append({"total_ns": int(kernels["dur_ns"].to_numpy().sum())})
    return pa.Table.from_pylist(rows, pa.schema({"sequence": pa.string(), **dict.fromkeys(NUMBERS, pa.int64())}))


def _whole_steps(pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The same kernels, with the step that a piece ends in completed from the next, and no short piece last."""

    held = next(pieces, None)
    while held is not None:
        if (following := next(pieces, None)) is not None:
            later = following["step"].to_numpy() != held["step"][-1].as_py()
            rest = later.argmax() if later.any() and len(following) >= len(held) else len(following)
            held, following = pa.concat_tables([held, following[:rest]]), following[rest:]
        yield held
        held = following or next(pieces, None)


def _runs(kernels: pa.Table, comm: pa.Table, min_count: int, max_length: int) -> Iterator[dict[str, Any]]:

    encoded = kernels["type"].dictionary_encode().combine_chunks()
    types, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    start, dur, lane, step, on_core, mte = (kernels[name].to_numpy() for name in kernels.column_names[1:])
    end = start + dur
    joins = on_core[1:] & on_core[:-1] & (lane[1:] == lane[:-1]) & (step[1:] == step[:-1])
    joins &= ~np.array([multiplies_matrices(name) for name in types])[codes[1:]]
    joins &= ~holds_collective(comm, end[:-1], start[1:])

    for length, at in frequent_runs(codes, dur, joins, min_count, max_length):
        members = at[:, None] + np.arange(length)
        times, ratios = dur[members], mte[members]
        gaps = (start[members[:, 1:]] - end[members[:, :-1]]).clip(min=0)
        first = members[start[at].argmin()]
        sums = times.sum(), gaps.sum(), times.sum() - times.max(axis=1).sum()
        counters = (times * ratios)[ratios >= 0].sum(), times[ratios >= 0].sum()
        numbers = length, start[first[0]], end[first[-1]], len(at), *sums, *counters
        sequence = ARROW.join(types[code] for code in codes[first])
        yield {"sequence": sequence, **dict(zip(NUMBERS, map(int, numbers), strict=True))}


def holds_collective(ops: pa.Table | pd.DataFrame, starts: NDArray[Any], ends: NDArray[Any]) -> NDArray[Any]:
    """Whether a communication op lies wholly within each of these gaps."""

    begins = ops["start_ns"].to_numpy()
    op_ends = np.append(begins + ops["dur_ns"].to_numpy(), np.iinfo(np.int64).max)
    return np.minimum.accumulate(op_ends[::-1])[::-1][np.searchsorted(begins, starts)] <= ends


def frequent_runs(
    codes: NDArray[Any], dur: NDArray[Any], joins: NDArray[Any], min_count: int, max_length: int
) -> list[tuple[int, NDArray[Any]]]:
    """Each run's length and the places where it starts, taken greedily by saving.

    `joins[i]` says that kernel i + 1 may follow kernel i in a run.
    """

    taken = np.zeros(len(codes), bool)
    heap = _candidates(codes, dur, joins, min_count, max_length)
    heapq.heapify(heap)
    chosen: list[tuple[int, NDArray[Any]]] = []
    while heap and len(chosen) < MOST_SEQUENCES:
        _, length, number, at = heapq.heappop(heap)
        at = at[~taken[at[:, None] + np.arange(length)].any(axis=1)]
        free = _apart(at, length)
        if len(free) < min_count:
            continue
        members = free[:, None] + np.arange(length)
        saving = int(dur[members].sum() - dur[members].max(axis=1).sum())
        if heap and saving < -heap[0][0]:  # it lost kernels to other runs, or overlaps itself
            heapq.heappush(heap, (-saving, length, number, at))
        else:
            taken[members] = True
            chosen.append((length, free))
    return chosen


def _candidates(
    codes: NDArray[Any], dur: NDArray[Any], joins: NDArray[Any], min_count: int, max_length: int
) -> list[tuple[float, int, int, NDArray[Any]]]:
    """Frequent runs, each grown from one a kernel shorter: negated saving, length, number and places."""

    joins, base = np.r_[joins, False], int(codes.max()) + 1
    at, run, total, longest = np.arange(len(codes), dtype=np.int32), codes.astype(np.int64), dur, dur
    found = []
    for length in range(2, max_length + 1):
        grows = joins[at + length - 2]
        at, run, total, longest = (array[grows] for array in (at, run, total, longest))
        last = at + length - 1
        run = pd.factorize(run * base + codes[last])[0]
        total, longest = total + dur[last], np.maximum(longest, dur[last])
        counts = np.bincount(run)
        savings = np.bincount(run, total - longest) * (counts >= min_count)
        at, run, total, longest = (array[counts[run] >= min_count] for array in (at, run, total, longest))
        places = np.split(at[np.argsort(run, kind="stable")], np.cumsum(counts[counts >= min_count]))
        frequent = zip(savings[counts >= min_count].tolist(), places, strict=False)
        found += heapq.nsmallest(MOST_CANDIDATES, ((-s, length, int(p[0]), p) for s, p in frequent if s > 0))
    return found


def _apart(at: NDArray[Any], length: int) -> NDArray[Any]:
    """The earliest occurrences that do not overlap each other."""

    if not (np.diff(at) < length).any():
        return at
    kept, free_from = [], 0
    for place in at.tolist():
        if place >= free_from:
            kept.append(place)
            free_from = place + length
    return np.array(kept)
