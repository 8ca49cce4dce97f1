"""The one list of formats."""

from __future__ import annotations

from profnb.formats import ascend_db, ascend_text, kineto, nsight
from profnb.formats.protocol import Format, Reader, Workspace
from profnb.formats.source import Source

#: A file belongs to the first format that takes it. Of two exports that hold the same, the earlier format's is read.
FORMATS: list[Format] = [
    nsight.FORMAT,
    ascend_db.FORMAT,
    kineto.FORMAT,
    ascend_text.FORMAT,
]


def format_of(source: Source) -> Format:
    return next(known for known in FORMATS if known.name == source.format)


def open_reader(sources: dict[int, Source], workspace: Workspace) -> Reader:
    """`sources` is by rank. If there are several, they have one `form`."""
    return format_of(next(iter(sources.values()))).reader(sources, workspace)


def is_sqlite(source: Source) -> bool:
    return format_of(source).is_sqlite
