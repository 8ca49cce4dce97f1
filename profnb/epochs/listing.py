"""Which files of a slice's directory are data, and whether the slice is complete."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from profnb.epochs.compression import DECOMPRESSORS, suffix_of
from profnb.epochs.folder import Entry, Folder
from profnb.errors import ProfnbError

SUBFOLDER_RULES = ("auto", "read", "ignore")
DEEPEST_SUBFOLDER = 8

_HIDDEN = (".", "_")  # as in Hadoop: _SUCCESS, _temporary/, .part-0.crc
_COMPANION_SUFFIXES = (".crc", ".md5", ".sha1", ".sha256", ".bak")
_TEMPORARY_NAME = re.compile(
    r"""
      \.(.+)\.[A-Za-z0-9]{5,6}                  # rsync
    | \.(.+)\.inprogress\..+                    # Flink
    | (.+)\.[0-9a-z]{8}\.partial                # rclone
    | (.+)_\.gstmp                              # gsutil
    | \.?(.+)\.(?:_COPYING_|tmp|temp|part|partial|filepart|inprogress|crdownload)
    """,
    re.VERBOSE,
)


class DataFile(NamedTuple):
    root: Folder
    directory: str
    name: str  # with its subfolder, if it is in one
    size: int
    mtime_ns: int | None
    ctime_ns: int | None
    position: int  # in its directory's sorted listing

    @property
    def inside(self) -> str:
        """The path from the root."""
        return f"{self.directory.rstrip('/')}/{self.name}"

    @property
    def path(self) -> str:
        return self.root.join(self.inside)


class Listing(NamedTuple):
    """A slice's directory as it is now. A directory that does not exist has no listing."""

    root: Folder
    directory: str
    done: Entry | None
    files: list[Entry]
    copying: list[Entry]  # temporary files whose data file has not appeared yet
    without_prefix: int

    @property
    def is_complete(self) -> bool:
        return self.done is not None and not self.copying

    def path_of(self, name: str) -> str:
        return self.root.join(f"{self.directory.rstrip('/')}/{name}")

    def data_files(self) -> list[DataFile]:
        return [
            DataFile(self.root, self.directory, file.name, file.size, file.mtime_ns, file.ctime_ns, position)
            for position, file in enumerate(self.files)
        ]


class FileRules(NamedTuple):
    """What a source says about the files in its slices."""

    done_file: str
    prefix: str
    subfolders: str

    def list_slice(self, root: Folder, directory: str) -> Listing | None:
        """Raises a ProfnbError if the slice is done and it is not clear which of its files are the data."""
        entries = root.entries(directory)
        if entries is None:
            return None
        done = next((entry for entry in entries if entry.name == self.done_file), None)
        found = list(self._files_under(root, directory.rstrip("/"), "", entries))
        names = {entry.name for entry in found}
        files, copying, without_prefix = [], [], 0
        for entry in found:
            subfolder, slash, name = entry.name.rpartition("/")
            if "." in name and (temporary := _TEMPORARY_NAME.fullmatch(name)):
                target = next(filter(None, temporary.groups()))
                if self._is_data_name(target) and subfolder + slash + target not in names:
                    copying.append(entry)
            elif _is_companion(entry.name, names):
                continue
            elif self._is_data_name(name):
                files.append(entry)
            elif name != self.done_file and not name.startswith(_HIDDEN):
                without_prefix += 1
        listing = Listing(root, directory, done, files, copying, without_prefix)
        if listing.is_complete:
            self._refuse_ambiguous(listing)
        return listing

    def _is_data_name(self, name: str) -> bool:
        if name == self.done_file:
            return False
        return name.startswith(self.prefix) if self.prefix else not name.startswith(_HIDDEN)

    def _files_under(self, root: Folder, directory: str, subfolder: str, entries: list[Entry]) -> Iterator[Entry]:
        """The files among `entries` and in their folders, named from the slice's directory."""
        for entry in entries:
            if entry.is_file:
                yield entry._replace(name=subfolder + entry.name) if subfolder else entry
            elif self.subfolders != "ignore" and entry.name != self.done_file and not _is_hidden_folder(entry.name):
                inner = f"{subfolder}{entry.name}/"
                if inner.count("/") > DEEPEST_SUBFOLDER:
                    raise ProfnbError(
                        f"{root.join(directory)}/{inner} is over {DEEPEST_SUBFOLDER} folders deep. "
                        "If a link leads in a circle, remove it."
                    )
                yield from self._files_under(root, directory, inner, root.entries(f"{directory}/{inner}") or [])

    def _refuse_ambiguous(self, listing: Listing) -> None:
        names = {file.name for file in listing.files}
        nested = [file.name for file in listing.files if "/" in file.name]
        if self.subfolders == "auto" and 0 < len(nested) < len(names):
            raise ProfnbError(
                f"{listing.path_of(nested[0])} is in a subfolder of a slice that also has files of its own, so it "
                "may be data or a copy. Set the source's `subfolders` to 'read' or 'ignore'."
            )
        for file in listing.files:
            stem = file.name.rpartition(".")[0]
            if stem in names and suffix_of(file.name) in DECOMPRESSORS:
                raise ProfnbError(
                    f"{listing.path_of(stem)} is also there as {file.name}, so its records would come twice. "
                    "Remove or rename one of them."
                )


def _is_hidden_folder(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)  # _day=5 is a partition


def _is_companion(name: str, names: set[str]) -> bool:
    """Whether the file is the checksum or the backup of another."""
    if name.endswith("~"):
        return name[:-1] in names
    return name.endswith(_COMPANION_SUFFIXES) and name.rpartition(".")[0] in names
