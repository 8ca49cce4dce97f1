"""Who and what a rank database holds, from a few small reads."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from profnb.formats import layout
from profnb.formats.ascend_db import files
from profnb.formats.ascend_db.tables import RECORDED
from profnb.formats.source import Source, stamp

EVENT_TABLES = {"TASK", "CANN_API", "PYTORCH_API", "COMMUNICATION_OP", "MSTX_EVENTS", "MEMORY_RECORD", "NPU_MEM"}
KNOWN_TABLES = EVENT_TABLES.union(*RECORDED.values())
PROBED_DEVICES = f"""SELECT (SELECT deviceId FROM TASK WHERE rowid >= (SELECT max(rowid) FROM TASK) * column1 / 64
    ORDER BY rowid LIMIT 1) FROM (VALUES {", ".join(f"({i})" for i in range(65))})"""
SCHEMA = """SELECT group_concat(name, '/'), group_concat(sql)
    FROM (SELECT name, sql FROM sqlite_master WHERE type = 'table' ORDER BY name)"""
COMMUNICATION_MARKER = "SELECT 1 FROM {} WHERE value LIKE '%groupName%' OR value GLOB '[A-Za-z]*,*,*,*' LIMIT 1"

Read = Callable[[str, str], list[Any]]


def read_sources(path: Path) -> list[Source]:
    """One source for each device in the file; none if it is not a rank database."""
    folder = layout.rank_folder(path)
    watched = (path, files.wal_of(path), folder / layout.METADATA_FILE)
    before = stamp(watched)
    try:
        files.check(path)
        with files.peek(path) as db:
            return _describe(db, Source(path, "db", watched, before, folder, frozenset()))
    except (sqlite3.Error, UnicodeDecodeError) as error:  # the latter where SQLite's message quotes the damage
        raise files.damaged(path, error) from error
    except OSError as error:
        raise files.unreadable(path, error) from error


def _describe(db: sqlite3.Connection, file: Source) -> list[Source]:
    names, schema = db.execute(SCHEMA).fetchone()
    present = set((names or "").split("/"))
    if "STRING_IDS" not in present or not present & EVENT_TABLES:
        return []

    def read(table: str, query: str) -> list[Any]:
        try:
            return db.execute(query.format(table)).fetchall() if table in present else []
        except sqlite3.OperationalError as error:
            if "no such column" not in str(error):
                raise
            return []

    known = sorted(present & KNOWN_TABLES)
    probes = ", ".join(f"EXISTS (SELECT 1 FROM {table})" for table in known)
    filled = set(compress(known, db.execute(f"SELECT {probes}").fetchone()))
    tables = frozenset(name for name, needs in RECORDED.items() if needs & filled)
    if "COMMUNICATION_OP" not in filled and "comm_op" in tables and not read("STRING_IDS", COMMUNICATION_MARKER):
        tables -= {"comm_op"}
    mapped = [tuple(map(layout.whole_number, r)) for r in read("RANK_DEVICE_MAP", "SELECT rankId, deviceId FROM {}")]
    chips = dict(read("NPU_INFO", "SELECT id, name FROM {}"))
    host_id, host = next(iter(read("HOST_INFO", "SELECT hostUid, hostName FROM {}")), (None, None))
    start, end = _span(read)
    devices = _devices(read, [device for _, device in mapped], list(chips))
    form = repr((schema, sorted(filled), sorted(tables), replace(file, start_ns=start, end_ns=end).has_unix_clock))
    sources = []
    for device in devices:
        facts = {
            "form": hashlib.sha256(form.encode()).hexdigest()[:16] if len(devices) == 1 else "",
            "tables": tables,
            "is_complete": "kernel" in tables and layout.is_frameworks(file.path),
            "device": device,
            "shared": len(devices) > 1,
            "host": str(host) if host else None,
            "host_id": str(host_id) if host_id else None,
            "chip": chips.get(device),
            "level": layout.profiler_level(file.folder),
            "start_ns": start,
            "end_ns": end,
            "taken": layout.time_in_name(file.folder, file.path),
        }
        sources.append(layout.identified(Source(**{**vars(file), **facts}), _mapped_rank(mapped, device, len(devices))))
    return sources


def _devices(read: Read, mapped: list[int | None], listed: list[Any]) -> list[int | None]:
    """The devices that ran tasks. TASK is scanned only if something hints at more than one."""

    def valid(rows: list[Any]) -> set[int]:
        return {device for row in rows if (device := layout.whole_number(row[0])) is not None}

    named = valid([(device,) for device in mapped + listed])
    small = not read("TASK", "SELECT 1 FROM {} WHERE rowid > 20000 LIMIT 1")
    active = set() if small else valid(read("TASK", PROBED_DEVICES))
    if small or len(active | named) > 1:
        active = valid(read("TASK", "SELECT DISTINCT deviceId FROM {}"))
    active = active or valid(read("COMMUNICATION_OP", "SELECT DISTINCT deviceId FROM {}"))
    if active:
        return [*sorted(active)]
    idle = valid([(device,) for device in mapped]) or valid(read("MEMORY_RECORD", "SELECT deviceId FROM {} LIMIT 1"))
    return [max(idle or named, default=None)]


def _mapped_rank(mapped: list[tuple[int | None, ...]], device: int | None, devices: int) -> int | None:
    """A file with one working device belongs to its one rank, even if the map names another device."""
    ranks = {rank for rank, on in mapped if on == device and rank is not None}
    if not ranks and devices == 1:
        ranks = {rank for rank, _ in mapped if rank is not None}
    return ranks.pop() if len(ranks) == 1 else None


def _span(read: Read) -> tuple[int | None, int | None]:
    """The session's start and end or, failing that, those of the first and last rows."""
    for start, end in read("SESSION_TIME_INFO", "SELECT startTimeNs, endTimeNs FROM {} LIMIT 1"):
        if isinstance(start, int) and start > 0:
            return start, end if isinstance(end, int) and end >= start else None
    times = [
        time
        for table in ("TASK", "CANN_API", "PYTORCH_API", "MSTX_EVENTS", "COMMUNICATION_OP")
        for order in ("ASC", "DESC")
        for row in read(table, f"SELECT startNs + 0, endNs + 0 FROM {{}} ORDER BY rowid {order} LIMIT 8")
        for time in row
        if isinstance(time, int) and time > 0
    ]
    return min(times, default=None), max(times, default=None)
