"""The few rows of a large table that have certain names, picked out by SQLite itself."""

from __future__ import annotations

from profnb.formats.ascend_db.fields import times
from profnb.formats.sqlite.fields import StringId
from profnb.formats.sqlite.rows import Db
from profnb.model.sqltext import integers, literal

#: {model table: (vendor table, its name column)}
NAMED = {"host_op": ("PYTORCH_API", "name"), "api_call": ("CANN_API", "name"), "task": ("TASK", "taskType")}


def named_rows(db: Db, model_table: str, pattern: str) -> str | None:
    """SQL for `rank, name, start_ns, dur_ns`."""
    if model_table not in NAMED:
        return None
    table, column = NAMED[model_table]
    where = dict.fromkeys(db.members, "0")
    for rank, ids in db.strings_like(pattern).items() if db.has(table, column) else ():
        where[rank] = f"{column} BETWEEN {min(ids)} AND {max(ids)} AND {column} IN ({integers(ids)})"  # quicker so
    rows = db.rows(table, {"name": StringId(column), **times(db)}, where=where)
    return f"FROM {rows} WHERE dur_ns NOT NULL AND regexp_matches(name, {literal(pattern)})"
