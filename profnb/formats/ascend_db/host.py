"""Host and memory tables of the SQLite export, as model tables."""

from __future__ import annotations

import sqlite3
from itertools import permutations

from profnb.formats.ascend_db.rows import Db
from profnb.model.sqltext import integers

THREAD = "globalTid >> 32 AS pid, globalTid & 4294967295 AS tid"
HOST_ONLY_MSTX = 4_000_000_000
API_LEVELS = "MAP {5000: 'runtime', 5500: 'hccl', 10000: 'node', 15000: 'model', 20000: 'acl'}"


def step(db: Db) -> str:
    steps = db.rows("STEP_TIME", "id times", unique="id")
    return f"SELECT rank, id AS step, start_ns, dur_ns FROM {steps} WHERE id NOT NULL"


def host_op(db: Db) -> str:
    return f"""
        SELECT rank, rowid AS host_op_id, name, {THREAD}, start_ns, dur_ns,
            CASE WHEN type = 50003 THEN 'python' WHEN type = 50004 THEN 'mstx' WHEN type = 50002 THEN 'queue'
                WHEN type IS NULL AND (name LIKE 'Enqueue%' OR name LIKE 'Dequeue%') THEN 'queue' ELSE 'op' END AS kind
        FROM {db.rows("PYTORCH_API", "rowid times name$ type globalTid")}"""


def host_op_detail(db: Db) -> str:
    return f"""
        SELECT rank, rowid AS host_op_id, sequenceNumber AS sequence_number, fwdThreadId AS fwd_thread_id,
            callchainId AS stack_id
        FROM {db.rows("PYTORCH_API", "rowid sequenceNumber? fwdThreadId callchainId")}
        WHERE coalesce(sequenceNumber, callchainId) NOT NULL"""


def host_op_inputs(db: Db) -> str:
    has_inputs = db.has("PYTORCH_API", "inputShapes")
    swapped = integers(rank for rank, member in db.members.items() if has_inputs and _swaps_inputs(member.sqlite))
    shapes, types = (f"if(rank IN ({swapped}), {a}, {b})" for a, b in permutations(("inputDtypes", "inputShapes")))
    return f"""
        SELECT rank, rowid AS host_op_id, replace({shapes}, E'\\r\\n', '') AS input_shapes,
            replace({types}, E'\\r\\n', '') AS input_types
        FROM {db.rows("PYTORCH_API", "rowid inputShapes$ inputDtypes$")}
        WHERE coalesce(inputShapes, inputDtypes) NOT NULL"""


def _swaps_inputs(db: sqlite3.Connection) -> bool:
    """torch_npu writes types under inputShapes and shapes under inputDtypes. Only types have letters."""
    sample = "SELECT inputShapes FROM PYTORCH_API WHERE inputShapes NOT NULL LIMIT 500"
    query = f"SELECT avg(value GLOB '*[a-z]*') FROM ({sample}) JOIN STRING_IDS ON id = inputShapes"
    return (db.execute(query).fetchone()[0] or 0) > 0.5


def host_link(db: Db) -> str:
    return f"""
        SELECT DISTINCT p.rank, p.rowid AS host_op_id, c.connectionId AS connection_id
        FROM {db.rows("PYTORCH_API", "rowid connectionId?")} p
        JOIN {db.rows("CONNECTION_IDS", "id connectionId?")} c ON {db.same("c.id", "p.connectionId")}
        WHERE c.connectionId NOT NULL ORDER BY p.rank, host_op_id"""


def stack_frame(db: Db) -> str:
    return f"""SELECT rank, id AS stack_id, stackDepth AS depth, stack AS frame
        FROM {db.rows("PYTORCH_CALLCHAINS", "id stackDepth stack$")}"""


def api_call(db: Db) -> str:
    return f"""
        SELECT c.rank, c.rowid AS call_id, c.name, {THREAD}, start_ns, dur_ns, connectionId AS connection_id,
            coalesce(e.name, {API_LEVELS}[type], type::VARCHAR) AS level
        FROM {db.rows("CANN_API", "rowid times name$ type globalTid connectionId?")} c
        LEFT JOIN {db.rows("ENUM_API_TYPE", "id name:text", unique="id")} e ON {db.same("e.id", "c.type")}"""


def api_cost(db: Db) -> str:
    return f"""SELECT c.rank, value AS name, dur_ns, calls
        FROM (SELECT rank, name, dur_ns, count(*) AS calls FROM {db.rows("CANN_API", "times name")} GROUP BY ALL) c
        LEFT JOIN {db.strings} s ON {db.same("s.id", "c.name")}"""


def launch(db: Db, *, of_comm_ops: bool = False) -> str:
    where = None
    if of_comm_ops and db.has("COMMUNICATION_OP", "connectionId") and db.has("CANN_API", "connectionId"):
        where = dict.fromkeys(db.members, "connectionId IN (SELECT connectionId FROM COMMUNICATION_OP)")
    return f"""SELECT rank, connectionId AS connection_id, startNs AS start_ns
        FROM {db.rows("CANN_API", "connectionId? startNs", unique="connectionId", where=where)}
        WHERE connectionId NOT NULL AND startNs > 0"""


def mstx(db: Db) -> str:
    return f"""
        SELECT rank, rowid AS event_id, message AS name, domainId AS domain, {THREAD}, start_ns, dur_ns,
            ['marker', 'push/pop', 'start/end', 'marker_ex'][eventType + 1] AS kind,
            nullif(connectionId, {HOST_ONLY_MSTX}) AS connection_id
        FROM {db.rows("MSTX_EVENTS", "rowid times message$ domainId$ eventType? globalTid connectionId?")}"""


def host_event(db: Db) -> str:
    return f"""
        SELECT rank, rowid AS event_id, 'Python GC' AS name, 'gc' AS kind, {THREAD}, start_ns, dur_ns
        FROM {db.rows("GC_RECORD", "rowid times globalTid")}
        UNION ALL SELECT rank, rowid, name, 'os', {THREAD}, start_ns, dur_ns
        FROM {db.rows("OSRT_API", "rowid times name$ globalTid")}"""


def memory(db: Db) -> str:
    records = db.rows("MEMORY_RECORD", "component$ timestamp|time_stamp totalAllocated totalReserved totalActive")
    return f"""SELECT rank, component, "timestamp" AS ts_ns, totalAllocated AS allocated_bytes,
        totalReserved AS reserved_bytes, totalActive AS active_bytes FROM {records} WHERE "timestamp" > 0"""


def allocation(db: Db) -> str:
    return f"""SELECT rank, rowid AS allocation_id, name, size AS bytes, nullif(allocationTime, 0) AS allocated_ns,
        nullif(releaseTime, 0) AS released_ns
        FROM {db.rows("OP_MEMORY", "rowid name$ size allocationTime releaseTime")}"""
