"""The SQLite export of NVIDIA's Nsight Systems: `nsys export --type sqlite`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from profnb.errors import ProfnbError
from profnb.formats.nsight.header import read_sources
from profnb.formats.nsight.reader import NsightReader
from profnb.formats.protocol import Format, Reader, Workspace
from profnb.formats.source import Problem, Source
from profnb.formats.sqlite.files import is_sqlite

EXPORT_SUFFIXES = (".sqlite", ".sqlite3")
REPORT_SUFFIXES = (".nsys-rep", ".qdrep")


class Nsight(Format):
    name = "nsight"
    suffixes = (*EXPORT_SUFFIXES, *REPORT_SUFFIXES)
    is_sqlite = True

    def sources_in(self, files: Sequence[Path], problems: list[Problem]) -> list[Source]:
        exported = {file.stem for file in files if file.suffix.lower() in EXPORT_SUFFIXES}
        sources: list[Source] = []
        for file in files:
            if file.suffix.lower() in EXPORT_SUFFIXES or file.stem not in exported:
                try:
                    sources += self.sources_of(file, problems) or []
                except ProfnbError as error:
                    problems.append(Problem(file, str(error)))
        return sources

    def sources_of(self, file: Path, problems: list[Problem]) -> list[Source] | None:
        if file.suffix.lower() in REPORT_SUFFIXES:
            raise ProfnbError(
                f"{file} is a report of Nsight Systems, which only that program reads. "
                "Run `nsys export --type sqlite REPORT`, and open the .sqlite file."
            )
        return read_sources(file) if is_sqlite(file) else None

    def reader(self, sources: dict[int, Source], workspace: Workspace) -> Reader:
        ((rank, source),) = sources.items()
        return NsightReader(rank, source, workspace)


FORMAT = Nsight()
