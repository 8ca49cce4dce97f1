"""The cached Parquet files of a job's model tables: where they lie, and how a missing one is built."""

from __future__ import annotations

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import duckdb
import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.formats.known import format_of
from profnb.formats.protocol import Reader
from profnb.model import TABLES, Column, Table
from profnb.model.device import CALLS
from profnb.model.schema import RANK
from profnb.model.sqltext import identifier, integers, literal, no_rows
from profnb.store import engine, losses, packs
from profnb.store.cache import digest, is_intact
from profnb.store.failures import FAILURES, Unreadable, explain, is_fault_of_capture
from profnb.store.losses import Extent, Loss
from profnb.store.packs import Pack
from profnb.store.registry import Rank
from profnb.store.settings import Settings

T = TypeVar("T")
Rows: TypeAlias = str | pa.Table
PACK_ROW_GROUP = "ROW_GROUP_SIZE 16384"  # so that a query on one rank skips most of its pack
#: The tables of which an excerpt has only the rows in its steps. It shares all others with the whole store.
EXCERPTED = ("task", "api_call", "host_op", "host_link", "comm_task", "transfer", "pmu", "kernel_pipes")


def can_excerpt(rank: Rank) -> bool:
    return rank.source_bytes > packs.SMALL_BYTES and format_of(rank.source).reads_excerpts


def _table_of(name: str) -> str:
    """Of a cached file, which is named as `kernel`, `kernel.launch` or `kernel+launch`."""
    return re.split(r"[.+]", name)[0]


def view_sql(table: Table, files: list[Path], ranks: Iterable[int] | None = None, *, hidden: bool = False) -> str:
    """A table's rows in its cached files, of these ranks if given. `hidden` adds those that queries do not see."""
    if not files:
        return no_rows(table.all_columns)
    conditions = ["true" if hidden else table.visible]
    if table.is_timed and not hidden:
        conditions.append("dur_ns IS NOT NULL")
    if ranks is not None:
        conditions.append(f"rank IN ({integers(ranks)})")
    return f"FROM {engine.scan(files)} WHERE {' AND '.join(conditions)}"


class TableFiles(ABC):
    """The half of a `Job` that keeps files. It is on some or all ranks of one pack."""

    def __init__(self, pack: Pack, ranks: Sequence[Rank], settings: Settings) -> None:
        self.pack, self.ranks, self.settings = pack, ranks, settings
        #: The recorded tables that each of the ranks can fill.
        self.tables = ranks[0].source.tables
        #: The ranks to pick out of the pack's files; None for all.
        self.only = [rank.rank for rank in ranks] if len(ranks) < len(pack.ranks) else None
        self.is_excerpt = bool(settings.excerpt) and can_excerpt(ranks[0])
        self._building: set[str] = set()

    @property
    @abstractmethod
    def connection(self) -> duckdb.DuckDBPyConnection: ...

    @property
    @abstractmethod
    def reader(self) -> Reader: ...

    @property
    @abstractmethod
    def members(self) -> Sequence[TableFiles]:
        """One for each rank."""

    @property
    @abstractmethod
    def _whole(self) -> TableFiles:
        """One on all ranks of the pack, and on all steps."""

    @abstractmethod
    def _define_views(self, query: str) -> None:
        """Make the model tables that a query names known to the connection."""

    @abstractmethod
    def each(self, work: Callable[..., T], *args: Any) -> dict[int, T]: ...

    def _check_unchanged(self) -> None:
        for rank in self.ranks:
            rank.check_unchanged()

    @property
    def _source_path(self) -> Path | None:
        return self.ranks[0].source.path if len(self.ranks) == 1 else None

    def _folder(self, key: str) -> Path:
        return self.settings.cache.folder(digest(key, self.settings.kernel_patterns))

    @cached_property
    def _pack_folder(self) -> Path:
        return self._folder(self.pack.key)

    @property
    def folders(self) -> set[Path]:
        """Its entries in the cache."""
        return {self._pack_folder}

    def _is_packed(self, name: str) -> bool:
        """Whether a cached file holds a whole pack."""
        table = _table_of(name)
        return table in TABLES and table not in self.settings.builders.per_rank

    def _builder_of(self, name: str) -> TableFiles:
        """A file that holds more ranks or steps than this job is built by one that has them all."""
        if self.is_excerpt:
            return self if _table_of(name) in EXCERPTED else self._whole
        return self._whole if self.only and self._is_packed(name) else self

    def _folder_of(self, name: str) -> Path:
        assert self._is_packed(name), f"{name} belongs to one rank"
        return self._pack_folder

    def _variant(self, name: str) -> str:
        """An excerpt, and what is derived, may depend on what counts as a step."""
        if self.is_excerpt and _table_of(name) in EXCERPTED:
            return f"@{digest(self.settings.excerpt, self._whole._variant('step'))}"
        is_recorded = name in TABLES and TABLES[name].recorded_by and name != "step"
        if is_recorded or not (self.settings.step is not None or self.is_numbered_by_first_rank):
            return ""
        first = self.settings.first_pack if self.is_numbered_by_first_rank and name != "found_step" else None
        return f"@{digest(self.settings.step, first and first.key)}"

    @property
    def is_numbered_by_first_rank(self) -> bool:
        """Whether its steps have no numbers from the profiler, and follow those of the profile's first rank."""
        return self.settings.first_pack is not None and (bool(self.settings.step) or "step" not in self.tables)

    def path(self, name: str) -> Path:
        """Where a table or saved result is cached."""
        return self._folder_of(name) / f"{name}{self._variant(name)}.parquet"

    def _is_absent(self, name: str) -> bool:
        """A rank has steps whatever it recorded, and communication ops also if some of its kernels are such."""
        if not TABLES[name].recorded_by or name in self.tables or name == "step":
            return False
        return not (name == "comm_op" and "kernel" in self.tables)

    def ready(self, name: str, parts: frozenset[str] = frozenset()) -> list[Path] | None:
        """What `files` would return, if that needs no work."""
        if self._is_absent(name):
            return []
        if name in self.settings.builders.per_rank and len(self.ranks) > 1:
            found = [member.ready(name, parts) for member in self.members]
            return None if None in found else [file for files in found for file in files or ()]
        path = self.path("+".join([name, *sorted(parts)]))
        return [path] if is_intact(path) else None

    def files(self, name: str, parts: frozenset[str] = frozenset()) -> list[Path]:
        """The Parquet files of a table with these parts joined in; none if the capture lacks it."""
        table = TABLES[name]
        if (ready := self.ready(name, parts)) is not None:
            return ready
        if name in self.settings.builders.per_rank and len(self.ranks) > 1:
            return [file for files in self.each(TableFiles.files, name, parts).values() for file in files]
        if (builder := self._builder_of(name)) is not self:
            return builder.files(name, parts)
        if parts:
            return [self.save("+".join([name, *sorted(parts)]), lambda: self._joined(table, parts))]
        return self._build(name, table.columns)

    def stored(self, name: str, *parts: str) -> str:
        """A relation with all rows of a table, also those without usable times and kernels that only communicate."""
        return f"({self._joined(TABLES[name], parts, hidden=True)})"

    def _joined(self, table: Table, parts: Iterable[str], *, hidden: bool = False) -> str:
        files = self.files(table.name)
        view = view_sql(table, files, self.only, hidden=hidden)
        if not files or not parts:
            return view
        mine = "" if self.only is None else f"WHERE rank IN ({integers(self.only)})"
        columns, key = ("*", "rank, ") if len(self.ranks) > 1 else ("* EXCLUDE (rank)", "")
        joins = [
            f"LEFT JOIN (SELECT {columns} FROM {engine.scan([self._part(table, part)])} {mine})"
            f" USING ({key}{table.key.name})"
            for part in table.parts
            if part in parts
        ]
        return f"FROM ({view}) {' '.join(joins)}"

    def _part(self, table: Table, part: str) -> Path:
        name = f"{table.name}.{part}"
        if is_intact(path := self.path(name)):
            return path
        return self._builder_of(name)._build(name, [table.key, *table.parts[part]])[0]

    def read(self, call: Callable[[], T]) -> T:
        """Work on the capture's own files: what fails there is `Unreadable`, and spares the other ranks."""
        try:
            return self._recovering(call)
        except (*FAILURES, ProfnbError) as error:
            self._check_unchanged()
            if not is_fault_of_capture(error, self.settings):
                raise
            if isinstance(error, duckdb.InternalException):
                engine.replace_broken()
            raise Unreadable(str(explain(error, self.settings, self._source_path))) from error

    def _recovering(self, call: Callable[[], T]) -> T:
        """`call()`, again for as long as the reader has another way to read what failed."""
        while True:
            try:
                return call()
            except duckdb.Error as error:
                if "reader" not in vars(self) or not self.reader.recover(error):
                    raise

    def _build(self, name: str, columns: list[Column]) -> list[Path]:
        builder = self.settings.builders.of(name)

        def build() -> list[Path]:
            return self._write(name, builder(self) if builder else self.reader.select(name), columns)

        is_read = builder is None or (name in TABLES and TABLES[name].is_read)
        self._building.add(name)
        try:
            return self.read(build) if is_read else self._recovering(build)
        finally:
            self._building.remove(name)

    def _write(self, name: str, rows: Rows | list[Path] | None, columns: list[Column]) -> list[Path]:
        if isinstance(rows, list):
            return rows
        return [self.save(name, lambda: no_rows([RANK, *columns]) if rows is None else rows, columns)]

    def save(self, name: str, make: Callable[[], Rows], columns: list[Column] | None = None, options: str = "") -> Path:
        """A cached Parquet file of the rows that `make` gives; it is called only if the file is missing.

        With `columns` the file has `rank` and exactly those, NULL where left out. `options` are for COPY.
        """

        def write(draft: Path) -> None:
            extent = self._copy(make(), columns, draft, options)
            if name in TABLES and TABLES[name].is_read and TABLES[name].is_timed:
                self._judge_times(TABLES[name], draft, extent)
            if "reader" in vars(self):  # else the rows came from the cache
                self._check_unchanged()

        return self.settings.cache.publish(self.path(name), write)

    def with_rank(self, query: str, columns: Sequence[Column]) -> str:
        """SQL for `rank` and exactly these columns of a query, NULL where it leaves one out."""
        rank = self.ranks[0].rank if len(self.ranks) == 1 else "rank"
        cells = ", ".join(f"{identifier(c.name)}::{c.type} AS {identifier(c.name)}" for c in columns)
        return f"SELECT {rank}::{RANK.type} AS rank, {cells} FROM (({query}) UNION ALL BY NAME ({no_rows(columns)}))"

    def _copy(self, rows: Rows, columns: list[Column] | None, file: Path, options: str = "") -> Extent:
        if not isinstance(rows, str):
            self.connection.register("arrow_rows", rows)
            rows = "FROM arrow_rows"
        self._define_views(rows)
        query = self.with_rank(rows, columns) if columns else rows
        settings = [engine.PARQUET, "RETURN_STATS", options if len(self.ranks) == 1 else PACK_ROW_GROUP]
        written = self.connection.execute(f"COPY ({query}) TO {literal(file)} ({', '.join(filter(None, settings))})")
        return Extent.of(written.fetchall()[0][4] or {})

    def _judge_times(self, table: Table, draft: Path, extent: Extent) -> None:
        """Make the rows of a draft that lie outside the capture unusable, and record how many rows are."""
        if not extent.lies_within(self.ranks):
            faulty = draft.rename(draft.with_name(f"{draft.name}.unfenced"))
            try:
                if table.counts:  # its rows have no times of their own
                    extent = self._copy(self.counted(table), table.columns, draft)
                else:
                    extent = self._copy(losses.fenced(engine.scan([faulty]), self.ranks), table.columns, draft)
            finally:
                faulty.unlink()
        if extent.unusable:
            rows = "calls" if table.counts else "1"
            counts = self.connection.execute(f"""
                SELECT rank, (sum({rows}) FILTER (dur_ns IS NULL))::BIGINT AS lost, sum({rows})::BIGINT
                FROM {engine.scan([draft])} GROUP BY rank HAVING lost > 0""").fetchall()
            name = table.counts or table.name
            self.record_losses(name, [Loss(rank, name, lost, total) for rank, lost, total in counts])

    def counted(self, table: Table) -> str:
        """SQL for a table such as `kernel_cost`, from the table that it `counts`."""
        kind = ", ".join(column.name for column in table.columns if column not in CALLS)
        rows = f"{self.stored(table.counts)} WHERE {TABLES[table.counts].visible}"
        counts = "min(start_ns) AS first_ns, max(start_ns) AS last_ns, count(*) AS calls"
        return f"SELECT rank, {kind}, {counts} FROM {rows} GROUP BY ALL"

    def record_losses(self, name: str, found: Sequence[Loss]) -> None:
        """Note what is left out while the table `name` is built, so that later answers from it can say so."""
        if found:
            path = self.path(name).with_suffix(losses.SUFFIX)
            self.settings.cache.publish(path, lambda draft: draft.write_text(json.dumps(found)))

    def losses(self) -> list[Loss]:
        """What is left out of the pack's tables that are built so far."""
        names: list[str] = []
        with suppress(OSError):
            names = [name for name in os.listdir(self._pack_folder) if name.endswith(losses.SUFFIX)]
        own = [name for name in names if name == self.path(re.split(r"[@.]", name)[0]).stem + losses.SUFFIX]
        return losses.read(self._pack_folder, own)
