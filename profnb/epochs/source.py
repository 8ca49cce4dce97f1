"""The settings of one source of data."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from profnb.epochs.abacus import AbacusTextDataParser, ArchiveDataParser
from profnb.epochs.errors import SettingError
from profnb.epochs.folder import Folder
from profnb.epochs.layout import Layout
from profnb.epochs.listing import SUBFOLDER_RULES, FileRules, Listing
from profnb.epochs.parsers import FunctionParser, LineDataParser, Parser
from profnb.epochs.schedule import YEAR, zone_seconds
from profnb.epochs.settings import choice, shown, text, warn, whole
from profnb.epochs.shuffle import SHARDINGS, GlobalShuffler, LocalShuffler

PathLike = str | os.PathLike | Folder
ParserLike = str | Parser | type[Parser] | Callable[[str], Any]
Converter = Callable[[bytes], bytes | str]

PARSERS: dict[str, type[Parser]] = {
    "LineDataParser": LineDataParser,
    "AbacusTextDataParser": AbacusTextDataParser,
    "ArchiveDataParser": ArchiveDataParser,
    "ArchiveDataParse": ArchiveDataParser,
}


class Source:
    """A producer that writes one directory, a slice, under each root every `slice_seconds`.

    Args:
        roots: one or more paths or fsspec URLs.
        path_format: strftime format of a slice's directory.
        done_file: the file whose presence marks a slice as complete.
        prefix: data files start with it.
        subfolders: "read" or "ignore" the files in a slice's subfolders. "auto" reads them if the slice has no data
            files of its own, and fails if it has both kinds.
        prefetch: how many epochs are kept in memory, the current one included.
        parser: a `Parser`, the name of a built-in one, or a function of a line that raises ValueError to skip it.
        shuffler: `LocalShuffler()`, `GlobalShuffler()`, or None for listing order.
        converter: a function from a file's bytes to its lines, as bytes or text. A .gz file is decompressed first.
        sharding: "directory" gives rank r files r, r+W, ... of each directory; "size" evens out an epoch's bytes.
        threads: files read at once.
        path_time_zone_seconds: the zone of directory names, if it is not the dataset's.
        storage_options: passed to the fsspec driver.
    """

    def __init__(
        self,
        roots: PathLike | Sequence[PathLike],
        slice_seconds: int,
        *,
        path_format: str = "%Y%m%d/%H%M",
        done_file: str = "_DONE",
        prefix: str = "",
        subfolders: str = "auto",
        prefetch: int = 2,
        parser: ParserLike = "LineDataParser",
        shuffler: LocalShuffler | GlobalShuffler | None = None,
        converter: Converter | None = None,
        sharding: str = "directory",
        threads: int = 6,
        path_time_zone_seconds: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.roots = _folders(roots, storage_options)
        self.slice_seconds = whole("slice_seconds", slice_seconds, 1, YEAR)
        self.path_format = path_format
        self.done_file = _file_name("done_file", text("done_file", done_file))
        self.prefix = _file_name("prefix", text("prefix", prefix, empty=True))
        self.subfolders = choice("subfolders", subfolders, SUBFOLDER_RULES)
        self.prefetch = whole("prefetch", prefetch, 1, 10_000)
        self.parser = _parser(parser)
        self.shuffler = shuffler
        self.converter = converter
        self.sharding = choice("sharding", sharding, SHARDINGS)
        self.threads = whole("threads", threads, 1, 1024)
        self.path_time_zone_seconds = (
            None if path_time_zone_seconds is None else zone_seconds("path_time_zone_seconds", path_time_zone_seconds)
        )
        self.unreadable = ""  # why records cannot be read, although folders can be surveyed
        if not isinstance(shuffler, LocalShuffler | GlobalShuffler | None):
            raise SettingError("shuffler", f"must be LocalShuffler(), GlobalShuffler() or None, not {shown(shuffler)}")
        if converter is not None and not callable(converter):
            raise SettingError("converter", "must be a Python function of bytes; profnb runs no commands")
        if self.layout(0).is_too_coarse():
            warn(
                f"The path format {path_format!r} (data_path_formater) names the same directory for several "
                f"{self.slice_seconds} s slices. It is read once, for the first of them."
            )

    def __repr__(self) -> str:
        return f"Source({[root.name for root in self.roots]}, {self.slice_seconds}, path_format={self.path_format!r})"

    def layout(self, dataset_zone_seconds: int) -> Layout:
        zone = dataset_zone_seconds if self.path_time_zone_seconds is None else self.path_time_zone_seconds
        return Layout(self.path_format, self.slice_seconds, zone)

    def list_slice(self, root: Folder, directory: str) -> Listing | None:
        """None if the directory does not exist."""
        return FileRules(self.done_file, self.prefix, self.subfolders).list_slice(root, directory)


def _folders(roots: Any, options: Mapping[str, Any] | None) -> list[Folder]:
    given = list(roots) if isinstance(roots, list | tuple) else [roots]
    if not given or not all(isinstance(root, PathLike) and root != "" for root in given):
        raise SettingError("roots", "must be a path or a list of paths")
    folders: list[Folder] = []
    for root in given:
        folder = root if isinstance(root, Folder) else Folder(root, options)
        if any(map(folder.same_as, folders)):
            warn(f"The root {folder.name} is listed twice. It is read once.")
        else:
            folders.append(folder)
    return folders


def _file_name(setting: str, name: str) -> str:
    if "/" in name:
        raise SettingError(setting, f"is matched against file names, so it cannot hold '/' as {shown(name)} does")
    return name


def _parser(parser: Any) -> Parser:
    if isinstance(parser, str):
        parser = PARSERS[choice("parser", parser, PARSERS)]
    if isinstance(parser, type) and issubclass(parser, Parser):
        parser = parser()
    if isinstance(parser, Parser):
        return parser
    if not callable(parser):
        raise SettingError("parser", f"must be a Parser, its name or a function of a line, not {shown(parser)}")
    return FunctionParser(parser)
