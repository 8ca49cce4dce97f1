"""What ran on the host, and the memory that the framework held."""

from __future__ import annotations

import sqlite3

from profnb.formats import allocators
from profnb.formats.ascend_db.fields import CONNECTION, COUNTED, THREAD, Known, times
from profnb.formats.host_ranges import numbered_steps
from profnb.formats.sqlite.fields import ROW_NUMBER, EnumId, Integer, StringId
from profnb.formats.sqlite.rows import Db
from profnb.model.sqltext import integers

HOST_ONLY_MSTX = 4_000_000_000
API_LEVELS = "MAP {5000: 'runtime', 5500: 'hccl', 10000: 'node', 15000: 'model', 20000: 'acl'}"
HOST_OP_KINDS = "MAP {50002: 'queue', 50003: 'python', 50004: 'mstx'}"


def step(db: Db) -> str:
    if db.is_filled("STEP_TIME"):
        return f"FROM {db.rows('STEP_TIME', {'step': Integer('id'), **times(db)}, unique='id')} WHERE step NOT NULL"
    ops = db.rows("PYTORCH_API", {"name": StringId("name"), **times(db)})
    ranges = db.rows("MSTX_EVENTS", {"name": StringId("message"), **times(db)})
    return numbered_steps(ops, ranges)


def host_op(db: Db) -> str:
    fields = {"host_op_id": ROW_NUMBER, "name": StringId("name"), "type": Integer("type"), **THREAD, **times(db)}
    is_queue = "type IS NULL AND (name LIKE 'Enqueue%' OR name LIKE 'Dequeue%')"
    return f"""SELECT *, coalesce({HOST_OP_KINDS}[type], if({is_queue}, 'queue', 'op')) AS kind
        FROM {db.rows("PYTORCH_API", fields)}"""


def host_op_detail(db: Db) -> str:
    fields = {
        "host_op_id": ROW_NUMBER,
        "sequence_number": Known("sequenceNumber"),
        "fwd_thread_id": Integer("fwdThreadId"),
        "stack_id": Integer("callchainId"),
    }
    return f"FROM {db.rows('PYTORCH_API', fields)} WHERE coalesce(sequence_number, stack_id) NOT NULL"


def host_op_inputs(db: Db) -> str:
    fields = {"host_op_id": ROW_NUMBER, "shapes": StringId("inputShapes"), "types": StringId("inputDtypes")}
    has_inputs = db.has("PYTORCH_API", "inputShapes")
    swapping = [rank for rank, member in db.members.items() if has_inputs and _swaps_inputs(member.sqlite)]
    is_swapped = f"rank IN ({integers(swapping)})"
    return f"""
        SELECT rank, host_op_id, replace(if({is_swapped}, types, shapes), E'\\r\\n', '') AS input_shapes,
            replace(if({is_swapped}, shapes, types), E'\\r\\n', '') AS input_types
        FROM {db.rows("PYTORCH_API", fields)} WHERE coalesce(shapes, types) NOT NULL"""


def _swaps_inputs(db: sqlite3.Connection) -> bool:
    """torch_npu writes types under inputShapes and shapes under inputDtypes. Only types have letters."""
    sample = "SELECT inputShapes FROM PYTORCH_API WHERE inputShapes NOT NULL LIMIT 500"
    query = f"SELECT avg(value GLOB '*[a-z]*') FROM ({sample}) JOIN STRING_IDS ON id = inputShapes"
    return (db.execute(query).fetchone()[0] or 0) > 0.5


def host_link(db: Db) -> str:
    ops = db.rows("PYTORCH_API", {"host_op_id": ROW_NUMBER, "list_id": CONNECTION})
    lists = db.rows("CONNECTION_IDS", {"list_id": Integer("id"), "connection_id": CONNECTION})
    return f"""
        SELECT DISTINCT o.rank, host_op_id, connection_id
        FROM {ops} o JOIN {lists} l ON {db.same("l.list_id", "o.list_id")}
        WHERE connection_id NOT NULL ORDER BY o.rank, host_op_id"""


def stack_frame(db: Db) -> str:
    fields = {"stack_id": Integer("id"), "depth": Integer("stackDepth"), "frame": StringId("stack")}
    return f"FROM {db.rows('PYTORCH_CALLCHAINS', fields)}"


def api_call(db: Db) -> str:
    fields = {
        "call_id": ROW_NUMBER,
        "name": StringId("name"),
        "type": Integer("type"),
        "type_name": EnumId("type", "ENUM_API_TYPE"),
        **THREAD,
        **times(db),
        "connection_id": CONNECTION,
    }
    return (
        f"SELECT *, coalesce(type_name, {API_LEVELS}[type], type::VARCHAR) AS level FROM {db.rows('CANN_API', fields)}"
    )


def api_cost(db: Db) -> str:
    calls = db.rows("CANN_API", {"name_id": Integer("name"), **times(db)})
    return f"""SELECT c.rank, value AS name, dur_ns, calls, first_ns, last_ns
        FROM (SELECT rank, name_id, dur_ns, {COUNTED} FROM {calls} GROUP BY ALL) c
        LEFT JOIN {db.strings} s ON {db.same("s.id", "c.name_id")}"""


def launch(db: Db, *, of_comm_ops: bool = False) -> str:
    where = None
    if of_comm_ops and db.has("COMMUNICATION_OP", "connectionId") and db.has("CANN_API", "connectionId"):
        where = dict.fromkeys(db.members, "connectionId IN (SELECT connectionId FROM COMMUNICATION_OP)")
    fields = {"connection_id": CONNECTION, "start_ns": Integer("startNs")}
    calls = db.rows("CANN_API", fields, unique="connectionId", where=where)
    return f"FROM {calls} WHERE connection_id NOT NULL AND start_ns > 0"


def mstx(db: Db) -> str:
    fields = {
        "event_id": ROW_NUMBER,
        "name": StringId("message"),
        "domain": StringId("domainId"),
        "type": Known("eventType"),
        **THREAD,
        **times(db, may_lack_end=True),
        "link": CONNECTION,
    }
    return f"""SELECT *, ['marker', 'push/pop', 'start/end', 'marker_ex'][type + 1] AS kind,
        nullif(link, {HOST_ONLY_MSTX}) AS connection_id FROM {db.rows("MSTX_EVENTS", fields)}"""


def host_event(db: Db) -> str:
    fields = {"event_id": ROW_NUMBER, **THREAD, **times(db)}
    return f"""SELECT *, 'Python GC' AS name, 'gc' AS kind FROM {db.rows("GC_RECORD", fields)}
        UNION ALL SELECT *, 'os' FROM {db.rows("OSRT_API", {**fields, "name": StringId("name")})}"""


def memory(db: Db) -> str:
    fields = {
        "component": StringId("component"),
        "ts_ns": Integer("timestamp", "time_stamp"),
        "allocated_bytes": Integer("totalAllocated"),
        "reserved_bytes": Integer("totalReserved"),
        "active_bytes": Integer("totalActive"),
    }
    samples = f"FROM {db.rows('MEMORY_RECORD', fields)} WHERE ts_ns > 0"
    return allocators.with_total(samples) if db.has_string(allocators.WORKSPACE) else samples


def allocation(db: Db) -> str:
    fields = {
        "allocation_id": ROW_NUMBER,
        "name": StringId("name"),
        "bytes": Integer("size"),
        "allocated": Integer("allocationTime"),
        "released": Integer("releaseTime"),
    }
    return f"""SELECT *, nullif(allocated, 0) AS allocated_ns, nullif(released, 0) AS released_ns
        FROM {db.rows("OP_MEMORY", fields)}"""
