"""Which devices of a rank database are ranks, and which number each has."""

from __future__ import annotations

import sqlite3
from typing import NamedTuple

from profnb.formats.layout import whole_number
from profnb.formats.owners import main_devices
from profnb.formats.sqlite.files import has_rows, read

FEW_TASKS = 20_000
PROBES = 64
PROBED_DEVICES = f"""SELECT (SELECT deviceId FROM TASK WHERE rowid >= (SELECT max(rowid) FROM TASK) * column1 / {PROBES}
    ORDER BY rowid LIMIT 1) FROM (VALUES {", ".join(f"({i})" for i in range(PROBES + 1))})"""


class Device(NamedTuple):
    number: int | None
    rank: int | None


class Work(NamedTuple):
    device: int | None
    tasks: int
    kernels: int
    is_rank: bool


def devices(db: sqlite3.Connection) -> tuple[list[Device], bool]:
    """The devices that are ranks, and whether the file has tasks of other devices too."""
    mapped = [Device(*map(whole_number, row)) for row in read(db, "SELECT deviceId, rankId FROM RANK_DEVICE_MAP")]
    named = {device.number for device in mapped if device.number is not None} | _numbers(db, "SELECT id FROM NPU_INFO")
    active = _active(db, named)
    if len(active) > 1:
        work = device_work(db)
        busiest_first = [each.device for each in sorted(work, key=lambda each: -each.kernels) if each.is_rank]
        return _with_ranks(busiest_first, mapped), len(busiest_first) < len(work)
    idle = {device.number for device in mapped if device.number is not None}
    likely = active or idle or _numbers(db, "SELECT deviceId FROM MEMORY_RECORD LIMIT 1") or named
    return _with_ranks([max(likely, default=None)], mapped), False


def _numbers(db: sqlite3.Connection, query: str) -> set[int]:
    return {number for (cell,) in read(db, query) if (number := whole_number(cell)) is not None}


def _active(db: sqlite3.Connection, named: set[int]) -> set[int]:
    """The devices that ran tasks. A large TASK is scanned only if something hints at more than one."""
    is_small = not read(db, f"SELECT 1 FROM TASK WHERE rowid > {FEW_TASKS} LIMIT 1")
    active = set() if is_small else _numbers(db, PROBED_DEVICES)
    if is_small or len(active | named) > 1:
        active = _numbers(db, "SELECT DISTINCT deviceId FROM TASK")
    return active or _numbers(db, "SELECT DISTINCT deviceId FROM COMMUNICATION_OP")


def device_work(db: sqlite3.Connection) -> list[Work]:
    """What each device did."""
    count = "SELECT deviceId, count(*) FROM {} GROUP BY deviceId"
    comm_ops = dict(read(db, count.format("COMMUNICATION_OP")))
    tasks = dict(read(db, count.format("TASK"))) or comm_ops
    kernels = dict(read(db, count.format("TASK WHERE globalTaskId IN (SELECT globalTaskId FROM COMPUTE_TASK_INFO)")))
    ranks = _numbers(db, "SELECT rankId FROM RANK_DEVICE_MAP")
    is_one_process = len(ranks) == 1 or has_rows(db, "PYTORCH_API")
    main = main_devices({device: kernels.get(device, 0) for device in tasks if whole_number(device) is not None})
    work = []
    for device, its_tasks in tasks.items():
        number, its_kernels = whole_number(device), kernels.get(device, 0)
        is_touched = is_one_process and device not in main and device not in comm_ops
        work.append(Work(number, its_tasks, its_kernels, is_rank=number is not None and not is_touched))
    return work


def _with_ranks(numbers: list[int | None], mapped: list[Device]) -> list[Device]:
    """A rank that the map gives to several devices goes to the first.

    A file with one working device belongs to its one rank, even if the map names another device.
    """
    found: list[Device] = []
    for number in numbers:
        ranks = {device.rank for device in mapped if device.number == number} - {None}
        if not ranks and len(numbers) == 1:
            ranks = {device.rank for device in mapped} - {None}
        rank = ranks.pop() if len(ranks) == 1 else None
        found.append(Device(number, None if any(device.rank == rank for device in found) else rank))
    return sorted(found, key=lambda device: device.number or 0)
