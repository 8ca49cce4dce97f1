"""The reader of one GPU trace, or of several small ones."""

from __future__ import annotations

from collections.abc import Callable

from profnb.formats.chrome import framework
from profnb.formats.kineto import communication, device, host, memory
from profnb.formats.kineto.trace import GpuTrace
from profnb.formats.protocol import Reader, Workspace
from profnb.formats.source import Source
from profnb.formats.staging import Staging

PARTS: dict[str, Callable[[GpuTrace], str]] = {
    "kernel": device.kernel,
    "kernel.detail": device.kernel_detail,
    "task": device.task,
    "memcpy": device.memcpy,
    "sync": device.sync,
    "left_out": device.left_out,
    "comm_op": communication.comm_op,
    "comm_group": communication.comm_group,
    "step": host.step,
    "host_op": host.host_op,
    "host_op.inputs": framework.host_op_detail,
    "host_op.detail": framework.host_op_detail,
    "host_link": host.host_link,
    "stack_frame": framework.stack_frame,
    "mstx": host.mstx,
    "api_call": host.api_call,
    "launch": host.launch,
    "memory": memory.memory,
    "allocation": memory.allocation,
}


class KinetoReader(Reader):
    def __init__(self, sources: dict[int, Source], workspace: Workspace) -> None:
        self.trace = GpuTrace(Staging(sources, workspace))

    def select(self, part: str) -> str | None:
        table = part.partition(".")[0]
        if part in PARTS and table in self.trace.staging.first.tables:
            return PARTS[part](self.trace)
        return None

    def close(self) -> None:
        """No file stays open."""
        return
