"""The steps on which findings are priced, and their work in the form that rules are given."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.query.case import Sample
from profnb.query.scope import Scope
from profnb.topics.replay.records import WAITED_NS, WAITED_TIMES
from profnb.topics.replay.replay import Replay

MOST_STEPS, MOST_KERNELS, LEAST_STEPS = 24, 100_000, 2
TIMES = ["rank", "step", "start_ns", "dur_ns"]


def step_times(scope: Scope) -> pd.DataFrame:
    """A step lasts at least as long as its device work. Without start times, it is the sum of its kernels."""
    if scope.store.has_times:
        query = f"""SELECT rank, step, compute_ns, overlap_ns, exposed_comm_ns,
            greatest(step_ns, compute_ns + exposed_comm_ns + free_ns) AS step_ns {scope.rows("step_time")}
            AND (rank, step) NOT IN (SELECT (rank, step) FROM lost_work WHERE kind = 'step')"""
    else:
        query = f"""SELECT rank, step, sum(dur_ns)::BIGINT AS compute_ns, 0 AS overlap_ns, 0 AS exposed_comm_ns,
            compute_ns AS step_ns {scope.rows("kernel")} GROUP BY rank, step"""
    return scope.store.query(query, ranks=scope.ranks).fillna(0)


def step_weights(lengths: pd.Series, count: int) -> pd.Series:
    """At most `count` steps, each with the part of all steps that it stands for: those of about its length.

    Half of the sample goes where the time beyond the median step is, so that a rare stall is not missed.
    """
    if len(lengths) <= count:
        return pd.Series(1 / len(lengths), lengths.index)
    lengths = lengths.sort_values(kind="stable")
    extra = (lengths - lengths.median()).clip(lower=0)
    room = 1 + (extra / extra.mean() if extra.any() else 0 * extra)
    stratum = np.floor((room.cumsum() - room / 2) / room.sum() * count)
    strata = [steps.index for _, steps in lengths.groupby(stratum)]
    return pd.Series({steps[len(steps) // 2]: len(steps) / len(lengths) for steps in strata}).sort_index()


def choose_steps(scope: Scope, times: pd.DataFrame, ranks_read: int) -> pd.Series:
    lengths = times.groupby("step")["step_ns"].max()
    if len(lengths) <= LEAST_STEPS:
        return step_weights(lengths, LEAST_STEPS)
    rank = int(times["rank"][times["compute_ns"].idxmax()])
    query = f"SELECT rank, count(*) AS kernels {scope.rows('kernel')} GROUP BY rank"
    kernels = int(scope.store.query(query, ranks=rank, by_rank=True)["kernels"].sum())
    affordable = MOST_KERNELS * len(lengths) // max(kernels * ranks_read, 1)
    return step_weights(lengths, min(max(affordable, LEAST_STEPS), MOST_STEPS))


def replayed(replay: Replay, weights: pd.Series) -> Sample:
    """A replay's work, with each rank's times back on its own clock."""
    offsets = replay.records.clocks["offset_ns"]

    def on_own_clock(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(start_ns=rows["start_ns"] - offsets.reindex(rows["rank"]).to_numpy(np.int64))

    waits = [
        (graph.ranks[rank], graph.step, graph.zero_ns + since, max(barrier.time - since, 0))
        for graph in replay.graphs
        for barrier in graph.barriers
        for rank, since in zip(barrier.waiting, barrier.since, strict=True)
    ]
    barriers = pd.DataFrame(waits, columns=TIMES, dtype="int64")
    behind = replay.records.ranges.query("has_backlog")
    backlogs = behind.assign(dur_ns=behind["free_ns"] - behind["start_ns"])[TIMES]
    weights = weights[replay.steps]
    kernels = replay.kernels.drop(columns=["block", "direction", "layer"], errors="ignore")
    kernels, ops, barriers, backlogs = map(on_own_clock, (kernels, replay.ops, barriers, backlogs))
    return Sample(weights / weights.sum(), kernels, ops, barriers, backlogs, has_all_ranks=True)


def recorded(scope: Scope, weights: pd.Series, may_read_all: bool) -> Sample:
    """The chosen ranks' work without a replay. An op has waited if it takes far longer than one with more data."""
    store, sampled = scope.store, scope._replace(steps=weights.index.tolist())
    end_to_end = "(sum(dur_ns) OVER (PARTITION BY rank ORDER BY task_id) - dur_ns)::BIGINT"
    kernels = store.query(
        f"""SELECT rank, step, task_id, {"start_ns" if store.has_times else end_to_end} AS start_ns, dur_ns, name,
            op_type, core, input_shapes, (hash(name, op_type, core, input_shapes) >> 1)::BIGINT AS label
        FROM ({sampled.rows("kernel")} AND dur_ns >= 0 AND (start_ns NOT NULL OR NOT $has_times))
        ORDER BY step, rank, start_ns""",
        {"has_times": store.has_times},
        ranks=scope.ranks,
    )
    ops = store.query(
        f"""WITH ops AS (
            SELECT rank, step, op_id, start_ns, dur_ns, name, op_type, count,
                min(dur_ns) OVER (PARTITION BY group_name, op_type, data_type ORDER BY count DESC) AS best_ns
            {sampled.rows("comm_op")} AND dur_ns >= 0 AND start_ns NOT NULL AND $has_times)
        SELECT * EXCLUDE (count, best_ns), NULL::VARCHAR AS dimension, 0 AS role, true AS incomplete,
            row_number() OVER (ORDER BY step, rank, start_ns, op_id) AS collective,
            if(count > 0 AND dur_ns > {WAITED_TIMES} * best_ns + {WAITED_NS}, best_ns, dur_ns) AS transfer_ns,
            dur_ns - transfer_ns AS absent_ns
        FROM ops ORDER BY collective""",
        {"has_times": store.has_times},
        ranks=scope.ranks,
    )
    ops.index += len(kernels)
    unknown = pd.DataFrame(columns=TIMES, dtype="int64")
    return Sample(weights, kernels, ops, barriers=unknown, backlogs=unknown, has_all_ranks=may_read_all)
