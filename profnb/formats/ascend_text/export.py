"""The files of text exports, each copied to Parquet when it is first needed."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from profnb.formats.ascend_text import columns, listed, side_files
from profnb.formats.ascend_text.columns import Columns
from profnb.formats.ascend_text.lanes import AscendTrace
from profnb.formats.ascend_text.listed import KernelLists
from profnb.formats.ascend_text.sheet import Sheet
from profnb.formats.chrome import trace
from profnb.formats.staging import Staging, once


class Export(Staging):
    @once
    def has_trace(self) -> bool:
        return self.has(trace.ROLE)

    @once
    def has_list(self) -> bool:
        return self.has(listed.ROLE)

    def has(self, role: str) -> bool:
        return role in self.first.roles

    @once
    def trace(self) -> AscendTrace:
        return AscendTrace(self)

    @once
    def op_excerpt(self) -> AscendTrace:
        """The trace's communication ops, and the names of its lanes and threads."""
        return AscendTrace(self, "ops", only=(b'"hcom_', b'_name"'))

    @once
    def lists(self) -> KernelLists:
        return KernelLists(self)

    def side_file(self, role: str) -> str:
        """The columns of the file's layout as text, with numbers in their plain spelling."""

        def write(draft: Path) -> None:
            layout = side_files.LAYOUTS[role]
            sheets = (
                [Sheet.open(path, layout, ends_only=True) for path in source.paths(role)]
                for source in self.sources.values()
            )
            columns.write(sheets, partial(_side_rows, role=role), self.workspace, draft)

        return self.rows_of(self.copy(role, write))


def _side_rows(cells: Columns, role: str) -> str:
    label = cells.text if role == side_files.ALLOCATIONS else cells.word
    named = [f'{(label if name == "name" else cells.number)(name)} AS "{name}"' for name in cells.sheet.layout.titles]
    return f"SELECT member, line, {', '.join(named)} FROM cells WHERE NOT ragged AND {cells.is_data()}"
