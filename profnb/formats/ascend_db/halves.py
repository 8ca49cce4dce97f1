"""A rank that was exported in two halves.

torch_npu adds its tables to msprof's database. Where that step fails, it writes them into a file of their own, and
msprof's stays in the PROF_* folder. It has then not linked its ops to their launches either.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from profnb.formats import layout
from profnb.formats.ascend_db import host
from profnb.formats.ascend_db.tables import OF_FRAMEWORK
from profnb.formats.host_ranges import enclosing_ops
from profnb.formats.source import Source
from profnb.formats.sqlite.rows import Db

ROLE = "framework"
#: Added to the ids by which the framework links its own ops, so that none equals one of CANN's.
OWN_LINKS = 2**40


def is_host_half(source: Source) -> bool:
    return "host_op" in source.tables and "task" not in source.tables


def is_device_half(source: Source) -> bool:
    return "task" in source.tables and "host_op" not in source.tables


def other_halves(source: Source) -> list[Path]:
    """The files that may complete a source, newest first."""
    if is_host_half(source):
        found = [*source.path.parent.glob("msprof_*.db"), *source.folder.glob("PROF_*/msprof_*.db")]
    elif is_device_half(source) and source.folder != source.path:
        found = [*source.folder.glob(f"{layout.OUTPUT_FOLDERS[0]}/ascend_*_profiler*.db")]
    else:
        found = []
    return sorted((path for path in found if path != source.path), key=lambda path: path.name, reverse=True)


def belong_together(device: Source, framework: Source) -> bool:
    """In a rank folder they do. Loose files must have the same device, and overlap in time."""
    if not (is_device_half(device) and is_host_half(framework)):
        return False
    if device.folder == framework.folder:
        return True
    starts, ends = (device.start_ns, framework.start_ns), (device.end_ns, framework.end_ns)
    overlap = None not in (*starts, *ends) and max(filter(None, starts)) <= min(filter(None, ends))
    return overlap and framework.device in (None, device.device)


def joined(device: Source, framework: Source, *, is_main: bool) -> Source:
    """`is_main`: the framework's rank is this device."""
    added = [place for place, file in enumerate(framework.files) if file not in device.files]
    return replace(
        device,
        files=(*device.files, *(framework.files[place] for place in added)),
        stamp=(*device.stamp, *(framework.stamp[place] for place in added)),
        roles=(*device.roles, *(ROLE if place == 0 else "watched" for place in added)),
        tables=device.tables | {"host_link"} | framework.tables.intersection([*OF_FRAMEWORK, "comm_group"]),
        recorded_rank=framework.recorded_rank if is_main and device.recorded_rank is None else device.recorded_rank,
        steps=framework.steps,
        job_size=framework.job_size,
        host=device.host or framework.host,
        host_id=device.host_id or framework.host_id,
        is_complete="kernel" in device.tables,
        form="",
    )


def host_link(cann: Db, framework: Db) -> str:
    """A launch belongs to the op that queued it or, without a task queue, to the op that it ran in."""
    own_links = framework.copied(host.host_link(framework))
    queue = f"""SELECT tid, start_ns, dur_ns, connection_id FROM host_op JOIN {own_links} USING (host_op_id)
        WHERE kind = 'queue'"""
    asked = f"""(
        WITH dequeues AS ({queue} AND name LIKE 'Dequeue%'), enqueues AS ({queue} AND name LIKE 'Enqueue%'),
        launches AS (SELECT rank, tid, start_ns, connection_id FROM api_call WHERE level = 'node')
        SELECT rank, 0 AS pid, coalesce(e.tid, l.tid) AS tid, coalesce(e.start_ns, l.start_ns) AS start_ns,
            0 AS dur_ns, l.connection_id
        FROM launches l ASOF LEFT JOIN dequeues d ON d.tid = l.tid AND d.start_ns <= l.start_ns
        LEFT JOIN enqueues e ON e.connection_id = if(l.start_ns <= d.start_ns + d.dur_ns, d.connection_id, NULL))"""
    ops = "(SELECT rank, host_op_id, 0 AS pid, tid, start_ns, dur_ns FROM host_op WHERE kind = 'op')"
    return f"""SELECT host_op_id, connection_id + {OWN_LINKS} AS connection_id FROM {own_links}
        UNION ALL SELECT host_op_id, connection_id FROM {enclosing_ops(asked, ops, cann.workspace)}"""


def host_event(cann: Db, framework: Db) -> str:
    return f"{host.host_event(cann)} UNION ALL {host.host_event(framework)}"


def step(cann: Db, framework: Db) -> str:
    """The framework's steps or, if it has none, the ranges that stand for them."""
    own = framework.copied(host.step(framework))
    return f"FROM {own}" if framework.answer(f"FROM {own} LIMIT 1") else host.step(cann)


#: The tables that need both halves.
JOINED: dict[str, Callable[[Db, Db], str]] = {"host_link": host_link, "host_event": host_event, "step": step}
