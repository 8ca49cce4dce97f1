"""The reader of one GPU of an export."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from profnb.formats.nsight import device, host
from profnb.formats.nsight.export import Export
from profnb.formats.protocol import Reader, Workspace
from profnb.formats.source import Source

READERS: dict[str, Callable[[Export], str | None]] = {
    "kernel": device.kernel,
    "kernel.detail": device.kernel_detail,
    "task": device.task,
    "memcpy": device.memcpy,
    "comm_op": device.comm_op,
    "sync": device.sync,
    "left_out": device.left_out,
    "step": host.step,
    "api_call": host.api_call,
    "launch": host.launch,
    "host_op": host.host_op,
    "host_op.inputs": host.host_op_inputs,
    "host_op.detail": host.host_op_detail,
    "host_link": host.host_link,
    "mstx": host.mstx,
}


class NsightReader(Reader):
    def __init__(self, rank: int, source: Source, workspace: Workspace) -> None:
        self.export = Export(rank, source, workspace)

    def select(self, part: str) -> str | None:
        return READERS[part](self.export) if part in READERS else None

    def vendor_views(self, names: Iterable[str]) -> dict[str, str]:
        return self.export.vendor_views(names)

    def recover(self, error: Exception) -> bool:
        return self.export.recover(error)

    def close(self) -> None:
        self.export.close()
