"""Which text files make up a capture, and who and what it holds, from a look into each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from profnb.ascend import layout
from profnb.ascend.source import Problem, Source, stamp
from profnb.ascend.text import files, kernel_list, side_files
from profnb.ascend.text.glance import Glance
from profnb.ascend.text.sheet import Sheet
from profnb.errors import ProfnbError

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
        captures = [{role: s.get("") or s[max(s)] for role, s in named.items() if s}]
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
    traces = _usable(members.get("trace", []), Glance, problems)
    no_times = next(filter(None, map(kernel_list.why_no_times, sheets.values())), "")
    traced = [time for trace in traces.values() for time in trace.times_ns()]
    listed = [int(s * 1000) for sheet in sheets.values() for s in kernel_list.starts_seen(sheet) if s and not no_times]
    if traced and listed and max(min(listed) - max(traced), min(traced) - max(listed)) > OTHER_RUN_NS:
        rest = {
            role: list(sheets) if role == "kernels" else paths for role, paths in members.items() if role != "trace"
        }
        apart = _describe({"trace": list(traces)}, problems)
        device = apart[0].device if len(apart) == 1 else None
        return apart + [replace(s, device=device) if s.device is None else s for s in _describe(rest, problems)]
    is_kineto = any(trace.is_kineto for trace in traces.values())
    roles = dict.fromkeys(traces, "kineto" if is_kineto else "trace") | dict.fromkeys(sheets, "kernels")
    for role, columns in side_files.LAYOUTS.items():
        found = _usable(members.get(role, []), lambda path, c=columns: Sheet.open(path, c), problems)  # type: ignore[misc]
        roles |= dict.fromkeys(found, role)
    roles |= dict.fromkeys(members.get(GROUPS_FILE, []), GROUPS_FILE)
    for path, trace in traces.items():
        if trace.is_cut:
            reason = f"{path} is cut off, so only the events before the cut are read. Copy or export it again."
            problems.append(Problem(path, reason))
    if not roles:
        return []
    path = next(iter(roles))
    folder = layout.rank_folder(path)
    roles[metadata := folder / layout.METADATA_FILE] = "metadata"
    stamps[metadata] = stamp([metadata])[0]
    tables = _tables(list(sheets.values()), list(traces.values()), roles, folder)
    if not tables:
        if traces or sheets:
            problems.append(Problem(path, f"{path} holds no kernels and no host calls. Export the profile again."))
        return []
    start, end = _span(traced + listed, folder)
    first = next(iter(traces.values()), None)
    source = Source(
        path,
        "text",
        tuple(roles),
        tuple(stamps[file] for file in roles),
        folder,
        frozenset(tables),
        host=layout.host_in_name(folder),
        chip=first.chip if first else None,
        level=layout.profiler_level(folder),
        start_ns=start,
        end_ns=end,
        taken=layout.time_in_name(folder, path),
        no_times="" if traces and "task" in tables else no_times,
        roles=tuple(roles.values()),
    )
    own = layout.device_of_folder(path)
    devices = _devices(list(sheets.values()), list(traces.values())) if own is None else [own]
    rank = first.rank if first else None
    sources = [layout.identified(replace(source, device=d, shared=len(devices) > 1), rank) for d in devices]
    has_end = any(file.look.has_end for file in (*sheets.values(), *traces.values()))  # type: ignore[attr-defined]
    return [_by_name(one, has_end) if one.recorded_rank is None else one for one in sources]


def _by_name(source: Source, has_end: bool) -> Source:
    """Text records no rank, but people put it in names. Without one, too early an end would make ranks repeats."""
    place = source.path.parent if source.folder == source.path else source.folder
    named = re.search(r"(?<![a-z0-9])rank[-_]?(\d{1,6})(?!\d)", f"{source.path.name} {place.name}".lower())
    if named and not source.shared:
        return replace(source, recorded_rank=int(named[1]))
    return source if has_end else replace(source, end_ns=None)


def _tables(sheets: list[Sheet], traces: list[Glance], roles: dict[Path, str], folder: Path) -> set[str]:
    tables: set[str] = set()
    for trace in traces:
        tables |= trace.tables()
    if options := layout.profiler_options(folder):
        unsure = not all(trace.look.is_whole for trace in traces)
        tables -= {table for table, names in SWITCHES.items() if unsure and not any(map(options.get, names))}
    for sheet in sheets:
        tables |= kernel_list.tables(sheet)
    if "comm_op" in tables:
        tables.add("comm_group")
    return tables | {table for role in roles.values() for table in side_files.MEMORY_FILES.get(role, ())}


def _devices(sheets: list[Sheet], traces: list[Glance]) -> list[int | None]:
    listed = {device for sheet in sheets for device in kernel_list.devices(sheet)}
    return [*sorted(listed or {device for trace in traces for device in trace.devices()})] or [None]


def _span(times: list[int], folder: Path) -> tuple[int | None, int | None]:
    """The session's start and end if the profiler noted them; else those of the times seen."""
    times = [time for time in times if time < 2**63]
    session = layout.session(folder)
    if session and times and session[0] <= min(times) <= session[1]:
        return session
    return min(times, default=None), max(times, default=None)
