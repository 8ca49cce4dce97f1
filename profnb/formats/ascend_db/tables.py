"""Each recorded model table: the vendor tables of which it needs one, and the function that reads it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from profnb.formats.ascend_db import communication, counters, device, host, kernels
from profnb.formats.ascend_db.left_out import left_out
from profnb.formats.sqlite.rows import Db


class Recorded(NamedTuple):
    needs: set[str]
    read: Callable[[Db], str | None]


#: What CANN's profiler writes.
OF_CANN = {
    "kernel": Recorded({"COMPUTE_TASK_INFO"}, kernels.kernel),
    "kernel.detail": Recorded({"COMPUTE_TASK_INFO"}, kernels.kernel_detail),
    "task": Recorded({"TASK"}, device.task),
    "comm_task": Recorded({"COMMUNICATION_TASK_INFO"}, device.comm_task),
    "memcpy": Recorded({"MEMCPY_INFO"}, device.memcpy),
    "pmu": Recorded({"TASK_PMU_INFO"}, device.pmu),
    "ccu": Recorded({"CCU"}, device.ccu),
    "reading": Recorded(set(counters.COUNTERS), counters.reading),
    "api_call": Recorded({"CANN_API"}, host.api_call),
    "launch": Recorded({"CANN_API", "MSTX_EVENTS"}, communication.launch),
    "mstx": Recorded({"MSTX_EVENTS"}, host.mstx),
    "comm_op": Recorded({"COMMUNICATION_OP", "MSTX_EVENTS"}, communication.comm_op),
    "left_out": Recorded({"TASK", "COMPUTE_TASK_INFO"}, left_out),
}
#: What the framework adds to that file, or writes into one of its own.
OF_FRAMEWORK = {
    "step": Recorded({"STEP_TIME"}, host.step),
    "host_op": Recorded({"PYTORCH_API"}, host.host_op),
    "host_op.inputs": Recorded({"PYTORCH_API"}, host.host_op_inputs),
    "host_op.detail": Recorded({"PYTORCH_API"}, host.host_op_detail),
    "host_link": Recorded({"CONNECTION_IDS"}, host.host_link),
    "stack_frame": Recorded({"PYTORCH_CALLCHAINS"}, host.stack_frame),
    "host_event": Recorded({"GC_RECORD", "OSRT_API"}, host.host_event),
    "memory": Recorded({"MEMORY_RECORD"}, host.memory),
    "allocation": Recorded({"OP_MEMORY"}, host.allocation),
}
READERS = OF_CANN | OF_FRAMEWORK
NEEDS = {name: recorded.needs for name, recorded in READERS.items() if "." not in name}
NEEDS["comm_group"] = {"COMMUNICATION_OP", "MSTX_EVENTS", "META_DATA"}
