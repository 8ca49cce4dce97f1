"""Finding the captures under a path."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from profnb.ascend import layout
from profnb.ascend.db.header import read_sources
from profnb.ascend.source import Problem, Source
from profnb.errors import ProfnbError

RANK_DB = re.compile(r"(ascend_\w+_profiler|msprof_|msmonitor_).*\.db")
DERIVED_DBS = {"analysis.db", "cluster_analysis.db", "mindstudio_insight_data.db"}
SKIPPED_FOLDERS = re.compile(r"sqlite|cluster_analysis_output|FRAMEWORK|__MACOSX|\..+")
HOW_TO_PARSE = (
    "On a machine with CANN, run `torch_npu.profiler.profiler.analyse(FOLDER, export_type='db')` "
    "or `msprof --export=on --type=db --output=FOLDER`."
)


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def discover(path: Path) -> Found:
    """The sources at or under a path, and the ranks there that cannot be read."""
    if not path.exists():
        raise ProfnbError(f"{path} does not exist. Give a profile's file, rank folder or run folder.")
    found = _search(path) if path.is_dir() else Found(_named_file(path))
    if not found.sources and not found.problems:
        raise ProfnbError(
            f"{path} holds no Ascend profile. Give the folder that the profiler wrote: it has *_ascend_pt, "
            "*_ascend_ms or PROF_* folders, or .db files from them."
        )
    return found


def _named_file(path: Path) -> list[Source]:
    if not path.is_file():
        raise ProfnbError(f"{path} is not a regular file. Give a profile's file, rank folder or run folder.")
    sources = read_sources(path)
    if not sources:
        raise ProfnbError(
            f"{path} is not a rank database: it has no tasks or API calls. "
            "Open its folder, or the ascend_*_profiler*.db or msprof_*.db in it."
        )
    return sources


def _search(root: Path) -> Found:
    found = Found()
    rank_folders: dict[Path, list[str]] = {}
    for folder, subfolders, names in _walk(root, found):
        if layout.RANK_FOLDER.fullmatch(folder.name) or layout.OUTPUT_FOLDERS[0] in subfolders:
            rank_folders[folder] = subfolders
        for name in sorted(names):
            if name.lower().endswith((".db", ".sqlite")) and name not in DERIVED_DBS and not name.startswith("."):
                _add_database(folder / name, found)
    # msprof's own export inside a framework's folder repeats the framework's.
    exported = {s.folder for s in found.sources if s.path.parent.name == layout.OUTPUT_FOLDERS[0]}
    found.sources = [s for s in found.sources if not (s.folder in exported and s.path.parent.name.startswith("PROF_"))]
    paths = [source.path for source in found.sources] + [problem.path for problem in found.problems]
    explained = {parent for path in paths for parent in path.parents}
    for folder in rank_folders:
        if folder not in explained and folder.parent not in rank_folders:
            found.problems.append(Problem(folder, _why_empty(folder)))
    return found


def _walk(root: Path, found: Found) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Follows links, each real folder once."""

    def unreadable(error: OSError) -> None:
        found.problems.append(Problem(Path(error.filename), f"{error.filename} cannot be listed ({error.strerror})."))

    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=unreadable):
        status = os.stat(folder)
        if (status.st_dev, status.st_ino) in seen:
            subfolders.clear()
            continue
        seen.add((status.st_dev, status.st_ino))
        subfolders[:] = sorted(name for name in subfolders if not SKIPPED_FOLDERS.fullmatch(name))
        yield Path(folder), subfolders, names


def _add_database(path: Path, found: Found) -> None:
    try:
        found.sources += read_sources(path)
    except ProfnbError as error:
        if path.name != "Thumbs.db":
            found.problems.append(Problem(path, str(error)))


def _why_empty(folder: Path) -> str:
    if (folder / layout.OUTPUT_FOLDERS[0] / "analysis.db").exists():
        return f"{folder} holds only analysis.db, a summary. Copy the rank's ascend_*_profiler*.db beside it."
    return f"{folder} is a raw capture that was never parsed. {HOW_TO_PARSE}"
