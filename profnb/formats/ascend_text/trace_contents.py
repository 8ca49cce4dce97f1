"""Which model tables and devices an Ascend trace holds, from its parsed events or from the profiler's options."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from profnb.formats.chrome.probe import Event, args_of, events_with

HARDWARE = "Ascend Hardware"
COMMUNICATION = ("HCCL", "Communication")
CANN = ("CANN", "AscendCL", "GE", "Runtime")
COLLECTIONS = "Python GC"
#: These repeat the time of kernels under other names.
DERIVED = ("Overlap Analysis", "Scope Layer")
FRAMEWORKS = ("Python", "MindSpore", "CPU OP")
DEVICE_BITS = 31  # msprof packs the process id, the lane's place and the device into a lane's pid
PACKED_PID = re.compile("[0-9]{4,12}")
LARGE_BYTES = 64 * 2**20
PACKING = 10  # gzip shrinks a trace at least so many times
ITERATION = "Iteration Time"  # the category of a step in graph mode

TABLES_BY_LANE = {
    HARDWARE: ("kernel", "task", "left_out"),
    COLLECTIONS: ("host_event",),
    **dict.fromkeys(COMMUNICATION, ("comm_op",)),
    **dict.fromkeys(CANN, ("api_call", "launch")),
    **dict.fromkeys(FRAMEWORKS, ("host_op",)),
}
TABLES_BY_CATEGORY = {
    "gc": ("host_event",),
    ITERATION.lower(): ("step",),
    **dict.fromkeys(("cpu_op", "user_annotation", "python_function"), ("host_op",)),
    **dict.fromkeys(("async_npu", "async_task_queue", "fwdbwd"), ("host_link", "launch")),
}
DEVICE_TABLES = {"kernel", "task", "left_out", "comm_op", "comm_task", "api_call", "launch", "reading", "step", "mstx"}
FRAMEWORK_TABLES = {"host_op", "host_link", "stack_frame", "host_event"}  # which msprof does not record
#: The tables that a trace fills only if one of these options is on.
SWITCHES = {
    "mstx": ("msprof_tx", "mstx"),
    "step": ("schedule",),
    "host_event": ("gc_detect_threshold",),
    "stack_frame": ("with_stack", "with_modules"),
}


def is_large(paths: Iterable[Path]) -> bool:
    """Whether parsing a trace's files takes long enough to be avoided."""
    return sum(path.stat().st_size * (PACKING if path.suffix == ".gz" else 1) for path in paths) > LARGE_BYTES


def _lane_names(events: Iterable[Event]) -> dict[str, str]:
    named = (event for event in events if event["ph"] == "M" and event.get("name") == "process_name")
    return {str(event.get("pid")): str(args_of(event).get("name")) for event in named}


def tables_in(events: list[Event]) -> set[str]:
    """Those that all of a trace's events fill."""
    lanes = _lane_names(events)
    tables: set[str] = set()
    for event in events:
        args, name = args_of(event), str(event.get("name"))
        tables.update(TABLES_BY_CATEGORY.get(str(event.get("cat")).lower(), ()))
        if event["ph"] == "X":
            tables.update(TABLES_BY_LANE.get(lanes.get(str(event.get("pid")), ""), ()))
        elif event["ph"] == "C":
            tables.add("reading")
        elif event["ph"] == "M" and str(args.get("name")).startswith("Plane "):
            tables.add("comm_task")
        if name.startswith("ProfilerStep#"):
            tables.add("step")
        if "event_type" in args:
            tables.add("mstx")
        if "Call stack" in args:
            tables.add("stack_frame")
    return tables


def tables_possible(options: Mapping[str, Any], *, is_msprofs: bool) -> set[str]:
    """Those that a trace may fill, judged without its events: all but what the profiler was not recording."""
    tables = set(DEVICE_TABLES) if is_msprofs else DEVICE_TABLES | FRAMEWORK_TABLES
    for table, names in SWITCHES.items():
        values = [options[name] for name in names if name in options]
        if values and not any(values):
            tables.discard(table)
    activities = options.get("activities")
    if isinstance(activities, list) and activities and "cpu" not in str(activities).lower():
        tables -= FRAMEWORK_TABLES
    return tables


def tables_absent_at_level_0(path: Path) -> set[str]:
    """Some versions leave out CANN calls and transfers at this level. A search for their lanes tells."""
    tables = {b'"CANN"': "api_call", b'"AscendCL': "api_call", b'"Plane ': "comm_task"}
    found = {table for _, event in events_with(path, *tables) for text, table in tables.items() if text in event}
    return set(tables.values()) - found


def device_work(events: list[Event]) -> Counter[int]:
    """How many of some events are in each device's hardware lane."""
    pids = {pid for pid, name in _lane_names(events).items() if name == HARDWARE}
    for event in events:
        if "Task Type" in args_of(event) or (event["ph"] == "f" and event.get("cat") == "async_npu"):
            pids.add(str(event.get("pid")))
    packed = set(filter(PACKED_PID.fullmatch, pids))
    return Counter(int(pid) & DEVICE_BITS for event in events if (pid := str(event.get("pid"))) in packed)
