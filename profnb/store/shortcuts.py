"""A few rows of a large table, read from the database itself while that table is not built."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.formats.ascend_db import counters, host
from profnb.formats.ascend_db.named import NAMED, named_rows
from profnb.formats.ascend_db.rows import Db
from profnb.model import TABLES
from profnb.model.sqltext import literal, no_rows

if TYPE_CHECKING:
    from profnb.store.job import Job


def unbuilt(job: Job, table: str) -> Db | None:
    """The job's databases, if the table has yet to be built from them."""
    return job.reader if job.format == "db" and job.ready(table) is None and isinstance(job.reader, Db) else None


def named(job: Job, table: str, pattern: str) -> str:
    """SQL for `rank, name, start_ns, dur_ns` of the rows whose name (a task's type) matches a regular expression."""
    if table in NAMED and (db := unbuilt(job, table)):
        return named_rows(db, table, pattern)
    name = "task_type" if table == "task" else "name"
    matches = f"regexp_matches({name}, {literal(pattern)})"
    return f"SELECT rank, {name} AS name, start_ns, dur_ns FROM {table} WHERE {matches}"


def launches(job: Job, table: str) -> str:
    """SQL for the rows of `launch` that `kernel` or `comm_op` may refer to."""
    if table == "comm_op" and "mstx" not in job.tables and (db := unbuilt(job, "launch")):
        return host.launch(db, of_comm_ops=True)
    return f"FROM launch WHERE connection_id IN (SELECT connection_id FROM {table})"


def frequencies(job: Job) -> str:
    """SQL for the rows of `reading` that give the AI cores' frequency."""
    if db := unbuilt(job, "reading"):
        return counters.reading(db, [counters.FREQUENCY]) or no_rows(TABLES["reading"].all_columns)
    return f"FROM reading WHERE family = {literal(counters.COUNTERS[counters.FREQUENCY].family)}"
