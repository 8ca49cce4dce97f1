"""Rows between DuckDB and arrays a piece at a time, so that memory does not grow with a rank."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

    from profnb.store.job import RankJob

PIECE_ROWS = 500_000


def stream(job: RankJob, query: str, /, **params: Any) -> Iterator[pa.Table]:
    """A query's rows, in pieces that are not empty. The job runs no other statement until the last."""
    import pyarrow as pa

    for batch in job.execute(query, params).to_arrow_reader(PIECE_ROWS):
        yield pa.Table.from_batches([batch])


def spool(job: RankJob, name: str, pieces: Iterable[pa.Table]) -> None:
    """Gather one or more pieces in a temporary table, which DuckDB moves to disk when memory is short."""
    statement = f"CREATE OR REPLACE TEMP TABLE {name} AS"
    for piece in pieces:
        job.connection.register("piece", piece)
        job.connection.execute(f"{statement} FROM piece")
        statement = f"INSERT INTO {name}"
