"""The reader of one text export or GPU trace."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from profnb.formats.ascend_text import device, host, lanes, side_files
from profnb.formats.ascend_text.export import Export
from profnb.formats.kineto import device as kineto
from profnb.formats.protocol import Reader


def step(export: Export) -> str | None:
    """The host's steps. Those that a trace lacks, as when it is cut off, come from the list of kernels."""
    listed = device.listed_steps(export) if export.sheets else None
    if not export.trace_files:
        return listed
    if listed is None or not export.list_has_times:
        return host.step(export)
    return f"""WITH traced AS ({host.step(export)})
        FROM traced UNION ALL FROM ({listed}) WHERE step NOT IN (SELECT step FROM traced) ORDER BY step"""


def reading(export: Export) -> str | None:
    selects = side_files.readings(export) + ([lanes.readings(export)] if export.trace_files else [])
    return " UNION ALL BY NAME ".join(f"({select})" for select in selects) or None


READERS: dict[str, Callable[[Export], str | None]] = {
    "kernel": device.kernel,
    "kernel.detail": device.kernel_detail,
    "kernel.launch": partial(device.listed_launch, key="task_id"),
    "task": device.task,
    "pmu": device.pmu,
    "comm_op": device.comm_op,
    "comm_op.launch": partial(device.listed_launch, key="op_id"),
    "comm_group": device.comm_group,
    "comm_task": lanes.comm_task,
    "reading": reading,
    "step": step,
    "host_op": host.host_op,
    "host_op.inputs": host.host_op_detail,
    "host_op.detail": host.host_op_detail,
    "host_link": host.host_link,
    "stack_frame": host.stack_frame,
    "api_call": host.api_call,
    "launch": host.launch,
    "mstx": host.mstx,
    "host_event": host.host_event,
    "memory": side_files.memory,
    "allocation": side_files.allocation,
}
KINETO_READERS = READERS | {
    "memcpy": kineto.memcpy,
    "comm_group": kineto.comm_group,
    "host_link": kineto.host_link,
    "api_call": kineto.api_call,
    "memory": kineto.memory,
    "allocation": kineto.allocation,
}


class TextReader(Export, Reader):
    def select(self, part: str) -> str | None:
        readers = KINETO_READERS if self.paths("kineto") else READERS
        return readers[part](self) if part in readers and part.split(".")[0] in self.source.tables else None
