"""The reader of one rank's databases, or of many small ranks at once."""

from __future__ import annotations

from collections.abc import Iterable

from profnb.formats import chip
from profnb.formats.ascend_db import analysis, communication, counters, device, excerpt, halves, host, kernels, tables
from profnb.formats.ascend_db.named import named_rows
from profnb.formats.protocol import Reader, Workspace
from profnb.formats.source import Source
from profnb.formats.sqlite.attached import AttachedDb
from profnb.formats.sqlite.packed import PackedDbs
from profnb.formats.sqlite.rows import Db
from profnb.model import TABLES
from profnb.model.sqltext import no_rows

STRINGS = "STRING_IDS"


class DbReader(Reader):
    """`cann` and `framework` are one database, unless the rank was exported in two halves."""

    cann: Db
    framework: Db

    def __init__(self, sources: dict[int, Source], workspace: Workspace) -> None:
        self.sources, self.workspace = sources, workspace
        rank, self.source = next(iter(sources.items()))
        if len(sources) > 1:
            self.cann = self.framework = PackedDbs(sources, workspace, STRINGS)
            return
        source = self.source
        own = {"deviceId": source.device} if source.has_other_devices and source.device is not None else {}
        stretches = workspace.stretches()
        self.cann = self.framework = attached = AttachedDb(source.path, rank, source, workspace, STRINGS, own)
        if stretches is not None:
            attached.only = excerpt.conditions(attached.sqlite, stretches)
        for path in source.paths(halves.ROLE):
            self.framework = AttachedDb(path, rank, source, workspace, STRINGS, own)

    @property
    def _databases(self) -> list[Db]:
        return [self.cann] if self.framework is self.cann else [self.cann, self.framework]

    def _holder(self, part: str) -> Db:
        return self.framework if part in tables.OF_FRAMEWORK else self.cann

    def select(self, part: str) -> str | None:
        if part == "chip":
            rows = (f"SELECT {rank} AS rank, * FROM ({chip.select(source)})" for rank, source in self.sources.items())
            return " UNION ALL ".join(rows)
        if self.source.paths(analysis.ROLE) and (part in analysis.TABLES or self._is_only_summed(part)):
            return analysis.select(self.source, part, self.workspace)
        if part == "comm_group":
            return communication.comm_group(self.cann, self.framework)
        if self.framework is not self.cann and part in halves.JOINED:
            return halves.JOINED[part](self.cann, self.framework)
        return tables.READERS[part].read(self._holder(part)) if part in tables.READERS else None

    def _is_only_summed(self, part: str) -> bool:
        return part == "comm_op" and not self.cann.is_filled("TASK") and not self.cann.is_filled("COMMUNICATION_OP")

    def shortcut(self, name: str) -> str | None:
        if name == "kernel_cost":
            return kernels.kernel_cost(self.cann)
        if name == "kernel_times":
            return kernels.kernel_times(self.cann)
        if name == "transfer":
            return device.transfer(self.cann)
        if name == "api_cost":
            return host.api_cost(self.cann)
        if name == "frequency":
            return counters.reading(self.cann, [counters.FREQUENCY]) or no_rows(TABLES["reading"].all_columns)
        if name == "comm_launch" and "mstx" not in self.source.tables:
            return host.launch(self.cann, of_comm_ops=True)
        return None

    def named(self, table: str, pattern: str) -> str | None:
        return named_rows(self._holder(table), table, pattern)

    def may_name(self, pattern: str) -> bool:
        return bool(self.cann.strings_like(pattern))

    def vendor_views(self, names: Iterable[str]) -> dict[str, str] | None:
        """Two halves number their strings apart, so a table that both have is their union."""
        wanted = list(names)
        views: dict[str, list[str]] = {}
        for db in self._databases:
            if not isinstance(db, AttachedDb):
                return None
            for table, view in db.vendor_views(wanted).items():
                views.setdefault(table, []).append(f"({view})")
        return {table: " UNION BY NAME ".join(its) for table, its in views.items()}

    def recover(self, error: Exception) -> bool:
        retries = [db.recover(error) for db in self._databases]
        return any(retries)

    def close(self) -> None:
        for db in self._databases:
            db.close()


class SummaryReader(Reader):
    """The reader of a rank that has only `analysis.db`."""

    def __init__(self, rank: int, source: Source, workspace: Workspace) -> None:
        self.db = AttachedDb(source.path, rank, source, workspace, STRINGS, own={})

    def select(self, part: str) -> str | None:
        return analysis.select(self.db.source, part, self.db.workspace)

    def vendor_views(self, names: Iterable[str]) -> dict[str, str] | None:
        return self.db.vendor_views(names)

    def close(self) -> None:
        self.db.close()
