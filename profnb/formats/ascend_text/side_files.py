"""The memory, step and communication files beside a list of kernels."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from profnb.formats import text_files as files
from profnb.formats import text_numbers as numbers
from profnb.formats.ascend_text.sheet import Layout, Sheet

if TYPE_CHECKING:
    from profnb.formats.ascend_text.export import Export

RECORDS, ALLOCATIONS = "memory_record.csv", "operator_memory.csv"
MODULES, STEPS = "npu_module_mem.csv", "step_trace_time.csv"
TOTALS = {
    "name": ("Component",),
    "time": ("Timestamp(us)",),
    "allocated": ("Total Allocated(MB)",),
    "reserved": ("Total Reserved(MB)",),
    "reserved_kb": ("Total Reserved(KB)",),
    "active": ("Total Active(MB)",),
}
LIFETIMES = {"name": ("Name",), "size": ("Size(KB)",), "time": ("Allocation Time(us)",), "end": ("Release Time(us)",)}
#: A row has the first required column as its label, and a number in the second.
LAYOUTS = {
    RECORDS: Layout("a record of memory totals", TOTALS, ("name", "time")),
    MODULES: Layout("a record of memory by module", TOTALS, ("name", "time")),
    ALLOCATIONS: Layout("a list of allocations", LIFETIMES, ("name", "size")),
    STEPS: Layout(
        "a list of steps",
        {"step": ("Step",), "computing": ("Computing",), "preparing": ("Preparing",), "device": ("Device_id",)},
        ("step", "computing"),
    ),
}
MEMORY_FILES = {RECORDS: ("memory", "reading"), ALLOCATIONS: ("allocation",), MODULES: ("reading",)}


def rows(path: Path, role: str) -> str:
    """The layout's columns as text, with numbers in their plain spelling."""
    columns = LAYOUTS[role]
    sheet = Sheet.open(path, columns)
    label = sheet.text if role == ALLOCATIONS else sheet.word
    cells = [f'{(label if name == "name" else sheet.number)(name)} AS "{name}"' for name in columns.titles]
    return f"SELECT line, {', '.join(cells)} FROM {sheet.scan(*columns.required)} WHERE NOT ragged"


def _bytes(column: str, unit: int = 2**20) -> str:
    return f"TRY_CAST({numbers.real(column)} * {unit} AS BIGINT)"


def memory(export: Export) -> str:
    """`APP` is the whole process, not an allocator."""
    return f"""
        SELECT name AS component, {numbers.time_ns("time")} AS ts_ns, {_bytes("allocated")} AS allocated_bytes,
            {_bytes("reserved")} AS reserved_bytes, {_bytes("active")} AS active_bytes
        FROM {export.side_file(RECORDS)} WHERE name <> 'APP' AND ts_ns > 0"""


def allocation(export: Export) -> str:
    return f"""
        SELECT line AS allocation_id, name, {_bytes("size", 2**10)} AS bytes,
            nullif({numbers.time_ns("time")}, 0) AS allocated_ns, nullif({numbers.time_ns('"end"')}, 0) AS released_ns
        FROM {export.side_file(ALLOCATIONS)}"""


def readings(export: Export) -> list[str]:
    """The process's memory, unless the trace has it too, and that of each CANN module that holds any."""
    parts = [(MODULES, "Module memory", "QUALIFY max(value) OVER (PARTITION BY name) > 0")]
    if not export.trace_files:
        parts.append((RECORDS, "NPU memory", "AND name = 'APP'"))
    return [
        f"""SELECT '{family}' AS family, name AS series, 'B' AS unit, {numbers.time_ns("time")} AS ts_ns,
            coalesce({_bytes("reserved")}, {_bytes("reserved_kb", 2**10)}) AS value
        FROM {export.side_file(role)} WHERE ts_ns > 0 {keep}"""
        for role, family, keep in parts
        if export.paths(role)
    ]


def group_hashes(path: Path) -> dict[str, str]:
    """From `communication.json`: the hash of each communicator, by the three digits of it that op names have."""
    found: set[str] = set()
    with files.opened(path) as file:
        text = b""
        while more := file.read(files.WHOLE_BYTES):
            text = text[-300:] + more
            found.update(group.decode() for group in re.findall(rb'@(\d{1,20})"', text))
    tags = [group[-3:].zfill(3) for group in found]
    return {tag: group for tag, group in zip(tags, found, strict=True) if tags.count(tag) == 1}
