"""Pairing communication markers with the device tasks that carried them out."""

from __future__ import annotations

import functools
import sqlite3
from collections import Counter, defaultdict
from operator import itemgetter
from typing import NamedTuple

from profnb.formats.ascend_db.host import HOST_ONLY_MSTX
from profnb.formats.ascend_db.mstx2commop.messages import Malformed, Message, parse
from profnb.formats.layout import communicator_hash
from profnb.formats.names import NOT_APPLICABLE
from profnb.formats.sqlite.files import has_rows

NO_LINK = f"(-1, {NOT_APPLICABLE}, {HOST_ONLY_MSTX})"
TASK_COLUMNS = ("startNs", "endNs", "connectionId", "deviceId", "streamId", "taskType", "contextId")

Marker = tuple[int, int | None, Message]  # host start, connection
Task = tuple[int, int, int | None, int | None, int | None, int | None, int | None]  # as TASK_COLUMNS


class Op(NamedTuple):
    name: str
    start_ns: int
    end_ns: int
    connection: int | None
    device: int | None
    message: Message


class Rebuilt(NamedTuple):
    ops: list[Op]  # by start
    malformed: int = 0  # markers whose message cannot be read
    unpaired: int = 0  # markers without a task


def data_types(db: sqlite3.Connection) -> dict[str, int]:
    """The file's element types, by upper-case name."""
    rows = db.execute("SELECT name, id FROM ENUM_HCCL_DATA_TYPE") if has_rows(db, "ENUM_HCCL_DATA_TYPE") else ()
    return {str(name).upper(): code for name, code in rows}


def rebuild(db: sqlite3.Connection, first_ns: int = 0, last_ns: int = 2**63) -> Rebuilt:
    """The ops whose markers were made between two times, ends included."""
    markers, malformed = _markers(db)
    found, unpaired = [], 0
    for (made, _, message), tasks in zip(markers, _pair(db, markers), strict=True):
        if first_ns <= made <= last_ns:
            unpaired += not tasks
            found += [(task[0], -1 if task[2] is None else task[2], task, message) for task in tasks]
    found.sort(key=itemgetter(0, 1))
    counts: Counter[tuple[int | None, str, str]] = Counter()
    tag = functools.cache(lambda group: f"{communicator_hash(group) % 1000:03d}")
    ops = []
    for _, _, (start, end, connection, device, *_), message in found:
        number = counts[key := (device, message.group, message.op_type)]
        counts[key] = number + 1
        name = f"{message.op_type}_{tag(message.group)}_{number}_1"
        ops.append(Op(name, start, end, connection, device, message))
    return Rebuilt(ops, sum(first_ns <= made <= last_ns for made in malformed), unpaired)


def _cells(db: sqlite3.Connection, table: str, *columns: str) -> list[str]:
    """SQL for these columns as integers; NULL for those that the table lacks."""
    present = {name.lower() for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])}
    return [f"CAST({column if column.lower() in present else 'NULL'} AS INTEGER)" for column in columns]


def _markers(db: sqlite3.Connection) -> tuple[list[Marker], list[int]]:
    """The communication markers by time, and the times of the malformed ones."""
    if not (has_rows(db, "MSTX_EVENTS") and has_rows(db, "STRING_IDS")):
        return [], []
    start, link, message = _cells(db, "MSTX_EVENTS", "startNs", "connectionId", "message")
    messages: dict[int, Message | None] = {}
    for string, text in db.execute(f"SELECT id, value FROM STRING_IDS WHERE id IN (SELECT {message} FROM MSTX_EVENTS)"):
        try:
            if isinstance(text, str) and (parsed := parse(text)):
                messages[string] = parsed
        except Malformed:
            messages[string] = None
    markers, malformed = [], []
    query = (
        f"SELECT coalesce({start}, 0), CASE WHEN {link} NOT IN {NO_LINK} THEN {link} END, {message} FROM MSTX_EVENTS"
    )
    for made, connection, string in db.execute(query) if messages else ():
        if parsed := messages.get(string):
            markers.append((made, connection, parsed))
        elif string in messages:
            malformed.append(made)
    return sorted(markers, key=itemgetter(0)), malformed


def _pair(db: sqlite3.Connection, markers: list[Marker]) -> list[list[Task]]:
    """Each marker's tasks: those with its connection or, failing that, the next free one on its stream."""
    if not markers or not has_rows(db, "TASK"):
        return [[] for _ in markers]
    start, end, link, _, stream, *_ = cells = _cells(db, "TASK", *TASK_COLUMNS)
    (marked,) = _cells(db, "MSTX_EVENTS", "connectionId")
    select = f"SELECT {', '.join(cells)} FROM TASK WHERE {end} >= {start}"
    claimed = f"coalesce({link} IN (SELECT {marked} FROM MSTX_EVENTS WHERE {marked} NOT IN {NO_LINK}), 0)"
    linked: dict[int | None, list[Task]] = defaultdict(list)
    for task in db.execute(f"{select} AND {claimed}"):
        linked[task[2]].append(task)
    own_types = {code for (code,) in db.execute("SELECT id FROM STRING_IDS WHERE lower(value) = 'mstx'")}
    paired: list[list[Task]] = []
    waiting: dict[int, list[int]] = defaultdict(list)
    for i, (_, connection, message) in enumerate(markers):
        if tasks := linked.get(connection):
            linked[connection] = []  # a repeated marker gets nothing
        elif tasks is None and message.stream is not None:
            waiting[message.stream].append(i)
        paired.append(_executions(tasks, own_types) if tasks and len(tasks) > 1 else tasks or [])
    free: dict[int, list[Task]] = defaultdict(list)
    if waiting:
        streams = ", ".join(map(str, waiting))
        for task in db.execute(f"{select} AND {stream} IN ({streams}) AND NOT {claimed} ORDER BY {start}, rowid"):
            free[task[4]].append(task)
    for number, its_markers in waiting.items():
        remaining = iter(free[number])
        for i in its_markers:
            if task := next((task for task in remaining if task[0] >= markers[i][0]), None):
                paired[i] = [task]
    return paired


def _executions(tasks: list[Task], own_types: set[int]) -> list[Task]:
    """One task for each time that an op ran: a replayed graph repeats it, and its sub-tasks overlap their wrapper."""
    runs: list[list[Task]] = []
    until, device = 0, None
    for task in sorted([t for t in tasks if t[5] in own_types] or tasks, key=lambda t: (t[3] or 0, t[0], -t[1])):
        if not runs or task[0] >= until or task[3] != device:
            runs.append([])
            until, device = 0, task[3]
        runs[-1].append(task)
        until = max(until, task[1])
    return [_spanning([task for task in run if task[6] not in (None, NOT_APPLICABLE)] or run) for run in runs]


def _spanning(tasks: list[Task]) -> Task:
    return (tasks[0][0], max(task[1] for task in tasks), *tasks[0][2:])
