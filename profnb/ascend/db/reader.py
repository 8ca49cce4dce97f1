"""The reader of one rank database."""

from __future__ import annotations

from collections.abc import Iterable

from profnb.ascend.db.attached import AttachedDb, Declared
from profnb.ascend.db.tables import READERS
from profnb.model.sqltext import identifier


class DbReader(AttachedDb):
    def select(self, part: str) -> str | None:
        return READERS[part][1](self) if part in READERS else None

    def recover(self, error: Exception) -> bool:
        retry = not self.lenient and "Mismatch Type" in str(error)
        self.lenient = True
        return retry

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
