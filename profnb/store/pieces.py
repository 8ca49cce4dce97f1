"""Rows between DuckDB and arrays a piece at a time, so that memory does not grow with a rank."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from profnb.store.job import Job, RankJob

PIECE_ROWS = 500_000


def stream(job: RankJob, query: str, /, **params: Any) -> Iterator[pa.Table]:
    """The rows of `job.shared` in pieces, none of them empty. The job runs nothing else until the last is taken."""
    if job.is_shared:
        batches = job.shared(query, **params).to_batches(PIECE_ROWS)
    else:
        batches = job.execute(f"SELECT * EXCLUDE (rank) FROM ({query})", params).to_arrow_reader(PIECE_ROWS)
    return (pa.table(batch) for batch in batches if len(batch))


def stage(job: Job, name: str, query: str) -> None:
    """Put a query's rows in a temporary table.

    One large join or sort moves its rows to disk when memory is short; several in one statement run out of it.
    """
    job.execute(f"FROM ({query}) LIMIT 0")  # builds the model tables that it reads
    job.connection.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS {query}")


def spool(job: Job, name: str, pieces: Iterable[pa.Table]) -> None:
    """Gather one or more pieces in a temporary table, which DuckDB moves to disk when memory is short."""
    statement = f"CREATE OR REPLACE TEMP TABLE {name} AS"
    for piece in pieces:
        job.connection.register("piece", piece)
        job.connection.execute(f"{statement} FROM piece")
        statement = f"INSERT INTO {name}"
