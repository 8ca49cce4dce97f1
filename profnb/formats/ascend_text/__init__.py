"""The text export (CSV files and Chrome traces), and PyTorch traces from GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from profnb.formats.ascend_text import header
from profnb.formats.ascend_text.reader import TextReader
from profnb.formats.protocol import Format, Reader, Workspace
from profnb.formats.source import Problem, Source


class AscendText(Format):
    name = "text"
    suffixes = (".csv", ".tsv", ".txt", ".json")

    def sources_in(self, files: Sequence[Path], problems: list[Problem]) -> list[Source]:
        present = [file for file in files if file.is_file()]
        sources = header.sources_in(present, problems) if present else []
        return [replace(source, stands_alone="kineto" in source.roles) for source in sources]

    def sources_of(self, file: Path, problems: list[Problem]) -> list[Source] | None:
        return header.sources_of(file, problems)

    def reader(self, sources: dict[int, Source], workspace: Workspace) -> Reader:
        (source,) = sources.values()
        return TextReader(source, workspace)


FORMAT = AscendText()
