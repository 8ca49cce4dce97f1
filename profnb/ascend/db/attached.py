"""A rank database attached to DuckDB, with its quirks evened out."""

from __future__ import annotations

import re
import uuid
from functools import cached_property
from typing import NamedTuple

from profnb.ascend.db import files
from profnb.ascend.source import Source, Workspace
from profnb.model.sqltext import identifier, literal

UNIX_CLOCK_NS = 10**17
SPEC = re.compile(r"([\w|]+)([$@?:]?)(\w*)")
ABSENT_TEXT = "('N/A', 'NULL', '')"


class Declared(NamedTuple):
    name: str
    type: str
    is_key: bool


class AttachedDb:
    def __init__(self, source: Source, workspace: Workspace) -> None:
        self.source = source
        self.workspace = workspace
        self.alias = f"db_{uuid.uuid4().hex}"
        self.lenient = False  # read cells as text, so that one of the wrong type does not abort the scan
        path = source.path
        if files.is_wal_mode(path):  # attaching it would create files in the user's folder
            path = workspace.scratch("snapshot.db", lambda copy: files.snapshot(source.path, copy))
        self.sqlite = files.connect(path)
        self.tables = files.table_names(self.sqlite)
        self._columns: dict[str, dict[str, Declared]] = {}
        self._strings_ready = False
        workspace.connection.execute(f"ATTACH {literal(path)} AS {self.alias} (TYPE sqlite, READ_ONLY)")

    def close(self) -> None:
        self.sqlite.close()
        self.workspace.connection.execute(f"DETACH {self.alias}")

    def columns(self, table: str) -> dict[str, Declared]:
        """By lower-case name; none if the table is absent."""
        if table not in self._columns:
            rows = self.sqlite.execute("SELECT name, upper(type), pk FROM pragma_table_info(?)", [table])
            self._columns[table] = {name.lower(): Declared(name, type_, bool(pk)) for name, type_, pk in rows}
        return self._columns[table]

    def has(self, table: str, column: str) -> bool:
        return column.lower() in self.columns(table)

    def as_text(self, query: str) -> str:
        """A relation of what SQLite itself answers. Every cell is text, so integers are exact."""
        return f"sqlite_query({literal(self.alias)}, {literal(query)})"

    def rows(self, table: str, spec: str, *, unique: str = "", where: str = "") -> str:
        """A subquery of this device's rows. Absent columns are NULL, and an absent table is empty.

        `spec` lists columns, by default integers: `a$` is a string id, `a@X` an id in ENUM_X, `a?` an id
        whose sentinels become NULL, `a:real` and `a:text` have that type, and `a|b` is b where a is absent.
        `times` stands for `start_ns` and `dur_ns`. Of rows with equal `unique`, the first is kept.
        `where` is a condition for SQLite, worth it where it leaves few rows.
        """
        declared = {"rowid": Declared("rowid", "INTEGER", True), **self.columns(table)} if table in self.tables else {}
        used: set[Declared] = set()

        def cell(names: str, type_: str = "BIGINT") -> str:
            column = next((declared[n] for n in names.lower().split("|") if n in declared), None)
            if column is None:
                return f"NULL::{type_}"
            used.add(column)
            return f"TRY_CAST(t.{identifier(column.name)} AS {type_})"

        select: list[str] = []
        joins: list[str] = []
        for names, kind, detail in SPEC.findall(spec):
            name = identifier(names.split("|")[0])
            if names == "times":
                select.append(self._times(cell("startNs"), cell("endNs"), is_mark=table == "MSTX_EVENTS"))
            elif kind in ("$", "@"):
                lookup = self.strings() if kind == "$" else self._enum(detail)
                joins.append(f"LEFT JOIN {lookup} j{len(joins)} ON j{len(joins)}.id = {cell(names)}")
                select.append(f"j{len(joins) - 1}.value AS {name}")
            elif kind == "?":
                select.append(f"if({cell(names)} >= 0 AND {cell(names)} <> 4294967295, {cell(names)}, NULL) AS {name}")
            else:
                select.append(f"{cell(names, {'real': 'DOUBLE', 'text': 'VARCHAR'}.get(detail, 'BIGINT'))} AS {name}")
        tail = ""
        if self.source.shared and "deviceid" in declared:
            tail = f"WHERE {cell('deviceId')} = {self.source.device}"
        if unique.lower() in declared and self._repeats(table, declared[unique.lower()]):
            tail += f" QUALIFY row_number() OVER (PARTITION BY {cell(unique)} ORDER BY {cell('rowid')}) = 1"
        return f"(SELECT {', '.join(select)} FROM {self._scan(table, used, where)} t {' '.join(joins)} {tail})"

    def _repeats(self, table: str, column: Declared) -> bool:
        query = f"SELECT 1 FROM {identifier(table)} GROUP BY {identifier(column.name)} HAVING count(*) > 1 LIMIT 1"
        return not column.is_key and bool(self.sqlite.execute(query).fetchone())

    def _scan(self, table: str, used: set[Declared], where: str) -> str:
        if not used:
            return "(SELECT 1 WHERE false)"
        # The scanner turns NUMERIC into DOUBLE, which rounds times, and untyped columns into BLOB.
        inexact = any(not c.type or (c.type in ("NUMERIC", "REAL") and c.name.endswith("Ns")) for c in used)
        if not (self.lenient or inexact or where):
            return f"{self.alias}.{identifier(table)}"
        cells = ", ".join(f"{identifier(c.name)} AS {identifier(c.name)}" for c in sorted(used))
        return self.as_text(f"SELECT {cells} FROM {identifier(table)} WHERE {where or 1}")

    def _times(self, start: str, end: str, *, is_mark: bool) -> str:
        earliest = 1 if (self.source.end_ns or self.source.start_ns or 0) > UNIX_CLOCK_NS else 0
        if is_mark:  # a marker has no end
            end = f"coalesce(nullif({end}, 0), {start})"
        return f"{start} AS start_ns, if({start} >= {earliest} AND {end} >= {start}, {end} - {start}, NULL) AS dur_ns"

    def strings(self) -> str:
        """STRING_IDS as a table whose size DuckDB knows: it takes a SQLite table's largest id for its size."""
        name = f"{self.alias}_strings"
        if not self._strings_ready:
            self.workspace.connection.execute(
                f"""CREATE TEMP TABLE {name} AS FROM {self.rows("STRING_IDS", "id value:text", unique="id")}
                WHERE value NOT IN {ABSENT_TEXT}"""
            )
            self._strings_ready = True
        return name

    def _enum(self, name: str) -> str:
        return f"""(SELECT id, name AS value FROM {self.rows(f"ENUM_{name}", "id name:text", unique="id")}
            WHERE name NOT IN ('N/A', 'INVALID_TYPE'))"""

    @cached_property
    def replays(self) -> bool:
        """Whether any task ran more than once."""
        return bool(self.workspace.rows("SELECT 1 FROM task GROUP BY global_task_id HAVING count(*) > 1 LIMIT 1"))
