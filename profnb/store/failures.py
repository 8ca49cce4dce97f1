"""Failures of DuckDB, SQLite and the disk: which pass, whose fault they are, and what to tell the user."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import duckdb

from profnb.errors import ProfnbError
from profnb.formats.sqlite.files import damaged
from profnb.store import engine
from profnb.store.settings import Settings

T = TypeVar("T")
FAILURES = (duckdb.Error, sqlite3.Error, OSError)
RETRIES = 2


class Unreadable(Exception):
    """A capture's own files are at fault. Its argument is the reason."""


class Damage(NamedTuple):
    """What a job gives in place of its result if one of its ranks is `Unreadable`."""

    ranks: list[int]
    reason: str


def retried(attempt: Callable[[], T], settings: Settings, source: Path | None = None) -> T:
    """`attempt()`; again if its cached files were evicted, or other work broke DuckDB, meanwhile."""
    retries_left = RETRIES
    while True:
        try:
            return attempt()
        except FAILURES as error:
            if isinstance(error, duckdb.FatalException | duckdb.InternalException):
                engine.replace_broken()
            may_pass = isinstance(error, duckdb.FatalException) or settings.cache.was_lost(error)
            if not (may_pass and retries_left):
                raise explain(error, settings, source) from error
            retries_left -= 1


def is_fault_of_capture(error: Exception, settings: Settings) -> bool:
    """Whether an error that came up while reading a capture would come up again on any machine."""
    passing = duckdb.OutOfMemoryException | duckdb.InterruptException | duckdb.FatalException | OSError
    if isinstance(error, passing):
        return False
    return not _is_about_cache(error, settings)


def _is_about_cache(error: Exception, settings: Settings) -> bool:
    return str(settings.cache.root) in str(error) or "disk is full" in str(error)


def explain(error: Exception, settings: Settings, source: Path | None = None) -> ProfnbError:
    """The failure, with what to do about it."""
    if isinstance(error, ProfnbError):
        return error
    text = str(error).strip()
    if "Out of Memory" in text:
        return ProfnbError(f"Out of memory. Raise memory_limit, or choose fewer ranks or steps. {text.splitlines()[0]}")
    if isinstance(error, OSError) or _is_about_cache(error, settings):
        root = settings.cache.root
        return ProfnbError(f"The cache in {root} cannot be used ({text}). Free space there, or set PROFNB_CACHE.")
    if source and (isinstance(error, sqlite3.Error) or "malformed" in text):
        return damaged(source, error)
    if isinstance(error, duckdb.InternalException):
        text = text.splitlines()[0]  # the rest is a stack trace
    return ProfnbError(f"The query failed{f' on {source}' if source else ''}: {text}")
