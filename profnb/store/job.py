"""The work on one rank or pack: build its model tables when a query needs them, and query them."""

from __future__ import annotations

import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Union

from profnb.formats.known import is_sqlite, open_reader
from profnb.formats.protocol import Reader
from profnb.model import TABLES, Column, Table
from profnb.model.schema import RANK
from profnb.model.sqltext import identifier, integers, literal, no_rows
from profnb.store import engine
from profnb.store.cache import digest, is_sound, touch
from profnb.store.dependencies import needs
from profnb.store.packs import Pack
from profnb.store.registry import Rank
from profnb.store.settings import Settings, explain

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

T = TypeVar("T")
LONG_JOB_S = 1
PACK_ROW_GROUP = "ROW_GROUP_SIZE 16384"  # so that a query on one rank skips most of its pack
Rows = Union[str, "pa.Table"]
#: Gives a derived table or part, with `rank`: SQL over the model, or an Arrow table.
Builder = Callable[["Job"], Rows | None]
#: The same for a table that each rank has to itself. It needs no `rank`, and may be files from `save`.
RankBuilder = Callable[["RankJob"], Rows | list[Path] | None]


def view_sql(table: Table, files: list[Path], ranks: Iterable[int] | None = None, *, unusable: bool = False) -> str:
    """A table's rows in its cached files, of these ranks if given; those with unusable times only on request."""
    if not files:
        return no_rows(table.all_columns)
    keep = f"dur_ns IS {'' if unusable else 'NOT'} NULL" if table.is_timed else "true"
    return f"FROM {engine.scan(files)} WHERE {keep}" + ("" if ranks is None else f" AND rank IN ({integers(ranks)})")


class Job:
    """Some or all ranks of a pack, on whichever thread or worker has them. Captures are opened only if need be."""

    def __init__(self, pack: Pack, ranks: Sequence[Rank], settings: Settings) -> None:
        self.pack, self.ranks, self.settings = pack, ranks, settings
        #: The recorded tables that each of the ranks can fill, and the format that they are in.
        self.tables, self.format = ranks[0].source.tables, ranks[0].source.format
        #: The ranks to pick out of the pack's files; None for all.
        self.only = [rank.rank for rank in ranks] if len(ranks) < len(pack.ranks) else None
        self.interrupted = False
        self._views: dict[str, frozenset[str]] = {}
        self._building: set[str] = set()

    @staticmethod
    def of(pack: Pack, ranks: Sequence[Rank], settings: Settings) -> Job:
        return (RankJob if len(ranks) == 1 else Job)(pack, ranks, settings)

    @cached_property
    def connection(self) -> DuckDBPyConnection:
        return self.settings.connect()

    @cached_property
    def reader(self) -> Reader:
        self._check_unchanged()
        if is_sqlite(self.ranks[0].source) and len(self.ranks) == 1:
            engine.load_sqlite(self.settings.cache.root, self.settings.memory_limit, self.settings.serial)
        return open_reader({rank.rank: rank.source for rank in self.ranks}, self)

    @cached_property
    def _whole(self) -> Job:
        return Job(self.pack, self.pack.ranks, self.settings)

    @cached_property
    def members(self) -> list[RankJob]:
        return [RankJob(self.pack, [rank], self.settings) for rank in self.ranks]

    def close(self) -> None:
        self._views.clear()
        for name in ("_whole", "reader", "connection"):
            if name in vars(self):
                getattr(self, name).close()
                delattr(self, name)

    def interrupt(self) -> None:
        self.interrupted = True
        parts: Any = vars(self)
        for running in [parts.get("connection"), parts.get("_whole"), *parts.get("members", ())]:
            with suppress(Exception):  # it may be absent or closing
                running.interrupt()

    def _check_unchanged(self) -> None:
        for rank in self.ranks:
            rank.check_unchanged()

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work(self, *args)`; again if its cached files were evicted or damaged meanwhile."""
        import duckdb

        if self.interrupted:
            raise KeyboardInterrupt
        began = time.monotonic()
        touch(self.folders)
        for retries_left in (2, 1, 0):
            try:
                with engine.interruptible(self.connection):
                    return work(self, *args)
            except (duckdb.Error, sqlite3.Error, OSError) as error:
                self._check_unchanged()
                if not (retries_left and self.settings.cache.was_lost(error)):
                    source = self.ranks[0].source.path if len(self.ranks) == 1 else None
                    raise explain(error, self.settings, source) from error
            finally:
                self.close()
                if time.monotonic() - began > LONG_JOB_S:
                    engine.release_memory()
        raise AssertionError("unreachable")

    def each(self, work: Callable[..., T], *args: Any) -> list[T]:
        """`work(job, *args)` with a `RankJob` for each rank."""
        return [member.run(work, *args) for member in self.members]

    def execute(self, query: str, params: dict[str, Any] | None = None) -> DuckDBPyConnection:
        """Run SQL over these ranks' model tables, building those that are missing."""
        self._define_views(query)
        return self.connection.execute(query, params)

    def rows(self, query: str, /, **params: Any) -> list[tuple[Any, ...]]:
        return self.execute(query, params).fetchall()

    def arrow(self, query: str, /, **params: Any) -> pa.Table:
        return self.execute(query, params).to_arrow_table()

    def sql(self, query: str, /, **params: Any) -> pd.DataFrame:
        return engine.to_frame(self.arrow(query, **params))

    def by_rank(self, compute: Callable[..., pa.Table], *queries: str) -> pa.Table:
        """`compute` on each rank's share of these queries' rows, and its results together, with `rank`.

        Each query runs once and selects `rank`, which `compute` does not get. It may answer `pa.table({})`.
        """
        import pyarrow as pa

        found = []
        for rank, *tables in zip(self.ranks, *map(self.split, queries), strict=True):
            if (rows := compute(*tables)).num_columns:
                found.append(rows.add_column(0, "rank", pa.repeat(pa.scalar(rank.rank, pa.int64()), len(rows))))
        return pa.concat_tables(found or [pa.schema({"rank": pa.int64()}).empty_table()]).combine_chunks()

    def split(self, query: str) -> list[pa.Table]:
        """The rows of a query that selects `rank`, without it, for each of `ranks`."""
        rows = self.arrow(query)
        ranks = rows["rank"].to_numpy()
        order, wanted = ranks.argsort(kind="stable"), [rank.rank for rank in self.ranks]
        rows, ranks = rows.drop_columns("rank").take(order), ranks[order]
        return [rows[a:b] for a, b in zip(ranks.searchsorted(wanted), ranks.searchsorted(wanted, "right"), strict=True)]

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
        view = view_sql(table, files, self.only)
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

    @cached_property
    def _pack_folder(self) -> Path:
        return self.settings.cache.folder(self.pack.key)

    @property
    def folders(self) -> set[Path]:
        """Its entries in the cache."""
        return {self._pack_folder}

    def _is_packed(self, name: str) -> bool:
        """Whether a cached file, named as `kernel`, `kernel.launch` or `kernel+launch`, holds a whole pack."""
        table = re.split(r"[.+]", name)[0]
        return table in TABLES and table not in self.settings.builders.per_rank

    def _folder_of(self, name: str) -> Path:
        assert self._is_packed(name), f"{name} belongs to one rank"
        return self._pack_folder

    def path(self, name: str) -> Path:
        """Where a table or saved result is cached. What is derived may depend on what counts as a step."""
        recorded = name in TABLES and TABLES[name].recorded_by and name != "step"
        variant = f"@{digest(self.settings.step)}" if self.settings.step and not recorded else ""
        return self._folder_of(name) / f"{name}{variant}.parquet"

    def ready(self, name: str, parts: frozenset[str] = frozenset()) -> list[Path] | None:
        """What `files` would return, if that needs no work."""
        if TABLES[name].recorded_by and name not in self.tables and not (name == "step" and self.settings.step):
            return []
        if name in self.settings.builders.per_rank and len(self.ranks) > 1:
            found = [member.ready(name, parts) for member in self.members]
            return None if None in found else [file for files in found for file in files or ()]
        path = self.path("+".join([name, *sorted(parts)]))
        return [path] if is_sound(path) else None

    def files(self, name: str, parts: frozenset[str] = frozenset()) -> list[Path]:
        """The Parquet files of a table with these parts joined in; none if the capture lacks it."""
        table = TABLES[name]
        if (ready := self.ready(name, parts)) is not None:
            return ready
        if name in self.settings.builders.per_rank and len(self.ranks) > 1:
            return [file for files in self.each(Job.files, name, parts) for file in files]
        if self.only and self._is_packed(name):
            return self._whole.files(name, parts)
        if parts:
            return [self.save("+".join([name, *sorted(parts)]), lambda: self._joined(table, parts))]
        return self._build(name, table.columns)

    def _part(self, table: Table, part: str) -> Path:
        name = f"{table.name}.{part}"
        if is_sound(path := self.path(name)):
            return path
        builder = self._whole if self.only and self._is_packed(name) else self
        return builder._build(name, [table.key, *table.parts[part]])[0]

    def _build(self, name: str, columns: list[Column]) -> list[Path]:
        import duckdb

        builder: Callable[..., Any] | None = self.settings.builders.shared.get(
            name
        ) or self.settings.builders.per_rank.get(name)
        while True:
            self._building.add(name)
            try:
                rows = builder(self) if builder else self.reader.select(name)
                if isinstance(rows, list):
                    return rows
                rows = no_rows([RANK, *columns]) if rows is None else rows
                return [self.save(name, lambda rows=rows: rows, columns)]  # type: ignore[misc]
            except duckdb.Error as error:
                if "reader" not in vars(self) or not self.reader.recover(error):
                    raise
            finally:
                self._building.remove(name)

    def save(self, name: str, make: Callable[[], Rows], columns: list[Column] | None = None, options: str = "") -> Path:
        """A cached Parquet file of the rows that `make` gives; it is called only if the file is missing.

        With `columns` the file has `rank` and exactly those, NULL where left out. `options` are for COPY.
        """
        is_alone = len(self.ranks) == 1

        def write(draft: Path) -> None:
            query = make()
            if not isinstance(query, str):
                self.connection.register("arrow_rows", query)
                query = "FROM arrow_rows"
            self._define_views(query)
            if columns:
                cells = ", ".join(f"{identifier(c.name)}::{c.type} AS {identifier(c.name)}" for c in columns)
                query = f"""SELECT {self.ranks[0].rank if is_alone else "rank"}::{RANK.type} AS rank, {cells}
                    FROM (({query}) UNION ALL BY NAME ({no_rows(columns)}))"""
            settings = ", ".join(filter(None, [engine.PARQUET, options if is_alone else PACK_ROW_GROUP]))
            self.connection.execute(f"COPY ({query}) TO {literal(draft)} ({settings})")
            self._check_unchanged()

        return self.settings.cache.publish(self.path(name), write)

    def _scratch_folder(self) -> Path:
        source = self.ranks[0].source
        return self.settings.cache.folder(digest(str(source.path), source.stamp))

    def scratch(self, name: str, write: Callable[[Path], object]) -> Path:
        def checked(draft: Path) -> None:
            write(draft)
            self._check_unchanged()

        return self.settings.cache.publish(self._scratch_folder() / name, checked)


class RankJob(Job):
    """One rank. It has files of its own beside those of its pack."""

    @property
    def rank(self) -> Rank:
        return self.ranks[0]

    def twin(self) -> RankJob:
        """A job on the same rank, for another thread."""
        return RankJob(self.pack, self.ranks, self.settings)

    def each(self, work: Callable[..., T], *args: Any) -> list[T]:
        return [work(self, *args)]

    def split(self, query: str) -> list[pa.Table]:
        return [self.arrow(f"SELECT * EXCLUDE (rank) FROM ({query})")]

    @cached_property
    def _own_folder(self) -> Path:
        return self.settings.cache.folder(self.rank.key)

    @property
    def folders(self) -> set[Path]:
        return {self._pack_folder, self._own_folder, self._scratch_folder()}

    def _folder_of(self, name: str) -> Path:
        return self._pack_folder if self._is_packed(name) else self._own_folder
