"""Running one statement over cached files, and saying what is wrong with it."""

from __future__ import annotations

import re
from typing import Any

import duckdb
import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.model import TABLES
from profnb.model.sqltext import identifier, no_rows
from profnb.store import engine
from profnb.store.settings import Settings

#: A statement that asks which tables there are.
LISTS_TABLES = re.compile(r"\bshow\s+(all\s+)?tables\b|\binformation_schema\b|\bduckdb_(views|columns)\b", re.I)
#: One that asks only for a table's columns.
DESCRIBES = re.compile(r"\s*(desc|describe|show)\s+\w+\s*;?\s*", re.I)
UNKNOWN_COLUMN = re.compile(r'(?:Referenced column|column named) "([^"]+)"')


def asks_about_schema(query: str) -> bool:
    return bool(LISTS_TABLES.search(query) or DESCRIBES.fullmatch(query))


def empty_views() -> dict[str, str]:
    return {name: no_rows(table.all_columns) for name, table in TABLES.items()}


def only_reads(query: str) -> bool:
    """Whether the statements leave DuckDB's settings and catalogue as they are. Bad SQL fails when it is run."""
    try:
        with engine.connect(None) as parser:
            return all(one.type == duckdb.StatementType.SELECT for one in parser.extract_statements(query))
    except duckdb.Error:
        return True


def execute(
    settings: Settings,
    views: dict[str, str],
    tables: dict[str, Any],
    query: str,
    params: dict[str, Any] | None,
    apart: bool,
) -> pa.Table:
    """If `apart`, it runs in a database of its own, so that what it changes there spoils nothing else."""
    connect = engine.new_instance if apart else engine.connect
    with connect(settings.engine) as connection, engine.interruptible(connection.interrupt):
        for name, view in views.items():
            connection.execute(f"CREATE TEMP VIEW {identifier(name)} AS {view}")
        for name, rows in tables.items():
            connection.register(name, rows)
        try:
            return connection.execute(query, params).to_arrow_table()
        except (duckdb.CatalogException, duckdb.BinderException) as error:
            raise ProfnbError(f"The query failed: {_with_hint(str(error))}") from error


def _with_hint(error: str) -> str:
    reason = error.splitlines()[0]
    if "Table with name" in reason:
        return f"{reason} The tables are {', '.join(TABLES)}; raw_sql reads the vendor's."
    if unknown := UNKNOWN_COLUMN.search(reason):
        name = unknown[1].lower()
        if holders := [table.name for table in TABLES.values() if any(c.name == name for c in table.all_columns)]:
            return f"{reason} These tables have {name}: {', '.join(holders)}."
    return error.strip()
