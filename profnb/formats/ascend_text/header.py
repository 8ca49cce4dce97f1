"""Who and what a text export holds, from a look into each of its files."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from profnb.errors import ProfnbError
from profnb.formats import chip, layout, text_files
from profnb.formats.ascend_text import kernel_list, side_files, trace_contents
from profnb.formats.ascend_text.captures import LONE_TRACE, Members
from profnb.formats.ascend_text.sheet import Sheet
from profnb.formats.chrome.probe import Event, TraceProbe
from profnb.formats.owners import main_devices, rank_in_name
from profnb.formats.source import Problem, Source, Stamp, stamp
from profnb.formats.text_numbers import LATEST_NS

T = TypeVar("T")
OTHER_RUN_NS = 600 * 10**9  # a list and a trace that lie so far apart are two captures
OP_START = re.compile(rb'"Start Timestamp\(us\)":\s*"?(\d{1,16})')


def describe(members: Members, problems: list[Problem]) -> list[Source]:
    """A source for each device, or two if the list and the trace are of different runs."""
    stamps = {path: stamp([path])[0] for paths in members.values() for path in paths}
    sheets = _usable(members.get("kernels", []), kernel_list.open_sheet, problems)
    traces = _usable(members.get("trace", []), TraceProbe, problems)
    beside = {paths[0]: role for role, paths in members.items() if role in side_files.TABLES}
    for path, role in list(beside.items()):
        if role in side_files.LAYOUTS:
            look = partial(Sheet.open, layout=side_files.LAYOUTS[role], ends_only=True)
            if not _usable([path], look, problems):
                del beside[path]
    problems += [problem for trace in traces for problem in trace.problems]
    parts = Parts(traces, sheets, beside)
    try:
        if parts.are_of_two_runs():
            traced = _sources(Parts(traces, [], {}), stamps)
            sources = traced + _sources(Parts([], sheets, beside), stamps, [source.device for source in traced])
        else:
            sources = _sources(parts, stamps)
    except ProfnbError as error:
        problems.append(Problem(parts.path, str(error)))
        return []
    if not sources:
        reason = "holds no kernels and no host calls. Export the profile again."
        paths = [trace.path for trace in traces] + [sheet.path for sheet in sheets]
        problems += [Problem(path, f"{path} {reason}") for path in paths]
    return sources


def _usable(paths: list[Path], read: Callable[[Path], T], problems: list[Problem]) -> list[T]:
    found = []
    for path in paths:
        try:
            found.append(read(path))
        except ProfnbError as error:
            problems.append(Problem(path, str(error)))
    return found


@dataclass
class Parts:
    """The readable files of one export."""

    traces: list[TraceProbe]
    sheets: list[Sheet]
    beside: dict[Path, str]

    @cached_property
    def roles(self) -> dict[Path, str]:
        """The file that the source is known by comes first."""
        beside = dict(sorted(self.beside.items(), key=lambda item: item[1] != side_files.OPS))
        return (
            {trace.path: "trace" for trace in self.traces} | {sheet.path: "kernels" for sheet in self.sheets} | beside
        )

    @cached_property
    def path(self) -> Path:
        return next(iter(self.roles))

    @cached_property
    def folder(self) -> Path:
        return layout.rank_folder(self.path)

    @cached_property
    def options(self) -> dict[str, Any]:
        return layout.profiler_options(self.folder)

    def _beside(self, role: str) -> Path | None:
        return next((path for path, its in self.beside.items() if its == role), None)

    @cached_property
    def no_times(self) -> str:
        return next(filter(None, map(kernel_list.why_no_times, self.sheets)), "")

    @cached_property
    def is_sampled(self) -> bool:
        """Whether opening looks beyond the ends of the trace. It need not, where other files tell as much."""
        if self.sheets and not self.no_times and "profiler_level" in self.options:
            return False
        is_described = self.sheets or layout.is_frameworks(self.path)
        return not is_described or all(trace.is_small for trace in self.traces)

    @cached_property
    def events(self) -> list[list[Event]]:
        return [trace.sample if self.is_sampled else trace.edge_events for trace in self.traces]

    @cached_property
    def seen_events(self) -> list[Event]:
        return [event for events in self.events for event in events]

    @cached_property
    def listed_ns(self) -> list[int]:
        if self.no_times:
            return []
        starts = (start for sheet in self.sheets for start in kernel_list.starts_seen(sheet))
        return [int(start * 1000) for start in starts if 0 < start * 1000 < LATEST_NS]

    @cached_property
    def traced_ns(self) -> list[int]:
        return [time for trace, events in zip(self.traces, self.events, strict=True) for time in trace.times_ns(events)]

    def summed_ns(self) -> list[int]:
        path = self._beside(side_files.OPS)
        windows = text_files.look(path, ends_only=True).windows if path else []
        starts = [int(start) * 1000 for window in windows for start in OP_START.findall(window)]
        return [start for start in starts if start < LATEST_NS]

    def are_of_two_runs(self) -> bool:
        if not self.traces or not self.listed_ns or not self.traced_ns:
            return False
        listed, traced = self.listed_ns, self.traced_ns
        return max(min(listed) - max(traced), min(traced) - max(listed)) > OTHER_RUN_NS

    @cached_property
    def traced_tables(self) -> set[str]:
        if not self.traces:
            return set()
        if self.is_sampled and all(trace.all_events is not None for trace in self.traces):
            return trace_contents.tables_in(self.seen_events)
        is_msprofs = self.path.name.startswith("msprof_")
        possible = trace_contents.tables_possible(self.options, is_msprofs=is_msprofs)
        if is_msprofs and self.is_sampled:  # the sample has any graph's iterations
            possible.discard("step")
        is_single_device = "config" in self.options and "rank_id" not in self.options  # by torch_npu's notes
        if is_single_device and self.sheets and not any("comm_op" in kernel_list.tables(s) for s in self.sheets):
            possible -= {"comm_op", "comm_task"}
        if self.options.get("profiler_level") == "Level0" and len(self.traces) == 1 and self.traces[0].is_small:
            possible -= trace_contents.tables_absent_at_level_0(self.path)
        return possible | trace_contents.tables_in(self.seen_events)

    def tables(self) -> frozenset[str]:
        tables = self.traced_tables.union(*map(kernel_list.tables, self.sheets))
        if not self.traces and not self.sheets and self.summed_ns():
            tables |= {"comm_op", "step"}
        for role in self.beside.values():
            if tables or role in side_files.MEMORY_FILES:  # totals alone have no times
                tables.update(side_files.TABLES[role])
        if "comm_op" in tables:
            tables.add("comm_group")
        return frozenset(tables)

    def devices(self) -> list[int]:
        of_one_rank = layout.is_frameworks(self.path)
        if listed := kernel_list.devices(self.sheets, of_one_rank=of_one_rank):
            return listed
        work = trace_contents.device_work(self.seen_events)
        if work:
            return main_devices(work) if of_one_rank else sorted(work)
        if path := self._beside(side_files.STEPS):
            with suppress(ProfnbError):
                cells = Sheet.open(path, side_files.LAYOUTS[side_files.STEPS]).seen("device")
                counts = Counter(device for device in map(layout.whole_number, cells) if device is not None)
                return [device for device, _ in counts.most_common(1)]
        return []

    def steps(self) -> tuple[int, ...]:
        """The lowest and highest step number, where both were surely seen."""
        numbers = []
        if all(sheet.is_plain and sheet.look.has_end for sheet in self.sheets):
            cells = (cell for sheet in self.sheets for cell in sheet.seen("step"))
            numbers = [number for number in map(layout.whole_number, cells) if number is not None]
        if self.is_sampled:
            numbers += [number for trace in self.traces for number in trace.step_numbers()]
        return (min(numbers), max(numbers)) if numbers else ()

    def lacking(self) -> tuple[str, ...]:
        """What a framework's text export always has, and this one has not."""
        if not layout.is_frameworks(self.path) or not self.options:
            return ()
        names = {"trace_view.json": self.traces, "kernel_details.csv": self.sheets}
        return tuple(name for name, read in names.items() if not read and not self.path.with_name(name).exists())

    def slow_tables(self) -> tuple[str, ...]:
        """Those of a large trace, if the list tells where and when each kernel ran."""
        places_kernels = all({"stream", "model_id"} <= sheet.places.keys() for sheet in self.sheets)
        if (
            self.sheets
            and places_kernels
            and not self.no_times
            and trace_contents.is_large(t.path for t in self.traces)
        ):
            return tuple(sorted(self.traced_tables - {"kernel", "comm_op", "step", "left_out"}))
        return ()

    def form(self, tables: frozenset[str]) -> str:
        """Equal for exports that one query can read."""
        if self.no_times or not all(sheet.is_plain for sheet in self.sheets):
            return ""
        if any(path.suffix == ".gz" for path in self.roles):  # their size says little
            return ""
        sheets = [(sheet.header, kernel_list.earliest(sheet)) for sheet in self.sheets]
        return f"text {sorted(tables)} {sorted(set(self.roles.values()))} {sheets}"


def _sources(parts: Parts, stamps: dict[Path, tuple[int, ...]], likely: Sequence[int | None] = ()) -> list[Source]:
    """One for each device. `likely` stands in where the files name none."""
    tables = parts.tables() if parts.roles else frozenset()
    if not tables:
        return []
    path, folder = parts.path, parts.folder
    metadata = folder / layout.METADATA_FILE
    stamped: Stamp = (*(stamps[file] for file in parts.roles), *stamp([metadata]))
    start, end = _span(parts.traced_ns + parts.listed_ns or parts.summed_ns(), folder)
    level = parts.options.get("profiler_level")
    source = Source(
        path,
        "text",
        files=(*parts.roles, metadata),
        stamp=stamped,
        folder=folder,
        tables=tables,
        host=layout.host_in_name(folder),
        level=level if isinstance(level, str) else None,
        start_ns=start,
        end_ns=end,
        taken=layout.time_in_name(folder, path),
        no_times="" if "task" in parts.traced_tables else parts.no_times,
        roles=(*parts.roles.values(), "metadata"),
        stands_alone=bool(LONE_TRACE.match(path.name)),
        steps=parts.steps(),
        lacking=parts.lacking(),
        slow_tables=parts.slow_tables(),
    )
    own = layout.device_of_folder(path)
    devices = [own] if own is not None else parts.devices() or likely[:1] or [None]
    return [_of_device(replace(source, device=device, shared=len(devices) > 1), parts) for device in devices]


def _of_device(source: Source, parts: Parts) -> Source:
    source = layout.identified(source, None)
    tables = source.tables | {"chip"} if chip.is_recorded(source) else source.tables
    source = replace(source, tables=tables, form="" if source.shared else parts.form(tables))
    if source.recorded_rank is not None:
        return source
    if not source.shared and (named := rank_in_name(source.path)) is not None:
        return replace(source, recorded_rank=named)
    # Too early an end would make ranks without numbers look like repeats of one rank.
    has_end = any(trace.has_end for trace in parts.traces) or any(sheet.look.has_end for sheet in parts.sheets)
    return source if has_end else replace(source, end_ns=None)


def _span(times: list[int], folder: Path) -> tuple[int | None, int | None]:
    """The session's start and end if the profiler noted them; else those of the times seen."""
    session = layout.session(folder)
    if session and times and session[0] <= min(times) <= session[1]:
        return session
    return min(times, default=None), max(times, default=None)
