"""A profile's model. Analyses use two calls: `query` for SQL over ranks, and `per_rank` for a function on each."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import pandas as pd
import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.model import TABLES
from profnb.model.platforms import PLATFORMS, Platform
from profnb.model.sqltext import literal
from profnb.model.steps import WHOLE_CAPTURE
from profnb.store import engine, statement
from profnb.store.building import view_sql
from profnb.store.cache import digest, touch
from profnb.store.dependencies import BASELINE, dependencies
from profnb.store.failures import Damage, explain, retried
from profnb.store.job import Job, stacked
from profnb.store.jobs import Jobs
from profnb.store.losses import Loss
from profnb.store.packs import packs_of
from profnb.store.raw import raw_rows
from profnb.store.registry import Registry
from profnb.store.runner import run_jobs, run_once
from profnb.store.selection import Selection, by_value, choose, is_all, is_by_value, is_mask, marked
from profnb.store.settings import Settings

T = TypeVar("T")
Wanted = dict[str, frozenset[str]]  # tables, each with its parts
TRIM_EVERY_S = 30
#: A check of the files of more ranks than this holds for so many times as long as it took.
MANY_RANKS, CHECK_HOLDS = 256, 50


class Store:
    """A rank whose files turn out to be damaged is left out from then on, and the others answer."""

    #: Rises whenever any store leaves a rank out, so that work in progress can tell.
    damage_count = 0
    _trim_due = 0.0  # for all stores, as they share the cache

    def __init__(self, registry: Registry, settings: Settings, executor: Any = None) -> None:
        self.registry = registry
        self.settings = settings
        self.executor = executor
        #: The ranks that are left out, each with the reason.
        self.damaged: dict[int, str] = {}
        self._suspects: set[int] = set()  # they were read together, and one of them is damaged
        self._lock = threading.Lock()
        self._unchanged_until = 0.0
        self._arrange()

    def _arrange(self) -> None:
        ranks = [rank for rank in self.registry if rank.rank not in self.damaged]
        settings = self.settings
        self.key = digest([rank.key for rank in ranks], settings.step, settings.kernel_patterns, settings.excerpt)
        self.folder = settings.cache.folder(self.key)
        packs = packs_of(self.registry.ranks.values(), alone=self._suspects)
        readable = [pack for pack in packs if pack.ranks[0].rank not in self.damaged]
        first = min(readable, key=lambda pack: pack.ranks[0].rank) if len(ranks) > 1 else None
        settings = self.settings = replace(settings, first_pack=first)
        self.jobs = Jobs(readable, settings)
        self._steps: dict[tuple[int, ...], list[int]] = {}
        touch([self.folder, *(folder for job in self.jobs.whole for folder in job.folders)])

    # What is known without reading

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

    @property
    def platform(self) -> Platform:
        return PLATFORMS[next(iter(self.registry)).source.platform]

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
        """With thousands of ranks, a check holds for a moment. A job checks again whenever it reads their files."""
        if (began := time.monotonic()) < self._unchanged_until:
            return
        chosen = self.pick_ranks(ranks)
        for rank in chosen:
            self.registry.ranks[rank].check_unchanged()
        if len(chosen) == len(self.jobs.of_rank) > MANY_RANKS:
            self._unchanged_until = began + CHECK_HOLDS * (time.monotonic() - began)

    def ranks_with(self, table: str) -> list[int]:
        """The ranks that recorded this model table."""
        return [rank for rank in self.pick_ranks(None) if table in self.registry.ranks[rank].source.tables]

    def has(self, table: str) -> bool:
        """Whether any rank recorded this model table or, for `comm_op`, has kernels that communicate."""
        if not TABLES[table].recorded_by or any(table in job.tables for job in self.jobs.whole):
            return True
        return table == "comm_op" and len(self.arrow("SELECT 1 FROM comm_op LIMIT 1")) > 0

    def source_bytes(self, ranks: Selection = None) -> int:
        return sum(self.registry.ranks[rank].source_bytes for rank in self.pick_ranks(ranks))

    def first_within(self, ranks: list[int], most_bytes: int) -> list[int]:
        """The first ranks whose files together are no larger than this."""
        totals = accumulate(self.registry.ranks[rank].source_bytes for rank in ranks)
        return [rank for rank, total in zip(ranks, totals, strict=True) if total <= most_bytes]

    def losses(self) -> list[Loss]:
        """The rows that are left out of the tables read so far."""
        return self.jobs.losses()

    # Choosing ranks and steps

    def pick_ranks(self, ranks: Selection) -> list[int]:
        if is_all(ranks):
            return sorted(self.jobs.of_rank)
        if isinstance(ranks, str) and is_by_value(ranks):
            ranks = by_value(ranks, self.settings.builders.whole["ranks"](self), "rank")
        chosen = choose(ranks, self.registry.ranks, "rank")
        if not (readable := [rank for rank in chosen if rank not in self.damaged]):
            raise ProfnbError(self.damaged[chosen[0]])
        return readable

    def host_ranks(self, ranks: Selection) -> list[int]:
        """One of these ranks for each process. The devices of one file share its host rows, which must count once."""
        return sorted({self.registry.ranks[rank].source.path: rank for rank in self.pick_ranks(ranks)[::-1]}.values())

    def pick_steps(self, steps: Selection, ranks: Selection = None) -> list[int] | None:
        """The chosen ones among the steps of some ranks. None is no restriction, not even to work within a step."""
        if is_all(steps):
            return None
        if isinstance(steps, str) and is_by_value(steps):
            rows = self.query("SELECT DISTINCT step, kind, batch, tokens FROM step", ranks=ranks)
            return by_value(steps, rows, "step", bare_column="kind")
        if is_mask(steps):  # of `run.steps`
            steps = marked(steps, self.arrow("SELECT step FROM step ORDER BY rank, step")[0].to_pylist(), "step")
        return choose(steps, self.step_ids(ranks), "step")

    def step_ids(self, ranks: Selection = None) -> list[int]:
        chosen = tuple(self.pick_ranks(ranks))
        if chosen not in self._steps:
            ids = self.arrow("SELECT DISTINCT step FROM step ORDER BY step", ranks=chosen)["step"].to_pylist()
            self._steps[chosen] = ids
        return self._steps[chosen]

    def has_steps(self, ranks: Selection = None) -> bool:
        """Whether the capture was divided into steps. If not, all of it counts as one."""
        return len(self.arrow(f"SELECT 1 FROM step WHERE found_by <> '{WHOLE_CAPTURE}' LIMIT 1", ranks=ranks)) > 0

    # The two calls

    def per_rank(self, work: Callable[..., T], *args: Any, ranks: Selection = None, label: str = "") -> dict[int, T]:
        """`work(job, *args)` with a `RankJob` for each rank, in parallel. For Dask, `work` is a module's function.

        `label` names it in the progress line. Without one, work on a single rank runs on the calling thread.
        """
        results: dict[int, T] = {}
        for found in self._map(ranks, _each, (work, *args), label):
            results |= found
        return dict(sorted(results.items()))

    def query(self, query: str, params: dict[str, Any] | None = None, **options: Any) -> pd.DataFrame:
        """`arrow` as a frame."""
        return engine.to_frame(self.arrow(query, params, **options))

    def arrow(
        self,
        query: str,
        params: dict[str, Any] | None = None,
        *,
        ranks: Selection = None,
        tables: dict[str, Any] | None = None,
        base: tuple[Store, Selection] | None = None,
        by_rank: bool = False,
    ) -> pa.Table:
        """SQL over the model tables of some ranks, and over frames or Arrow `tables` by name.

        With `base`, tables named `base_kernel` and so on are that store's. `by_rank` says that the query selects
        `rank` and keeps ranks apart: it then runs where each rank is read, in less memory, and rows come by rank.
        """
        if by_rank:
            parts = self._map(ranks, _select, (query, params or {}, tables or {}), "Reading")
            return pa.concat_tables(parts, promote_options="permissive").sort_by("rank")
        return self._run(query, params, ranks, base, tables)

    def read_together(self, *tables: str) -> None:
        """Build the tables that many questions are about to need, so that each small rank is opened only once."""
        packed = [rank.rank for job in self.jobs.whole if len(job.ranks) > 1 for rank in job.ranks]
        if packed:
            retried(lambda: self._views(dict.fromkeys(tables, frozenset()), packed), self.settings)

    def saved(
        self,
        query: str,
        params: dict[str, Any] | None = None,
        *,
        ranks: Selection = None,
        base: tuple[Store, Selection] | None = None,
    ) -> str:
        """Cache a result that is too large for memory, and return a relation over it for later queries."""
        sides = [(store.key, store.pick_ranks(chosen)) for store, chosen in [(self, ranks), base or (self, ranks)]]
        path = self.folder / f"{digest(query, params, sides)}.parquet"

        def write(draft: Path) -> None:
            self._run(query, params, ranks, base, wrapped=f"COPY ({query}) TO {literal(draft)} ({engine.PARQUET})")

        try:
            return engine.scan([self.settings.cache.publish(path, write)])
        except OSError as error:
            raise explain(error, self.settings) from error

    # A user's own SQL

    def user_sql(self, query: str, params: dict[str, Any]) -> pd.DataFrame:
        _check_text(query)
        return engine.to_frame(self._run(query, params, None, None, apart=not statement.only_reads(query)))

    def raw_sql(self, query: str, params: dict[str, Any]) -> pd.DataFrame:
        _check_text(query)
        if not statement.only_reads(query):
            raise ProfnbError("raw_sql only reads. Give a SELECT.")
        tables = self.per_rank(raw_rows, query, params, label="Querying")
        try:
            return engine.to_frame(stacked(tables))
        except pa.ArrowException as error:
            raise ProfnbError(f"The ranks' results do not fit together ({error}). Cast the column.") from error

    # Running

    def _jobs_on(self, ranks: Selection) -> list[Job]:
        if is_all(ranks):
            return self.jobs.whole
        return self.jobs.on([self.registry.ranks[rank] for rank in self.pick_ranks(ranks)])

    def _map(self, ranks: Selection, work: Callable[..., T], args: tuple[Any, ...], label: str) -> list[T]:
        """`work(job, *args)` for the jobs of these ranks; afresh, if one of them turns out to be damaged."""
        chosen = self.pick_ranks(ranks)
        self.check_unchanged(chosen)
        while (results := self._try(self.jobs.alone_if_one(self._jobs_on(chosen)), work, args, label)) is None:
            pass
        return results

    def _try(self, jobs: list[Job], work: Callable[..., T], args: tuple[Any, ...], label: str) -> list[T] | None:
        """None if a rank was left out, which arranges the jobs anew."""
        results = run_jobs(work, args, jobs, self.executor, label)
        self.jobs.have_run(jobs)
        if label and time.monotonic() > Store._trim_due:
            self.settings.cache.trim(keep=lambda: {self.folder, *self.jobs.folders()})
            Store._trim_due = time.monotonic() + TRIM_EVERY_S
        if damage := [result for result in results if isinstance(result, Damage)]:
            self._leave_out(damage)
            return None
        return cast(list[T], results)

    def _leave_out(self, found: list[Damage]) -> None:
        """Ranks that failed together are next read one by one, which shows the damaged one."""
        with self._lock:
            damaged = self.damaged | {damage.ranks[0]: damage.reason for damage in found if len(damage.ranks) == 1}
            if len(damaged) == len(self.registry):
                raise ProfnbError(found[0].reason)
            self.damaged = damaged
            self._suspects.update(rank for damage in found for rank in damage.ranks)
            Store.damage_count += 1
            self._arrange()

    def _views(self, wanted: Wanted, ranks: Selection) -> dict[str, str]:
        """SQL for these tables over their cached files, which are built where they are missing."""
        self.check_unchanged(ranks)
        built: list[list[list[Path] | None]] | None = None
        while built is None:
            found = _ready(self._jobs_on(ranks), wanted)
            if len(found) == 1 and any(None in files for files in found.values()):
                found = _ready(self.jobs.alone_if_one(list(found)), wanted)
            missing = [job for job, files in found.items() if None in files]
            built = self._try(missing, _build, (wanted,), f"Reading {', '.join(sorted(wanted))}") if missing else []
        found.update(zip(missing, built, strict=True))
        only = self.pick_ranks(ranks) if any(job.only for job in found) else None
        return {
            name: view_sql(TABLES[name], [file for files in found.values() for file in files[i] or ()], only)
            for i, name in enumerate(wanted)
        }

    def _run(
        self,
        query: str,
        params: dict[str, Any] | None,
        ranks: Selection,
        base: tuple[Store, Selection] | None,
        tables: dict[str, Any] | None = None,
        *,
        wrapped: str = "",
        apart: bool = False,
    ) -> pa.Table:
        """Run the query, or a statement in which it is `wrapped`."""
        sides = {"": (self, ranks), BASELINE: base} if base else {"": (self, ranks)}

        def attempt() -> pa.Table:
            views, frames = {}, dict(tables or {})
            needed = dependencies(query)
            if statement.asks_about_schema(query):
                views, needed = statement.empty_views(), {}
            for prefix, (store, chosen) in sides.items():
                wanted = {name: needed[prefix + name] for name in TABLES if prefix + name in needed}
                for name, build in store.settings.builders.whole.items():
                    if wanted.pop(name, None) is not None:
                        frames.setdefault(prefix + name, build(store))
                if wanted:
                    views |= {prefix + name: view for name, view in store._views(wanted, chosen).items()}
            work = (self.settings, views, frames, wrapped or query, params, apart)
            return run_once(statement.execute, work, self.settings, self.executor)

        return retried(attempt, self.settings)


class HoldsStore(Protocol):
    """A `Profile`."""

    _store: Store


def store_of(profile: Store | HoldsStore, what: str = "baseline") -> Store:
    store = getattr(profile, "_store", profile)
    if not isinstance(store, Store):
        raise ProfnbError(f"{what}={profile!r} is not a profile. Give the result of profnb.open().")
    return store


def _check_text(query: Any) -> None:
    if not isinstance(query, str) or not query.strip():
        raise ProfnbError(f"The query must be SQL text, not {query!r}.")


def _each(job: Job, work: Callable[..., T], *args: Any) -> dict[int, T]:
    return job.each(work, *args)


def _select(job: Job, query: str, params: dict[str, Any], tables: dict[str, Any]) -> pa.Table:
    for name, rows in tables.items():
        job.connection.register(name, rows)
    return job.arrow(query, **params)


def _ready(jobs: list[Job], wanted: Wanted) -> dict[Job, list[list[Path] | None]]:
    return {job: [job.ready(name, parts) for name, parts in wanted.items()] for job in jobs}


def _build(job: Job, wanted: Wanted) -> list[list[Path] | None]:
    return [job.files(name, parts) for name, parts in wanted.items()]
