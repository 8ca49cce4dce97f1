"""The memory files beside a list of kernels."""

from __future__ import annotations

from profnb.formats import allocators
from profnb.formats.ascend_text.export import Export
from profnb.formats.ascend_text.side_files import ALLOCATIONS, MODULES, RECORDS
from profnb.formats.text_numbers import real, time_ns


def _bytes(column: str, unit: int = 2**20) -> str:
    return f"TRY_CAST({real(column)} * {unit} AS BIGINT)"


def memory(export: Export) -> str:
    """`APP` is the whole process, not an allocator."""
    return allocators.with_total(f"""
        SELECT rank, name AS component, {time_ns("time")} AS ts_ns, {_bytes("allocated")} AS allocated_bytes,
            {_bytes("reserved")} AS reserved_bytes, {_bytes("active")} AS active_bytes
        FROM {export.side_file(RECORDS)} WHERE name <> 'APP' AND ts_ns > 0""")


def allocation(export: Export) -> str:
    return f"""
        SELECT rank, line AS allocation_id, name, {_bytes("size", 2**10)} AS bytes,
            nullif({time_ns("time")}, 0) AS allocated_ns, nullif({time_ns('"end"')}, 0) AS released_ns
        FROM {export.side_file(ALLOCATIONS)}"""


def readings(export: Export) -> list[str]:
    """The process's memory, unless the trace has it too, and that of each CANN module that holds any."""
    parts = [(MODULES, "Module memory", "QUALIFY max(value) OVER (PARTITION BY rank, name) > 0")]
    if not export.has_trace:
        parts.append((RECORDS, "NPU memory", "AND name = 'APP'"))
    return [
        f"""SELECT rank, '{family}' AS family, name AS series, 'B' AS unit, {time_ns("time")} AS ts_ns,
            coalesce({_bytes("reserved")}, {_bytes("reserved_kb", 2**10)}) AS value
        FROM {export.side_file(role)} WHERE ts_ns > 0 {keep}"""
        for role, family, keep in parts
        if export.has(role)
    ]
