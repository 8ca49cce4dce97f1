"""The memory of PyTorch's allocator on the GPU."""

from __future__ import annotations

from profnb.formats.kineto.trace import GpuTrace
from profnb.formats.text_numbers import integer

HOST = "0"  # its `Device Type`


def _changes(trace: GpuTrace) -> str:
    args = {
        "allocated": "Total Allocated",
        "reserved": "Total Reserved",
        "size": "Bytes",
        "address": "Addr",
        "device_type": "Device Type",
        "device_id": "Device Id",
    }
    return f"""(
        SELECT *, {integer("size")} AS bytes, {integer("device_id")} AS device
        FROM {trace.with_args("name = '[memory]' AND dur_ns NOT NULL", args)}
        WHERE device_type <> '{HOST}' AND {trace.is_own_device if trace.staging.first.shared else "true"})"""


def memory(trace: GpuTrace) -> str:
    return f"""SELECT rank, 'PTA' AS component, start_ns AS ts_ns, {integer("allocated")} AS allocated_bytes,
        {integer("reserved")} AS reserved_bytes FROM {_changes(trace)}"""


def allocation(trace: GpuTrace) -> str:
    """An address is freed by its next event. Its name is that of its thread's latest op, if that still runs."""
    lifetimes = f"""(
        SELECT rank, event_id, pid, tid, start_ns, bytes, if(bytes > 0, start_ns, NULL) AS allocated_ns,
            if(bytes < 0, start_ns, if(lead(bytes) OVER uses < 0, lead(start_ns) OVER uses, NULL)) AS released_ns
        FROM {_changes(trace)} WINDOW uses AS (PARTITION BY rank, address ORDER BY start_ns, event_id)
        QUALIFY bytes > 0 OR bytes < 0 AND lag(bytes) OVER uses IS NULL)"""
    return f"""
        SELECT m.rank, event_id AS allocation_id, if(m.start_ns <= o.start_ns + o.dur_ns, o.name, NULL) AS name,
            TRY(abs(bytes)) AS bytes, allocated_ns, released_ns
        FROM {lifetimes} m ASOF LEFT JOIN (FROM host_op WHERE kind = 'op') o
            ON m.rank = o.rank AND m.pid = o.pid AND m.tid = o.tid AND m.start_ns >= o.start_ns"""
