"""Where an output may go."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from profnb.errors import ProfnbError
from profnb.store import Store

NEVER_REPLACED = {".ipynb": "a notebook", ".db": "a database"}


def checked(path: str | os.PathLike[str], profiles: Iterable[Store | None] = ()) -> Path:
    """The path of a file to write, refused before any work if writing would fail or destroy an input."""
    target = Path(path).expanduser()
    if target.is_dir() or not target.parent.is_dir():
        problem = "it is a folder" if target.is_dir() else "its folder does not exist"
        raise ProfnbError(f"{target} cannot be written: {problem}. Choose another path.")
    if target.exists():
        if not target.is_file():
            raise ProfnbError(f"{target} is not a regular file. Choose another path.")
        if kind := NEVER_REPLACED.get(target.suffix.lower()):
            raise ProfnbError(f"{target} is {kind}, which would be lost. Choose another path.")
        sources = [source for p in profiles if p for capture in p.registry.captures for source in capture]
        if any(file.exists() and target.samefile(file) for source in sources for file in source.files):
            raise ProfnbError(f"{target} is part of the capture, which would be lost. Choose another path.")
    return target
