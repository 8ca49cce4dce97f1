"""The reader for each kind of source."""

from __future__ import annotations

from profnb.formats.ascend_db.attached import AttachedDb
from profnb.formats.ascend_db.packed import PackedDbs
from profnb.formats.ascend_text.reader import TextReader
from profnb.formats.protocol import Reader, Workspace
from profnb.formats.source import Source


def open_reader(sources: dict[int, Source], workspace: Workspace) -> Reader:
    """`sources` is by rank. If there are several, they have one `form`."""
    if len(sources) > 1:
        return PackedDbs(sources, workspace)
    ((rank, source),) = sources.items()
    return AttachedDb(rank, source, workspace) if source.format == "db" else TextReader(source, workspace)


def is_sqlite(source: Source) -> bool:
    return source.format == "db"
