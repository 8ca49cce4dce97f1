"""The reader for each kind of source."""

from __future__ import annotations

from profnb.ascend.db.attached import AttachedDb
from profnb.ascend.db.packed import PackedDbs
from profnb.ascend.source import Reader, Source, Workspace
from profnb.ascend.text.reader import TextReader


def open_reader(sources: dict[int, Source], workspace: Workspace) -> Reader:
    """`sources` is by rank. If there are several, they have one `form`."""
    if len(sources) > 1:
        return PackedDbs(sources, workspace)
    ((rank, source),) = sources.items()
    return AttachedDb(rank, source, workspace) if source.format == "db" else TextReader(source, workspace)
