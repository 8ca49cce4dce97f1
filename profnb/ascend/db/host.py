"""Host and memory tables of the SQLite export, as model tables."""

from __future__ import annotations

from profnb.ascend.db.attached import AttachedDb

THREAD = "globalTid >> 32 AS pid, globalTid & 4294967295 AS tid"
HOST_ONLY_MSTX = 4_000_000_000
API_LEVELS = "MAP {5000: 'runtime', 5500: 'hccl', 10000: 'node', 15000: 'model', 20000: 'acl'}"


def step(db: AttachedDb) -> str:
    return f"SELECT id AS step, start_ns, dur_ns FROM {db.rows('STEP_TIME', 'id times', unique='id')} WHERE id NOT NULL"


def host_op(db: AttachedDb) -> str:
    return f"""
        SELECT rowid AS host_op_id, name, {THREAD}, start_ns, dur_ns,
            CASE WHEN type = 50003 THEN 'python' WHEN type = 50004 THEN 'mstx' WHEN type = 50002 THEN 'queue'
                WHEN type IS NULL AND (name LIKE 'Enqueue%' OR name LIKE 'Dequeue%') THEN 'queue' ELSE 'op' END AS kind
        FROM {db.rows("PYTORCH_API", "rowid times name$ type globalTid")}"""


def host_op_detail(db: AttachedDb) -> str:
    shapes, types = ("inputDtypes", "inputShapes") if _has_swapped_inputs(db) else ("inputShapes", "inputDtypes")
    ops = db.rows("PYTORCH_API", "rowid inputShapes$ inputDtypes$ sequenceNumber? fwdThreadId callchainId")
    return f"""
        SELECT rowid AS host_op_id, replace({shapes}, E'\\r\\n', '') AS input_shapes,
            replace({types}, E'\\r\\n', '') AS input_types, sequenceNumber AS sequence_number,
            fwdThreadId AS fwd_thread_id, callchainId AS stack_id
        FROM {ops}
        WHERE coalesce(inputShapes, inputDtypes) NOT NULL OR coalesce(sequenceNumber, callchainId) NOT NULL"""


def _has_swapped_inputs(db: AttachedDb) -> bool:
    """torch_npu writes types under inputShapes and shapes under inputDtypes. Only types have letters."""
    if not db.has("PYTORCH_API", "inputShapes"):
        return False
    sample = "SELECT inputShapes FROM PYTORCH_API WHERE inputShapes NOT NULL LIMIT 500"
    query = f"SELECT avg(value GLOB '*[a-z]*') FROM ({sample}) JOIN STRING_IDS ON id = inputShapes"
    return (db.sqlite.execute(query).fetchone()[0] or 0) > 0.5


def host_link(db: AttachedDb) -> str:
    return f"""
        SELECT DISTINCT p.rowid AS host_op_id, c.connectionId AS connection_id
        FROM {db.rows("PYTORCH_API", "rowid connectionId?")} p
        JOIN {db.rows("CONNECTION_IDS", "id connectionId?")} c ON c.id = p.connectionId
        WHERE c.connectionId NOT NULL ORDER BY host_op_id"""


def stack_frame(db: AttachedDb) -> str:
    return f"""SELECT id AS stack_id, stackDepth AS depth, stack AS frame
        FROM {db.rows("PYTORCH_CALLCHAINS", "id stackDepth stack$")}"""


def api_call(db: AttachedDb) -> str:
    return f"""
        SELECT c.rowid AS call_id, c.name, {THREAD}, start_ns, dur_ns, connectionId AS connection_id,
            coalesce(e.name, {API_LEVELS}[type], type::VARCHAR) AS level
        FROM {db.rows("CANN_API", "rowid times name$ type globalTid connectionId?")} c
        LEFT JOIN {db.rows("ENUM_API_TYPE", "id name:text", unique="id")} e ON e.id = c.type"""


def api_cost(db: AttachedDb) -> str:
    return f"""SELECT value AS name, dur_ns, calls
        FROM (SELECT name, dur_ns, count(*) AS calls FROM {db.rows("CANN_API", "times name")} GROUP BY ALL)
        LEFT JOIN {db.strings()} ON id = name"""


def launch(db: AttachedDb) -> str:
    return f"""SELECT connectionId AS connection_id, startNs AS start_ns
        FROM {db.rows("CANN_API", "connectionId? startNs", unique="connectionId")}
        WHERE connectionId NOT NULL AND startNs > 0"""


def mstx(db: AttachedDb) -> str:
    return f"""
        SELECT rowid AS event_id, message AS name, domainId AS domain, {THREAD}, start_ns, dur_ns,
            ['marker', 'push/pop', 'start/end', 'marker_ex'][eventType + 1] AS kind,
            nullif(connectionId, {HOST_ONLY_MSTX}) AS connection_id
        FROM {db.rows("MSTX_EVENTS", "rowid times message$ domainId$ eventType? globalTid connectionId?")}"""


def host_event(db: AttachedDb) -> str:
    return f"""
        SELECT rowid AS event_id, 'Python GC' AS name, 'gc' AS kind, {THREAD}, start_ns, dur_ns
        FROM {db.rows("GC_RECORD", "rowid times globalTid")}
        UNION ALL SELECT rowid, name, 'os', {THREAD}, start_ns, dur_ns
        FROM {db.rows("OSRT_API", "rowid times name$ globalTid")}"""


def memory(db: AttachedDb) -> str:
    records = db.rows("MEMORY_RECORD", "component$ timestamp|time_stamp totalAllocated totalReserved totalActive")
    return f"""SELECT component, "timestamp" AS ts_ns, totalAllocated AS allocated_bytes,
        totalReserved AS reserved_bytes, totalActive AS active_bytes FROM {records} WHERE "timestamp" > 0"""


def allocation(db: AttachedDb) -> str:
    return f"""SELECT rowid AS allocation_id, name, size AS bytes, nullif(allocationTime, 0) AS allocated_ns,
        nullif(releaseTime, 0) AS released_ns
        FROM {db.rows("OP_MEMORY", "rowid name$ size allocationTime releaseTime")}"""
