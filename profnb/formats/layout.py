"""What folder names and the JSON files beside a capture say about it."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from profnb.formats.source import Source

OUTPUT_FOLDERS = ("ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output")
OLD_OUTPUT_FOLDERS = ("summary", "timeline")  # msprof's, in each device's folder
METADATA_FILE = "profiler_metadata.json"
DEVICE_FOLDER = re.compile(r"device_(\d{1,4})")
RANK_FOLDER = re.compile(r".*_ascend_(pt|ms)|PROF_.*")
LONG_RANK_LIST = re.compile(rb'("global_ranks": *)(\[\s*\d[^]]{200,}\])')
RANK_IN_NAME = re.compile(r"(?:ascend_\w+_profiler|msmonitor_\d+_\d+|profiler_info)_(\d+)\.(?:db|json)")


def _export_root(file: Path) -> Path:
    if device_of_folder(file) is not None:
        return file.parents[2]
    return file.parent.parent if file.parent.name in OUTPUT_FOLDERS else file.parent


def rank_folder(file: Path) -> Path:
    """The outermost folder that holds this rank's capture alone; for a loose file, the file."""
    folder = _export_root(file)
    if folder.name.startswith("PROF_") and is_framework_folder(folder.parent):
        return folder.parent
    if folder != file.parent or RANK_FOLDER.fullmatch(folder.name):
        return folder
    return folder if file.name.startswith("msprof_") and (folder / "host").is_dir() else file


def place(file: Path) -> Path:
    """The rank folder or, for a loose file, the folder that it lies in."""
    folder = rank_folder(file)
    return file.parent if folder == file else folder


def is_frameworks(file: Path) -> bool:
    """Whether the framework exported the file, rather than msprof."""
    return file.parent.name == OUTPUT_FOLDERS[0]


def is_framework_folder(folder: Path) -> bool:
    return folder.name.endswith(("_ascend_pt", "_ascend_ms")) or (folder / OUTPUT_FOLDERS[0]).is_dir()


def time_in_name(*paths: Path) -> str:
    """The first time stamp in these names, padded so that stamps compare as text."""
    match = re.search(r"_(20\d{12,15})(?!\d)", " ".join(path.name for path in paths))
    return match[1].ljust(17, "0") if match else ""


def _parsed(text: bytes) -> Any:
    """Each of thousands of ranks lists all the others, so a long `global_ranks` stays text until it is needed."""
    return json.loads(LONG_RANK_LIST.sub(lambda found: found[1] + json.dumps(found[2].decode()).encode(), text))


def read_json(path: Path | None) -> dict[str, Any]:
    """An optional side file; a broken one counts as absent."""
    try:
        content = _parsed(path.read_bytes()) if path else {}
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def json_object(value: Any) -> dict[str, Any]:
    """A JSON object, which the database holds as text. Anything else counts as absent."""
    try:
        value = _parsed(value.encode(errors="surrogatepass")) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _names_in(folder: Path) -> list[str]:
    """Much quicker than `glob`, which tells with thousands of ranks."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def info_file(folder: Path) -> Path | None:
    names = [name for name in _names_in(folder) if name.startswith("profiler_info") and name.endswith(".json")]
    return folder / min(names) if names else None


def device_info(file: Path, device: int | None) -> dict[str, Any]:
    """msprof's `info.json.<device>`. A framework keeps msprof's folder inside its own."""
    root = _export_root(file)
    roots = [root / name for name in _names_in(root) if name.startswith("PROF_")] if is_frameworks(file) else [root]
    found = []
    for root in roots:
        numbers = [match[1] for match in map(DEVICE_FOLDER.fullmatch, _names_in(root)) if match]
        found += [root / f"device_{n}" / f"info.json.{n}" for n in numbers if device in (None, int(n))]
    return read_json(found[0]) if len(found) == 1 else {}


def whole_number(value: object) -> int | None:
    """A rank or device id; None for -1 and for anything that is no number."""
    return int(str(value)) if re.fullmatch(r"[0-9]{1,9}", str(value)) else None


def identified(source: Source, rank: int | None) -> Source:
    """The source with the rank that its file records or else its surroundings tell, and with msprof's host id."""
    if rank is not None and source.host_id:
        return replace(source, recorded_rank=rank)
    beside = device_info(source.path, source.device)
    hints: list[object] = [rank]
    if not source.shared:
        info = info_file(source.folder)
        named = [RANK_IN_NAME.fullmatch(path.name) for path in (source.path, info) if path]
        hints += [match[1] for match in named if match]
        noted = read_json(info)
        hints += [noted.get("rank_id"), _section(noted, "ms_profiler_info").get("rank_id")]
    found = next((n for n in map(whole_number, [*hints, beside.get("rank_id")]) if n is not None), None)
    host_id = source.host_id or beside.get("hostUid")
    return replace(source, recorded_rank=found, host_id=str(host_id) if host_id else None)


def whole_exports(paths: Sequence[Path]) -> list[Path]:
    """Several files of one export folder are one capture, so the folder stands for them."""
    named = Counter(path.parent for path in set(paths) if path.parent.name in OUTPUT_FOLDERS and path.is_file())
    return list(dict.fromkeys(path.parent if named[path.parent] > 1 and path.is_file() else path for path in paths))


def device_of_folder(file: Path) -> int | None:
    match = DEVICE_FOLDER.fullmatch(file.parent.parent.name) if file.parent.name in OLD_OUTPUT_FOLDERS else None
    return int(match[1]) if match else None


def host_in_name(folder: Path) -> str | None:
    match = re.fullmatch(r"(.+)_\d+_20\d{12,15}_ascend_(?:pt|ms)", folder.name)
    return match[1] if match else None


def _section(content: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        content = inner if isinstance(inner := content.get(key), dict) else {}
    return content


def profiler_options(folder: Path) -> dict[str, Any]:
    """The options that the profiler ran with, by their names without a leading underscore."""
    info = read_json(info_file(folder))
    sections = (
        info,
        _section(info, "profiler_parameters"),  # MindSpore's
        _section(info, "config", "common_config"),
        _section(info, "config", "experimental_config"),
    )
    return {name.lstrip("_"): value for section in sections for name, value in section.items()}


def profiler_level(folder: Path) -> str | None:
    level = profiler_options(folder).get("profiler_level")
    return level if isinstance(level, str) else None


def session(folder: Path) -> tuple[int, int] | None:
    """When the profiler started and stopped. It notes its start on the monotonic clock only."""
    info = read_json(info_file(folder))
    noted = _section(info, "start_info") | _section(info, "end_info")
    times = [noted.get(name) for name in ("collectionTimeEnd", "MonotonicTimeEnd", "start_monotonic")]
    if len(exact := [time for time in times if isinstance(time, int) and 0 < time < 2**63]) < 3:
        return None
    return exact[0] - exact[1] + exact[2], exact[0]


def communicator_hash(name: str) -> int:
    """HCCL's number for a communicator. Its last three digits are in the names of its ops."""
    high = low = 0
    for character in name:
        high, low = (high * 29 + ord(character)) % 2**32, (low * 131 + ord(character)) % 2**32
    return high << 32 | low


def communicators(folder: Path) -> dict[str, str]:
    """The communicators in `profiler_metadata.json`, by the three digits that tell them apart."""
    names = list(filter(str.isprintable, _section(read_json(folder / METADATA_FILE), "parallel_group_info")))
    tags = [f"{communicator_hash(name) % 1000:03}" for name in names]
    return {tag: name for tag, name in zip(tags, names, strict=True) if tags.count(tag) == 1}
