"""Each recorded model table: the vendor tables of which it needs one, and the function that reads it."""

from __future__ import annotations

from collections.abc import Callable

from profnb.formats.ascend_db import communication, counters, device, host
from profnb.formats.ascend_db.rows import Db
from profnb.model import TABLES
from profnb.model.sqltext import no_rows

READERS: dict[str, tuple[set[str], Callable[[Db], str | None]]] = {
    "kernel": ({"COMPUTE_TASK_INFO"}, device.kernel),
    "kernel.detail": ({"COMPUTE_TASK_INFO"}, device.kernel_detail),
    "task": ({"TASK"}, device.task),
    "comm_task": ({"COMMUNICATION_TASK_INFO"}, device.comm_task),
    "memcpy": ({"MEMCPY_INFO"}, device.memcpy),
    "pmu": ({"TASK_PMU_INFO"}, device.pmu),
    "reading": (set(counters.COUNTERS), counters.reading),
    "ccu": ({"CCU"}, counters.ccu),
    "step": ({"STEP_TIME"}, host.step),
    "host_op": ({"PYTORCH_API"}, host.host_op),
    "host_op.inputs": ({"PYTORCH_API"}, host.host_op_inputs),
    "host_op.detail": ({"PYTORCH_API"}, host.host_op_detail),
    "host_link": ({"CONNECTION_IDS"}, host.host_link),
    "stack_frame": ({"PYTORCH_CALLCHAINS"}, host.stack_frame),
    "api_call": ({"CANN_API"}, host.api_call),
    "launch": ({"CANN_API", "MSTX_EVENTS"}, communication.launch),
    "mstx": ({"MSTX_EVENTS"}, host.mstx),
    "host_event": ({"GC_RECORD", "OSRT_API"}, host.host_event),
    "memory": ({"MEMORY_RECORD"}, host.memory),
    "allocation": ({"OP_MEMORY"}, host.allocation),
    "comm_op": ({"COMMUNICATION_OP", "MSTX_EVENTS"}, communication.comm_op),
    "comm_group": ({"COMMUNICATION_OP", "MSTX_EVENTS", "META_DATA"}, communication.comm_group),
}
RECORDED = {name: needs for name, (needs, _) in READERS.items() if "." not in name}


def select(db: Db, part: str) -> str | None:
    return READERS[part][1](db) if part in READERS else None


def shortcut(db: Db, name: str) -> str | None:
    if name == "kernel_cost":
        return device.kernel(db, counted=True)
    if name == "api_cost":
        return host.api_cost(db)
    if name == "frequency":
        return counters.reading(db, [counters.FREQUENCY]) or no_rows(TABLES["reading"].all_columns)
    if name == "comm_launch" and "mstx" not in db.source.tables:
        return host.launch(db, of_comm_ops=True)
    return None


def may_name(db: Db, pattern: str) -> bool:
    query = f"SELECT 1 FROM {db.strings} WHERE regexp_matches(value, $pattern) LIMIT 1"
    return bool(db.workspace.rows(query, pattern=pattern))
