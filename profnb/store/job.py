"""The work on one rank: build its model tables when a query needs them, and query them."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Union

from profnb.ascend.readers import READERS
from profnb.ascend.source import Reader, stamp
from profnb.errors import ProfnbError
from profnb.model import TABLES, Column, Table
from profnb.model.schema import RANK
from profnb.model.sqltext import identifier, literal, no_rows
from profnb.store import engine
from profnb.store.cache import Cache, code_version, is_sound
from profnb.store.derived import BUILDERS
from profnb.store.needs import needs
from profnb.store.registry import Rank, digest

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

T = TypeVar("T")
LONG_JOB_S = 1
Rows = Union[str, "pa.Table"]
#: Gives a derived table or part: SQL over the model, an Arrow table, or files from `RankJob.save`.
Builder = Callable[["RankJob"], Rows | list[Path] | None]


@dataclass(frozen=True)
class Settings:
    cache: Cache
    memory_limit: int | None = None
    step: str | None = None  # the MSTX range or host op that stands for a step
    serial: bool = False  # other ranks keep every core busy, and DuckDB's own threads would only get in their way

    def connect(self) -> DuckDBPyConnection:
        return engine.connect(self.cache.root, self.memory_limit, self.serial)

    def folder(self, key: str) -> Path:
        return self.cache.root / digest(key, code_version("model", "ascend", "store"))


def view_sql(table: Table, files: list[Path], *, unusable: bool = False) -> str:
    """A table's rows in its cached files; those with unusable times only on request."""
    if not files:
        return no_rows(table.all_columns)
    keep = f"WHERE dur_ns IS {'' if unusable else 'NOT'} NULL" if table.is_timed else ""
    return f"FROM {engine.scan(files)} {keep}"


def check_unchanged(rank: Rank) -> None:
    source = rank.source
    if stamp(source.files) != source.stamp:
        what = "has changed" if source.path.exists() else "is gone"
        raise ProfnbError(f"{source.path} {what} since it was opened. Open the profile again when it is complete.")


class RankJob:
    """One rank, on whichever thread or worker has it. The capture is attached only if a table is missing."""

    def __init__(self, rank: Rank, settings: Settings) -> None:
        self.rank = rank
        self.settings = settings
        self.folder = settings.folder(rank.key)
        self.scratch_folder = settings.folder(digest(str(rank.source.path), rank.source.stamp))
        self._views: dict[str, frozenset[str]] = {}
        self._building: set[str] = set()
        self.interrupted = False

    @cached_property
    def connection(self) -> DuckDBPyConnection:
        return self.settings.connect()

    @cached_property
    def reader(self) -> Reader:
        check_unchanged(self.rank)
        if self.rank.source.format == "db":
            engine.load_sqlite(self.settings.cache.root, self.settings.memory_limit, self.settings.serial)
        return READERS[self.rank.source.format](self.rank.source, self)

    def close(self) -> None:
        self._views.clear()
        for name in ("reader", "connection"):
            if name in vars(self):
                getattr(self, name).close()
                delattr(self, name)

    def interrupt(self) -> None:
        self.interrupted = True
        with suppress(Exception):  # it may be closing
            vars(self)["connection"].interrupt()

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work(self, *args)`; again if its cached files were evicted or damaged meanwhile."""
        import duckdb

        began = time.monotonic()
        for retries_left in (2, 1, 0):
            try:
                with engine.interruptible(self.connection):
                    return work(self, *args)
            except (duckdb.Error, sqlite3.Error, OSError) as error:
                check_unchanged(self.rank)
                if not (retries_left and self.settings.cache.was_lost(error)):
                    raise explain(error, self.settings, self.rank) from error
            finally:
                self.close()
                if time.monotonic() - began > LONG_JOB_S:
                    engine.release_memory()
        raise AssertionError("unreachable")

    def execute(self, query: str, params: dict[str, Any] | None = None) -> DuckDBPyConnection:
        """Run SQL over this rank's model tables, building those that are missing."""
        self._define_views(query)
        return self.connection.execute(query, params)

    def rows(self, query: str, /, **params: Any) -> list[tuple[Any, ...]]:
        return self.execute(query, params).fetchall()

    def arrow(self, query: str, /, **params: Any) -> pa.Table:
        return self.execute(query, params).to_arrow_table()

    def sql(self, query: str, /, **params: Any) -> pd.DataFrame:
        return engine.to_frame(self.arrow(query, **params))

    def _define_views(self, query: str) -> None:
        # The query that builds a part names that part's columns without reading them.
        wanted = {
            name: frozenset(part for part in parts if f"{name}.{part}" not in self._building)
            for name, parts in needs(query).items()
            if name in TABLES
        }
        # Building one table can redefine another's view, so all files come first.
        views = {name: self._joined(TABLES[name], parts) for name, parts in wanted.items()}
        for name, view in views.items():
            if self._views.get(name) != wanted[name]:
                self.connection.execute(f"CREATE OR REPLACE TEMP VIEW {identifier(name)} AS {view}")
                self._views[name] = wanted[name]

    def _joined(self, table: Table, parts: Iterable[str]) -> str:
        files = self.files(table.name)
        view = view_sql(table, files)
        if not files or not parts:
            return view
        joins = [
            f"LEFT JOIN (SELECT * EXCLUDE (rank) FROM {engine.scan([self._part(table, part)])})"
            f" USING ({table.key.name})"
            for part in table.parts
            if part in parts
        ]
        return f"FROM ({view}) {' '.join(joins)}"

    def path(self, name: str) -> Path:
        """Where a table or saved result is cached. What is derived may depend on what counts as a step."""
        recorded = name in TABLES and TABLES[name].recorded_by and name != "step"
        variant = f"@{digest(self.settings.step)}" if self.settings.step and not recorded else ""
        return self.folder / f"{name}{variant}.parquet"

    def ready(self, name: str, parts: frozenset[str] = frozenset()) -> list[Path] | None:
        """What `files` would return, if that needs no work."""
        table = TABLES[name]
        if table.recorded_by and name not in self.rank.source.tables and not (name == "step" and self.settings.step):
            return []
        path = self.path("+".join([name, *sorted(parts)]))
        return [path] if is_sound(path) else None

    def files(self, name: str, parts: frozenset[str] = frozenset()) -> list[Path]:
        """The Parquet files of a table with these parts joined in; none if the capture lacks it."""
        table = TABLES[name]
        if (ready := self.ready(name, parts)) is not None:
            return ready
        if parts:
            return [self.save("+".join([name, *sorted(parts)]), lambda: self._joined(table, parts))]
        return self._build(name, table.columns)

    def _part(self, table: Table, part: str) -> Path:
        name = f"{table.name}.{part}"
        return self.path(name) if is_sound(self.path(name)) else self._build(name, [table.key, *table.parts[part]])[0]

    def _build(self, name: str, columns: list[Column]) -> list[Path]:
        import duckdb

        while True:
            self._building.add(name)
            try:
                rows = BUILDERS[name](self) if name in BUILDERS else self.reader.select(name)
                if isinstance(rows, list):
                    return rows
                return [self.save(name, lambda rows=rows: no_rows(columns) if rows is None else rows, columns)]  # type: ignore[misc]
            except duckdb.Error as error:
                if "reader" not in vars(self) or not self.reader.recover(error):
                    raise
            finally:
                self._building.remove(name)

    def save(self, name: str, make: Callable[[], Rows], columns: list[Column] | None = None, options: str = "") -> Path:
        """A cached Parquet file of the rows that `make` gives; it is called only if the file is missing.

        With `columns` the file has `rank` and exactly those, NULL where left out. `options` are for COPY.
        """

        def write(draft: Path) -> None:
            query = make()
            if not isinstance(query, str):
                self.connection.register("arrow_rows", query)
                query = "FROM arrow_rows"
            self._define_views(query)
            if columns:
                cells = ", ".join(f"{identifier(c.name)}::{c.type} AS {identifier(c.name)}" for c in columns)
                query = f"""SELECT {self.rank.rank}::{RANK.type} AS rank, {cells}
                    FROM (({query}) UNION ALL BY NAME ({no_rows(columns)}))"""
            settings = ", ".join(filter(None, [engine.PARQUET, options]))
            self.connection.execute(f"COPY ({query}) TO {literal(draft)} ({settings})")
            check_unchanged(self.rank)

        return self.settings.cache.publish(self.path(name), write)

    def scratch(self, name: str, write: Callable[[Path], object]) -> Path:
        def checked(draft: Path) -> None:
            write(draft)
            check_unchanged(self.rank)

        return self.settings.cache.publish(self.scratch_folder / name, checked)


def explain(error: Exception, settings: Settings, rank: Rank | None = None) -> ProfnbError:
    """A failure of DuckDB, SQLite or the disk, with what to do about it."""
    text, root = str(error).strip(), settings.cache.root
    if "Out of Memory" in text:
        return ProfnbError(f"Out of memory. Raise memory_limit, or choose fewer ranks or steps. {text.splitlines()[0]}")
    if str(root) in text or isinstance(error, OSError) or "disk is full" in text:
        return ProfnbError(f"The cache in {root} cannot be used ({text}). Free space there, or set PROFNB_CACHE.")
    if rank and (isinstance(error, sqlite3.Error) or "malformed" in text):
        return ProfnbError(f"{rank.source.path} is damaged ({text}). Copy it again, or leave it out.")
    return ProfnbError(f"The query failed{f' on {rank.source.path}' if rank else ''}: {text}")
