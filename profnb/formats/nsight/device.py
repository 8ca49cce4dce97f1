"""What ran on the GPU."""

from __future__ import annotations

from profnb.formats import gpu_names
from profnb.formats.nsight.export import COPIES, EVENTS, GRAPHS, KERNELS, MEMSETS, WAITS, Export
from profnb.formats.nsight.header import work_in
from profnb.formats.sqlite.fields import Field, Integer, StringId

#: CUPTI's numbers. Arrays and peers are device memory.
DIRECTIONS = """MAP {1: 'host to device', 2: 'device to host', 3: 'host to device', 4: 'device to host',
    5: 'device to device', 6: 'device to device', 7: 'device to device', 8: 'device to device', 9: 'host to host',
    10: 'device to device', 11: 'host to device', 12: 'device to host', 13: 'device to device'}"""
WAIT_KINDS = "MAP {1: 'event', 2: 'stream wait', 3: 'stream', 4: 'device'}"
NO_STREAM = 2**32 - 1
PLACE = "task_id, stream, start_ns, dur_ns, connection_id"


def _kernels(export: Export) -> str:
    """With NCCL's. A graph that was traced as a whole is one kernel.

    Unnamed namespaces get PyTorch's spelling. Older exports tell only which node of some graph a kernel was.
    """
    fields: dict[str, Field] = {
        "full_name": StringId("demangledName"),
        "short_name": StringId("shortName"),
        "graph": Integer("graphId"),
        "node": Integer("graphNodeId"),
    }
    return f"""(
        SELECT {PLACE}, replace(coalesce(full_name, short_name), '<unnamed>', '(anonymous namespace)') AS name,
            coalesce(nullif(graph, 0), if(node > 0, node >> 32, NULL)) AS model_id
        FROM {export.device_events(KERNELS, fields)}
        UNION ALL SELECT {PLACE}, concat('CUDA graph ', graph), graph
        FROM {export.device_events(GRAPHS, {"graph": Integer("graphId")})})"""


def kernel(export: Export) -> str:
    kernels = export.copied(f"FROM {_kernels(export)} WHERE NOT {gpu_names.is_collective('name')}")
    types = gpu_names.kernel_types(f"SELECT name FROM {kernels}", export.workspace)
    return f"""SELECT *, task_id AS global_task_id, 'GPU' AS core, false AS inferred
        FROM {kernels} LEFT JOIN {types} USING (name) ORDER BY task_id"""


def kernel_detail(export: Export) -> str:
    sizes = [f"{part}{axis}" for part in ("grid", "block") for axis in "XYZ"]
    return f"""SELECT task_id, concat_ws(', ', gridX, gridY, gridZ) AS simt_grid,
        concat_ws(', ', blockX, blockY, blockZ) AS simt_block
        FROM {export.device_events(KERNELS, {size: Integer(size) for size in sizes})}"""


def task(export: Export) -> str:
    return f"""SELECT *, task_id AS global_task_id FROM (
        SELECT {PLACE}, 'KERNEL' AS task_type, model_id
        FROM {_kernels(export)} WHERE NOT {gpu_names.is_collective("name")}
        UNION ALL SELECT {PLACE}, 'MEMCPY_ASYNC', NULL FROM {export.device_events(COPIES, {})}
        UNION ALL SELECT {PLACE}, 'MEMSET', NULL FROM {export.device_events(MEMSETS, {})})"""


def memcpy(export: Export) -> str:
    copies = export.device_events(COPIES, {"kind": Integer("copyKind"), "bytes": Integer("bytes")})
    return f"SELECT task_id, {DIRECTIONS}[kind] AS direction, bytes FROM {copies}"


def comm_op(export: Export) -> str:
    """NCCL's kernels. The range that PyTorch puts around a launch tells the operation better than the kernel."""
    return f"""
        SELECT * EXCLUDE (task_id), task_id AS op_id, true AS inferred,
            {gpu_names.collective_name("op_type", "NULL", "start_ns, task_id")} AS name
        FROM (
            SELECT {PLACE}, {gpu_names.collective_type("launcher", "k.name")} AS op_type
            FROM (FROM {_kernels(export)} WHERE {gpu_names.is_collective("name")}) k
            LEFT JOIN (SELECT connection_id, min(name) AS launcher FROM host_link JOIN host_op USING (host_op_id)
                WHERE name LIKE 'nccl:%' GROUP BY connection_id) USING (connection_id))"""


def sync(export: Export) -> str:
    """A wait is for its event's latest record. Its `deviceId` is not used: exports name GPU 0 for other GPUs' waits."""
    fields: dict[str, Field] = {
        "stream": Integer("streamId"),
        "connection_id": Integer("correlationId"),
        "event": Integer("eventId"),
    }
    waits = export.events(WAITS, {**fields, "type": Integer("syncType")})
    return f"""
        SELECT number AS sync_id, {WAIT_KINDS}[type] AS kind,
            if(w.stream >= 0, nullif(w.stream, {NO_STREAM}), NULL) AS stream,
            e.stream AS event_stream, e.connection_id AS event_connection_id, w.connection_id, start_ns, dur_ns
        FROM {waits} w ASOF LEFT JOIN {export.rows(EVENTS, fields)} e
            ON e.event = w.event AND e.connection_id < w.connection_id"""


def left_out(export: Export) -> str | None:
    """Counted once for each file, on the first of its ranks."""
    work = work_in(export.sqlite)
    first = next(((each.process, each.device) for each in work if each.is_rank), (None, None))
    if first != (export.source.process, export.source.device):
        return None
    strays = [each for each in work if not each.is_rank]
    kernels, copies = sum(each.kernels for each in strays), sum(each.copies for each in strays)
    return f"""SELECT *, 'they ran on a GPU that their process only touched' AS reason
        FROM (VALUES ('kernels', {kernels}, true), ('copies', {copies}, false)) counts(what, count, is_fault)
        WHERE count > 0"""
