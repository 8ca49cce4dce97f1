"""What folder names and the JSON files beside a capture say about it."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

OUTPUT_FOLDERS = ("ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output")
RANK_FOLDER = re.compile(r".*_ascend_(pt|ms)|PROF_.*")
RANK_IN_NAME = re.compile(r"(?:ascend_\w+_profiler|msmonitor_\d+_\d+|profiler_info)_(\d+)\.(?:db|json)")


def rank_folder(file: Path) -> Path:
    """The outermost folder that holds this rank's capture alone; for a loose file, the file."""
    folder = file.parent.parent if file.parent.name in OUTPUT_FOLDERS else file.parent
    if folder.name.startswith("PROF_") and is_framework_folder(folder.parent):
        return folder.parent
    if folder != file.parent or RANK_FOLDER.fullmatch(folder.name):
        return folder
    return folder if file.name.startswith("msprof_") and (folder / "host").is_dir() else file


def is_framework_folder(folder: Path) -> bool:
    return folder.name.endswith(("_ascend_pt", "_ascend_ms")) or (folder / OUTPUT_FOLDERS[0]).is_dir()


def time_in_name(*paths: Path) -> str:
    """The first time stamp in these names, padded so that stamps compare as text."""
    match = re.search(r"_(20\d{12,15})(?!\d)", " ".join(path.name for path in paths))
    return match[1].ljust(17, "0") if match else ""


def read_json(path: Path | None) -> dict[str, Any]:
    """An optional side file; a broken one counts as absent."""
    try:
        content = json.loads(path.read_bytes()) if path else {}
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def info_file(folder: Path) -> Path | None:
    return next(folder.glob("profiler_info*.json"), None) if folder.is_dir() else None


def device_info(file: Path, device: int | None) -> dict[str, Any]:
    """msprof's `info.json.<device>`."""
    folder = file.parent.parent if file.parent.name in OUTPUT_FOLDERS else file.parent
    return read_json(folder / f"device_{device}" / f"info.json.{device}")


def whole_number(value: object) -> int | None:
    """A rank or device id; None for -1 and for anything that is no number."""
    return int(str(value)) if re.fullmatch(r"[0-9]{1,9}", str(value)) else None


def rank_from_layout(file: Path, folder: Path, device: int | None) -> int | None:
    info = info_file(folder)
    named = [RANK_IN_NAME.fullmatch(path.name) for path in (file, info) if path]
    hints = [*(m[1] for m in named if m), read_json(info).get("rank_id"), device_info(file, device).get("rank_id")]
    return next((rank for rank in map(whole_number, hints) if rank is not None), None)


def profiler_level(folder: Path) -> str | None:
    match = re.search(r'"_?profiler_level": "(\w+)"', json.dumps(read_json(info_file(folder))))
    return match[1] if match else None
