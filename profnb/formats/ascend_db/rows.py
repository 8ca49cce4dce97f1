"""The vendor tables of one rank database or of several alike, with their quirks evened out."""

from __future__ import annotations

import re
import sqlite3
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from profnb.formats.ascend_db import files
from profnb.formats.names import NOT_APPLICABLE
from profnb.formats.protocol import Workspace
from profnb.formats.source import Source
from profnb.model.sqltext import identifier

SPEC = re.compile(r"([\w|]+)([$@?:]?)(\w*)")
ABSENT_TEXT = "('N/A', 'NULL', '')"


class Declared(NamedTuple):
    name: str
    type: str
    is_key: bool


class Member(NamedTuple):
    source: Source
    sqlite: sqlite3.Connection


#: The columns to read, each with the DuckDB type that it is wanted in.
Cells = dict[Declared, str]
#: For each rank, a condition for SQLite.
Conditions = Mapping[int, str]


def as_text(column: Declared, type_: str) -> str:
    """SQLite's expression for a cell as text that gives back its exact value in a DuckDB type."""
    name = identifier(column.name)
    text = f"CAST({name} AS TEXT)"
    return f"CASE typeof({name}) WHEN 'real' THEN quote({name}) ELSE {text} END" if type_ == "DOUBLE" else text


class Db(ABC):
    """Ids are local to a file, so every relation has `rank`, and every join includes it."""

    def __init__(self, members: dict[int, Member], workspace: Workspace) -> None:
        self.members = members
        self.workspace = workspace
        self.alias = f"db_{uuid.uuid4().hex}"
        self.source, self._schema = next(iter(members.values()))  # what `Source.form` covers holds for all
        self.tables = files.table_names(self._schema)
        self._columns: dict[str, dict[str, Declared]] = {}
        self._copies: dict[str, str] = {}

    @abstractmethod
    def scan(self, table: str, cells: Cells, where: Conditions | None) -> str:
        """A relation with `rank` and these columns, which may still need a cast."""

    def repeats(self, table: str, column: Declared) -> bool:
        """False only if no value of the column occurs twice."""
        return not column.is_key

    def columns(self, table: str) -> dict[str, Declared]:
        """By lower-case name; none if the table is absent."""
        if table not in self._columns:
            rows = self._schema.execute("SELECT name, upper(type), pk FROM pragma_table_info(?)", [table])
            self._columns[table] = {name.lower(): Declared(name, type_, bool(pk)) for name, type_, pk in rows}
        return self._columns[table]

    def has(self, table: str, column: str) -> bool:
        return column.lower() in self.columns(table)

    def copied(self, query: str) -> str:
        """A temporary table of a query's rows. Unlike with a SQLite table, DuckDB knows its size."""
        if query not in self._copies:
            name = f"{self.alias}_{len(self._copies)}"
            self.workspace.connection.execute(f"CREATE TEMP TABLE {name} AS {query}")
            self._copies[query] = name
        return self._copies[query]

    def rows(self, table: str, spec: str, *, unique: str = "", where: Conditions | None = None) -> str:
        """A subquery of each device's rows, with `rank`. Absent columns are NULL, and an absent table is empty.

        `spec` lists columns, by default integers: `a$` is a string id, `a@X` an id in ENUM_X, `a?` an id
        whose sentinels become NULL, `a:real` and `a:text` have that type, and `a|b` is b where a is absent.
        `times` stands for `start_ns` and `dur_ns`. Of rows with equal `unique`, the first is kept.
        `where` is worth it where it leaves few rows.
        """
        declared = {"rowid": Declared("rowid", "INTEGER", True), **self.columns(table)} if table in self.tables else {}
        used: Cells = {}

        def cell(names: str, type_: str = "BIGINT") -> str:
            column = next((declared[n] for n in names.lower().split("|") if n in declared), None)
            if column is None:
                return f"NULL::{type_}"
            used[column] = type_
            return f"TRY_CAST(t.{identifier(column.name)} AS {type_})"

        select = ["t.rank"]
        joins: list[str] = []
        for names, kind, detail in SPEC.findall(spec):
            name = identifier(names.split("|")[0])
            if names == "times":
                select.append(self._times(cell("startNs"), cell("endNs"), is_mark=table == "MSTX_EVENTS"))
            elif kind in ("$", "@"):
                lookup, j = self.strings if kind == "$" else self._enum(detail), f"j{len(joins)}"
                joins.append(f"LEFT JOIN {lookup} {j} ON {self.same(f'{j}.id', cell(names), j, 't')}")
                select.append(f"{j}.value AS {name}")
            elif kind == "?":
                select.append(f"if({cell(names)} >= 0, nullif({cell(names)}, {NOT_APPLICABLE}), NULL) AS {name}")
            else:
                select.append(f"{cell(names, {'real': 'DOUBLE', 'text': 'VARCHAR'}.get(detail, 'BIGINT'))} AS {name}")
        tail = ""
        if self.source.shared and "deviceid" in declared:
            tail = f"WHERE {cell('deviceId')} = {self.source.device}"
        if unique.lower() in declared and (where or self.repeats(table, declared[unique.lower()])):
            tail += f" QUALIFY row_number() OVER (PARTITION BY t.rank, {cell(unique)} ORDER BY {cell('rowid')}) = 1"
        scan = self.scan(table, used, where) if used else "(SELECT 0::BIGINT AS rank WHERE false)"
        return f"(SELECT {', '.join(select)} FROM {scan} t {' '.join(joins)} {tail})"

    def same(self, a: str, b: str, *tables: str) -> str:
        """The condition that two ids, such as `x.id` and `y.name`, are equal and from one file."""
        left, right = tables or (a.split(".")[0], b.split(".")[0])
        # A join on one small integer is an array lookup.
        return f"{a} = {b}" + f" AND {left}.rank = {right}.rank" * (len(self.members) > 1)

    def _times(self, start: str, end: str, *, is_mark: bool) -> str:
        earliest = int(self.source.has_unix_clock)
        if is_mark:  # a marker has no end
            end = f"coalesce(nullif({end}, 0), {start})"
        return f"{start} AS start_ns, if({start} >= {earliest} AND {end} >= {start}, {end} - {start}, NULL) AS dur_ns"

    @cached_property
    def strings(self) -> str:
        """STRING_IDS, copied: DuckDB takes a SQLite table's largest id for its size."""
        rows = self.rows("STRING_IDS", "id value:text", unique="id")
        return self.copied(f"FROM {rows} WHERE value NOT IN {ABSENT_TEXT}")

    def _enum(self, name: str) -> str:
        return f"""(SELECT rank, id, name AS value FROM {self.rows(f"ENUM_{name}", "id name:text", unique="id")}
            WHERE name NOT IN ('N/A', 'INVALID_TYPE'))"""

    @cached_property
    def replaying(self) -> list[int]:
        """The ranks on which a task ran more than once."""
        query = "SELECT DISTINCT rank FROM task GROUP BY rank, global_task_id HAVING count(*) > 1"
        return [rank for (rank,) in self.workspace.rows(query)]
