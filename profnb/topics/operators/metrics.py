"""Kernels with their hardware metrics as columns."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.model.sqltext import identifier, integers, literal
from profnb.query.analysis import analysis, covering
from profnb.query.scope import Scope
from profnb.store import Selection, Store, engine, remembered

FEW_ROWS = 2000


@analysis
def kernels(profile: Store, ranks: Selection = None, steps: Selection = None, *, pmu: bool = True) -> pd.DataFrame:
    """One row per kernel, by rank and start: the flat table that `kernel_details.csv` holds, in nanoseconds.

    `pmu=False` leaves out the hardware metrics. Kernels that only communicate are in `op_calls("comm")`.

    Columns:
        aic_*, aiv_*: hardware metrics of the cube and vector cores, under the profiler's names.
        others: as in the table `kernel`.
    """
    scope = Scope.of(profile, ranks, steps)
    rows = profile.arrow(f"SELECT * {scope.rows('kernel')} ORDER BY rank, start_ns, task_id", ranks=scope.ranks)
    if names := metric_names(scope) if pmu else []:
        found = metric_columns(profile, rows["rank"], rows["task_id"], names)
        for name in names:
            rows = rows.append_column(name, found[name])
    return covering(engine.to_frame(rows), profile, scope.ranks, "kernel", "kernels")


def metric_names(scope: Scope) -> list[str]:
    return _recorded(scope.store, scope.ranks)["metric"].tolist()


@remembered
def _recorded(store: Store, ranks: list[int]) -> pd.DataFrame:
    return store.query("SELECT DISTINCT metric FROM pmu ORDER BY metric", ranks=ranks)


def metric_columns(store: Store, ranks: pa.ChunkedArray, ids: pa.ChunkedArray, metrics: list[str]) -> pa.Table:
    """A column for each metric, in the order of these kernels. Only their ranks are read."""
    only = "SEMI JOIN wanted USING (rank, task_id)"
    if len(ids) <= FEW_ROWS:  # a list lets the scan skip what lies between them
        only = f"WHERE task_id IN ({integers(ids.drop_null().to_pylist())})"
    cells = ", ".join(f"max(if(metric = {literal(m)}, value, NULL)) AS {identifier(m)}" for m in metrics)
    query = f"""SELECT * EXCLUDE (position, rank, task_id) FROM wanted LEFT JOIN (
        SELECT rank, task_id, {cells} FROM pmu {only} GROUP BY ALL) USING (rank, task_id) ORDER BY position"""
    wanted = pa.table({"rank": ranks, "task_id": ids, "position": np.arange(len(ids))})
    read = ranks.drop_null().unique().to_pylist() or store.pick_ranks(None)[:1]
    return store.arrow(query, ranks=read, tables={"wanted": wanted})
