"""The work on one rank or a few small ones: SQL over their model tables, which are built when it needs them."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyConnection

from profnb.formats.known import is_sqlite, open_reader
from profnb.formats.protocol import Reader
from profnb.model import TABLES
from profnb.model.sqltext import identifier, integers, literal
from profnb.store import engine
from profnb.store.building import Rows, TableFiles
from profnb.store.cache import digest, touch
from profnb.store.dependencies import dependencies
from profnb.store.failures import retried
from profnb.store.losses import Extent
from profnb.store.packs import Pack
from profnb.store.registry import Rank
from profnb.store.settings import Settings

T = TypeVar("T")
LONG_JOB_S = 1
#: When anything of a step can start: on the host or the device, and until the device begins the next step.
STEP_REACH = """(
    SELECT step, start_ns + least(preparing_ns, 0) AS from_ns, greatest(start_ns + step_ns - least(remainder_ns, 0),
        lead(start_ns + preparing_ns, 1, start_ns + 2 * step_ns) OVER (ORDER BY start_ns)) AS to_ns
    FROM step_time)"""
#: Gives a derived table or part, with `rank`: SQL over the model, or an Arrow table.
Builder = Callable[["Job"], Rows | None]
#: The same for a table that each rank has to itself. It needs no `rank`, and may be files from `save`.
RankBuilder = Callable[["RankJob"], Rows | list[Path] | None]


def stacked(results: Mapping[int, pa.Table | None]) -> pa.Table:
    """The ranks' rows as one table, with `rank` in front. None stands for no rows."""
    tables = {rank: rows for rank, rows in results.items() if rows is not None}
    ranks = np.repeat(np.array(list(tables), np.int64), [len(rows) for rows in tables.values()])
    if not tables:
        return pa.table({"rank": ranks})
    rows = pa.concat_tables(tables.values(), promote_options="permissive")
    return rows.combine_chunks().add_column(0, "rank", [ranks])


class Job(TableFiles):
    """Some ranks, on whichever thread or worker has them. Captures are opened only if need be."""

    def __init__(self, pack: Pack, ranks: Sequence[Rank], settings: Settings) -> None:
        super().__init__(pack, ranks, settings)
        self.interrupted = False
        self._views: dict[str, frozenset[str]] = {}
        self._shared: dict[str, dict[int, pa.Table]] = {}
        self._named: dict[tuple[str, str], str] = {}

    @staticmethod
    def of(pack: Pack, ranks: Sequence[Rank], settings: Settings) -> Job:
        return RankJob(pack, ranks, settings) if len(ranks) == 1 else Job(pack, ranks, settings)

    @cached_property
    def connection(self) -> DuckDBPyConnection:
        return engine.connect(self.settings.engine)

    @cached_property
    def reader(self) -> Reader:
        self._check_unchanged()
        if len(self.ranks) == 1 and is_sqlite(self.ranks[0].source):
            engine.load_sqlite(self.settings.engine, self.connection)
        return open_reader({rank.rank: rank.source for rank in self.ranks}, self)

    @cached_property
    def _whole(self) -> Job:
        return Job.of(self.pack, self.pack.ranks, replace(self.settings, excerpt=()))

    def stretches(self) -> list[tuple[int, int]] | None:
        if not self.is_excerpt:
            return None
        steps = integers(self.settings.excerpt)
        return self._whole.rows(f"SELECT from_ns, to_ns FROM {STEP_REACH} WHERE step IN ({steps})")

    @cached_property
    def members(self) -> list[RankJob]:
        return [RankJob(self.pack, [rank], self.settings, self) for rank in self.ranks]

    def close(self) -> None:
        self._views.clear()
        self._shared.clear()
        self._named.clear()
        for name in ("_whole", "reader", "connection"):
            if (opened := vars(self).pop(name, None)) is not None:
                with suppress(engine.Broken):
                    opened.close()

    def interrupt(self) -> None:
        self.interrupted = True
        parts: Any = vars(self)
        for running in [parts.get("connection"), parts.get("_whole"), *parts.get("members", ())]:
            with suppress(Exception):  # it may be absent or closing
                running.interrupt()

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work(self, *args)`, and release what it opened."""

        def attempt() -> T:
            try:
                with engine.interruptible(self.interrupt):
                    return work(self, *args)
            except Exception:
                self._check_unchanged()
                raise
            finally:
                self.close()

        if self.interrupted:
            raise KeyboardInterrupt
        began = time.monotonic()
        touch(self.folders)
        try:
            return retried(attempt, self.settings, self._source_path)
        finally:
            if time.monotonic() - began > LONG_JOB_S:
                engine.release_memory()

    def each(self, work: Callable[..., T], *args: Any) -> dict[int, T]:
        """`work(job, *args)` with a `RankJob` for each rank, by rank."""
        results = {}
        for member in self.members:
            if self.interrupted:
                raise KeyboardInterrupt
            try:
                results[member.rank.rank] = work(member, *args)
            finally:
                member.close()
        return results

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

    def has(self, table: str) -> bool:
        """Whether the capture recorded this model table."""
        return table in self.tables

    def shortcut(self, name: str, instead_of: str) -> str | None:
        """The reader's quick SQL for a few rows of a table, unless that table is built and so is quicker still."""
        if self.ready(instead_of) is not None:
            return None
        return self.read(lambda: self.reader.shortcut(name))

    def timed_shortcut(self, name: str, instead_of: str) -> str | None:
        """`shortcut` for rows with times. None also if any would be left out, which only the table itself notes."""

        def staged() -> str | None:
            if (query := self.reader.shortcut(name)) is None:
                return None
            self.connection.register(f"quick_{name}", rows := self.arrow(query))
            extent = Extent.of_rows(rows)
            return f"FROM quick_{name}" if extent.lies_within(self.ranks) and not extent.unusable else None

        return self.read(staged) if self.ready(instead_of) is None else None

    def named(self, table: str, pattern: str) -> str:
        """SQL for `rank, name, start_ns, dur_ns` of the rows whose name (a task's type) matches a pattern."""
        if (table, pattern) not in self._named:
            self._named[table, pattern] = self._quickest_named(table, pattern)
        return self._named[table, pattern]

    def _quickest_named(self, table: str, pattern: str) -> str:
        if self.ready(table) is None and (rows := self.read(lambda: self.reader.named(table, pattern))):
            return rows
        name = "task_type" if table == "task" else "name"
        distinct = f"WITH names AS MATERIALIZED (SELECT DISTINCT {name} FROM {table})"  # a pattern is slow to try
        matching = f"{distinct} FROM names WHERE regexp_matches({name}, {literal(pattern)})"
        return f"SELECT rank, {name} AS name, start_ns, dur_ns FROM {table} WHERE {name} IN ({matching})"

    def _split(self, query: str, params: dict[str, Any]) -> dict[int, pa.Table]:
        """Each rank's rows of a query. It runs once, however many ranks ask."""
        key = digest(query, params)
        if key not in self._shared:
            rows = self.arrow(query, **params)
            ranks = rows["rank"].to_numpy()
            order = ranks.argsort(kind="stable")
            rows, ranks = rows.drop_columns("rank").take(order), ranks[order]
            wanted = [rank.rank for rank in self.ranks]
            bounds = zip(wanted, ranks.searchsorted(wanted), ranks.searchsorted(wanted, "right"), strict=True)
            self._shared[key] = {rank: rows[first:end] for rank, first, end in bounds}
        return self._shared[key]

    def _define_views(self, query: str) -> None:
        # The query that builds a part names that part's columns without reading them.
        wanted = {
            name: frozenset(part for part in parts if f"{name}.{part}" not in self._building)
            for name, parts in dependencies(query).items()
            if name in TABLES and name not in self.settings.builders.whole
        }
        # Building one table can redefine another's view, so all files come first.
        views = {name: self._joined(TABLES[name], parts) for name, parts in wanted.items()}
        for name, view in views.items():
            if self._views.get(name) != wanted[name]:
                self.connection.execute(f"CREATE OR REPLACE TEMP VIEW {identifier(name)} AS {view}")
                self._views[name] = wanted[name]

    @cached_property
    def _scratch_folder(self) -> Path:
        source = self.ranks[0].source
        return self.settings.cache.folder(digest(str(source.path), source.stamp))

    def scratch(self, name: str, write: Callable[[Path], object]) -> Path:
        def checked(draft: Path) -> None:
            write(draft)
            self._check_unchanged()

        return self.settings.cache.publish(self._scratch_folder / name, checked)


class RankJob(Job):
    """One rank. It has cached files of its own beside those that it shares with other small ranks."""

    def __init__(self, pack: Pack, ranks: Sequence[Rank], settings: Settings, together: Job | None = None) -> None:
        super().__init__(pack, ranks, settings)
        self._together = together

    @property
    def rank(self) -> Rank:
        return self.ranks[0]

    @property
    def is_shared(self) -> bool:
        """Whether `shared` runs for several small ranks, so that all its rows are in memory anyway."""
        return self._together is not None

    def twin(self) -> RankJob:
        """A job on the same rank, for another thread."""
        return RankJob(self.pack, self.ranks, self.settings)

    def each(self, work: Callable[..., T], *args: Any) -> dict[int, T]:
        return {self.rank.rank: work(self, *args)}

    def shared(self, query: str, /, **params: Any) -> pa.Table:
        """This rank's rows, without `rank`, of SQL that selects `rank` and keeps ranks apart.

        Each statement costs milliseconds, so small ranks that ask the same share one run of it.
        """
        if self._together is not None:
            return self._together._split(query, params)[self.rank.rank]
        return self.arrow(f"SELECT * EXCLUDE (rank) FROM ({query})", **params)

    def named(self, table: str, pattern: str) -> str:
        """SQL to give to `shared`."""
        return self._together.named(table, pattern) if self._together else super().named(table, pattern)

    @cached_property
    def _own_folder(self) -> Path:
        return self._folder(self.rank.key)

    @property
    def folders(self) -> set[Path]:
        return {self._pack_folder, self._own_folder, self._scratch_folder}

    def _folder_of(self, name: str) -> Path:
        return self._pack_folder if self._is_packed(name) else self._own_folder
