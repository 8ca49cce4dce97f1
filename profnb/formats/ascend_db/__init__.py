"""The SQLite export of Ascend's profilers."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from profnb.errors import ProfnbError
from profnb.formats.ascend_db import analysis, halves, header
from profnb.formats.ascend_db.reader import DbReader, SummaryReader
from profnb.formats.protocol import Format, Reader, Workspace
from profnb.formats.source import Problem, Source
from profnb.formats.sqlite.files import is_sqlite, peek

NO_RANK_DATABASES = {analysis.NAME, "cluster_analysis.db", "mindstudio_insight_data.db", "Thumbs.db"}
SUMMARIES_AS_TEXT = "communication.json"  # a text export, which holds all that `analysis.db` does


class AscendDb(Format):
    name = "db"
    suffixes = (".db", ".sqlite")
    is_sqlite = True
    reads_excerpts = True

    def sources_in(self, files: Sequence[Path], problems: list[Problem]) -> list[Source]:
        paths = [path for path in files if path.suffix.lower() in self.suffixes and path.name not in NO_RANK_DATABASES]
        if not paths and not files[0].with_name(SUMMARIES_AS_TEXT).exists():
            paths = [path for path in files if path.name == analysis.NAME]
        sources = []
        for path in paths:
            try:
                sources += _read_sources(path)
            except ProfnbError as error:
                problems.append(Problem(path, str(error)))
        return sources

    def sources_of(self, file: Path, problems: list[Problem]) -> list[Source] | None:
        if file.suffix.lower() not in self.suffixes and not is_sqlite(file):
            return None
        if sources := _read_sources(file):
            return sources
        raise ProfnbError(
            f"{file} is not a rank database: it has no tasks or API calls. "
            "Open its folder, or the ascend_*_profiler*.db or msprof_*.db in it."
        )

    def reader(self, sources: dict[int, Source], workspace: Workspace) -> Reader:
        rank, source = next(iter(sources.items()))
        if source.paths(analysis.ROLE) == [source.path]:
            return SummaryReader(rank, source, workspace)
        return DbReader(sources, workspace)

    def metadata(self, source: Source) -> dict[str, Any]:
        noted = super().metadata(source)
        for path in (source.path, *source.paths(halves.ROLE)):
            with suppress(OSError, sqlite3.Error), peek(path) as db:
                noted.update(db.execute("SELECT name, value FROM META_DATA"))
        return noted


def _read_sources(path: Path) -> list[Source]:
    return header.read_sources(path) or analysis.read_sources(path)


FORMAT = AscendDb()
