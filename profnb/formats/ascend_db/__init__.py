"""The SQLite export of Ascend's profilers."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from profnb.errors import ProfnbError
from profnb.formats.ascend_db import files
from profnb.formats.ascend_db.attached import AttachedDb
from profnb.formats.ascend_db.header import read_sources
from profnb.formats.ascend_db.packed import PackedDbs
from profnb.formats.protocol import Format, Reader, Workspace
from profnb.formats.source import Problem, Source

NO_CAPTURES = {"analysis.db", "cluster_analysis.db", "mindstudio_insight_data.db", "Thumbs.db"}


class AscendDb(Format):
    name = "db"
    suffixes = (".db", ".sqlite")
    is_sqlite = True

    def sources_in(self, files: Sequence[Path], problems: list[Problem]) -> list[Source]:
        sources = []
        for path in files:
            if path.suffix.lower() in self.suffixes and path.name not in NO_CAPTURES:
                try:
                    sources += read_sources(path)
                except ProfnbError as error:
                    problems.append(Problem(path, str(error)))
        return sources

    def sources_of(self, file: Path, problems: list[Problem]) -> list[Source] | None:
        if file.suffix.lower() not in self.suffixes and not files.is_sqlite(file):
            return None
        if sources := read_sources(file):
            return sources
        raise ProfnbError(
            f"{file} is not a rank database: it has no tasks or API calls. "
            "Open its folder, or the ascend_*_profiler*.db or msprof_*.db in it."
        )

    def reader(self, sources: dict[int, Source], workspace: Workspace) -> Reader:
        if len(sources) > 1:
            return PackedDbs(sources, workspace)
        ((rank, source),) = sources.items()
        return AttachedDb(rank, source, workspace)

    def metadata(self, source: Source) -> dict[str, Any]:
        noted = super().metadata(source)
        with suppress(OSError, sqlite3.Error), files.peek(source.path) as db:
            noted.update(db.execute("SELECT name, value FROM META_DATA"))
        return noted


FORMAT = AscendDb()
