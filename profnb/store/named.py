"""A few rows of a large table by name, without building the table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.ascend.db.attached import AttachedDb
from profnb.ascend.db.named import NAMED, named_rows
from profnb.model.sqltext import literal

if TYPE_CHECKING:
    from profnb.store.job import RankJob


def named(job: RankJob, table: str, pattern: str) -> str:
    """SQL for `name, start_ns, dur_ns` of the rows whose name (a task's type) matches a regular expression."""
    if table in NAMED and job.ready(table) is None and isinstance(job.reader, AttachedDb):
        return named_rows(job.reader, table, pattern)
    name = "task_type" if table == "task" else "name"
    return f"SELECT {name} AS name, start_ns, dur_ns FROM {table} WHERE regexp_matches({name}, {literal(pattern)})"
