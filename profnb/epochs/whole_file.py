"""A small file that is only ever replaced whole, so that a crash leaves either its old or its new content.

Appending is not portable. gcsfs overwrites the file instead, adlfs can extend only an append blob, ossfs only an
appendable object, and s3fs uploads the file again. Where it works, a crash can tear the last line.
"""

from __future__ import annotations

import os
import posixpath
import shutil
from contextlib import suppress
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from profnb.epochs.folder import Folder
from profnb.errors import ProfnbError

#: On these an upload appears whole or not at all, and a rename is only a copy.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss"}


def read_whole(folder: Folder, name: str) -> bytes | None:
    """None if there is no such file."""
    with folder.access(name) as (fs, path):
        content = _read(fs, path)
        return _read(fs, _set_aside(path)) if content is None else content


def replace_whole(folder: Folder, name: str, content: bytes) -> None:
    with folder.access(name) as (fs, path):
        protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
        if protocols & _OBJECT_STORES:
            fs.pipe_file(path, content)
            return
        fs.makedirs(posixpath.dirname(path), exist_ok=True)
        if isinstance(fs, LocalFileSystem):
            _replace_local(os.path.realpath(path), content)
        else:
            _replace_by_renaming(fs, path, content)


def _replace_local(path: str, content: bytes) -> None:
    draft = _draft(path)
    with open(draft, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    with suppress(OSError):  # there is no old file, or the mount has no modes
        shutil.copymode(path, draft)
    os.replace(draft, path)


def _replace_by_renaming(fs: Any, path: str, content: bytes) -> None:
    """HDFS does not rename onto a file that exists, and the WebHDFS driver does not report a rename that failed."""
    draft, old = _draft(path), _set_aside(path)
    fs.pipe_file(draft, content)
    if _read(fs, draft) != content:
        raise ProfnbError(f"{draft} could not be written in full")
    if _read(fs, path) is not None:
        _remove(fs, old)
        fs.mv(path, old)
    fs.mv(draft, path)
    if _read(fs, path) != content:
        raise ProfnbError(f"{draft} could not be renamed to it")
    _remove(fs, old)


def _read(fs: Any, path: str) -> bytes | None:
    fs.invalidate_cache(path)
    try:
        return fs.cat_file(path)
    except FileNotFoundError:
        return None


def _remove(fs: Any, path: str) -> None:
    if fs.exists(path):
        fs.rm_file(path)


def _draft(path: str) -> str:
    return f"{path}.profnb-new"


def _set_aside(path: str) -> str:
    return f"{path}.profnb-old"
