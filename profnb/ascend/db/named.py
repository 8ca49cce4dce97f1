"""The few rows of a large table that have certain names, picked out by SQLite itself."""

from __future__ import annotations

from profnb.ascend.db.attached import AttachedDb
from profnb.model.sqltext import integers, literal

#: {model table: (vendor table, its name column)}
NAMED = {"host_op": ("PYTORCH_API", "name"), "api_call": ("CANN_API", "name"), "task": ("TASK", "taskType")}


def named_rows(db: AttachedDb, model_table: str, pattern: str) -> str:
    """SQL for `name, start_ns, dur_ns`."""
    table, column = NAMED[model_table]
    found = db.workspace.rows(f"SELECT id FROM {db.strings()} WHERE regexp_matches(value, {literal(pattern)})")
    where = "0"
    if (ids := [i for (i,) in found]) and db.has(table, column):
        where = f"{column} BETWEEN {min(ids)} AND {max(ids)} AND {column} IN ({integers(ids)})"  # the range is quicker
    rows = db.rows(table, f"times {column}$", where=where)
    return f"SELECT {column} AS name, start_ns, dur_ns FROM {rows} WHERE dur_ns NOT NULL"
