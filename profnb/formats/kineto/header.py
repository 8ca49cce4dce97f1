"""Which files are GPU traces, and which rank, devices and tables each holds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from profnb.formats import gpu_names, layout
from profnb.formats.chrome.probe import Event, TraceProbe, args_of, is_trace
from profnb.formats.kineto import categories
from profnb.formats.owners import main_devices, rank_in_name
from profnb.formats.source import Problem, Source, stamp

OWN_NAME = re.compile(r"\.trace\.json(\.gz)?$", re.IGNORECASE)
BORROWED_NAME = re.compile(r"trace_view|msprof", re.IGNORECASE)
HEADER_KEYS = {"schemaVersion", "deviceProperties", "distributedInfo"}
#: A larger trace of one rank among several is taken by its header, so that opening a job does not read all of it.
SAMPLED_BYTES = 32 * 2**20
TABLES_BY_CATEGORY = {
    categories.KERNELS: ("kernel",),
    categories.WORK: ("task", "left_out"),
    categories.COPIES: ("memcpy",),
    categories.CALLS: ("api_call", "launch"),
    categories.OPS: ("host_op", "host_link"),
    categories.PYTHON: ("host_op",),
    categories.SYNCS: ("sync",),
}
ALL_TABLES = frozenset(
    {table for tables in TABLES_BY_CATEGORY.values() for table in tables}
    | {"comm_op", "comm_group", "step", "mstx", "stack_frame", "memory", "allocation"}
)


def candidates(files: Sequence[Path]) -> list[Path]:
    """A gzipped copy beside its original is passed over."""

    def is_named(path: Path) -> bool:
        is_borrowed = BORROWED_NAME.match(path.name) and path.parent.name not in layout.OUTPUT_FOLDERS
        return bool(is_borrowed or OWN_NAME.search(path.name))

    named = set(filter(is_named, files))
    return sorted(
        path for path in named if path.is_file() and not (path.suffix == ".gz" and path.with_suffix("") in named)
    )


def read_sources(path: Path, problems: list[Problem]) -> list[Source] | None:
    """One for each GPU that the process used. None if the file is no trace of Kineto's."""
    stamped = stamp([path])
    if not is_trace(path):
        return None
    probe = TraceProbe(path)
    if any(map(_is_ascends, probe.edge_events)):
        return None
    is_one_of_many = _world_size(probe.header()) > 1
    events = probe.edge_events if is_one_of_many and stamped[0][0] > SAMPLED_BYTES else probe.sample
    header = probe.header()
    on_gpu = any(_category(event) in categories.WORK + categories.CALLS for event in events)
    if any(map(_is_ascends, events)) or not (on_gpu or HEADER_KEYS & header.keys()):
        return None

    problems += probe.problems
    tables = ALL_TABLES if probe.all_events is None else _tables(events)
    if not tables:
        problems.append(Problem(path, f"{path} holds no kernels and no host calls. Export the profile again."))
        return []
    times, steps = probe.times_ns(events), probe.step_numbers()
    source = Source(
        path,
        "kineto",
        files=(path,),
        stamp=stamped,
        folder=path,
        tables=tables,
        presumes_tables=probe.all_events is None,
        recorded_rank=layout.whole_number(distributed(header).get("rank")),
        start_ns=min(times, default=None),
        end_ns=max(times, default=None),
        taken=layout.time_in_name(path),
        steps=(steps[0], steps[-1]) if steps else (),
        job_size=layout.whole_number(distributed(header).get("world_size")),
        platform=_platform(header, events),
        roles=("trace",),
        stands_alone=True,
    )
    devices = _devices(events, _world_size(header) > 1)
    if len(devices) > 1:
        return [replace(source, device=device, chip=_chip(header, device), shared=True) for device in devices]
    device = devices[0] if devices else None
    rank = rank_in_name(path) if source.recorded_rank is None else source.recorded_rank
    form = f"kineto {sorted(tables)}" if probe.is_small else ""
    return [replace(source, device=device, chip=_chip(header, device), recorded_rank=rank, form=form)]


def distributed(header: dict[str, Any]) -> dict[str, Any]:
    return layout.json_object(header.get("distributedInfo"))


def _world_size(header: dict[str, Any]) -> int:
    return layout.whole_number(distributed(header).get("world_size")) or 1


def _category(event: Event) -> str:
    return str(event.get("cat")).lower()


def _is_ascends(event: Event) -> bool:
    args = args_of(event)
    is_device_lane = event["ph"] == "M" and args.get("name") == "Ascend Hardware"
    return is_device_lane or "Task Type" in args or _category(event) in ("async_npu", "hosttodevice")


def _tables(events: list[Event]) -> frozenset[str]:
    tables: set[str] = set()
    kinds = {(_category(event), str(event.get("name"))) for event in events}
    for category, name in kinds:
        tables.update(table for among, its in TABLES_BY_CATEGORY.items() if category in among for table in its)
        if category in categories.KERNELS and gpu_names.COLLECTIVE_KERNEL.match(name):
            tables |= {"comm_op", "comm_group"}
        elif category in categories.OPS and name.startswith("ProfilerStep#"):
            tables.add("step")
        elif category in categories.ANNOTATIONS:
            tables.add("mstx")
        elif name == "[memory]":
            tables |= {"memory", "allocation"}
    if any("Call stack" in args_of(event) for event in events):
        tables.add("stack_frame")
    return frozenset(tables)


def _devices(events: list[Event], is_one_of_many: bool) -> list[int]:
    """Those that ran kernels. A rank of a distributed job often touches a GPU that is another rank's."""
    for wanted in (categories.KERNELS, categories.WORK):
        work = (event for event in events if _category(event) in wanted)
        counts = Counter(layout.whole_number(args_of(event).get("device", event.get("pid"))) for event in work)
        known = {device: count for device, count in counts.items() if device is not None}
        if known:
            return main_devices(known) if is_one_of_many else sorted(known)
    return []


def _properties(header: dict[str, Any]) -> list[dict[str, Any]]:
    listed = header.get("deviceProperties")
    return [layout.json_object(entry) for entry in listed] if isinstance(listed, list) else []


def _chip(header: dict[str, Any], device: int | None) -> str | None:
    listed = _properties(header)
    own = [entry for entry in listed if entry.get("id") == device]
    name = (own or listed or [{}])[0].get("name")
    return name[:80] if isinstance(name, str) and name and name.isprintable() else None


def _platform(header: dict[str, Any], events: list[Event]) -> str:
    calls = (str(event.get("name")) for event in events if _category(event) in categories.CALLS)
    has_rocm_version = any(key.startswith(("hip_", "roctracer_", "rocprofiler")) for key in header)
    is_amd = (_chip(header, None) or "").startswith("AMD")
    return "rocm" if has_rocm_version or is_amd or any(call.startswith("hip") for call in calls) else "cuda"
