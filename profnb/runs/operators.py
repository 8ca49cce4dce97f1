"""Operator statistics across runs, with one column that names the operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from profnb.runs.calling import for_each_run
from profnb.runs.collection import Collection, Run
from profnb.topics.operators.grouping import STATISTICS, grouping_of
from profnb.topics.operators.statistics import op_stats

SINGLE_COLUMNS = {"type": ["op_type"], "name": ["name"], "shape": ["name", "input_shapes"]}


def operator_frames(
    runs: Collection, by: str | Sequence[str], **options: Any
) -> tuple[dict[Run, pd.DataFrame], dict[str, str]]:
    """`operator` and the statistics of `op_stats` for each run, and the reasons of those that do not answer.

    Operators are not told apart by their core, which may change with the size of their input.
    """
    by = SINGLE_COLUMNS.get(by, by) if isinstance(by, str) else by
    key = list(grouping_of(by).key)
    stats_of = for_each_run(runs, op_stats, by, **options)

    def statistics(run: Run) -> pd.DataFrame:
        stats = stats_of(run)
        names = [" · ".join(str(part) for part in row if pd.notna(part)) for row in stats[key].to_numpy()]
        return stats.assign(operator=[name or "not recorded" for name in names])[["operator", *STATISTICS, "share"]]

    return runs.frames(statistics)


def operator_rows(runs: Collection, by: str | Sequence[str], **options: Any) -> pd.DataFrame:
    """`operator_frames` as one."""
    return runs.stacked(*operator_frames(runs, by, **options))
