"""The text export of Ascend's profilers: CSV files, Chrome traces and summaries."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from profnb.formats.ascend_text import captures, header
from profnb.formats.protocol import Format, Reader, Workspace
from profnb.formats.source import Problem, Source


class AscendText(Format):
    name = "text"
    suffixes = (".csv", ".tsv", ".txt", ".json")

    def sources_in(self, files: Sequence[Path], problems: list[Problem]) -> list[Source]:
        return [source for members in captures.among(files) for source in header.describe(members, problems)]

    def sources_of(self, file: Path, problems: list[Problem]) -> list[Source] | None:
        return [source for members in captures.of_file(file) for source in header.describe(members, problems)]

    def reader(self, sources: dict[int, Source], workspace: Workspace) -> Reader:
        from profnb.formats.ascend_text.reader import TextReader  # opening a profile need not load DuckDB

        return TextReader(sources, workspace)


FORMAT = AscendText()
