"""What every job of a profile runs with, and failures explained in those terms."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profnb.errors import ProfnbError
from profnb.formats.ascend_db.files import damaged
from profnb.store import engine
from profnb.store.cache import Cache

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class Builders:
    """The functions that build derived tables (`idle`) and parts (`kernel.launch`), by name."""

    shared: Mapping[str, Callable[..., Any]]  # built for several small ranks at once
    per_rank: Mapping[str, Callable[..., Any]]  # built for one rank at a time, as it is asked for


@dataclass(frozen=True)
class Settings:
    cache: Cache
    builders: Builders
    memory_limit: int | None = None
    step: str | None = None  # the MSTX range or host op that stands for a step
    serial: bool = False  # other ranks keep every core busy, and DuckDB's own threads would only get in their way

    def connect(self) -> DuckDBPyConnection:
        return engine.connect(self.cache.root, self.memory_limit, self.serial)


def explain(error: Exception, settings: Settings, source: Path | None = None) -> ProfnbError:
    """A failure of DuckDB, SQLite or the disk, with what to do about it."""
    text, root = str(error).strip(), settings.cache.root
    if "Out of Memory" in text:
        return ProfnbError(f"Out of memory. Raise memory_limit, or choose fewer ranks or steps. {text.splitlines()[0]}")
    if str(root) in text or isinstance(error, OSError) or "disk is full" in text:
        return ProfnbError(f"The cache in {root} cannot be used ({text}). Free space there, or set PROFNB_CACHE.")
    if source and (isinstance(error, sqlite3.Error) or "malformed" in text):
        return damaged(source, error)
    return ProfnbError(f"The query failed{f' on {source}' if source else ''}: {text}")
