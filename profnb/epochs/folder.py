"""A folder on any file system that fsspec has a driver for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

import fsspec

from profnb.epochs.errors import Refused
from profnb.errors import ProfnbError

_URL_PASSWORD = re.compile(r"(://[^/:@]*):(?!\d+/)(.*)@")
_SECRET_OPTION = re.compile("pass|secret|token|key|credential|connection_string", re.IGNORECASE)


class Entry(NamedTuple):
    name: str
    is_file: bool
    size: int
    mtime_ns: int | None
    ctime_ns: int | None = None  # local files only; unlike mtime, no copying tool can set it


def without_password(url: str) -> str:
    return _URL_PASSWORD.sub(r"\1:***@", url)


def is_local(url: str) -> bool:
    return "://" not in url and not url.startswith("file:")


class Folder:
    """A local path or an fsspec URL. It connects on first use, and never shows a password.

    Args:
        url: the path or URL.
        options: the driver's storage options.
        address: where `url` really is, if that differs from how it is written.
    """

    def __init__(self, url: str | os.PathLike, options: Mapping[str, Any] | None = None, *, address: str = "") -> None:
        written = os.fspath(url)
        address = address or written
        self._local = is_local(address)
        self._address = os.path.abspath(os.path.expanduser(address)) if self._local else address
        self._options = dict(options or {})
        self._secrets = [value for key, value in self._options.items() if _SECRET_OPTION.search(key)]
        if password := _URL_PASSWORD.search(written):
            self._secrets += [password[2], unquote(password[2])]
        self.name = without_password(written)
        moved = self._local and os.path.abspath(written) != self._address
        self.url = self._address if moved else self.name

    def __repr__(self) -> str:
        return f"Folder({self.url!r})"

    def same_as(self, other: Folder) -> bool:
        if self._local and other._local:
            return os.path.realpath(self._address) == os.path.realpath(other._address)
        return self._address.rstrip("/") == other._address.rstrip("/")

    def join(self, inside: str) -> str:
        """The path of something in the folder, fit to show."""
        return self.url + inside if self.url.endswith("/") else f"{self.url}/{inside}"

    @cached_property
    def _driver(self) -> tuple[Any, str]:
        return fsspec.core.url_to_fs(self._address, **self._options)

    @contextmanager
    def access(self, inside: str) -> Iterator[tuple[Any, str]]:
        """The file system and its path for `inside`. Any failure becomes a ProfnbError that names the path."""
        try:
            fs, base = self._driver
            yield fs, f"{base.rstrip('/')}/{inside}"
        except Exception as error:
            raise self._failure(inside, error) from None

    def _failure(self, inside: str, error: Exception) -> ProfnbError:
        cause = str(error) if isinstance(error, ProfnbError) else f"{type(error).__name__}: {error}"
        if not self._local and "_driver" not in vars(self):
            cause += ". Check that the fsspec driver for this file system is installed and set up"
        for secret in self._secrets:
            if secret and isinstance(secret, str):
                cause = cause.replace(secret, "***")
        return (Refused if isinstance(error, Refused) else ProfnbError)(f"{self.join(inside)}: {cause}")

    def entries(self, inside: str) -> list[Entry] | None:
        """What a directory holds now, sorted by name, or None if it does not exist."""
        if self._local:
            return self._scan(inside, lambda found: sorted(map(_local_entry, found)))
        with self.access(inside.rstrip("/")) as (fs, path):
            fs.invalidate_cache(path)
            try:
                infos = fs.ls(path, detail=True)
            except (FileNotFoundError, NotADirectoryError):
                return None
            return sorted(_remote_entry(fs, info) for info in infos if _is_child(info, path))

    def directory_mtime_ns(self, inside: str) -> int | None:
        """When a name was last added to a directory or removed, if that is known."""
        if not self._local:
            return None
        with self.access(inside) as (_, path):
            return os.stat(path).st_mtime_ns

    def directories(self, inside: str) -> list[str]:
        """Names of the directories in a directory."""
        if self._local:
            return self._scan(inside, lambda found: [entry.name for entry in found if entry.is_dir()]) or []
        return [entry.name for entry in self.entries(inside) or () if not entry.is_file]

    def _scan(self, inside: str, collect: Callable[[Iterator[os.DirEntry]], list]) -> list | None:
        """Several times faster than fsspec's listing, which counts when a survey lists thousands of directories."""
        path: Any = f"{self._address}/{inside}"
        try:
            if os.scandir in os.supports_fd:  # spares each entry's stat a walk along the path
                path = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            with os.scandir(path) as found:
                return collect(found)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise self._failure(inside, error) from None
        finally:
            if isinstance(path, int):
                os.close(path)

    @property
    def listing_threads(self) -> int:
        """How many listings are worth running at once."""
        return 1 if self._local else 16


def _local_entry(found: os.DirEntry) -> Entry:
    try:
        stat = found.stat()
    except FileNotFoundError:  # a broken link stays in the listing, so that its epoch fails instead of shrinking
        return Entry(found.name, True, 0, None)
    return Entry(found.name, found.is_file(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def _is_child(info: Mapping[str, Any], path: str) -> bool:
    return info["name"].strip("/") != path.strip("/")  # object stores list a directory's own marker


def _remote_entry(fs: Any, info: Mapping[str, Any]) -> Entry:
    name = info["name"].rstrip("/").rpartition("/")[2]
    if info["type"] == "link":  # SFTP lists the link itself, and `info` follows it
        info = fs.info(info["name"])
    return Entry(name, info["type"] == "file", info.get("size") or 0, _remote_mtime_ns(info))


def _remote_mtime_ns(info: Mapping[str, Any]) -> int | None:
    if "modificationTime" in info:  # WebHDFS, in milliseconds
        return info["modificationTime"] * 10**6
    for key in ("mtime", "LastModified", "last_modified", "created"):
        stamp = info.get(key)
        if isinstance(stamp, datetime):
            stamp = stamp.timestamp()
        if isinstance(stamp, int | float):
            return int(stamp * 1e9)
    return None
