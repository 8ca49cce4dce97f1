"""Serving steps by kind and batch, and what the host does between them."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.formats.llm_names import STEP_RANGES
from profnb.model.sqltext import literal
from profnb.query.analysis import analysis, noted
from profnb.query.arguments import top_count
from profnb.query.scope import Scope, among
from profnb.store import RankJob, Selection, Store, remembered, stacked
from profnb.store.pieces import stream

NOT_SERVING = (
    "No step is known to be a prefill or a decode, so this may not be a serving job. "
    "If the profiler's steps each hold several, open(path, step=True) finds those."
)
NO_HOST = "The capture has no host ops or runtime calls. A text export keeps them in trace_view.json."
HOST_CALLS = " UNION ALL ".join(
    f"SELECT rank, name, coalesce(tid, 0) AS tid, start_ns, start_ns + dur_ns AS end_ns FROM {table}"
    " WHERE start_ns NOT NULL"
    for table in ("host_op", "mstx", "api_call")
)
#: Each rank's steps with `start_ns`, `dur_ns` (the latency) and `gap_ns`. A step lasts while the device works on it,
#: and for as much of an engine's range as the step before leaves over.
TIMED_STEPS = f"""(
    WITH device AS (
        SELECT rank, step, start_ns AS host_start_ns, start_ns + step_ns AS host_end_ns,
            start_ns + preparing_ns AS first_ns, start_ns + step_ns - remainder_ns AS last_ns,
            compute_ns + exposed_comm_ns AS busy_ns FROM step_time),
    ended AS (
        SELECT device.*, kind, batch, tokens,
            found_by IN ({", ".join(map(literal, STEP_RANGES))}) AND first_ns <= host_end_ns AS is_range,
            if(is_range, greatest(last_ns, host_end_ns), last_ns) AS end_ns
        FROM device JOIN step USING (rank, step)),
    begun AS (
        SELECT *,
            if(is_range, least(first_ns, greatest(host_start_ns, lag(end_ns) OVER in_order)), first_ns) AS start_ns
        FROM ended WINDOW in_order AS (PARTITION BY rank ORDER BY step))
    SELECT rank, step, kind, batch, tokens, start_ns, end_ns - start_ns AS dur_ns, dur_ns - busy_ns AS idle_ns,
        if(lead(step) OVER in_order = step + 1, greatest(0, lead(start_ns) OVER in_order - end_ns), NULL) AS gap_ns
    FROM begun WINDOW in_order AS (PARTITION BY rank ORDER BY step))"""


def _scope(store: Store, ranks: Selection, steps: Selection) -> Scope:
    """A rank without kernels does not know its steps' kind, so each would count twice."""
    store.need_times()
    scope = Scope.of(store, ranks, steps)
    return scope._replace(ranks=sorted(set(scope.ranks) & set(store.ranks_with("kernel"))) or scope.ranks)


def _steps(scope: Scope) -> str:
    """One row for each step, unless ranks work on different batches in it: that of the rank that took longest."""
    return f"""{scope.rows(TIMED_STEPS)}
        QUALIFY row_number() OVER (PARTITION BY step, kind, batch ORDER BY dur_ns DESC, rank) = 1"""


def _with_note(frame: pd.DataFrame) -> pd.DataFrame:
    return noted(frame, "" if frame["kind"].isin(["prefill", "decode", "mixed"]).any() else NOT_SERVING)


@analysis
@remembered
def serving_steps(store: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """The latency of each step, on the rank that took longest, and the gap after it.

    Columns:
        rank, step, kind, batch, tokens: as in `steps`.
        start_ns, dur_ns: from its first device work to its last. With vLLM's or SGLang's ranges it also covers those.
        idle_ns: the part of that in which the device ran nothing of this step.
        gap_ns: from its end to the next step's start.
    """
    scope = _scope(store, ranks, steps)
    return _with_note(store.query(f"{_steps(scope)} ORDER BY step, rank", ranks=scope.ranks))


@analysis
@remembered
def serving(store: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Latency and throughput by kind of step and batch size. Each step counts once, as in `serving_steps`.

    Columns:
        kind, batch: `prefill`, `decode` or `mixed`, and the number of requests.
        count, tokens: the steps, and their mean number of tokens.
        p50_ns, p90_ns, p99_ns, min_ns, max_ns, std_ns: a step's latency.
        idle_ns: the mean time within a step in which the device ran nothing.
        gap_ns: the median time from a step's end to the next one's start.
        tokens_per_s: tokens over latency and gap, for one replica of the model.
        share: the part of all steps' time.
    """
    scope = _scope(store, ranks, steps)
    quantiles = ", ".join(f"quantile_cont(dur_ns, 0.{percent}) AS p{percent}_ns" for percent in (50, 90, 99))
    query = f"""
        SELECT kind, batch, count(*) AS count, avg(tokens) AS tokens, {quantiles}, min(dur_ns) AS min_ns,
            max(dur_ns) AS max_ns, stddev_samp(dur_ns) AS std_ns, avg(idle_ns) AS idle_ns, median(gap_ns) AS gap_ns,
            1e9 * avg(tokens) / nullif(avg(dur_ns + coalesce(gap_ns, usual_gap_ns, 0)), 0) AS tokens_per_s,
            sum(dur_ns) / nullif(sum(sum(dur_ns)) OVER (), 0) AS share
        FROM (SELECT *, median(gap_ns) OVER () AS usual_gap_ns FROM ({_steps(scope)}))
        GROUP BY kind, batch ORDER BY kind, batch"""
    return _with_note(store.query(query, ranks=scope.ranks))


@analysis
@remembered
def between_steps(store: Store, ranks: Selection = None, steps: Selection = None, top: int | None = 20) -> pd.DataFrame:
    """What the host did in the gaps after the steps: the outermost ops, ranges and calls that lie mostly in them.

    Columns:
        name: the host op, Python function, range or runtime call.
        count, total_ns: how often it ran in a gap, and for how long.
        mean_ns: that time for each gap.
        share: its part of the gaps' time. Threads can add up to more than all of it.
    """
    store.need_times()
    scope, limit = Scope.of(store, ranks, steps).pooling("host_op"), top_count(top)
    gaps = f"""SELECT rank, start_ns + dur_ns AS start_ns, gap_ns FROM {TIMED_STEPS}
        WHERE {among("step", scope.steps)} AND gap_ns > 0"""
    calls = stacked(store.per_rank(_in_gaps, gaps, ranks=scope.ranks, label="Reading the host's calls"))
    query = f"""
        SELECT name, count(*) AS count, sum(dur_ns)::BIGINT AS total_ns, total_ns / any_value(gaps) AS mean_ns,
            total_ns / any_value(all_ns) AS share
        FROM calls, (SELECT count(*) AS gaps, sum(gap_ns) AS all_ns FROM ({gaps}))
        GROUP BY name ORDER BY total_ns DESC, name {"" if limit is None else f"LIMIT {limit}"}"""
    frame = store.query(query, ranks=scope.ranks, tables={"calls": calls})
    return noted(frame, "" if any(map(store.has, ("host_op", "mstx", "api_call"))) else NO_HOST)


def _in_gaps(job: RankJob, gaps: str) -> pa.Table:
    """The `name` of each outermost call, and its `dur_ns` within the gap that holds its middle."""
    pauses = job.shared(f"{gaps} ORDER BY start_ns")
    pieces = [_mostly_within(calls, pauses) for calls in stream(job, HOST_CALLS)] if len(pauses) else []
    if not pieces:
        return pa.schema({"name": pa.string(), "dur_ns": pa.int64()}).empty_table()
    order = [("tid", "ascending"), ("start_ns", "ascending"), ("end_ns", "descending")]
    rows = pa.concat_tables(pieces).sort_by(order)
    tid, start, end = (rows[name].to_numpy() for name in ("tid", "start_ns", "end_ns"))
    enclosing_end = pd.Series(end).groupby(tid).cummax().to_numpy()
    is_outermost = np.ones(len(rows), bool)
    is_outermost[1:] = (np.diff(tid) != 0) | (start[1:] >= enclosing_end[:-1])
    return pa.table({"name": rows["name"], "dur_ns": rows["inside_ns"]}).filter(is_outermost)


def _mostly_within(calls: pa.Table, gaps: pa.Table) -> pa.Table:
    """The calls of which at least half lies in one gap, with that time as `inside_ns`."""
    start, end = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    gap_start = gaps["start_ns"].to_numpy()
    gap_end = gap_start + gaps["gap_ns"].to_numpy()
    gap = np.searchsorted(gap_start, start + (end - start) // 2, "right") - 1
    inside = np.minimum(end, gap_end[gap]) - np.maximum(start, gap_start[gap])
    is_kept = (gap >= 0) & (inside > 0) & (2 * inside >= end - start)
    return calls.append_column("inside_ns", [inside]).filter(is_kept)
