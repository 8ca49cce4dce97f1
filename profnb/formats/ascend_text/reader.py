"""The reader of one text export, or of several small ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from profnb.formats.ascend_text import communication, connections, device, host, memory, merge, steps, summaries, traced
from profnb.formats.ascend_text.export import Export
from profnb.formats.ascend_text.lanes import AscendTrace
from profnb.formats.ascend_text.side_files import LINKS, OPS, STEPS
from profnb.formats.chrome import framework
from profnb.formats.protocol import Reader, Workspace
from profnb.formats.source import Source


def reading(export: Export) -> str | None:
    selects = memory.readings(export)
    if export.has_trace:
        selects.append(traced.readings(export.trace))
    return " UNION ALL BY NAME ".join(f"({select})" for select in selects) or None


PARTS: dict[str, Callable[[Export], str | None]] = {
    "kernel": device.kernel,
    "kernel.detail": device.kernel_detail,
    "kernel.launch": partial(steps.listed_launch, key="task_id"),
    "task": device.task,
    "pmu": device.pmu,
    "chip": device.chip,
    "left_out": device.left_out,
    "comm_op": communication.comm_op,
    "comm_op.launch": partial(steps.listed_launch, key="op_id"),
    "comm_group": communication.comm_group,
    "comm_task": communication.comm_task,
    "step": steps.step,
    "reading": reading,
    "memory": memory.memory,
    "allocation": memory.allocation,
    "step_summary": partial(summaries.recorded, role=STEPS),
    "comm_summary": partial(summaries.recorded, role=OPS),
    "transit_summary": summaries.transit_summary,
    "link_summary": partial(summaries.recorded, role=LINKS),
}
HOST_PARTS: dict[str, Callable[[AscendTrace], str]] = {
    "host_op": host.host_op,
    "host_op.inputs": framework.host_op_detail,
    "host_op.detail": framework.host_op_detail,
    "host_link": host.host_link,
    "stack_frame": framework.stack_frame,
    "api_call": host.api_call,
    "launch": host.launch,
    "mstx": host.mstx,
    "host_event": host.host_event,
}
TRANSLATIONS = {
    "host_link": connections.repeated,
    "launch": connections.repeated,
    "api_call": connections.of_first_kernel,
}
SHORTCUTS: dict[str, Callable[[Export], str | None]] = {"kernel_cost": device.kernel_cost, "work": steps.listed_work}


class TextReader(Reader):
    def __init__(self, sources: dict[int, Source], workspace: Workspace) -> None:
        self.export = Export(sources, workspace)

    def select(self, part: str) -> str | None:
        if part.partition(".")[0] not in self.export.first.tables:
            return None
        if part in HOST_PARTS:
            rows = HOST_PARTS[part](self.export.trace)
            if part in TRANSLATIONS and merge.spares_trace(self.export):
                return TRANSLATIONS[part](self.export, rows)
            return rows
        return PARTS[part](self.export) if part in PARTS else None

    def shortcut(self, name: str) -> str | None:
        return SHORTCUTS[name](self.export) if name in SHORTCUTS and self.export.has_list else None

    def close(self) -> None:
        """No file stays open."""
        return
