"""The tables of one SQLite file, or of several alike, as DuckDB relations."""

from __future__ import annotations

import sqlite3
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from profnb.formats.protocol import Workspace
from profnb.formats.source import Source
from profnb.formats.sqlite import files
from profnb.formats.sqlite.fields import Field, Integer, Text
from profnb.model.sqltext import identifier, literal

ABSENT_TEXT = "('N/A', 'NULL', '')"
ABSENT_NAMES = "('N/A', 'INVALID_TYPE')"


class Declared(NamedTuple):
    """A column as its table declares it."""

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


class TableSelect:
    """A `fields.Select` that notes the cells that it reads and the joins that it needs."""

    def __init__(self, db: Db, table: str) -> None:
        self.db = db
        self.declared = db.columns(table)
        if self.declared:
            self.declared = {"rowid": Declared("rowid", "INTEGER", True), **self.declared}
        self.cells: Cells = {}
        self.joins: list[str] = []

    def cell(self, *names: str, type_: str = "BIGINT") -> str:
        for name in names:
            if column := self.declared.get(name.lower()):
                self.cells[column] = type_
                return f"TRY_CAST(t.{identifier(column.name)} AS {type_})"
        return f"NULL::{type_}"

    def string(self, id_: str) -> str:
        return self._looked_up(id_, self.db.strings)

    def name_in(self, enum: str, id_: str) -> str:
        names = self.db.rows(enum, {"id": Integer("id"), "value": Text("name")}, unique="id")
        return self._looked_up(id_, f"(FROM {names} WHERE value NOT IN {ABSENT_NAMES})")

    def _looked_up(self, id_: str, values: str) -> str:
        """SQL for the `value` that a relation of `rank, id, value` gives an id."""
        alias = f"lookup{len(self.joins)}"
        self.joins.append(f"LEFT JOIN {values} {alias} ON {alias}.id = {id_} {self.db.same_file(alias, 't')}")
        return f"{alias}.value"


class Db(ABC):
    """Ids are local to a file, so every relation has `rank`, and every join includes it.

    `string_table` has the columns `id` and `value`. `own` picks a rank's rows out of a file that holds several:
    a table with one of these columns gives only the rows with that value.
    """

    def __init__(
        self, members: dict[int, Member], workspace: Workspace, string_table: str, own: Mapping[str, int]
    ) -> None:
        self.members = members
        self.workspace = workspace
        self.string_table = string_table
        self.own = own
        self.alias = f"db_{uuid.uuid4().hex}"
        self.source, self._schema = next(iter(members.values()))  # what `Source.form` covers holds for all
        self.tables = files.table_names(self._schema)
        self._columns: dict[str, dict[str, Declared]] = {}
        self._copies: dict[str, str] = {}
        self._answers: dict[str, list[tuple[Any, ...]]] = {}

    @abstractmethod
    def scan(self, table: str, cells: Cells, where: Conditions | None) -> str:
        """A relation with `rank` and these columns, which may still need a cast."""

    @abstractmethod
    def close(self) -> None: ...

    def recover(self, error: Exception) -> bool:
        """As `Reader.recover`."""
        return False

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

    def is_filled(self, table: str) -> bool:
        return files.has_rows(self._schema, table)

    def has_string(self, text: str) -> bool:
        return bool(self.answer(f"FROM {self.strings} WHERE value = {literal(text)} LIMIT 1"))

    def copied(self, query: str) -> str:
        """A temporary table of a query's rows. Unlike with a SQLite table, DuckDB knows its size."""
        if query not in self._copies:
            name = f"{self.alias}_{len(self._copies)}"
            self.workspace.connection.execute(f"CREATE TEMP TABLE {name} AS {query}")
            self._copies[query] = name
        return self._copies[query]

    def answer(self, query: str) -> list[tuple[Any, ...]]:
        """The rows of a query, which may name model tables. It runs once."""
        if query not in self._answers:
            self._answers[query] = self.workspace.rows(query)
        return self._answers[query]

    def rows(
        self, table: str, fields: Mapping[str, Field], *, unique: str = "", where: Conditions | None = None
    ) -> str:
        """A subquery with `rank` and a column for each field. An absent table is empty.

        Of rows with equal values in the table's column `unique`, the first is kept.
        `where` is worth it where it leaves few rows.
        """
        select = TableSelect(self, table)
        columns = [f"{field.sql(select)} AS {identifier(name)}" for name, field in fields.items()]
        mine = [f"{select.cell(column)} = {value}" for column, value in self.own.items() if self.has(table, column)]
        filters = f"WHERE {' AND '.join(mine)}" if mine else ""
        key = select.declared.get(unique.lower())
        if key and (where or self.repeats(table, key)):
            among_equals = f"PARTITION BY t.rank, {select.cell(unique)} ORDER BY {select.cell('rowid')}"
            filters += f" QUALIFY row_number() OVER ({among_equals}) = 1"
        scan = self.scan(table, select.cells, where) if select.cells else "(SELECT 0::BIGINT AS rank WHERE false)"
        return f"(SELECT t.rank, {', '.join(columns)} FROM {scan} t {' '.join(select.joins)} {filters})"

    def same_file(self, left: str, right: str) -> str:
        """What a join of two relations adds to its condition. Without it, a join on one id is an array lookup."""
        return f"AND {left}.rank = {right}.rank" if len(self.members) > 1 else ""

    def same(self, left: str, right: str) -> str:
        """The condition that two ids, such as `x.id` and `y.name`, are equal and from one file."""
        return f"{left} = {right} {self.same_file(left.partition('.')[0], right.partition('.')[0])}"

    @cached_property
    def strings(self) -> str:
        """`rank, id, value` of the strings, copied: DuckDB takes a SQLite table's largest id for its size."""
        rows = self.rows(self.string_table, {"id": Integer("id"), "value": Text("value")}, unique="id")
        return self.copied(f"FROM {rows} WHERE value NOT IN {ABSENT_TEXT}")
