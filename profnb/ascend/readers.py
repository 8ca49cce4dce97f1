"""The reader for each kind of source."""

from __future__ import annotations

from collections.abc import Callable

from profnb.ascend.db.reader import DbReader
from profnb.ascend.source import Reader, Source, Workspace
from profnb.ascend.text.reader import TextReader

READERS: dict[str, Callable[[Source, Workspace], Reader]] = {"db": DbReader, "text": TextReader}
