"""`profnb.open`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

from profnb.errors import ProfnbError
from profnb.profile.profile import Profile
from profnb.store import Store, engine
from profnb.store.cache import Cache, parse_size
from profnb.store.registry import Registry
from profnb.store.settings import Settings
from profnb.topics.tables import BUILDERS

PathLike = str | os.PathLike[str]


def open(
    path: PathLike | Iterable[PathLike],
    *,
    capture: int = -1,
    step: str | re.Pattern[str] | bool | None = None,
    comm_kernels: str | Iterable[str] = (),
    fused_kernels: str | Iterable[str] = (),
    memory_limit: str | None = None,
    executor: Any = None,
) -> Profile:
    """Open a profile. Little is read until a question needs it, and nothing in it is ever changed.

    Args:
        path: a file, a rank folder, a run folder, or a list of them.
        capture: which one, where ranks were captured several times (see `run.captures`); -1 is the newest.
        step: what marks a step: the name of an MSTX range or host op, a kernel type, or a regular expression for
            such ranges. False makes the whole capture one step. By default the profiler's steps count, and
            profnb finds steps where there are none; True does so even where there are.
        comm_kernels: regular expressions for further kernels that only communicate, by name or type.
        fused_kernels: the same for kernels that both compute and communicate.
        memory_limit: such as "2GB"; work beyond it spills to the cache folder.
        executor: a Dask `distributed.Client` that runs the work on each rank, in place of threads.
    """
    try:
        given = [path] if isinstance(path, (str, os.PathLike)) else list(path)
        paths = [Path(os.path.abspath(os.path.expanduser(one))) for one in given if os.fspath(one)]
    except (TypeError, ValueError):
        paths = []
    if not paths:
        raise ProfnbError(f"path={path!r} names nothing. Give a file or folder, or a list of them.")
    limit = parse_size(memory_limit, "memory_limit") if memory_limit else None
    if executor is not None and not hasattr(executor, "submit"):
        raise ProfnbError(f"executor={executor!r} cannot run work. Give a distributed.Client.")
    if not (step is None or isinstance(step, (str, re.Pattern, bool))):
        raise ProfnbError(f"step={step!r} is not understood. Give a range's name or pattern, a kernel type, or False.")
    step = None if step == "" else step
    cache = Cache.default()
    patterns = _pattern(comm_kernels, "comm_kernels"), _pattern(fused_kernels, "fused_kernels")
    store = Store(Registry(paths, capture, cache), Settings(cache, BUILDERS, limit, step, *patterns), executor)
    if step and step is not True and not store.has_steps():
        raise ProfnbError(
            f"step={step!r} is not the name of any MSTX range or host op in {store.name}, "
            "nor a pattern for one, nor a kernel's type."
        )
    return Profile(store)


def _pattern(given: str | Iterable[str], what: str) -> str:
    """One regular expression for all that are given."""
    try:
        pattern = "|".join(f"(?:{one})" for one in ([given] if isinstance(given, str) else given) if one)
        if pattern:
            with engine.connect(None) as connection:
                connection.execute("SELECT regexp_matches('', ?)", [pattern])
    except (TypeError, duckdb.Error) as error:
        raise ProfnbError(f"{what}={given!r} is not understood ({error}). Give regular expressions.") from None
    return pattern
