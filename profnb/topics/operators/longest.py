"""The calls behind a row of statistics, as places for the timeline."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from profnb.model import TABLES
from profnb.query.filters import conditions
from profnb.query.place import Place
from profnb.query.scope import Scope
from profnb.topics.operators.statistics import rows_of

MOST_PLACES = 1000


def longest_calls(scope: Scope, table: str, group: Mapping[str, Any]) -> list[Place]:
    """The rows of a timed table with these column values, longest first. A row of `attribution` is its device work."""
    where, params = conditions(table, group=group)
    source, key = ("kind", "id") if table == "attribution" else (f"'{table}'", TABLES[table].key.name)
    found = scope.store.arrow(
        f"""SELECT rank, start_ns, start_ns + dur_ns AS end_ns, {source} AS "table", {key} AS row_id, step
        {rows_of(scope, table, group)} {where} AND start_ns NOT NULL
        ORDER BY dur_ns DESC, rank, start_ns LIMIT {MOST_PLACES}""",
        params,
        ranks=scope.ranks,
    )
    return [Place(**row) for row in found.to_pylist()]
