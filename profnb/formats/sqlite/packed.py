"""Many small SQLite files of one form, read at once."""

from __future__ import annotations

import sqlite3
from contextlib import ExitStack
from typing import NamedTuple

import pyarrow as pa

from profnb.formats.protocol import Workspace
from profnb.formats.source import Source
from profnb.formats.sqlite import files
from profnb.formats.sqlite.rows import Cells, Conditions, Db, Member, as_text
from profnb.model.sqltext import identifier


class Scan(NamedTuple):
    table: str
    cells: Cells
    where: Conditions | None
    copy: str


class PackedDbs(Db):
    """Setting up DuckDB's scanner costs more than a small table's rows, so SQLite hands over whole columns as JSON."""

    def __init__(self, sources: dict[int, Source], workspace: Workspace, string_table: str) -> None:
        with ExitStack() as opened:
            members = {rank: Member(s, opened.enter_context(files.peek(s.path))) for rank, s in sources.items()}
            super().__init__(members, workspace, string_table, own={})
            for member in members.values():  # reusing a few pages is quicker than allocating one for each
                member.sqlite.execute("PRAGMA cache_size = 32")
            self._opened = opened.pop_all()
        self._scans: list[Scan] = []

    def close(self) -> None:
        self._opened.close()

    def sized(self, query: str) -> str:
        """Every scan is a copy already."""
        return f"({query})"

    def scan(self, table: str, cells: Cells, where: Conditions | None) -> str:
        for earlier in self._scans:
            if earlier.table == table and cells.items() <= earlier.cells.items() and earlier.where in (None, where):
                return earlier.copy
        selects = [_arrays(table, cells, plain_type) for plain_type in ("BIGINT", "")]
        found = [_read(db, selects, where[rank] if where else "1") for rank, db in self.members.items()]
        lists = {f"c{i}": column for i, column in enumerate(zip(*found, strict=True))}
        name = f"{self.alias}_lists{len(self._scans)}"
        self.workspace.connection.register(name, pa.table({"rank": list(self.members), **lists}))
        columns = ", ".join(
            f"""unnest(from_json(c{i}, '["{type_}"]')) AS {identifier(column.name)}"""
            for i, (column, type_) in enumerate(cells.items())
        )
        copy = self.copied(f"SELECT rank, {columns} FROM {name}")
        self.workspace.connection.unregister(name)
        self._scans.append(Scan(table, cells, where, copy))
        return copy


def _read(member: Member, selects: list[str], where: str) -> tuple[str, ...]:
    try:
        try:
            return member.sqlite.execute(f"{selects[0]} WHERE {where}").fetchone()
        except sqlite3.OperationalError:  # JSON cannot hold a blob
            return member.sqlite.execute(f"{selects[1]} WHERE {where}").fetchone()
    except sqlite3.Error as error:
        raise files.damaged(member.source.path, error) from error


def _arrays(table: str, cells: Cells, plain_type: str) -> str:
    """SQL for each column as a JSON array. Cells that are not wanted in `plain_type` become text."""
    values = (identifier(c.name) if t == plain_type else as_text(c, t) for c, t in cells.items())
    return f"SELECT {', '.join(f'json_group_array({value})' for value in values)} FROM {identifier(table)}"
