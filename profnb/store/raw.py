"""A user's query on one rank's vendor tables."""

from __future__ import annotations

from typing import Any

import duckdb
import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.model.sqltext import identifier
from profnb.store.dependencies import words
from profnb.store.job import RankJob


def raw_rows(job: RankJob, query: str, params: dict[str, Any]) -> pa.Table:
    while True:
        try:
            views = job.reader.vendor_views(words(query))
            if views is None:
                raise ProfnbError(
                    f"raw_sql needs a SQLite export, and {job.rank.source.path} is text. Use sql instead."
                )
            for name, view in views.items():
                job.connection.execute(f"CREATE OR REPLACE TEMP VIEW {identifier(name)} AS {view}")
            rows = job.connection.execute(query, params).to_arrow_table()
            break
        except duckdb.Error as error:
            if not job.reader.recover(error):
                raise
    if "rank" in rows.column_names:
        raise ProfnbError("raw_sql adds a column named rank. Give the query's own column another name.")
    return rows
