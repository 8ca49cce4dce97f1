"""What differs in a PyTorch trace from a GPU. Its framework ops are read like those of an Ascend trace."""

from __future__ import annotations

from profnb.formats.ascend_text import host
from profnb.formats.ascend_text.export import Export
from profnb.formats.text_numbers import integer, optional_id

IS_COMM = "cat = 'kernel' AND coalesce(regexp_matches(name, '^(void )?[nr]ccl'), false)"
DEVICE_WORK = "cat IN ('kernel', 'gpu_memcpy', 'gpu_memset', 'memcpy', 'memset')"
CALLS = "cat IN ('cuda_runtime', 'cuda_driver', 'runtime')"
EXTERNAL = {"external": "External id", "old_external": "external id"}
#: Collectives take HCCL's spelling, so that a port compares with its original type by type.
COLLECTIVES = {
    "allreduce": "allReduce",
    "reducescatter": "reduceScatter",
    "allgather": "allGather",
    "alltoallv": "alltoallv",
    "alltoall": "alltoall",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "sendrecv": "batchSendRecv",
    "send": "send",
    "recv": "receive",
    "barrier": "allReduce",
}
DATA_TYPES = """MAP {'Float': 'FP32', 'Half': 'FP16', 'BFloat16': 'BFP16', 'Double': 'FP64', 'Long': 'INT64',
    'Int': 'INT32', 'Short': 'INT16', 'Char': 'INT8', 'Byte': 'UINT8', 'Bool': 'UINT8'}"""
COPIES = "MAP {'H': 'host', 'D': 'device', 'P': 'device', 'A': 'device'}"


def _device_events(export: Export, condition: str, args: dict[str, str]) -> str:
    events = export.slices(condition, {"stream_id": "stream", "correlation": "correlation", **args})
    return f"""(SELECT *, coalesce({integer("stream_id")}, tid) AS stream,
        {optional_id("correlation")} AS connection_id FROM {events})"""


def tasks(export: Export) -> str:
    """A kernel's type is its function's name, without namespaces and template arguments."""
    function = r"regexp_extract(replace(name, '(anonymous namespace)::', ''), '^(?:void )?(?:\w+::)*([^<(]*)', 1)"
    return f"""
        SELECT event_id, name, pid, tid, start_ns, dur_ns, stream, connection_id, cat = 'kernel' AS is_kernel,
            CASE WHEN is_kernel THEN 'KERNEL' WHEN contains(cat, 'memcpy') THEN 'MEMCPY_ASYNC' ELSE 'MEMSET' END
                AS task_type,
            coalesce(nullif(trim({function}), ''), name) AS op_type, 'GPU' AS core
        FROM {_device_events(export, f"{DEVICE_WORK} AND NOT ({IS_COMM})", {})}"""


def kernel_detail(export: Export) -> str:
    kernels = export.slices("cat = 'kernel'", {"grid": "grid", "block": "block"})
    return f"SELECT event_id AS task_id, trim(grid, '[]') AS simt_grid, trim(block, '[]') AS simt_block FROM {kernels}"


def comm_ops(export: Export) -> str:
    """Named like HCCL's ops: type, group and a counter, which match across ranks."""
    args = {
        "collective": "Collective name",
        "dtype": "dtype",
        "elements_in": "In msg nelems",
        "elements_out": "Out msg nelems",
        "ranks": "Group size",
        "group_name": "Process Group Name",
    }
    words = "lower(replace(coalesce(collective, name), '_', ''))"
    kinds = " ".join(f"WHEN contains({words}, '{word}') THEN '{kind}'" for word, kind in COLLECTIVES.items())
    return f"""
        SELECT event_id, pid, tid, start_ns, dur_ns, connection_id, group_name, op_type,
            concat(op_type, '_', coalesce(group_name, '0'), '_',
                row_number() OVER (PARTITION BY group_name, op_type ORDER BY start_ns, event_id) - 1, '_1') AS name,
            coalesce({DATA_TYPES}[dtype], dtype) AS data_type, {optional_id("ranks")} AS group_size,
            {integer("if(op_type IN ('hcom_reduceScatter_', 'hcom_receive_'), elements_out, elements_in)")} AS count
        FROM (SELECT *, 'hcom_' || CASE {kinds} ELSE 'other' END || '_' AS op_type
            FROM {_device_events(export, IS_COMM, args)})"""


def comm_group(export: Export) -> str:
    """Long lists of ranks are abridged in the trace, and so unknown."""
    args = {"group_name": "Process Group Name", "listed": "Process Group Ranks", "size": "Group size"}
    rank = "NULL" if export.source.recorded_rank is None else export.source.recorded_rank
    return f"""
        SELECT coalesce(group_name, '0') AS group_name, TRY_CAST(min(listed) AS BIGINT[]) AS listed_ranks,
            max({optional_id("size")}) AS least_size,
            if(list_count(listed_ranks) = least_size, listed_ranks, NULL) AS members,
            list_position(members, {rank}) - 1 AS position
        FROM {export.slices(IS_COMM, args)} GROUP BY 1"""


def memcpy(export: Export) -> str:
    return f"""
        SELECT event_id AS task_id, {COPIES}[name[8]] || ' to ' || {COPIES}[name[11]] AS direction,
            {integer("size")} AS bytes
        FROM {export.slices("cat IN ('gpu_memcpy', 'memcpy')", {"size": "bytes"})}"""


def api_call(export: Export) -> str:
    return f"""
        SELECT event_id AS call_id, name, if(cat = 'cuda_driver', 'driver', 'runtime') AS level, pid, tid, start_ns,
            dur_ns, {optional_id("correlation")} AS connection_id
        FROM {export.slices(CALLS, {"correlation": "correlation"})}"""


def host_link(export: Export) -> str:
    """A launch and its kernels carry the `External id` of the op that made the call."""
    external = f"nullif({integer('coalesce(external, old_external)')}, 0) AS external_id"
    launches = _device_events(export, f"{DEVICE_WORK} OR {CALLS}", EXTERNAL)
    return f"""
        SELECT DISTINCT * FROM (
            SELECT host_op_id, connection_id
            FROM (SELECT {external}, max(event_id) AS host_op_id FROM {export.slices(host.OPS, EXTERNAL, "op_args")}
                GROUP BY 1)
            JOIN (SELECT {external}, connection_id FROM {launches}) USING (external_id)
            UNION ALL {host.backward_links(export)})
        WHERE connection_id NOT NULL ORDER BY ALL"""


def _memory_events(export: Export) -> str:
    args = {
        "allocated": "Total Allocated",
        "reserved": "Total Reserved",
        "size": "Bytes",
        "address": "Addr",
        "device_type": "Device Type",
    }
    events = export.with_args("name = '[memory]' AND dur_ns NOT NULL", args)
    return f"(SELECT *, {integer('size')} AS bytes FROM {events} WHERE device_type <> '0')"


def memory(export: Export) -> str:
    return f"""SELECT 'PTA' AS component, start_ns AS ts_ns, {integer("allocated")} AS allocated_bytes,
        {integer("reserved")} AS reserved_bytes FROM {_memory_events(export)}"""


def allocation(export: Export) -> str:
    """An address is freed by its next event. Its name is that of its thread's latest op, if that still runs."""
    return f"""
        SELECT event_id AS allocation_id, if(m.start_ns <= o.start_ns + o.dur_ns, o.name, NULL) AS name,
            TRY(abs(bytes)) AS bytes, allocated_ns, released_ns
        FROM (
            SELECT event_id, pid, tid, start_ns, bytes, if(bytes > 0, start_ns, NULL) AS allocated_ns,
                if(bytes < 0, start_ns, if(lead(bytes) OVER w < 0, lead(start_ns) OVER w, NULL)) AS released_ns
            FROM {_memory_events(export)} WINDOW w AS (PARTITION BY address ORDER BY start_ns, event_id)
            QUALIFY bytes > 0 OR bytes < 0 AND lag(bytes) OVER w IS NULL) m
        ASOF LEFT JOIN (FROM host_op WHERE kind = 'op') o
            ON m.pid = o.pid AND m.tid = o.tid AND m.start_ns >= o.start_ns"""
