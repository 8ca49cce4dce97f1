"""One row for each run, and where a series of runs changed."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from profnb.errors import ProfnbError
from profnb.query.analysis import noted
from profnb.query.arguments import amount
from profnb.runs.changes import levels
from profnb.runs.collection import Collection, Run
from profnb.runs.warm_up import after_warm_up, warm_up_note
from profnb.store import Selection, Store
from profnb.topics.operators.statistics import op_stats
from profnb.topics.steps.breakdown import step_breakdown
from profnb.ui.cells import Col, percent_change

MEASURES = {"step_ns": "Median step", "call_ns": "Mean kernel call"}
STEP_PARTS = ["compute_ns", "exposed_comm_ns", "free_ns"]
#: The distance between the quartiles of a normal distribution, in standard deviations.
QUARTILE_RANGE = 1.349


def summary(
    runs: Collection, ranks: Selection = None, steps: Selection = None, *, baseline: Any = None
) -> pd.DataFrame:
    """One row for each run.

    Args:
        baseline: a profile, a run's name, or a dict of the labels in which each run's baseline differs.

    Columns:
        ranks, steps: how many were measured; `steps` is 0 in a run without steps.
        step_ns, q1_ns, q3_ns: the median and quartiles of the steps, each taken as the mean over the ranks.
        compute_ns, exposed_comm_ns, free_ns: medians, as in `step_breakdown`.
        calls, kernel_ns: a rank's kernels, and their summed time.
        call_ns: the mean time of a kernel.
        change: with a baseline, the relative change in `attrs["measure"]`: `step_ns` if any run has steps,
            and otherwise `call_ns`.
    """
    return runs.stacked(*summary_rows(runs, ranks, steps, baseline)).pipe(with_measure)


def summary_rows(
    runs: Collection, ranks: Selection, steps: Selection, baseline: Any
) -> tuple[dict[Run, pd.DataFrame], dict[str, str]]:
    """The row of each run that answers, and the reasons of the others."""
    baseline_of = None if baseline is None else runs.baselines(baseline)
    rows, failed = runs.frames(lambda run: _measured(run.store, ranks, steps, runs.warm_up))
    if baseline_of:
        measure = measure_of(rows.values())
        by_store = {run.store: row for run, row in rows.items()}
        for run, row in rows.items():
            try:
                base = baseline_of(run)
                if base not in by_store:
                    by_store[base] = _measured(base, ranks, steps, runs.warm_up)
                row["change"] = row[measure] / by_store[base][measure] - 1
            except ProfnbError as error:
                noted(row, f"There is no baseline. {run.store.without_location(str(error))}")["change"] = np.nan
    return rows, failed


def measure_of(rows: Any) -> str:
    """The column by which runs are compared."""
    return "step_ns" if any(row["step_ns"].notna().any() for row in rows) else "call_ns"


def with_measure(frame: pd.DataFrame) -> pd.DataFrame:
    frame.attrs["measure"] = measure_of([frame])
    if frame.attrs["measure"] == "call_ns":
        return noted(frame, "The runs have no steps, so they are compared per kernel call.")
    return frame


def _measured(store: Store, ranks: Selection, steps: Selection, warm_up: int) -> pd.DataFrame:
    left_out = after_warm_up(store, warm_up, ranks, steps)
    chosen: dict[str, Any] = {"ranks": ranks, "steps": steps} | left_out
    kernels, rank_count = op_stats(store, "core", **chosen), len(store.pick_ranks(ranks))
    calls, total_ns = int(kernels["count"].sum()), int(kernels["total_ns"].sum())
    times = pd.DataFrame(columns=["step_ns", *STEP_PARTS], dtype=float)
    if store.has_times and store.has_steps(ranks):
        times = step_breakdown(store, ranks, chosen["steps"]).groupby("step")[list(times)].mean().astype(float)
    row = {
        "ranks": rank_count,
        "steps": len(times),
        "step_ns": times["step_ns"].median(),
        "q1_ns": times["step_ns"].quantile(0.25),
        "q3_ns": times["step_ns"].quantile(0.75),
        **times[STEP_PARTS].median(),
        "calls": round(calls / rank_count),
        "kernel_ns": total_ns / rank_count,
        "call_ns": total_ns / calls if calls else np.nan,
    }
    frame = pd.DataFrame([row])
    frame.attrs = {name: list(kernels.attrs[name]) for name in ("notes", "warnings")}
    return noted(frame, warm_up_note(warm_up, left_out))


def trend(
    runs: Collection,
    x: str | None = None,
    ranks: Selection = None,
    steps: Selection = None,
    *,
    tolerance: float = 0.01,
) -> pd.DataFrame:
    """`summary`, with the places at which a series of runs changed by more than its noise.

    Args:
        x: the label along which runs form a series; by default the last one that is a number, or else the last.
            Each combination of the other labels is a series of its own.
        tolerance: the least relative change that counts.

    Columns:
        level_ns: the median of `attrs["measure"]` over the runs between two changes.
        shift: in the first run after a change, its level relative to the one before; otherwise missing.
    """
    frame = summary(runs, ranks, steps)
    return with_levels(frame, axis_of(runs, x), 0 if tolerance == 0 else amount(tolerance, "tolerance"))


def axis_of(runs: Collection, x: str | None, taken: str | None = None) -> str:
    """The label for a chart's axis. By default it is not the one that is `taken`."""
    if x is not None:
        return runs.label(x, "x")
    free = [name for name in runs.fields if name != taken] or runs.fields
    varying = [name for name in free if len({run.labels[name] for run in runs}) > 1] or free
    numbers = [name for name in varying if not isinstance(runs.runs[0].labels[name], str)]
    return (numbers or varying)[-1]


def series_of(frame: pd.DataFrame, x: str, within: Sequence[str]) -> list[pd.DataFrame]:
    """The rows of each combination of the columns `within`. Numbers in `x` are sorted; text keeps the runs' order."""
    groups = [rows for _, rows in frame.groupby(list(within), sort=False, dropna=False)] if within else [frame]
    groups = [rows for rows in groups if len(rows)]
    return [rows.sort_values(x, kind="stable") for rows in groups] if frame[x].dtype.kind in "if" else groups


def series_labels(frame: pd.DataFrame, x: str) -> list[str]:
    """The labels that tell series apart. One that is another name for `x`, such as a date's commit, does not."""
    others = [name for name in frame.attrs["labels"] if name != x]
    is_one_series = not frame.duplicated(x).any() and not (others and frame.duplicated(others).any())
    return [] if is_one_series else others


def with_levels(rows: pd.DataFrame, x: str, tolerance: float = 0.01) -> pd.DataFrame:
    """A frame of `summary` with the columns of `trend`."""
    measure = rows.attrs["measure"]
    frame = rows.assign(level_ns=np.nan, shift=np.nan)
    for series in series_of(frame[frame[measure] > 0], x, series_labels(frame, x)):
        values = series[measure].to_numpy(float)
        counts = series["own_steps" if "own_steps" in series else "steps"].to_numpy(float)
        spreads = (series["q3_ns"] - series["q1_ns"]).to_numpy(float) / QUARTILE_RANGE / values
        starts = levels(values, spreads, counts, tolerance)
        before = np.nan
        for start, end in pairwise([0, *starts, len(values)]):
            level = np.median(values[start:end])
            frame.loc[series.index[start:end], "level_ns"] = level
            frame.loc[series.index[start], "shift"] = level / before - 1
            before = level
    return frame


def shown_columns(frame: pd.DataFrame) -> list[Col]:
    """The columns of `trend` that say something about these runs."""
    measure = frame.attrs["measure"]
    own = {name.removeprefix("own_"): name for name in frame if name not in frame.attrs["labels"]}
    shown = [Col(own["ranks"], "Ranks")]
    if measure == "step_ns":
        shown += [Col(own["steps"], "Steps"), Col(measure, MEASURES[measure], bar=True)]
        shown += [Col(name) for name in ("compute_ns", "exposed_comm_ns", "free_ns") if frame[name].any()]
    if frame["step_ns"].isna().any():
        shown += [Col(own["calls"], "Calls per rank"), Col("kernel_ns", "Kernel time per rank")]
        shown.append(Col("call_ns", MEASURES["call_ns"], bar=measure == "call_ns"))
    if frame["shift"].notna().any():
        shown.append(Col("shift", "Change beyond noise", format=percent_change))
    return shown
