"""A profile's model: SQL over all ranks, and work rank by rank."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from profnb.errors import ProfnbError
from profnb.model import TABLES
from profnb.model.sqltext import identifier, literal
from profnb.store import engine
from profnb.store.cache import digest, touch
from profnb.store.dependencies import BASELINE, needs
from profnb.store.job import Job, RankJob, view_sql
from profnb.store.packs import packs_of
from profnb.store.raw import raw_rows
from profnb.store.registry import Registry
from profnb.store.runner import run_jobs, run_once
from profnb.store.selection import Selection, choose, is_all
from profnb.store.settings import Settings, explain

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

T = TypeVar("T")
Needs = dict[str, frozenset[str]]
TRIM_EVERY_S = 30


class Store:
    def __init__(self, registry: Registry, settings: Settings, executor: Any = None) -> None:
        self.registry = registry
        self.settings = settings
        self.executor = executor
        self.key = digest([rank.key for rank in registry], settings.step)
        self.folder = settings.cache.folder(self.key)
        # These jobs never run: they tell what is cached, and where.
        self._whole_jobs = [Job.of(pack, pack.ranks, settings) for pack in packs_of(registry.ranks.values())]
        self._job_of = {rank.rank: job for job in self._whole_jobs for rank in job.ranks}
        self._trim_due = 0.0
        touch([self.folder, *(folder for job in self._whole_jobs for folder in job.folders)])

    def _jobs(self, ranks: Selection = None) -> list[Job]:
        """One for each pack that has some of these ranks."""
        if is_all(ranks):
            return self._whole_jobs
        chosen = defaultdict(list)
        for rank in self.pick_ranks(ranks):
            chosen[self._job_of[rank]].append(self.registry.ranks[rank])
        return [
            job if len(its) == len(job.ranks) else Job.of(job.pack, its, self.settings) for job, its in chosen.items()
        ]

    def _own_folders(self) -> set[Path]:
        return {self.folder}.union(*(member.folders for job in self._whole_jobs for member in job.members))

    @property
    def name(self) -> str:
        """The profile's folder or file name, which is all that views and exports show of its location."""
        paths = self.registry.paths
        return paths[0].name if len(paths) == 1 else Path(os.path.commonpath(paths)).name or "profile"

    def without_location(self, text: str) -> str:
        """Text in which paths begin at the profile's own name."""
        for path in self.registry.paths:
            text = text.replace(str(path), path.name)
        return text

    def has(self, table: str) -> bool:
        """Whether any rank recorded this model table. Nothing is read."""
        return any(job.ready(table) != [] for job in self._jobs())

    def source_bytes(self, ranks: Selection = None) -> int:
        return sum(self.registry.ranks[rank].source_bytes for rank in self.pick_ranks(ranks))

    def first_within(self, ranks: list[int], most_bytes: int) -> list[int]:
        """The first ranks whose files together are no larger than this."""
        totals = accumulate(self.registry.ranks[rank].source_bytes for rank in ranks)
        return [rank for rank, total in zip(ranks, totals, strict=True) if total <= most_bytes]

    def is_built(self, table: str, ranks: Selection = None) -> bool:
        return all(job.ready(table) is not None for job in self._jobs(ranks))

    @property
    def origin_ns(self) -> int:
        """The earliest start of any rank's capture; views show times from here."""
        return min((rank.source.start_ns for rank in self.registry if rank.source.start_ns), default=0)

    @property
    def has_times(self) -> bool:
        return not any(rank.source.no_times for rank in self.registry)

    def need_times(self) -> None:
        """Refuse a capture whose start times are lost."""
        for rank in self.registry:
            if rank.source.no_times:
                raise ProfnbError(rank.source.no_times)

    def check_unchanged(self, ranks: Selection = None) -> None:
        for rank in self.pick_ranks(ranks):
            self.registry.ranks[rank].check_unchanged()

    def pick_ranks(self, ranks: Selection) -> list[int]:
        return choose(ranks, self.registry.ranks, "rank")

    def host_ranks(self, ranks: Selection) -> list[int]:
        """One of these ranks for each process. The devices of one file share its host rows, which must count once."""
        return sorted({self.registry.ranks[rank].source.path: rank for rank in self.pick_ranks(ranks)[::-1]}.values())

    def pick_steps(self, steps: Selection) -> list[int] | None:
        """The chosen step numbers; None for no restriction, which includes work outside every step."""
        return None if is_all(steps) else choose(steps, self.step_ids, "step")

    @cached_property
    def step_ids(self) -> list[int]:
        ids = self.arrow("SELECT DISTINCT step FROM step ORDER BY step")["step"].to_pylist()
        if self.settings.step and not ids:
            raise ProfnbError(
                f"step={self.settings.step!r} is not the name of any MSTX range or host op in {self.name}."
            )
        return ids

    def map_ranks(self, work: Callable[..., T], *args: Any, ranks: Selection = None, label: str = "Reading") -> list[T]:
        """`work(job, *args)` with a `RankJob` for each rank, in parallel. For Dask, `work` is a module's function."""
        jobs = self._jobs(ranks)
        results = chain.from_iterable(self._map(jobs, _each, (work, *args), label))
        found = dict(zip((rank.rank for job in jobs for rank in job.ranks), results, strict=True))
        return [found[rank] for rank in sorted(found)]

    def gather(
        self, work: Callable[..., pa.Table], *args: Any, ranks: Selection = None, label: str = "Reading"
    ) -> pa.Table:
        """Like `map_ranks`, but small ranks share a `Job`. Each gives rows with `rank`; all are returned, by rank."""
        import pyarrow as pa

        return pa.concat_tables(self._map(self._jobs(ranks), work, args, label)).sort_by("rank")

    def _map(self, jobs: list[Job], work: Callable[..., T], args: tuple[Any, ...], label: str) -> list[T]:
        self.check_unchanged([rank.rank for job in jobs for rank in job.ranks])
        results = run_jobs(work, args, jobs, self.executor, label)
        if time.monotonic() > self._trim_due:
            self.settings.cache.trim(keep=self._own_folders)
            self._trim_due = time.monotonic() + TRIM_EVERY_S
        return results

    def on_rank(self, rank: int, work: Callable[..., T], *args: Any) -> T:
        """`work(job, *args)` on the calling thread: the quick way to ask one rank something small."""
        self.check_unchanged([rank])
        return RankJob(self._job_of[rank].pack, [self.registry.ranks[rank]], self.settings).run(work, *args)

    def sql(self, query: str, /, **params: Any) -> pd.DataFrame:
        """Run DuckDB SQL over the model tables of all ranks. Keyword arguments bind `$name` parameters."""
        return self.query(query, params)

    def raw_sql(self, query: str, /, **params: Any) -> pd.DataFrame:
        """Run DuckDB SQL on the vendor tables of each rank's SQLite file, and add a `rank` column."""
        import pyarrow as pa

        tables = self.map_ranks(raw_rows, query, params, label="Querying")
        try:
            return engine.to_frame(pa.concat_tables(tables, promote_options="permissive"))
        except pa.ArrowException as error:
            raise ProfnbError(f"The ranks' results do not fit together ({error}). Cast the column.") from error

    def query(self, query: str, params: dict[str, Any] | None = None, **options: Any) -> pd.DataFrame:
        """`sql` with the options of `arrow`."""
        return engine.to_frame(self.arrow(query, params, **options))

    def arrow(
        self,
        query: str,
        params: dict[str, Any] | None = None,
        *,
        ranks: Selection = None,
        base: tuple[Store, Selection] | None = None,
        tables: dict[str, Any] | None = None,
    ) -> pa.Table:
        """SQL over some ranks, and over frames or Arrow `tables` by name.

        With `base`, tables named `base_kernel` and so on are that store's.
        """
        return self._run(query, params, ranks, base, tables)

    def saved(
        self,
        query: str,
        params: dict[str, Any] | None = None,
        *,
        ranks: Selection = None,
        base: tuple[Store, Selection] | None = None,
    ) -> str:
        """Cache a large result, and return a relation over it for later queries."""
        sides = [(store.key, store.pick_ranks(chosen)) for store, chosen in [(self, ranks), base or (self, ranks)]]
        path = self.folder / f"{digest(query, params, sides)}.parquet"

        def write(draft: Path) -> None:
            copy = f"COPY ({query}) TO {literal(draft)} ({engine.PARQUET})"
            self._run(query, params, ranks, base, statement=copy)

        try:
            return engine.scan([self.settings.cache.publish(path, write)])
        except OSError as error:
            raise explain(error, self.settings) from error

    def files(self, wanted: Needs, ranks: Selection = None) -> dict[str, list[Path]]:
        """The cached files of these tables and parts, built where they are missing. They may hold other ranks too."""
        found = {job: [job.ready(*item) for item in wanted.items()] for job in self._jobs(ranks)}
        if missing := [job for job, files in found.items() if None in files]:
            built = self._map(missing, _build, (wanted,), f"Reading {', '.join(sorted(wanted))}")
            found.update(zip(missing, built, strict=True))
        return {name: [file for files in found.values() for file in files[i] or ()] for i, name in enumerate(wanted)}

    def _run(
        self,
        query: str,
        params: dict[str, Any] | None,
        ranks: Selection,
        base: tuple[Store, Selection] | None,
        tables: dict[str, Any] | None = None,
        statement: str = "",
    ) -> pa.Table:
        """Run the query, or a `statement` that wraps it."""
        import duckdb

        if not isinstance(query, str) or not query.strip():
            raise ProfnbError(f"The query must be SQL text, not {query!r}.")
        sides = [("", self, ranks), *([(BASELINE, *base)] if base else [])]
        for retries_left in (2, 1, 0):
            views = {}
            for prefix, store, chosen in sides:
                wanted = {name: needs(query)[prefix + name] for name in TABLES if prefix + name in needs(query)}
                if not wanted:
                    continue
                store.check_unchanged(chosen)
                only = store.pick_ranks(chosen) if any(job.only for job in store._jobs(chosen)) else None
                for name, files in store.files(wanted, chosen).items():
                    views[prefix + name] = view_sql(TABLES[name], files, only)
            try:
                work = (self.settings, views, tables or {}, statement or query, params)
                return run_once(_execute, work, self.settings, self.executor)
            except duckdb.CatalogException as error:
                reason = str(error).splitlines()[0]
                hint = f"The tables are {', '.join(TABLES)}; raw_sql reads the vendor's." if "Table" in reason else ""
                raise ProfnbError(f"The query failed: {reason} {hint}".strip()) from error
            except duckdb.Error as error:
                if not (retries_left and self.settings.cache.was_lost(error)):
                    raise explain(error, self.settings) from error
        raise AssertionError("unreachable")


def _execute(
    settings: Settings, views: dict[str, str], tables: dict[str, Any], query: str, params: dict[str, Any] | None
) -> pa.Table:
    with closing(settings.connect()) as connection, engine.interruptible(connection):
        for name, view in views.items():
            connection.execute(f"CREATE TEMP VIEW {identifier(name)} AS {view}")
        for name, rows in tables.items():
            connection.register(name, rows)
        return connection.execute(query, params).to_arrow_table()


def _each(job: Job, work: Callable[..., T], *args: Any) -> list[T]:
    return job.each(work, *args)


def _build(job: Job, wanted: Needs) -> list[list[Path] | None]:
    return [job.files(name, parts) for name, parts in wanted.items()]
