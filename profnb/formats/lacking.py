"""What a user has to do to get a table that a capture lacks."""

from __future__ import annotations

from profnb.formats import layout
from profnb.formats.ascend_text.trace_contents import SWITCHES
from profnb.formats.source import Source
from profnb.model import TABLES

#: The file of a text export that holds a table; all others are in the trace.
LISTED = ("kernel", "pmu")
NOT_TRACED = ("memory", "allocation", "step", "comm_op")
#: The options of torch.profiler. It has none for what is not here.
ON_A_GPU = {
    "kernel": "activities=[ProfilerActivity.CUDA]",
    "api_call": "activities=[ProfilerActivity.CUDA]",
    "comm_op": "activities=[ProfilerActivity.CUDA] in a distributed job",
    "host_op": TABLES["host_op"].recorded_by,
    "step": TABLES["step"].recorded_by,
    "stack_frame": TABLES["stack_frame"].recorded_by,
    "memory": TABLES["memory"].recorded_by,
    "mstx": "torch.profiler.record_function or NVTX ranges",
}


def remedy(source: Source, table: str) -> str | None:
    """The option to turn on, or the file to copy. None if this kind of capture never has the table."""
    if source.platform != "ascend":
        return ON_A_GPU.get(table)
    options = layout.profiler_options(source.folder) if source.lacking else {}
    switches = [options[name] for name in {**SWITCHES, "memory": ("profile_memory",)}.get(table, ()) if name in options]
    if table == "memory" and any(switches):
        return "memory_record.csv, which is not in the folder"
    file = "kernel_details.csv" if table in LISTED else "trace_view.json"
    is_off = bool(switches) and not any(switches)
    if file in source.lacking and table not in NOT_TRACED and not is_off:
        return f"{file}, which is not in the folder"
    return TABLES[table].recorded_by
