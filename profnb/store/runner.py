"""Running one function on many ranks: on threads, or on the workers of a Dask client."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Executor, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from profnb.errors import ProfnbError
from profnb.store import engine
from profnb.store.job import RankJob, Settings
from profnb.store.progress import REFRESH_S, progress
from profnb.store.registry import Rank

T = TypeVar("T")
MAX_THREADS = 8
BYTES_PER_THREAD = 1_500_000_000


def run_ranks(
    work: Callable[..., T], args: tuple[Any, ...], ranks: Sequence[Rank], settings: Settings, executor: Any, label: str
) -> list[T]:
    """`work(job, *args)` for each rank, in order. An error or interrupt stops the rest."""
    jobs = [] if executor else [RankJob(rank, settings) for rank in ranks]
    pool: Executor
    if executor:
        pool = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
        futures = [pool.submit(_on_worker, rank, settings, work, args) for rank in ranks]
    else:
        budget = max(1, settings.memory_limit // BYTES_PER_THREAD) if settings.memory_limit else MAX_THREADS
        pool = ThreadPoolExecutor(min(engine.CORES, MAX_THREADS, budget), thread_name_prefix="profnb")
        futures = [pool.submit(job.run, work, *args) for job in jobs]
    pending = set(futures)
    try:
        if not executor:
            import pandas  # noqa: F401  (every answer needs it; loading it now overlaps with the reading)
        with progress(label, len(futures)) as update:
            while pending:
                done, pending = wait(pending, REFRESH_S, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                update(len(futures) - len(pending))
        return [future.result() for future in futures]
    except Exception as error:
        if type(error).__name__ == "KilledWorker":
            raise ProfnbError(f"Dask workers keep dying on one rank; give them more memory. {error}") from error
        raise
    finally:
        for future in pending:
            future.cancel()
        if not executor:
            while pending := {future for future in pending if not future.done()}:
                for job in jobs:
                    job.interrupt()
                wait(pending, 0.05)
            pool.shutdown()


def _on_worker(rank: Rank, settings: Settings, work: Callable[..., T], args: tuple[Any, ...]) -> T:
    for path, what in ((rank.source.path, "the profile"), (settings.cache.root, "the cache folder (PROFNB_CACHE)")):
        if not os.path.exists(path):
            import socket

            raise ProfnbError(
                f"A worker on {socket.gethostname()} cannot see {path}. "
                f"Put {what} on a file system that the notebook and all workers mount at the same path."
            )
    return RankJob(rank, settings).run(work, *args)
