"""One rank's share of an export: a GPU, and the process that drove it."""

from __future__ import annotations

import sqlite3

from profnb.formats.protocol import Workspace
from profnb.formats.source import UNIX_CLOCK_NS, Source
from profnb.formats.sqlite.attached import AttachedDb
from profnb.formats.sqlite.fields import ROW_NUMBER, Field, Integer
from profnb.formats.sqlite.files import read

STRINGS = "StringIds"
KERNELS, GRAPHS = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
COPIES, MEMSETS = "CUPTI_ACTIVITY_KIND_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMSET"
DEVICE_TABLES = (KERNELS, GRAPHS, COPIES, MEMSETS)
CALLS, RANGES = "CUPTI_ACTIVITY_KIND_RUNTIME", "NVTX_EVENTS"
WAITS, EVENTS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "CUPTI_ACTIVITY_KIND_CUDA_EVENT"
#: `globalTid` has a thread's id in its lowest bits and its process's in the next; `globalPid` has 0 for the thread.
ID_BITS = 24
ID_MASK = 2**ID_BITS - 1


def origin_ns(db: sqlite3.Connection) -> int:
    """What makes a time Unix time. Times count from the session's start, unless the export normalised them."""
    for table in (*DEVICE_TABLES, CALLS, RANGES):
        if read(db, f"SELECT 1 FROM (SELECT start FROM {table} LIMIT 8) WHERE start > {UNIX_CLOCK_NS}"):
            return 0
    starts = read(db, "SELECT utcEpochNs FROM TARGET_INFO_SESSION_START_TIME WHERE typeof(utcEpochNs) = 'integer'")
    return starts[0][0] if starts else 0


class Export(AttachedDb):
    def __init__(self, rank: int, source: Source, workspace: Workspace) -> None:
        own = {} if source.process is None else {"globalPid": source.process}
        super().__init__(source.path, rank, source, workspace, STRINGS, own)
        self.origin_ns = origin_ns(self.sqlite)

    def events(self, table: str, fields: dict[str, Field], end: str = "ended") -> str:
        """A table's rows with `number`, `start_ns` and `dur_ns`. `end` is SQL over `began` and `ended`."""
        rows = self.rows(table, {"number": ROW_NUMBER, "began": Integer("start"), "ended": Integer("end"), **fields})
        return f"""(SELECT *, TRY(began + {self.origin_ns}) AS start_ns,
            if({end} >= began AND {end} <> 0, TRY({end} - began), NULL) AS dur_ns FROM {rows})"""

    def device_events(self, table: str, fields: dict[str, Field]) -> str:
        """Likewise on this GPU, with a `task_id` that is unique among all of `DEVICE_TABLES`."""
        place = {
            "device": Integer("deviceId"),
            "stream": Integer("streamId"),
            "connection_id": Integer("correlationId"),
        }
        task_id = f"number * {len(DEVICE_TABLES)} + {DEVICE_TABLES.index(table)}"
        device = "NULL" if self.source.device is None else self.source.device
        return f"(SELECT *, {task_id} AS task_id FROM {self.events(table, place | fields)} WHERE device = {device})"

    def host_events(self, table: str, fields: dict[str, Field], end: str = "ended") -> str:
        """Likewise in this process, with `pid` and `tid`."""
        events = self.events(table, {"thread": Integer("globalTid"), **fields}, end)
        process = self.source.process
        mine = "true" if process is None else f"thread >> {ID_BITS} = {process >> ID_BITS}"
        return f"""(SELECT *, (thread >> {ID_BITS}) & {ID_MASK} AS pid, thread & {ID_MASK} AS tid
            FROM {events} WHERE {mine})"""
