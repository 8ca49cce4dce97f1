"""Finding the captures under a path."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from profnb.errors import ProfnbError
from profnb.formats import layout
from profnb.formats.ascend_db.files import MAGIC
from profnb.formats.ascend_db.header import read_sources
from profnb.formats.ascend_text import files
from profnb.formats.ascend_text import header as text
from profnb.formats.source import Problem, Source, stamp

DB_SUFFIXES = (".db", ".sqlite")
EVER_READ = re.compile(r"\.(db|sqlite|csv|tsv|txt|json)", re.IGNORECASE)  # also with -wal, .gz or a number after it
MAX_UNNAMED = 5000  # files that are tried by their content
ARCHIVE = re.compile(r"\.(zip|tar|tgz|rar|7z|tar\.\w+)$", re.IGNORECASE)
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
    with files.opened(path, limit=None) as file:
        is_database = file.read(len(MAGIC)) == MAGIC or path.suffix.lower() in DB_SUFFIXES
    found.sources = read_sources(path) if is_database else text.sources_of(path, found.problems)
    if is_database and not found.sources:
        raise ProfnbError(
            f"{path} is not a rank database: it has no tasks or API calls. "
            "Open its folder, or the ascend_*_profiler*.db or msprof_*.db in it."
        )
    return found


def search(listing: Listing) -> Found:
    found = Found(problems=list(listing.problems))
    rank_folders: set[Path] = set()
    texts: dict[Path, list[Path]] = defaultdict(list)
    for location, subfolders, names in listing.folders:
        folder = Path(location)
        if layout.RANK_FOLDER.fullmatch(folder.name) or layout.OUTPUT_FOLDERS[0] in subfolders:
            rank_folders.add(folder)
        for name in names:
            if name.lower().endswith(DB_SUFFIXES) and name not in DERIVED_DBS:
                _add_database(folder / name, found)
            elif text.SUFFIX.search(name) and (folder / name).is_file():
                texts[folder.parent if folder.name in layout.OLD_OUTPUT_FOLDERS else folder].append(folder / name)
    # Looking into text costs more, and nothing beats a framework's database that has kernels.
    settled = {s.folder for s in found.sources if "kernel" in s.tables and _is_frameworks(s)}
    for folder, paths in texts.items():
        if folder not in settled and layout.place(paths[0]) not in settled:
            found.sources += text.sources_in(paths, found.problems)
    if not found.sources and not found.problems and not rank_folders:
        found.sources = _by_content([path for paths in texts.values() for path in paths], found.problems)
    found.sources = _most_complete(found.sources)
    paths = [source.path for source in found.sources] + [problem.path for problem in found.problems]
    explained = {path.parts[:depth] for path in paths for depth in range(len(path.parts))}
    for folder in sorted(folder for folder in rank_folders if folder.parts not in explained):
        if folder.parent not in rank_folders:
            found.problems.append(Problem(folder, _why_empty(folder)))
    return _not_empty(found, listing.root)


def _by_content(paths: list[Path], problems: list[Problem]) -> list[Source]:
    """Renamed lists of kernels and traces. Other files of these types are no fault."""
    sources = []
    for path in paths[:MAX_UNNAMED]:
        noticed: list[Problem] = []
        with suppress(ProfnbError):
            if its := text.sources_of(path, noticed):
                sources += its
                problems += noticed
    return sources


def _is_frameworks(source: Source) -> bool:
    return source.path.parent.name == layout.OUTPUT_FOLDERS[0]


def _most_complete(sources: list[Source]) -> list[Source]:
    """Of the forms in which a capture was exported (database or text, the framework's or msprof's), keep one."""

    def form(source: Source) -> tuple[str, bool]:
        return source.format, _is_frameworks(source)

    def worth(source: Source) -> tuple[bool, ...]:
        holds = (table in source.tables for table in ("kernel", "step", "host_op"))
        return *holds, source.format == "db", _is_frameworks(source)

    if len(set(map(form, sources))) < 2:
        return sources
    places = {source.path: layout.place(source.path) for source in sources if "kineto" not in source.roles}
    best = {places[s.path]: form(s) for s in sorted(sources, key=worth) if s.path in places}
    return [s for s in sources if s.path not in places or best[places[s.path]] == form(s)]


def _add_database(path: Path, found: Found) -> None:
    try:
        found.sources += read_sources(path)
    except ProfnbError as error:
        if path.name != "Thumbs.db":
            found.problems.append(Problem(path, str(error)))


def _why_empty(folder: Path) -> str:
    if (folder / layout.OUTPUT_FOLDERS[0] / "analysis.db").exists():
        return f"{folder} holds only analysis.db, a summary. Copy the rank's ascend_*_profiler*.db beside it."
    if any(any((folder / name).glob("*")) for name in layout.OUTPUT_FOLDERS):
        return f"{folder} holds no database, list of kernels or trace. Copy the rest of the export into it."
    return f"{folder} is a raw capture that was never parsed. {HOW_TO_PARSE}"
