"""A few rows of a large table by name, without building the table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.ascend.db.named import NAMED, named_rows
from profnb.ascend.db.rows import Db
from profnb.model.sqltext import literal

if TYPE_CHECKING:
    from profnb.store.job import Job


def named(job: Job, table: str, pattern: str) -> str:
    """SQL for `rank, name, start_ns, dur_ns` of the rows whose name (a task's type) matches a regular expression."""
    if table in NAMED and job.ready(table) is None and isinstance(job.reader, Db):
        return named_rows(job.reader, table, pattern)
    name = "task_type" if table == "task" else "name"
    matches = f"regexp_matches({name}, {literal(pattern)})"
    return f"SELECT rank, {name} AS name, start_ns, dur_ns FROM {table} WHERE {matches}"
