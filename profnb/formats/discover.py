"""Finding the captures under a path."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from profnb.errors import ProfnbError
from profnb.formats import layout
from profnb.formats.known import FORMATS, format_of
from profnb.formats.protocol import Format
from profnb.formats.source import Problem, Source, stamp
from profnb.model import summaries

SUFFIXES = sorted({suffix for known in FORMATS for suffix in known.suffixes})
EVER_READ = re.compile("|".join(map(re.escape, SUFFIXES)), re.IGNORECASE)  # also with -wal, .gz or a number after it
SUMMARIES = {table.name for table in summaries.TABLES}
MAX_UNNAMED = 5000  # files that are tried by their content
ARCHIVE = re.compile(r"\.(zip|tar|tgz|rar|7z|tar\.\w+)$", re.IGNORECASE)
SKIPPED_FOLDERS = re.compile(r"sqlite|cluster_analysis_output|FRAMEWORK|__MACOSX|\..+")
HOW_TO_PARSE = (
    "On a machine with CANN, run `torch_npu.profiler.profiler.analyse(FOLDER, export_type='db')` "
    "or `msprof --export=on --type=db --output=FOLDER`."
)


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


class Listing:
    """The folders under a root, each with the names of its subfolders and files. It follows links."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.problems: list[Problem] = []
        self.folders: list[tuple[str, list[str], list[str]]] = []
        seen = set()
        for folder, subfolders, names in os.walk(root, followlinks=True, onerror=self._unreadable):
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in seen:
                subfolders.clear()
                continue
            seen.add((status.st_dev, status.st_ino))
            subfolders[:] = sorted(name for name in subfolders if not SKIPPED_FOLDERS.fullmatch(name))
            self.folders.append((folder, subfolders, sorted(name for name in names if not name.startswith("."))))

    def _unreadable(self, error: OSError) -> None:
        self.problems.append(Problem(Path(error.filename), f"{error.filename} cannot be listed ({error.strerror})."))

    def signature(self) -> object:
        """Changes with anything that `search` looks at."""
        read = (f"{folder}/{name}" for folder, _, names in self.folders for name in names if EVER_READ.search(name))
        return self.folders, self.problems, stamp(read)


def discover(path: Path) -> Found:
    """The sources at or under a path, and the ranks there that cannot be read."""
    if not path.exists():
        raise ProfnbError(f"{path} does not exist. Give a profile's file, rank folder or run folder.")
    return search(Listing(path)) if path.is_dir() else _not_empty(_named_file(path), path)


def _not_empty(found: Found, path: Path) -> Found:
    if not found.sources and not found.problems:
        raise ProfnbError(
            f"{path} holds no Ascend profile. Give the folder that the profiler wrote: it has *_ascend_pt, "
            "*_ascend_ms or PROF_* folders, or .db, kernel_details.csv, op_summary_*.csv or trace files from them."
        )
    return found


def _named_file(path: Path) -> Found:
    if not path.is_file():
        raise ProfnbError(f"{path} is not a regular file. Give a profile's file, rank folder or run folder.")
    if ARCHIVE.search(path.name):
        raise ProfnbError(f"{path} is an archive. Unpack it, and open the folder.")
    found = Found()
    found.sources = _sources_of(path, found.problems)
    if found.sources and all(map(_is_only_summed, found.sources)) and layout.is_frameworks(path):
        return search(Listing(path.parent))  # the profiler's sums stand for the export that they are part of
    return found


def _is_only_summed(source: Source) -> bool:
    return not source.tables & {"kernel", "task", "host_op"} and bool(source.tables & SUMMARIES)


def _sources_of(file: Path, problems: list[Problem]) -> list[Source]:
    for known in FORMATS:
        sources = known.sources_of(file, problems)
        if sources is not None:
            return sources
    return []


def search(listing: Listing) -> Found:
    found = Found(problems=list(listing.problems))
    rank_folders: set[Path] = set()
    candidates: dict[Path, list[Path]] = defaultdict(list)
    for location, subfolders, names in listing.folders:
        folder = Path(location)
        if layout.RANK_FOLDER.fullmatch(folder.name) or layout.OUTPUT_FOLDERS[0] in subfolders:
            rank_folders.add(folder)
        export = folder.parent if folder.name in layout.OLD_OUTPUT_FOLDERS else folder
        candidates[export] += [folder / name for name in names if EVER_READ.search(name)]
    for known in FORMATS:
        _add_by_name(known, candidates, found)
    found.sources += _by_content(_renamed(listing.root, candidates, found, rank_folders), found.problems)
    found.sources = _most_complete(_once_each(found.sources))
    found.problems += _empty_folders(rank_folders, found)
    return _not_empty(found, listing.root)


def _has_suffix(file: Path, suffixes: Sequence[str]) -> bool:
    return file.name.lower().removesuffix(".gz").endswith(tuple(suffixes))


def _add_by_name(known: Format, candidates: dict[Path, list[Path]], found: Found) -> None:
    """Offer a format the files that the formats before it left."""
    taken = {source.path for source in found.sources} | {problem.path for problem in found.problems}
    taken.update(file for source in found.sources if source.stands_alone for file in source.files)
    complete = {source.folder for source in found.sources if source.is_complete}
    for export, files in candidates.items():
        offered = [file for file in files if _has_suffix(file, known.suffixes) and file not in taken]
        if offered and export not in complete and not (complete and layout.place(offered[0]) in complete):
            found.sources += known.sources_in(offered, found.problems)


def _renamed(root: Path, candidates: dict[Path, list[Path]], found: Found, rank_folders: set[Path]) -> list[Path]:
    """The files that may be renamed captures: none if the root is itself a run, else those of its other subfolders."""
    depth = len(root.parts)
    known = [*rank_folders, *(source.folder for source in found.sources), *(problem.path for problem in found.problems)]
    if any(len(path.parts) <= depth + 1 for path in known):
        return []
    explained = {path.parts[depth] for path in known}
    files = (file for files in candidates.values() for file in files if _has_suffix(file, SUFFIXES))
    return [file for file in files if not known or (file.parent != root and file.parts[depth] not in explained)]


def _by_content(files: list[Path], problems: list[Problem]) -> list[Source]:
    """Renamed captures. Other files of these types are no fault."""
    sources = []
    for file in filter(Path.is_file, files[:MAX_UNNAMED]):
        noticed: list[Problem] = []
        with suppress(ProfnbError):
            if its := _sources_of(file, noticed):
                sources += its
                problems += noticed
    return sources


def _once_each(sources: list[Source]) -> list[Source]:
    """A source of several files may be found through each. The find that has most files is kept."""
    fullest: dict[tuple[object, ...], Source] = {}
    for source in sources:
        key = source.path, source.process, source.device
        if key not in fullest or len(source.files) > len(fullest[key].files):
            fullest[key] = source
    return list(fullest.values())


def _most_complete(sources: list[Source]) -> list[Source]:
    """Of the ways in which a capture was exported (database or text, the framework's or msprof's), keep one."""

    def export(source: Source) -> tuple[str, bool]:
        return source.format, layout.is_frameworks(source.path)

    def worth(source: Source) -> tuple[int, ...]:
        holds = [table in source.tables for table in ("kernel", "step", "host_op")]
        return *holds, -FORMATS.index(format_of(source)), layout.is_frameworks(source.path)

    if len(set(map(export, sources))) < 2:
        return sources
    places = {source.path: layout.place(source.path) for source in sources if not source.stands_alone}
    best = {places[s.path]: export(s) for s in sorted(sources, key=worth) if s.path in places}
    return [s for s in sources if s.path not in places or best[places[s.path]] == export(s)]


def _empty_folders(rank_folders: set[Path], found: Found) -> list[Problem]:
    """The rank folders that gave neither a source nor a problem."""
    paths = [source.path for source in found.sources] + [problem.path for problem in found.problems]
    explained = {path.parts[:depth] for path in paths for depth in range(len(path.parts))}
    empty = [folder for folder in rank_folders if folder.parts not in explained and folder.parent not in rank_folders]
    return [Problem(folder, _why_empty(folder)) for folder in sorted(empty)]


def _why_empty(folder: Path) -> str:
    if any(any((folder / name).glob("*")) for name in layout.OUTPUT_FOLDERS):
        return f"{folder} holds no database, list of kernels or trace. Copy the rest of the export into it."
    return f"{folder} is a raw capture that was never parsed. {HOW_TO_PARSE}"
