"""Which text files belong to one capture, from their names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from profnb.formats import layout, text_files
from profnb.formats.ascend_text import side_files

#: For each role, its files. The slices of one export are a series.
Members = dict[str, list[Path]]

SLICE = re.compile(r"_slice_(\d+)")
#: msprof of 2023 writes NAME_DEVICE_MODEL_ITERATION, a file for each iteration.
ITERATION = re.compile(r"(?<=\d)_(\d{1,10})_(\d{1,9})(?=[._])")
ROLES = {
    "kernels": re.compile(r"(?:kernel_details|op_summary)(.*)\.[ct]sv"),
    "trace": re.compile(r"(?:trace_view|msprof(?!_tx))(.*)\.json"),
}
#: torch_npu also exports a trace under the name that PyTorch gives those of GPUs.
LONE_TRACE = re.compile(r".*\.trace\.json")
TIME_TAG = re.compile(r"(_20\d{12,15})?")


def _series(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Files by their name without the numbers of a slice or iteration, in the order of those.

    A gzipped copy beside its original is passed over.
    """
    present = set(paths)
    found = defaultdict(list)
    for path in present:
        if path.suffix == ".gz" and path.with_suffix("") in present:
            continue
        name = path.name.removesuffix(".gz")
        numbers: list[int] = []
        for pattern in (ITERATION, SLICE) if path.parent.name in layout.OLD_OUTPUT_FOLDERS else (SLICE,):
            if part := pattern.search(name):
                numbers += map(int, part.groups())
                name = name[: part.start()] + name[part.end() :]
        found[name].append((numbers, path))
    return {name: [path for _, path in sorted(numbered)] for name, numbered in found.items()}


def among(files: Sequence[Path]) -> list[Members]:
    """Pair each list of kernels among one folder's files with the trace of the same export."""
    is_output = files[0].parent.name in layout.OUTPUT_FOLDERS
    tagged: dict[str, dict[str, list[Path]]] = {role: {} for role in ROLES}
    beside: Members = {}
    lone = []
    for name, paths in sorted(_series(files).items()):
        name = name.lower()
        matches = [(role, match[1]) for role, pattern in ROLES.items() if (match := pattern.fullmatch(name))]
        is_known = matches or name in side_files.TABLES or LONE_TRACE.fullmatch(name)
        if not is_known or not all(map(Path.is_file, paths)):
            continue
        if name in side_files.TABLES:
            beside[name] = paths[:1]
        elif LONE_TRACE.fullmatch(name):
            lone.append({"trace": paths})
        else:
            ((role, tag),) = matches
            tagged[role].setdefault(tag, paths)

    tags = sorted({tag for series in tagged.values() for tag in series})
    if is_output or all(map(TIME_TAG.fullmatch, tags)) or max(map(len, tagged.values())) <= 1:
        # Exporting again adds files with a later time. The profiler's own name beats a copy's.
        captures = [{role: series.get("") or series[max(series)] for role, series in tagged.items() if series}]
    else:
        captures = [{role: series[tag] for role, series in tagged.items() if tag in series} for tag in tags]
    if len(captures) == 1 and (captures[0] or is_output or side_files.OPS in beside):
        captures[0] |= beside
    return [members for members in captures + lone if members]


def of_file(path: Path) -> list[Members]:
    """One file, known by its content, with its other slices. A file of totals stands for its whole export."""
    name = path.name.lower().removesuffix(".gz")
    if name in side_files.MEMORY_FILES:
        return [{name: [path]}]
    is_totals = re.match(r"(op|api)_statistic|operator_details|l2_cache|task_time", name)
    if name in side_files.SUMMARY_FILES or (is_totals and path.parent.name in layout.OUTPUT_FOLDERS):
        return among(list(path.parent.iterdir())) or [{"kernels": [path]}]
    has_parts = SLICE.search(path.name) or path.parent.name in layout.OLD_OUTPUT_FOLDERS
    series = _series(path.parent.iterdir() if has_parts else [])
    paths = next((paths for paths in series.values() if path in paths), [path])
    is_json = ".json" in name or re.match(rb"\W{0,9}[\[{]", text_files.look(path, ends_only=True).windows[0])
    return [{"trace" if is_json else "kernels": paths}]
