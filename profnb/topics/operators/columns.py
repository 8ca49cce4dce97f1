"""The columns of the operator table, and how they read."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

import pandas as pd

from profnb.model.units import duration
from profnb.topics.operators.grouping import STATISTICS
from profnb.ui.cells import STATUS, Col, is_missing, percent_change

PLAIN = ["count", "total_ns", "share", "mean_ns", "min_ns", "median_ns", "max_ns", "std_ns"]
MORE_PLAIN = ["q1_ns", "q3_ns"]
COMPARED = [
    *("status", "count_base", "count", "total_ns_base", "total_ns", "total_ns_diff", "total_ns_ratio"),
    *("mean_ns_base", "mean_ns", "mean_ns_diff"),
]
MORE_COMPARED = ["count_diff", *(f"{name}{side}" for name in STATISTICS[3:] for side in ("_base", "", "_diff"))]
HIDDEN_IN_CALLS = ("task_id", "op_id", "call_id", "inferred", "start_ns_diff")
FIRST_IN_CALLS = ("name", "status", "rank", "step", "start_ns", "dur_ns_base", "dur_ns", "dur_ns_diff")


def group_columns(key: Collection[str], *, compared: bool, more: bool, sort: str | None) -> list[Col]:
    """The column that the rows are sorted by is always among them."""
    names = ["rank", *key, *(COMPARED if compared else PLAIN)]
    if more:
        names += MORE_COMPARED if compared else MORE_PLAIN
    if sort:
        names.append(sort)
    bar = "total_ns_diff" if compared else "total_ns"
    special = {"status": STATUS, bar: Col(bar, bar=True)}
    special["total_ns_ratio"] = Col("total_ns_ratio", "Change", format=lambda ratio: percent_change(ratio - 1))
    return [special.get(name) or Col(name) for name in dict.fromkeys(names)]


def call_columns(calls: pd.DataFrame, group: Collection[str], sort: str | None) -> list[Col]:
    """Times first. Without ids and the group's own key; in a comparison, PMU metrics by their difference."""
    hidden = {*HIDDEN_IN_CALLS, *group}
    bar = "dur_ns_diff" if "status" in calls else "dur_ns"
    columns = []
    for name in dict.fromkeys([*(name for name in FIRST_IN_CALLS if name in calls), *calls]):
        stem = Col(name).stem
        is_metric = stem.startswith(("aic", "aiv", "cube"))
        is_idle_base = name.endswith("_base") and stem != "dur_ns"
        is_idle_diff = name.endswith("_diff") and not (is_metric or stem.endswith("_ns"))
        if name != sort and (stem in hidden or name in hidden or is_idle_base or is_idle_diff):
            continue
        if name == "status":
            columns.append(STATUS)
        elif is_metric:
            is_diff = name.endswith("_diff")
            as_time = partial(duration, signed=is_diff) if stem.endswith("_time") else None
            columns.append(Col(name, f"Δ {stem}" if is_diff else name, format=as_time))
        else:
            columns.append(Col(name, bar=name == bar))
    return columns


def with_arrows(calls: pd.DataFrame) -> pd.DataFrame:
    """Text that differs reads `baseline → current`."""
    calls = calls.copy()
    for name in calls:
        if f"{name}_base" in calls and not pd.api.types.is_numeric_dtype(calls[name]):
            calls[name] = list(map(_arrow, calls[f"{name}_base"], calls[name]))
    return calls


def _arrow(before: object, now: object) -> object:
    if is_missing(before) or is_missing(now):
        return now if is_missing(before) else before
    return now if before == now else f"{before} → {now}"
