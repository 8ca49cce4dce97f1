"""Rows between DuckDB and arrays a piece at a time, so that memory does not grow with a rank."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

    from profnb.store.job import Job

PIECE_ROWS = 500_000


def stream(job: Job, query: str, /, **params: Any) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """Each rank that has rows, and those in pieces. The query's first column is `rank`; a rank's rows come together.

    The job runs no other statement until the last piece is taken.
    """
    import numpy as np
    import pyarrow as pa

    def pieces() -> Iterator[pa.Table]:
        for batch in job.execute(query, params).to_arrow_reader(PIECE_ROWS):
            cuts = np.flatnonzero(np.diff(batch[0].to_numpy())) + 1
            yield from (pa.table(batch[a:b]) for a, b in pairwise([0, *cuts, len(batch)]))

    return groupby(pieces(), lambda piece: piece[0][0].as_py())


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
