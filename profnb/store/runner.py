"""Where work runs: on threads, or on the workers of a Dask client."""

from __future__ import annotations

import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from profnb.errors import ProfnbError
from profnb.store import engine
from profnb.store.failures import Damage, Unreadable
from profnb.store.job import Job
from profnb.store.packs import Pack
from profnb.store.progress import REFRESH_S, progress
from profnb.store.registry import Rank
from profnb.store.settings import Settings

T = TypeVar("T")
MAX_THREADS = 8
BYTES_PER_THREAD = 1_500_000_000


def run_jobs(
    work: Callable[..., T], args: tuple[Any, ...], jobs: Sequence[Job], executor: Any, label: str
) -> list[T | Damage]:
    """`work(job, *args)` on a copy of each job, in order. An error or interrupt stops the rest.

    One job without a `label` is an interaction: it runs on the calling thread.
    """
    settings, sizes = jobs[0].settings, [len(job.ranks) for job in jobs]
    if len(jobs) == 1 and not label:
        return [_run_job(jobs[0].pack, jobs[0].ranks, settings, work, args)]
    if executor:
        with _workers(executor, settings) as submit:
            sent = [
                submit([rank.source.path for rank in job.ranks], _run_job, job.pack, job.ranks, settings, work, args)
                for job in jobs
            ]
            return _collect(sent, sizes, label)
    budget = max(1, settings.memory_limit // BYTES_PER_THREAD) if settings.memory_limit else MAX_THREADS
    threads = min(engine.CORES, MAX_THREADS, budget)
    settings = replace(settings, serial=threads == engine.CORES <= len(jobs) and sum(sizes) >= 4 * threads)
    jobs = [Job.of(job.pack, job.ranks, settings) for job in jobs]
    with ThreadPoolExecutor(threads, thread_name_prefix="profnb") as pool:
        futures: list[Future[T | Damage]] = []
        try:
            futures.extend(pool.submit(_attempt, job, work, args) for job in jobs)
            return _collect(futures, sizes, label)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            while running := [(job, future) for job, future in zip(jobs, futures, strict=False) if not future.done()]:
                for job, _ in running:
                    job.interrupt()
                wait([future for _, future in running], 0.05)


def run_once(work: Callable[..., T], args: tuple[Any, ...], settings: Settings, executor: Any) -> T:
    """`work(*args)`, which reads only the cache: on a worker if there are any, so that only its result travels."""
    if not executor:
        return work(*args)
    with _workers(executor, settings) as submit:
        return _collect([submit([], work, *args)], [1], "")[0]


def _collect(futures: list[Future[T]], sizes: list[int], label: str) -> list[T]:
    """`sizes` has the number of ranks that each works on."""
    pending, size, finished = set(futures), dict(zip(futures, sizes, strict=True)), 0
    try:
        with progress(label, sum(sizes)) as update:
            while pending:
                done, pending = wait(pending, REFRESH_S, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                    finished += size[future]
                if label:
                    update(finished)
    finally:
        for future in pending:
            future.cancel()
    return [future.result() for future in futures]


@contextmanager
def _workers(executor: Any, settings: Settings) -> Iterator[Callable[..., Future[Any]]]:
    """Yields `submit(paths that the worker must see, work, *args)`."""
    pool = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    settings.cache.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A worker may have a folder of its own at the cache's path; only a new file shows that it is the same one.
    with tempfile.NamedTemporaryFile(dir=settings.cache.root, prefix="shared-") as marker:
        try:
            yield lambda paths, work, *args: pool.submit(_on_worker, _Call(paths, Path(marker.name), work, args))
        except Exception as error:
            if type(error).__name__ == "KilledWorker":
                raise ProfnbError(f"Dask workers keep dying on one task; give them more memory. {error}") from error
            raise


class _Call:
    """Opaque to Dask, which would take apart the tuples and dataclasses in a task's arguments."""

    def __init__(self, paths: list[Path], marker: Path, work: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.paths, self.marker, self.work, self.args = paths, marker, work, args


def _on_worker(call: _Call) -> Any:
    needed = [(path, str(path)) for path in call.paths]
    for path, what in [*needed, (call.marker, f"the cache folder {call.marker.parent} (PROFNB_CACHE)")]:
        if not os.path.exists(path):
            raise ProfnbError(
                f"A worker on {socket.gethostname()} cannot see {what}. "
                "Put it on a file system that the notebook and all workers mount at the same path."
            )
    return call.work(*call.args)


def _run_job(
    pack: Pack, ranks: Sequence[Rank], settings: Settings, work: Callable[..., T], args: tuple[Any, ...]
) -> T | Damage:
    return _attempt(Job.of(pack, ranks, settings), work, args)


def _attempt(job: Job, work: Callable[..., T], args: tuple[Any, ...]) -> T | Damage:
    try:
        return job.run(work, *args)
    except Unreadable as error:
        return Damage([rank.rank for rank in job.pack.ranks], str(error))
