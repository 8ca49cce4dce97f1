"""One SQLite file, which DuckDB attaches and scans."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.formats.protocol import Workspace
from profnb.formats.source import Source
from profnb.formats.sqlite import files
from profnb.formats.sqlite.rows import Cells, Conditions, Db, Declared, Member, as_text
from profnb.model.sqltext import identifier, literal


class AttachedDb(Db):
    def __init__(
        self, path: Path, rank: int, source: Source, workspace: Workspace, string_table: str, own: Mapping[str, int]
    ) -> None:
        self.path = readable = path
        if files.is_wal_mode(path):  # attaching it would create files in the user's folder
            readable = workspace.scratch(f"snapshot{source.files.index(path)}.db", partial(files.snapshot, path))
        self.rank, self.sqlite = rank, files.connect(readable)
        self.lenient = False  # read cells as text, so that one of the wrong type does not abort the scan
        self.has_stray_bytes = False  # some string is not UTF-8, which DuckDB refuses
        super().__init__({rank: Member(source, self.sqlite)}, workspace, string_table, own)
        workspace.connection.execute(f"ATTACH {literal(readable)} AS {self.alias} (TYPE sqlite, READ_ONLY)")

    def close(self) -> None:
        self.sqlite.close()
        self.workspace.connection.execute(f"DETACH {self.alias}")

    def recover(self, error: Exception) -> bool:
        if "Invalid unicode" in str(error):
            if self.has_stray_bytes:
                raise ProfnbError(f"{self.path} is damaged: it has text that is not UTF-8. Copy it again.")
            self.has_stray_bytes = True
            return True
        retry = not self.lenient and "Mismatch Type" in str(error)
        self.lenient = True
        return retry

    def repeats(self, table: str, column: Declared) -> bool:
        query = f"SELECT 1 FROM {identifier(table)} GROUP BY {identifier(column.name)} HAVING count(*) > 1 LIMIT 1"
        return bool(self.sqlite.execute(query).fetchone())

    def scan(self, table: str, cells: Cells, where: Conditions | None) -> str:
        if self.has_stray_bytes and table == self.string_table:
            rows = self._decoded_strings()
        elif self.lenient or where or any(map(_scanner_spoils, cells)):
            rows = self._through_text(table, cells, where[self.rank] if where else "1")
        else:
            rows = f"{self.alias}.{identifier(table)}"
        names = ", ".join(f"{identifier(c.name)} AS {identifier(c.name)}" for c in cells)
        return f"(SELECT {self.rank}::BIGINT AS rank, {names} FROM {rows})"

    def _through_text(self, table: str, cells: Cells, where: str = "1") -> str:
        """What SQLite itself answers. Every cell passes as text, so numbers are exact.

        It is copied in a statement of its own: two `sqlite_query` scans in one statement share a SQLite
        connection between threads without its lock, which corrupts memory.
        """
        texts = ", ".join(f"{as_text(c, t)} AS {identifier(c.name)}" for c, t in cells.items())
        query = f"SELECT {texts} FROM {identifier(table)} WHERE {where}"
        return self.copied(f"SELECT {_casts(cells)} FROM sqlite_query({literal(self.alias)}, {literal(query)})")

    def _decoded_strings(self) -> str:
        query = f"SELECT rowid, CAST(id AS INTEGER), CAST(value AS TEXT) FROM {self.string_table}"
        rows = self.sqlite.execute(query).fetchall()
        columns = {name: [row[i] for row in rows] for i, name in enumerate(("rowid", "id", "value"))}
        self.workspace.connection.register(f"{self.alias}_strings", pa.table(columns))
        return f"{self.alias}_strings"

    def vendor_views(self, names: Iterable[str]) -> dict[str, str]:
        """SQL for those of the file's own tables that are named: this device's rows, with exact integers."""
        wanted = {name.lower() for name in names}
        return {table: self._vendor_view(table) for table in self.tables if table.lower() in wanted}

    def _vendor_view(self, table: str) -> str:
        cells = {column: self._exact_type(table, column) for column in self.columns(table).values()}
        rows = f"{self.alias}.{identifier(table)}"
        if self.lenient or any("INT" not in c.type and c.type != "TEXT" and t != "DOUBLE" for c, t in cells.items()):
            rows = self._through_text(table, cells)
        mine = [f"{column} = {value}" for column, value in self.own.items() if self.has(table, column)]
        return f"FROM (SELECT {_casts(cells)} FROM {rows}) WHERE {' AND '.join(mine) or 'true'}"

    def _exact_type(self, table: str, column: Declared) -> str:
        def holds(kind: str) -> bool:
            query = f"SELECT 1 FROM {identifier(table)} WHERE typeof({identifier(column.name)}) = ? LIMIT 1"
            return bool(self.sqlite.execute(query, [kind]).fetchone())

        if column.type == "TEXT":
            return "BIGINT" if column.name in ("startNs", "endNs") else "VARCHAR"
        if "INT" in column.type and not self.lenient:
            return "BIGINT"
        if column.type == "REAL" or holds("real"):
            return "DOUBLE"
        return "VARCHAR" if holds("text") and not holds("integer") else "BIGINT"


def _scanner_spoils(column: Declared) -> bool:
    """The scanner turns NUMERIC into DOUBLE, which rounds times, and untyped columns into BLOB."""
    return not column.type or (column.type in ("NUMERIC", "REAL") and column.name.endswith("Ns"))


def _casts(cells: Cells) -> str:
    return ", ".join(f"TRY_CAST({identifier(c.name)} AS {type_}) AS {identifier(c.name)}" for c, type_ in cells.items())
