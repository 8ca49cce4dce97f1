"""The in-memory DuckDB instances of this process, and results as frames."""

from __future__ import annotations

import ctypes
import glob
import importlib.resources
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb
import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyConnection

from profnb.errors import ProfnbError
from profnb.model.sqltext import literal
from profnb.store.cache import SPILL

PARQUET = """FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, PARQUET_VERSION v2, WRITE_BLOOM_FILTER false,
    DICTIONARY_SIZE_LIMIT 4096"""
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# Arrow tables that come from Dask workers are unaligned, and Arrow would warn of each one that DuckDB scans.
os.environ.setdefault("ACERO_ALIGNMENT_HANDLING", "reallocate")


#: What any use of an instance raises after an internal error.
Broken = duckdb.FatalException


class Options(NamedTuple):
    """There is one instance for each combination. If `serial`, its queries run on the calling thread."""

    cache_root: Path
    memory_limit: int | None
    serial: bool


_lock = threading.Lock()
_instances: dict[Options | None, DuckDBPyConnection] = {}
_with_sqlite: set[Options] = set()


def new_instance(options: Options | None) -> DuckDBPyConnection:
    """A database of its own. Without options it is only good for parsing."""
    if options is None:
        return duckdb.connect(config={"threads": 1})
    spill = options.cache_root / SPILL
    spill.mkdir(mode=0o700, parents=True, exist_ok=True)
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "python_enable_replacements": False,
        "allocator_bulk_deallocation_flush_threshold": "128MB",
        "threads": 1 if options.serial else min(CORES, 32),
        "temp_directory": str(spill / uuid.uuid4().hex),
    }
    if options.memory_limit:
        # The rest is for Python, the libraries and arrays that DuckDB does not count.
        config["memory_limit"] = f"{options.memory_limit // 2}B"
        config["allocator_flush_threshold"] = config["allocator_bulk_deallocation_flush_threshold"] = "16MB"
    instance = duckdb.connect(config=config)
    # DuckDB takes an Arrow table for one row, and would answer an ASOF join on it by a nested loop.
    return instance.execute("SET GLOBAL asof_loop_join_threshold = 0")


def connect(options: Options | None) -> DuckDBPyConnection:
    """A connection to the shared instance, with temporary tables and views of its own."""
    with _lock:
        if options not in _instances:
            _instances[options] = new_instance(options)
        return _instances[options].cursor()


def load_sqlite(options: Options, connection: DuckDBPyConnection) -> None:
    folder = importlib.resources.files("duckdb_extension_sqlite_scanner") / "extensions" / f"v{duckdb.__version__}"
    with _lock:
        if options not in _with_sqlite:
            try:
                connection.execute(f"LOAD {literal(str(folder / 'sqlite_scanner.duckdb_extension'))}")
            except duckdb.Error as error:
                raise ProfnbError(
                    "DuckDB's SQLite extension does not load. It needs glibc 2.28 or newer, and the version of "
                    f"DuckDB that profnb installs. {error}"
                ) from error
            _with_sqlite.add(options)


def replace_broken() -> None:
    """After an internal error an instance refuses all further work. The next connection gets a new one."""
    with _lock:
        for options, instance in list(_instances.items()):
            try:
                instance.execute("SELECT 1")
            except duckdb.FatalException:
                del _instances[options]
                _with_sqlite.discard(options)


def _start_afresh() -> None:
    """A forked child has none of the instances' threads, so it must neither use nor ever destroy them."""
    global _lock
    _lock = threading.Lock()
    for instance in (*_instances.values(), duckdb.default_connection()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(instance))
    _instances.clear()
    _with_sqlite.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


@contextmanager
def interruptible(stop: Callable[[], object]) -> Iterator[None]:
    """On Ctrl-C DuckDB raises a RuntimeError, and its threads go on until they are told to `stop`."""
    try:
        yield
    except (RuntimeError, KeyboardInterrupt) as error:
        stop()
        if "Query interrupted" in str(error):
            raise KeyboardInterrupt from None
        raise


def release_memory() -> None:
    """Arrow keeps freed memory for itself, where DuckDB and numpy cannot use it."""

    pa.default_memory_pool().release_unused()


def scan(files: Iterable[Path]) -> str:
    """A relation over Parquet files. DuckDB would take `*`, `?` and `[` in a path for a pattern."""

    paths = ", ".join(literal(glob.escape(str(file))) for file in files)
    return f"read_parquet([{paths}], hive_partitioning = false)"


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Integers stay exact: sums come back as int64, and columns with NULLs as nullable integers."""

    nullable = {}
    for i, field in enumerate(table.schema):
        column = table.column(i)
        if pa.types.is_decimal(field.type):
            try:
                column = column.cast(pa.float64() if field.type.scale else pa.int64())
            except pa.ArrowInvalid:  # beyond int64: stays Decimal
                continue
            table = table.set_column(i, field.name, column)
        if column.null_count and pa.types.is_integer(column.type):
            nullable[i] = column.to_pandas(
                types_mapper=lambda t: pd.UInt64Dtype() if t == pa.uint64() else pd.Int64Dtype()
            )
    frame = table.rename_columns([str(i) for i in range(table.num_columns)]).to_pandas()
    for i, series in nullable.items():
        frame[str(i)] = series
    frame.columns = pd.Index(table.column_names)
    return frame
