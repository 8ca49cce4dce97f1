"""The traces that PyTorch's profiler (Kineto) writes on NVIDIA and AMD GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from profnb.errors import ProfnbError
from profnb.formats.kineto import header
from profnb.formats.protocol import Format, Reader, Workspace
from profnb.formats.source import Problem, Source


class Kineto(Format):
    name = "kineto"
    suffixes = (".json",)

    def sources_in(self, files: Sequence[Path], problems: list[Problem]) -> list[Source]:
        sources = []
        for path in header.candidates(files):
            try:
                sources += header.read_sources(path, problems) or []
            except ProfnbError as error:
                if header.OWN_NAME.search(path.name):
                    problems.append(Problem(path, str(error)))
        return sources

    def sources_of(self, file: Path, problems: list[Problem]) -> list[Source] | None:
        return header.read_sources(file, problems)

    def reader(self, sources: dict[int, Source], workspace: Workspace) -> Reader:
        from profnb.formats.kineto.reader import KinetoReader  # opening a profile need not load DuckDB

        return KinetoReader(sources, workspace)

    def metadata(self, source: Source) -> dict[str, Any]:
        return {}


FORMAT = Kineto()
