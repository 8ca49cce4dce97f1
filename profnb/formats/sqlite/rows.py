"""The tables of one SQLite file, or of several alike, as DuckDB relations."""

from __future__ import annotations

import sqlite3
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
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
        #: For each lookup, SQL for its id, and the relation of `rank, id, value` to look in; None for the strings.
        self._lookups: list[tuple[str, str | None]] = []

    def cell(self, *names: str, type_: str = "BIGINT") -> str:
        for name in names:
            if column := self.declared.get(name.lower()):
                self.cells[column] = type_
                return f"TRY_CAST(t.{identifier(column.name)} AS {type_})"
        return f"NULL::{type_}"

    def string(self, id_: str) -> str:
        return self._looked_up(id_, None)

    def name_in(self, enum: str, id_: str) -> str:
        names = self.db.rows(enum, {"id": Integer("id"), "value": Text("name")}, unique="id")
        return self._looked_up(id_, f"(FROM {names} WHERE value NOT IN {ABSENT_NAMES})")

    def _looked_up(self, id_: str, values: str | None) -> str:
        self._lookups.append((id_, values))
        return f"lookup{len(self._lookups)}.value"

    def joined(self, scan: str) -> str:
        """The table's rows as `t`, with all that the fields look up."""
        string_ids = [id_ for id_, values in self._lookups if values is None]
        strings = self.db.strings_in(f"{scan} t", string_ids) if len(string_ids) > 1 else None
        joins = [
            f"LEFT JOIN {values or strings or self.db.strings} lookup{number}"
            f" ON lookup{number}.id = {id_} {self.db.same_file(f'lookup{number}', 't')}"
            for number, (id_, values) in enumerate(self._lookups, 1)
        ]
        return f"{scan} t {' '.join(joins)}"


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
        #: By table, a condition for SQLite that all rows of interest meet.
        self.only: Mapping[str, str] = {}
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
        return True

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

    def strings_like(self, pattern: str) -> dict[int, list[int]]:
        """By rank, the ids of the strings that match a regular expression. Ranks without any are left out."""
        matching = f"SELECT value FROM {self._texts} WHERE regexp_matches(value, {literal(pattern)})"
        return dict(self.answer(f"SELECT rank, list(id) FROM {self.strings} WHERE value IN ({matching}) GROUP BY rank"))

    @property
    def _texts(self) -> str:
        """A relation with each `value` of `strings`. Several files have mostly the same, and patterns are slow."""
        return self.copied(f"SELECT DISTINCT value FROM {self.strings}") if len(self.members) > 1 else self.strings

    def strings_in(self, rows: str, ids: Iterable[str]) -> str:
        """At least those of `strings` that these columns of a copied relation name. Of many files' most are not."""
        if len(self.members) == 1:
            return self.strings
        used = f"SELECT DISTINCT rank, unnest([{', '.join(ids)}]) AS id FROM {rows}"
        return self.copied(f"FROM {self.strings} SEMI JOIN ({used}) USING (rank, id)")

    def sized(self, query: str) -> str:
        """A relation over one table's `rows`, of which DuckDB knows the size, so that joins build on the smaller."""
        return self.copied(query)

    def copied(self, query: str) -> str:
        """A temporary table of a query's rows."""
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
        `where` is worth it where it leaves few rows. It only saves time: other rows may come too.
        """
        if table in self.only:
            where = {rank: f"({where[rank] if where else 1}) AND {self.only[table]}" for rank in self.members}
        select = TableSelect(self, table)
        columns = [f"{field.sql(select)} AS {identifier(name)}" for name, field in fields.items()]
        mine = [f"{select.cell(column)} = {value}" for column, value in self.own.items() if self.has(table, column)]
        filters = f"WHERE {' AND '.join(mine)}" if mine else ""
        key = select.declared.get(unique.lower())
        if key and not key.is_key and (where or self.repeats(table, key)):
            among_equals = f"PARTITION BY t.rank, {select.cell(unique)} ORDER BY {select.cell('rowid')}"
            filters += f" QUALIFY row_number() OVER ({among_equals}) = 1"
        scan = self.scan(table, select.cells, where) if select.cells else "(SELECT 0::BIGINT AS rank WHERE false)"
        return f"(SELECT t.rank, {', '.join(columns)} FROM {select.joined(scan)} {filters})"

    def same_file(self, left: str, right: str) -> str:
        """What a join of two relations adds to its condition. Without it, a join on one id is an array lookup."""
        return f"AND {left}.rank = {right}.rank" if len(self.members) > 1 else ""

    def same(self, left: str, right: str) -> str:
        """The condition that two ids, such as `x.id` and `y.name`, are equal and from one file."""
        return f"{left} = {right} {self.same_file(left.partition('.')[0], right.partition('.')[0])}"

    @cached_property
    def strings(self) -> str:
        """`rank, id, value` of the strings. DuckDB would take a SQLite table's largest id for its size."""
        rows = self.rows(self.string_table, {"id": Integer("id"), "value": Text("value")}, unique="id")
        return self.sized(f"FROM {rows} WHERE value NOT IN {ABSENT_TEXT}")
