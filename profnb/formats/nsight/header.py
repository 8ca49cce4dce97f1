"""Which GPUs and processes an export holds."""

from __future__ import annotations

import sqlite3
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from profnb.errors import ProfnbError
from profnb.formats.host_ranges import names_a_step
from profnb.formats.nsight import export
from profnb.formats.owners import main_devices, rank_in_name
from profnb.formats.source import Source, stamp
from profnb.formats.sqlite import files
from profnb.formats.sqlite.files import read

#: The model tables that each of the file's tables fills.
FILLS = {
    export.KERNELS: {"kernel", "task", "left_out"},
    export.GRAPHS: {"kernel", "task", "left_out"},
    export.COPIES: {"task", "memcpy", "left_out"},
    export.MEMSETS: {"task", "left_out"},
    export.CALLS: {"api_call", "launch"},
    export.RANGES: {"host_op", "host_link", "mstx"},
    export.WAITS: {"sync"},
}


class Work(NamedTuple):
    """What one process ran on one GPU."""

    process: int | None
    device: int | None
    kernels: int
    copies: int
    is_rank: bool


def work_in(db: sqlite3.Connection) -> list[Work]:
    """A GPU on which a process ran next to nothing, as when it makes a first tensor on GPU 0, is no rank."""
    kernels: Counter[tuple[int, int]] = Counter()
    copies: Counter[tuple[int, int]] = Counter()
    for table in export.DEVICE_TABLES:
        counter = kernels if table in (export.KERNELS, export.GRAPHS) else copies
        query = f"SELECT CAST(globalPid AS INTEGER), CAST(deviceId AS INTEGER), count(*) FROM {table} GROUP BY 1, 2"
        for process, device, count in read(db, query):
            counter[process, device] += count
    by_process: dict[int, dict[int, int]] = defaultdict(dict)
    for (process, device), count in (kernels or copies).items():
        if device is not None:
            by_process[process][device] = count
    ranks = {(process, device) for process, counts in by_process.items() for device in main_devices(counts)}
    work = [Work(*key, kernels[key], copies[key], key in ranks) for key in dict.fromkeys([*kernels, *copies])]
    return sorted(work, key=lambda each: (each.device or 0, each.process or 0))


def read_sources(path: Path) -> list[Source] | None:
    """One for each GPU of each process. None if the file is no export of Nsight Systems."""
    watched = (path, files.wal_of(path))
    before = stamp(watched)
    with files.inspected(path) as db:
        if export.STRINGS not in files.table_names(db):
            return None
        tables = _tables(db)
        if not tables:
            raise ProfnbError(f"{path} has no CUDA or NVTX events. Record with `nsys profile --trace=cuda,nvtx`.")
        hosts = read(db, "SELECT CAST(value AS TEXT) FROM TARGET_INFO_SYSTEM_ENV WHERE name = 'Hostname'")
        host = hosts[0][0] if hosts else None
        chips = dict(read(db, "SELECT id, CAST(name AS TEXT) FROM TARGET_INFO_GPU"))
        start, end = _span(db)
        ranks = [work for work in work_in(db) if work.is_rank]
    file = Source(
        path,
        "nsight",
        watched,
        before,
        path,
        tables,
        shared=len(ranks) > 1,
        recorded_rank=rank_in_name(path) if len(ranks) < 2 else None,
        host=host,
        host_id=host,
        start_ns=start,
        end_ns=end,
        platform="cuda",
        stands_alone=True,
    )
    sources = [replace(file, process=work.process, device=work.device, chip=chips.get(work.device)) for work in ranks]
    return sources or [file]


def _tables(db: sqlite3.Connection) -> frozenset[str]:
    tables = {name for table, names in FILLS.items() if files.has_rows(db, table) for name in names}
    if read(db, f"SELECT 1 FROM {export.STRINGS} WHERE value GLOB 'nccl*Kernel*' LIMIT 1") and "kernel" in tables:
        tables.add("comm_op")
    texts = f"SELECT text FROM {export.RANGES} UNION ALL SELECT value FROM {export.STRINGS}"
    step_name = "substr(text, 1, instr(text || ',', ',') - 1)"  # PyTorch adds `, op_id = 7`
    if read(db, f"SELECT 1 FROM ({texts}) WHERE text GLOB '[Ps][rt]*' AND {names_a_step(step_name)} LIMIT 1"):
        tables.add("step")
    return frozenset(tables)


def _span(db: sqlite3.Connection) -> tuple[int | None, int | None]:
    """The first and last rows' times, which are near the first and last of all."""
    times = []
    for table in FILLS:
        for order in ("ASC", "DESC"):
            rows = read(db, f"SELECT start, end FROM {table} ORDER BY rowid {order} LIMIT 8")
            times += [time for row in rows for time in row if isinstance(time, int) and time > 0]
    origin = export.origin_ns(db)
    return (origin + min(times), origin + max(times)) if times else (None, None)
