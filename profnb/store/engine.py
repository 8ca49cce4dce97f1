"""The in-memory DuckDB instance of this process, and results as frames."""

from __future__ import annotations

import functools
import importlib.resources
import os
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from profnb.model.sqltext import literal
from profnb.store.cache import SPILL

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

PARQUET = """FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, PARQUET_VERSION v2, WRITE_BLOOM_FILTER false,
    DICTIONARY_SIZE_LIMIT 4096"""
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# Arrow tables that come from Dask workers are unaligned, and Arrow would warn of each one that DuckDB scans.
os.environ.setdefault("ACERO_ALIGNMENT_HANDLING", "reallocate")

_lock = threading.Lock()


@functools.cache
def _instance(cache_root: Path, memory_limit: int | None, serial: bool) -> DuckDBPyConnection:
    import duckdb

    (cache_root / SPILL).mkdir(mode=0o700, parents=True, exist_ok=True)
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "python_enable_replacements": False,
        "allocator_bulk_deallocation_flush_threshold": "128MB",
        "threads": 1 if serial else min(CORES, 32),
        "temp_directory": str(cache_root / SPILL / uuid.uuid4().hex),
    }
    if memory_limit:
        # The rest is for Python, the libraries and arrays that DuckDB does not count.
        config["memory_limit"] = f"{memory_limit // 2}B"
        config["allocator_flush_threshold"] = config["allocator_bulk_deallocation_flush_threshold"] = "16MB"
    instance = duckdb.connect(config=config)
    # DuckDB takes an Arrow table for one row, and would answer an ASOF join on it by a nested loop.
    return instance.execute("SET GLOBAL asof_loop_join_threshold = 0")


@functools.cache
def _load_sqlite(instance: DuckDBPyConnection) -> None:
    import duckdb

    folder = importlib.resources.files("duckdb_extension_sqlite_scanner") / "extensions" / f"v{duckdb.__version__}"
    instance.cursor().execute(f"LOAD {literal(str(folder / 'sqlite_scanner.duckdb_extension'))}")


def connect(cache_root: Path, memory_limit: int | None, serial: bool) -> DuckDBPyConnection:
    """A connection with temporary tables and views of its own. If `serial`, its queries run on the calling thread."""
    with _lock:
        return _instance(cache_root, memory_limit, serial).cursor()


def load_sqlite(cache_root: Path, memory_limit: int | None, serial: bool) -> None:
    with _lock:
        _load_sqlite(_instance(cache_root, memory_limit, serial))


@contextmanager
def interruptible(connection: DuckDBPyConnection) -> Iterator[None]:
    """On Ctrl-C DuckDB raises a RuntimeError, and its threads go on until they are told to stop."""
    try:
        yield
    except (RuntimeError, KeyboardInterrupt) as error:
        connection.interrupt()
        if "Query interrupted" in str(error):
            raise KeyboardInterrupt from None
        raise


def release_memory() -> None:
    """Arrow keeps freed memory for itself, where DuckDB and numpy cannot use it."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()


def scan(files: Iterable[Path]) -> str:
    """A relation over Parquet files. DuckDB would take `*`, `?` and `[` in a path for a pattern."""
    import glob

    paths = ", ".join(literal(glob.escape(str(file))) for file in files)
    return f"read_parquet([{paths}], hive_partitioning = false)"


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Integers stay exact: sums come back as int64, and columns with NULLs as nullable integers."""
    import pandas as pd
    import pyarrow as pa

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
