"""Packages that workers pass each other through a shared folder."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import CodeType

from profnb.epochs import archive
from profnb.epochs.folder import Folder
from profnb.epochs.threads import Cancelled
from profnb.errors import ProfnbError

VERSION = 1


def converter_identity(converter: Callable | None) -> object:
    """Something that is the same in every worker, and differs after the converter's code was edited."""
    code = getattr(converter, "__code__", None)
    if code is None:
        return getattr(converter, "__qualname__", type(converter).__qualname__)
    return _code_identity(code)


def _code_identity(code: CodeType) -> list[object]:
    parts: list[object] = [code.co_code, code.co_names]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            parts.append(_code_identity(constant))
        elif isinstance(constant, frozenset):  # its order differs between processes
            parts.append(sorted(map(repr, constant)))
        else:
            parts.append(constant)
    return parts


class Exchange:
    """One epoch's packages, at `<stream>/to-<rank>/<epoch>-<content>/from-<rank>`.

    `content` is a digest of the files' names, sizes and times and of the converter, so a package that an earlier run
    made from other data is never looked at. A package appears by rename, and its receiver deletes it.
    """

    def __init__(self, folder: Folder, stream: str, epoch: int, content: str, rank: int) -> None:
        self._folder, self._stream, self._epoch, self._rank = folder, f"v{VERSION}-{stream}", epoch, rank
        self._batch = f"{epoch}-{content}"

    def _inbox(self, rank: int) -> str:
        return f"{self._stream}/to-{rank}"

    def send(self, rank: int, items: list[archive.Item]) -> None:
        with self._folder.access(f"{self._inbox(rank)}/{self._batch}") as (fs, directory):
            draft = f"{directory}/.{uuid.uuid4().hex}"
            with suppress(FileNotFoundError):  # the receiver gave up on it and cleared its inbox
                fs.makedirs(directory, exist_ok=True)
                fs.pipe_file(draft, archive.dump_items(items))
                fs.mv(draft, f"{directory}/from-{self._rank}")

    def receive(
        self, senders: Iterable[int], patience: float, cancel: threading.Event
    ) -> dict[int, list[archive.Item]]:
        """The packages that arrive within `patience` seconds, by sender."""
        directory = f"{self._inbox(self._rank)}/{self._batch}"
        awaited = {f"from-{rank}": rank for rank in senders}
        packages: dict[int, list[archive.Item]] = {}
        deadline, pause = time.monotonic() + patience, 0.005
        while True:
            for entry in self._folder.entries(directory) or ():
                if entry.name in awaited:
                    sender = awaited.pop(entry.name)
                    with suppress(ProfnbError), self._folder.access(f"{directory}/{entry.name}") as (fs, path):
                        packages[sender] = archive.load_items(fs.cat_file(path))  # a damaged one counts as absent
            if not awaited or time.monotonic() >= deadline:
                return packages
            if cancel.wait(pause):
                raise Cancelled
            pause = min(pause * 1.5, 0.5)

    def clear(self) -> None:
        """Deletes this worker's packages up to this epoch, late ones included."""
        inbox = self._inbox(self._rank)
        with suppress(ProfnbError):
            for batch in self._folder.directories(inbox):
                epoch = batch.partition("-")[0]
                if epoch.isdecimal() and int(epoch) <= self._epoch:
                    with self._folder.access(f"{inbox}/{batch}") as (fs, path):
                        fs.rm(path, recursive=True)
