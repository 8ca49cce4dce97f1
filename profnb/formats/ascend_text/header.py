"""Which text files make up a capture, and who and what it holds, from a look into each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from profnb.errors import ProfnbError
from profnb.formats import layout
from profnb.formats import text_files as files
from profnb.formats.ascend_text import kernel_list, side_files
from profnb.formats.ascend_text.sheet import Sheet
from profnb.formats.chrome.probe import TraceProbe
from profnb.formats.source import Problem, Source, stamp
from profnb.formats.text_numbers import LATEST_NS

T = TypeVar("T")
#: For each role, its files. The slices of one export are a series.
Members = dict[str, list[Path]]

SUFFIX = re.compile(r"\.(csv|tsv|txt|json)(\.gz)?$", re.IGNORECASE)
SLICE = re.compile(r"_slice_(\d+)")
ROLES = {
    "kernels": re.compile(r"(?:kernel_details|op_summary)(.*)\.[ct]sv(?:\.gz)?"),
    "trace": re.compile(r"(?:trace_view|msprof(?!_tx))(.*)\.json(?:\.gz)?"),
    "kineto": re.compile(r"(.*)\.pt\.trace\.json(?:\.gz)?"),
}
OTHER_RUN_NS = 600 * 10**9  # a list and a trace that lie so far apart are two captures
GROUPS_FILE = "communication.json"
#: The tables that a large trace fills only if one of these options is on.
SWITCHES = {
    "mstx": ("msprof_tx", "mstx"),
    "step": ("schedule",),
    "host_event": ("gc_detect_threshold",),
    "stack_frame": ("with_stack", "with_modules"),
}


def _series(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Files by their name without a slice number. A gzipped copy beside its original is passed over."""
    paths = set(paths)
    found = defaultdict(list)
    for path in sorted(paths, key=lambda path: (int(part[1]) if (part := SLICE.search(path.name)) else 0, path)):
        if not (path.suffix == ".gz" and path.with_suffix("") in paths):
            found[SLICE.sub("", path.name).removesuffix(".gz")].append(path)
    return found


def _captures(present: list[Path]) -> list[Members]:
    """Pair each list of kernels with the trace of the same export."""
    folder = present[0].parent
    named: dict[str, dict[str, list[Path]]] = {role: {} for role in ROLES}
    for series, paths in sorted(_series(present).items()):
        for role in ("kineto", "kernels", "trace"):
            if match := ROLES[role].fullmatch(series.lower()):
                named[role].setdefault(match[1], paths)
                break
    kineto = [{"trace": paths} for paths in named.pop("kineto").values()]
    tags = sorted({tag for series in named.values() for tag in series})
    is_export = folder.name in layout.OUTPUT_FOLDERS or all(re.fullmatch(r"(_20\d{12,15})?", tag) for tag in tags)
    if is_export or max(map(len, named.values())) <= 1:
        # Exporting again adds files with a later time. The profiler's own name beats a copy's.
        captures = [{role: series.get("") or series[max(series)] for role, series in named.items() if series}]
    else:
        captures = [{role: series[tag] for role, series in named.items() if tag in series} for tag in tags]
    if len(captures) == 1 and (captures[0] or folder.name in layout.OUTPUT_FOLDERS):
        captures[0] |= {p.name.lower(): [p] for p in present if p.name.lower() in (*side_files.LAYOUTS, GROUPS_FILE)}
    return [members for members in captures + kineto if members]


def sources_in(present: list[Path], problems: list[Problem]) -> list[Source]:
    """The captures among a folder's files, known by their names."""
    return [source for members in _captures(present) for source in _describe(members, problems)]


def sources_of(path: Path, problems: list[Problem]) -> list[Source]:
    """One file, known by its content, with its other slices."""
    siblings = path.parent.iterdir() if SLICE.search(path.name) else []
    paths = next((paths for paths in _series(siblings).values() if path in paths), [path])
    is_json = ".json" in path.name.lower() or re.match(rb"\W{0,9}[\[{]", files.look(path).windows[0])
    role = path.name.lower() if path.name.lower() in side_files.MEMORY_FILES else "trace" if is_json else "kernels"
    return _describe({role: paths}, problems)


def _usable(paths: list[Path], read: Callable[[Path], T], problems: list[Problem]) -> dict[Path, T]:
    found = {}
    for path in paths:
        try:
            found[path] = read(path)
        except ProfnbError as error:
            problems.append(Problem(path, str(error)))
    return found


def _describe(members: Members, problems: list[Problem]) -> list[Source]:
    stamps = {path: stamp([path])[0] for paths in members.values() for path in paths}
    sheets = _usable(members.get("kernels", []), kernel_list.open_sheet, problems)
    traces = _usable(members.get("trace", []), TraceProbe, problems)
    beside = dict.fromkeys(members.get(GROUPS_FILE, []), GROUPS_FILE)
    for role, columns in side_files.LAYOUTS.items():
        beside |= dict.fromkeys(_usable(members.get(role, []), partial(Sheet.open, layout=columns), problems), role)
    for trace in traces.values():
        if trace.is_cut:
            reason = f"{trace.path} is cut off, so only the events before the cut are read. Copy or export it again."
            problems.append(Problem(trace.path, reason))
    parts = Parts(list(traces.values()), list(sheets.values()), beside)
    if parts.are_of_two_runs():
        apart = _sources(Parts(parts.traces, [], {}), stamps)
        sources = apart + _sources(Parts([], parts.sheets, beside), stamps, [source.device for source in apart])
    else:
        sources = _sources(parts, stamps)
    if not sources:
        reason = "holds no kernels and no host calls. Export the profile again."
        problems += [Problem(path, f"{path} {reason}") for path in (*traces, *sheets)]
    return sources


@dataclass
class Parts:
    """The readable files of one export."""

    traces: list[TraceProbe]
    sheets: list[Sheet]
    beside: dict[Path, str]

    @cached_property
    def roles(self) -> dict[Path, str]:
        kind = "kineto" if any(trace.is_kineto for trace in self.traces) else "trace"
        return {**{t.path: kind for t in self.traces}, **{s.path: "kernels" for s in self.sheets}, **self.beside}

    @cached_property
    def no_times(self) -> str:
        return next(filter(None, map(kernel_list.why_no_times, self.sheets)), "")

    @cached_property
    def traced_ns(self) -> list[int]:
        return [time for trace in self.traces for time in trace.times_ns()]

    @cached_property
    def listed_ns(self) -> list[int]:
        if self.no_times:
            return []
        starts = (start for sheet in self.sheets for start in kernel_list.starts_seen(sheet))
        return [int(start * 1000) for start in starts if 0 < start * 1000 < LATEST_NS]

    def are_of_two_runs(self) -> bool:
        listed, traced = self.listed_ns, self.traced_ns
        return bool(listed and traced) and max(min(listed) - max(traced), min(traced) - max(listed)) > OTHER_RUN_NS

    def tables(self, folder: Path) -> frozenset[str]:
        options = layout.profiler_options(folder) if self.traces else {}
        noted = {table: [options[name] for name in names if name in options] for table, names in SWITCHES.items()}
        off = {table for table, values in noted.items() if values and not any(values)}
        tables = {table for trace in self.traces for table in trace.tables(off)}
        tables.update(table for sheet in self.sheets for table in kernel_list.tables(sheet))
        tables.update(table for role in self.beside.values() for table in side_files.MEMORY_FILES.get(role, ()))
        return frozenset(tables | {"comm_group"} if "comm_op" in tables else tables)

    def devices(self) -> list[int]:
        listed = {device for sheet in self.sheets for device in kernel_list.devices(sheet)}
        return sorted(listed or {device for trace in self.traces for device in trace.devices()})


def _sources(parts: Parts, stamps: dict[Path, tuple[int, ...]], likely: Sequence[int | None] = ()) -> list[Source]:
    """One for each device. `likely` stands in where the files name none."""
    if not parts.roles:
        return []
    path = next(iter(parts.roles))
    folder = layout.rank_folder(path)
    if not (tables := parts.tables(folder)):
        return []
    metadata = folder / layout.METADATA_FILE
    start, end = _span(parts.traced_ns + parts.listed_ns, folder)
    trace_has_times = parts.no_times and any("task" in trace.tables() for trace in parts.traces)
    source = Source(
        path,
        "text",
        (*parts.roles, metadata),
        (*(stamps[file] for file in parts.roles), *stamp([metadata])),
        folder,
        tables,
        host=layout.host_in_name(folder),
        chip=parts.traces[0].chip if parts.traces else None,
        level=layout.profiler_level(folder),
        start_ns=start,
        end_ns=end,
        taken=layout.time_in_name(folder, path),
        no_times="" if trace_has_times else parts.no_times,
        roles=(*parts.roles.values(), "metadata"),
    )
    own = layout.device_of_folder(path)
    devices = [own] if own is not None else parts.devices() or likely[:1] or [None]
    rank = parts.traces[0].rank if parts.traces else None
    sources = [layout.identified(replace(source, device=d, shared=len(devices) > 1), rank) for d in devices]
    has_end = any(t.look.has_end for t in parts.traces) or any(s.look.has_end for s in parts.sheets)
    return [_by_name(one, has_end) if one.recorded_rank is None else one for one in sources]


def _by_name(source: Source, has_end: bool) -> Source:
    """Text records no rank, but people put it in names. Without one, too early an end would make ranks repeats."""
    names = f"{source.path.name} {layout.place(source.path).name}".lower()
    named = re.search(r"(?<![a-z0-9])rank[-_]?(\d{1,6})(?!\d)", names)
    if named and not source.shared:
        return replace(source, recorded_rank=int(named[1]))
    return source if has_end else replace(source, end_ns=None)


def _span(times: list[int], folder: Path) -> tuple[int | None, int | None]:
    """The session's start and end if the profiler noted them; else those of the times seen."""
    session = layout.session(folder)
    if session and times and session[0] <= min(times) <= session[1]:
        return session
    return min(times, default=None), max(times, default=None)
