"""The reader of one rank database."""

from __future__ import annotations

from collections.abc import Iterable

from profnb.ascend.db.attached import AttachedDb, Declared
from profnb.ascend.db.tables import READERS
from profnb.errors import ProfnbError
from profnb.model.sqltext import identifier


class DbReader(AttachedDb):
    has_stray_bytes = False  # some string is not UTF-8, which DuckDB refuses

    def select(self, part: str) -> str | None:
        return READERS[part][1](self) if part in READERS else None

    def recover(self, error: Exception) -> bool:
        if "Invalid unicode" in str(error):
            if self.has_stray_bytes:
                raise ProfnbError(f"{self.source.path} is damaged: it has text that is not UTF-8. Copy it again.")
            self.has_stray_bytes = True
            return True
        retry = not self.lenient and "Mismatch Type" in str(error)
        self.lenient = True
        return retry

    def _scan(self, table: str, used: set[Declared], where: str = "") -> str:
        if not (self.has_stray_bytes and table == "STRING_IDS"):
            return super()._scan(table, used, where)
        import pyarrow as pa

        rows = self.sqlite.execute("SELECT rowid, CAST(id AS INTEGER), CAST(value AS TEXT) FROM STRING_IDS").fetchall()
        columns = {name: [row[i] for row in rows] for i, name in enumerate(("rowid", "id", "value"))}
        self.workspace.connection.register("decoded_strings", pa.table(columns))
        return "decoded_strings"

    def vendor_views(self, names: Iterable[str]) -> dict[str, str]:
        """SQL for those of the file's own tables that are named: this device's rows, with exact integers."""
        wanted = {name.lower() for name in names}
        return {table: self._vendor_view(table) for table in self.tables if table.lower() in wanted}

    def _vendor_view(self, table: str) -> str:
        columns = list(self.columns(table).values())
        types = [self._exact_type(table, column) for column in columns]
        scan = f"{self.alias}.{identifier(table)}"
        if self.lenient or any(
            "INT" not in c.type and c.type != "TEXT" and t != "DOUBLE" for c, t in zip(columns, types, strict=True)
        ):
            scan = self.as_text(f"SELECT * FROM {identifier(table)}")
        cells = ", ".join(
            f"TRY_CAST({identifier(c.name)} AS {type_}) AS {identifier(c.name)}"
            for c, type_ in zip(columns, types, strict=True)
        )
        mine = f"WHERE deviceId = {self.source.device}" if self.source.shared and self.has(table, "deviceId") else ""
        return f"FROM (SELECT {cells} FROM {scan}) {mine}"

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
