"""A user's query on one rank's vendor tables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from profnb.errors import ProfnbError
from profnb.formats.ascend_db.attached import AttachedDb
from profnb.model.sqltext import identifier
from profnb.store.dependencies import words
from profnb.store.job import RankJob

if TYPE_CHECKING:
    import pyarrow as pa


def raw_rows(job: RankJob, query: str, params: dict[str, Any]) -> pa.Table:
    import duckdb
    import pyarrow as pa

    reader = job.reader
    if not isinstance(reader, AttachedDb):
        raise ProfnbError(f"raw_sql needs a SQLite export, and {job.rank.source.path} is text. Use sql instead.")
    while True:
        try:
            for name, view in reader.vendor_views(words(query)).items():
                job.connection.execute(f"CREATE OR REPLACE TEMP VIEW {identifier(name)} AS {view}")
            rows = job.connection.execute(query, params).to_arrow_table()
            break
        except duckdb.Error as error:
            if not reader.recover(error):
                raise
    if "rank" in rows.column_names:
        raise ProfnbError("raw_sql adds a column named rank. Give the query's own column another name.")
    return rows.add_column(0, "rank", pa.repeat(pa.scalar(job.rank.rank, pa.int64()), len(rows)))
