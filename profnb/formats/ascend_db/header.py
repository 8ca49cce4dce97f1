"""Who and what a rank database holds, from a few small reads."""

from __future__ import annotations

import hashlib
import sqlite3
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path

from profnb.errors import ProfnbError
from profnb.formats import chip, layout
from profnb.formats.ascend_db import analysis, halves, identity
from profnb.formats.ascend_db.kernels import KERNEL_TASK_TYPES
from profnb.formats.ascend_db.tables import NEEDS
from profnb.formats.host_ranges import names_a_step
from profnb.formats.source import Source, stamp
from profnb.formats.sqlite import files
from profnb.formats.sqlite.files import read

EVENT_TABLES = {"TASK", "CANN_API", "PYTORCH_API", "COMMUNICATION_OP", "MSTX_EVENTS", "MEMORY_RECORD", "NPU_MEM"}
KNOWN_TABLES = EVENT_TABLES.union(*NEEDS.values())
SCHEMA = """SELECT group_concat(name, '/'), group_concat(sql)
    FROM (SELECT name, sql FROM sqlite_master WHERE type = 'table' ORDER BY name)"""
MARKS_COMMUNICATION = "value LIKE '%groupName%' OR value GLOB '[A-Za-z]*,*,*,*'"


def read_sources(path: Path) -> list[Source]:
    """One source for each rank in the file, with the files beside it that complete it; none if it has no rank."""
    sources = _of_file(path)
    if sources:
        sources = _with_other_half(sources)
    return [_with_side_files(source) for source in sources]


def _of_file(path: Path) -> list[Source]:
    folder = layout.rank_folder(path)
    watched = (path, files.wal_of(path), folder / layout.METADATA_FILE)
    file = Source(path, "db", watched, stamp(watched), folder, frozenset(), roles=("database", "watched", "watched"))
    with files.inspected(path) as db:
        return _describe(db, file)


def _with_other_half(sources: list[Source]) -> list[Source]:
    for path in halves.other_halves(sources[0]):
        with suppress(ProfnbError):  # it is reported where its own folder is searched
            others = _of_file(path)
            devices, frameworks = (others, sources) if halves.is_host_half(sources[0]) else (sources, others)
            if frameworks and any(halves.belong_together(device, frameworks[0]) for device in devices):
                main = next((device for device in devices if device.device == frameworks[0].device), devices[0])
                return [halves.joined(device, frameworks[0], is_main=device is main) for device in devices]
    return sources


def _with_side_files(source: Source) -> Source:
    """The profiler's summaries are used only in place of rows that the database lacks."""
    if chip.is_recorded(source):
        source = replace(source, tables=source.tables | {"chip"}, form=source.form and f"{source.form} chip")
    if source.shared or {"kernel", "comm_task"} <= source.tables:
        return source
    path = source.path.with_name(analysis.NAME)
    if path.is_file() and layout.is_frameworks(path):
        with suppress(ProfnbError):
            summed = analysis.added_to(source, path)
            if "kernel" not in source.tables or "link_summary" in summed.tables:
                return replace(summed, form="")
    return source


def _describe(db: sqlite3.Connection, file: Source) -> list[Source]:
    names, schema = db.execute(SCHEMA).fetchone()
    present = set((names or "").split("/"))
    if not present & EVENT_TABLES:
        return []
    known = sorted(present & KNOWN_TABLES)
    probes = ", ".join(f"EXISTS (SELECT 1 FROM {table})" for table in known)
    filled = set(compress(known, db.execute(f"SELECT {probes}").fetchone()))
    if "STRING_IDS" not in present:
        _refuse_unfinished(db, file.path)
        return []
    host_id, host_name = next(iter(read(db, "SELECT hostUid, hostName FROM HOST_INFO")), (None, None))
    start, end = _span(db)
    devices, has_strays = identity.devices(db)
    tables = _tables(db, filled)
    file = replace(
        file,
        tables=tables,
        shared=len(devices) > 1,
        has_other_devices=len(devices) > 1 or has_strays,
        is_complete="kernel" in tables and layout.is_frameworks(file.path),
        host=str(host_name) if host_name else None,
        host_id=str(host_id) if host_id else None,
        level=layout.profiler_level(file.folder),
        steps=_step_numbers(db),
        job_size=_job_size(db),
        start_ns=start,
        end_ns=end,
        taken=layout.time_in_name(file.folder, file.path),
    )
    form = repr((schema, sorted(filled), sorted(tables), file.has_unix_clock))
    form = "" if file.has_other_devices else hashlib.sha256(form.encode()).hexdigest()[:16]
    chips = dict(read(db, "SELECT id, nullif(name, 'UNKNOWN') FROM NPU_INFO"))
    return [
        layout.identified(replace(file, device=device.number, chip=chips.get(device.number), form=form), device.rank)
        for device in devices
    ]


def _refuse_unfinished(db: sqlite3.Connection, path: Path) -> None:
    """msmonitor writes events as they come, and their names when it stops."""
    columns = ("globalTaskId FROM TASK", "globalTid FROM CANN_API", "globalTid FROM MSTX_EVENTS")
    if any(read(db, f"SELECT {column} LIMIT 1") for column in columns):
        raise ProfnbError(
            f"{path} is still being written, or its recording was cut short: it has events but not their names "
            "(STRING_IDS), which are written last. Stop the recording, and open it again."
        )


def _tables(db: sqlite3.Connection, filled: set[str]) -> frozenset[str]:
    """The model tables that the file can fill. Some it holds only indirectly, as its strings tell."""

    def has_string(condition: str) -> bool:
        return bool(read(db, f"SELECT 1 FROM STRING_IDS WHERE {condition} LIMIT 1"))

    tables = {name for name, needs in NEEDS.items() if needs & filled}
    if "comm_op" in tables and "COMMUNICATION_OP" not in filled and not has_string(MARKS_COMMUNICATION):
        tables.remove("comm_op")
    if "step" not in tables and tables & {"host_op", "mstx"} and has_string(names_a_step("value")):
        tables.add("step")
    if "kernel" not in tables and "task" in tables and has_string(f"value IN ({KERNEL_TASK_TYPES})"):
        tables.add("kernel")
    return frozenset(tables)


def _step_numbers(db: sqlite3.Connection) -> tuple[int, ...]:
    rows = read(db, "SELECT min(id), max(id) FROM STEP_TIME WHERE typeof(id) = 'integer'")
    return tuple(number for row in rows for number in row if number is not None)


def _job_size(db: sqlite3.Connection) -> int | None:
    rows = read(db, "SELECT value FROM META_DATA WHERE name = 'distributed_args'")
    return layout.whole_number(layout.json_object(rows[0][0]).get("world_size")) if rows else None


def _span(db: sqlite3.Connection) -> tuple[int | None, int | None]:
    """The session's start and end or, failing that, those of the first and last rows."""
    for start, end in read(db, "SELECT startTimeNs, endTimeNs FROM SESSION_TIME_INFO LIMIT 1"):
        if isinstance(start, int) and start > 0:
            return start, end if isinstance(end, int) and end >= start else None
    times = []
    for table in ("TASK", "CANN_API", "PYTORCH_API", "MSTX_EVENTS", "COMMUNICATION_OP"):
        for order in ("ASC", "DESC"):
            rows = read(db, f"SELECT startNs + 0, endNs + 0 FROM {table} ORDER BY rowid {order} LIMIT 8")
            times += [time for row in rows for time in row if isinstance(time, int) and time > 0]
    return min(times, default=None), max(times, default=None)
