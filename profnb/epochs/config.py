"""A PaddlePaddle feed config, turned into the arguments of `Dataset`. Nothing in it is ever executed."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from profnb.epochs.errors import SettingError
from profnb.epochs.folder import Folder, is_local
from profnb.epochs.safe_yaml import REPEATED
from profnb.epochs.schedule import Schedule
from profnb.epochs.settings import choice, shown, text, warn, whole
from profnb.epochs.shuffle import KEYS, GlobalShuffler, LocalShuffler
from profnb.epochs.source import PARSERS, Converter, ParserLike, Source
from profnb.errors import ProfnbError

# Each setting's name in Python, and its keys in a config with the feed trainer's spelling first.
_EPOCH_KEYS = {
    "epoch_class": ["epoch_class"],
    "model_root": ["model_root_path"],
    "epoch_seconds": ["train_time_interval"],
    "time_zone_seconds": ["time_zone_seconds"],
    "progress_file": ["donefile"],
    "checkpoint_seconds": ["checkpoint_time_interval"],
}
_UNUSED_NUMBERS = ("max_package_size", "shuffle_data_msg_type", "finish_msg_type", "buffer_size")
_SOURCE_KEYS = {
    "roots": ["root_path", "root_paths"],
    "slice_seconds": ["data_spit_interval", "data_split_interval"],
    "path_format": ["data_path_formater", "data_path_formatter", "data_path_format"],
    "prefetch": ["prefetch_num"],
    "prefix": ["filename_prefix"],
    "threads": ["max_concurrent_num"],
    "key": ["shuffle_key_func"],
    "exchange": ["shuffle_exchange_path"],
    **{key: [key] for key in ("done_file", "data_reader", "pipeline_cmd", "parser", "shuffler", "file_system")},
    **{key: [key] for key in ("sharding", "subfolders", "path_time_zone_seconds", *_UNUSED_NUMBERS)},
}
_REQUIRED = ("roots", "slice_seconds", "path_format", "done_file", "prefetch")
_OPTIONAL = ("prefix", "threads", "sharding", "subfolders", "path_time_zone_seconds")


def _squashed(key: object) -> str:
    return re.sub(r"[\s_-]", "", str(key)).lower()


class _Section:
    """A mapping of the config. Keys match in any letter case, with any separator between their words."""

    def __init__(self, values: Any, path: str, keys: Mapping[str, list[str]] | None = None) -> None:
        if not isinstance(values, Mapping):
            raise ProfnbError(f"{path or 'the config'} must be a mapping of keys to values")
        self._values, self.path, self._keys = values, path, keys or {}
        self._check_unknown_keys()

    def _spellings(self, setting: str) -> list[str]:
        return self._keys.get(setting, [setting])

    def _written(self, setting: str) -> list[str]:
        wanted = set(map(_squashed, self._spellings(setting)))
        return [key for key in self._values if _squashed(key) in wanted]

    def key(self, setting: str) -> str:
        return f"{self.path}.{(self._written(setting) or self._spellings(setting))[0]}".lstrip(".")

    def get(self, setting: str, default: Any = None) -> Any:
        values = [self._values[key] for key in self._written(setting)]
        if any(value is REPEATED or value != values[0] for value in values):
            keys = " and ".join(self._written(setting))
            raise ProfnbError(f"{self.key(setting)} is given twice with different values ({keys}). Keep one")
        return default if not values or values[0] is None else values[0]

    def require(self, setting: str) -> Any:
        if (value := self.get(setting)) is None:
            near = difflib.get_close_matches(self._spellings(setting)[0], map(str, self._unknown()), 1, 0.7)
            raise ProfnbError(f"{self.key(setting)} is missing" + (f". Is {near[0]!r} meant to be it?" if near else ""))
        return value

    def given(self, *settings: str) -> dict[str, Any]:
        return {setting: value for setting in settings if (value := self.get(setting)) is not None}

    def section(self, setting: str, keys: Mapping[str, list[str]] | None = None) -> _Section:
        return _Section(self.require(setting), self.key(setting), keys)

    def class_name(self, setting: str) -> str | None:
        """The value of `setting: {class: Name}`, or of `setting: Name`."""
        value = self.get(setting)
        if isinstance(value, Mapping):
            value = self.section(setting).require("class")
        return None if value is None else text(setting, value).strip()

    def _unknown(self) -> list[Any]:
        known = {_squashed(key) for spellings in self._keys.values() for key in spellings}
        return [key for key in self._values if _squashed(key) not in known]

    def _check_unknown_keys(self) -> None:
        """Other keys are ignored, but a slip in one of ours would silently change the data."""
        absent = {_squashed(keys[0]): keys[0] for setting, keys in self._keys.items() if not self._written(setting)}
        for key in self._unknown():
            for near in difflib.get_close_matches(_squashed(key), absent, 1, 0.75):
                message = f"{self.path}.{key} is not a key. Did you mean {absent[near]}?"
                if difflib.SequenceMatcher(None, _squashed(key), near).ratio() >= 0.87:
                    raise ProfnbError(message)
                warn(f"{message} It is ignored.")

    @contextmanager
    def naming_keys(self) -> Iterator[None]:
        try:
            yield
        except SettingError as error:
            raise ProfnbError(f"{self.key(error.setting)} {error.problem}") from None


class _Locator:
    """Finds the file system and the address of a path in the config."""

    def __init__(self, config: _Section, base: str, options: Mapping[str, Any] | None) -> None:
        io = config.section("io") if config.get("io") else None
        systems = io.section("file_systems") if io and io.get("file_systems") else None
        self._systems = {key: systems.section(key) for key in systems._values} if systems else {}
        self._base, self._options = base, dict(options or {})

    def folder(self, written: str, system: _Section | None = None) -> Folder:
        scheme = written.partition(":")[0] if ":" in written else ""
        fsspec_url = "://" in written and scheme != "hdfs"
        system = system or self._systems.get(scheme) or (None if fsspec_url else self._systems.get("default"))
        if system is not None:
            with system.naming_keys():
                kind = choice("class", system.require("class"), ["LocalFileSystem", "HadoopFileSystem"])
                if kind == "HadoopFileSystem":
                    return self._hadoop(written, system)
        if not is_local(written):
            return Folder(written, self._options)
        return Folder(written, address=os.path.join(self._base, os.path.expanduser(written)))

    def _hadoop(self, written: str, system: _Section) -> Folder:
        """Only the user of an `ugis` entry is kept: fsspec's HDFS driver takes no password."""
        rest = re.sub(r"^[A-Za-z][\w+.-]*:", "", written)
        host = rest[2:].partition("/")[0] if rest.startswith("//") else ""
        ugis = system.get("ugis")
        ugi = ugis.get(host, ugis.get("default")) if isinstance(ugis, Mapping) else None
        user = {"user": ugi.partition(",")[0].strip()} if isinstance(ugi, str) and "," in ugi else {}
        return Folder(written, user | self._options, address=f"hdfs:{rest if rest.startswith('//') else '//' + rest}")


def _roots(section: _Section, bases: list[str]) -> list[str]:
    value = section.require("roots")
    if isinstance(value, str):  # older files separate roots by spaces
        one_folder = any(os.path.isdir(os.path.join(base, value)) for base in bases)
        value = [value] if one_folder else value.split()
    with section.naming_keys():
        roots = value if isinstance(value, list | tuple) else [value]
        return [text("roots", os.fspath(root) if isinstance(root, os.PathLike) else root) for root in roots]


def _choose_base(roots: list[str], bases: list[str]) -> str:
    """The feed trainer reads relative paths from its working directory; people also write them from the config's."""
    relative = [root for root in roots if is_local(root) and not os.path.isabs(os.path.expanduser(root))]
    found = {os.path.realpath(b) for b in bases if any(os.path.isdir(os.path.join(b, root)) for root in relative)}
    if len(found) > 1:
        raise ProfnbError(f"its relative root_path exists under both {' and '.join(bases)}. Choose with base_dir=")
    return next((base for base in bases if os.path.realpath(base) in found), bases[0])


def _shuffler(section: _Section, locate: Callable[[str], Folder]) -> LocalShuffler | GlobalShuffler | None:
    if (name := section.class_name("shuffler")) is None:
        return None
    if isinstance(section.get("shuffler"), Mapping):
        for misplaced in section.section("shuffler").given("shuffle_key_func", "max_concurrent_num"):
            warn(f"{section.key('shuffler')}.{misplaced} is ignored: it belongs one level up, in {section.path}.")
    if choice("shuffler", name, ["LocalShuffler", "GlobalShuffler"]) == "LocalShuffler":
        return LocalShuffler()
    key, exchange = text("key", section.get("key", "RANDOM")), section.get("exchange")
    if key.upper() not in KEYS:
        warn(f"{section.key('key')} is {shown(key)}, not one of {', '.join(KEYS)}, so records go to random workers.")
        key = "RANDOM"
    return GlobalShuffler(key, None if exchange is None else locate(text("exchange", exchange)))


def _source(
    name: str,
    section: _Section,
    roots: list[str],
    locator: _Locator,
    parsers: Mapping[str, ParserLike],
    converter: Converter | None,
) -> Source:
    system = section.section("file_system") if section.get("file_system") else None
    with section.naming_keys():
        choice("data_reader", section.class_name("data_reader") or "LineDataReader", ["LineDataReader"])
        for setting, value in section.given(*_UNUSED_NUMBERS).items():
            whole(setting, value, 0, 2**62)
        class_name = section.class_name("parser") or "LineDataParser"
        parser = parsers.get(name) or parsers.get(class_name)
        if parser is None and class_name.lower() not in map(str.lower, PARSERS):
            raise SettingError(
                "parser",
                f"is {shown(class_name)}, not one of {', '.join(PARSERS)}. "
                f"For a parser of your own, pass parsers={{{shown(class_name)}: function}}",
            )
        settings = {setting: section.require(setting) for setting in _REQUIRED} | section.given(*_OPTIONAL)
        settings["roots"] = [locator.folder(root, system) for root in roots]
        shuffler = _shuffler(section, lambda path: locator.folder(path, system))
        source = Source(**settings, parser=parser or class_name, shuffler=shuffler, converter=converter)
    command = section.get("pipeline_cmd", "")
    if converter is None and not (isinstance(command, str) and command.strip() in ("", "cat")):
        source.unreadable = (
            f"{section.key('pipeline_cmd')} names a command, and profnb runs none from a config. "
            f"Pass a Python function of a file's bytes instead: converters={{{name!r}: function}}"
        )
    return source


def _schedule(epoch: _Section) -> Schedule:
    with epoch.naming_keys():
        timely, by_hour = "TimelyEpochAccessor", "HourlyEpochAccessor"
        hourly = choice("epoch_class", epoch.get("epoch_class", timely), [timely, by_hour]) == by_hour
        return Schedule(3600 if hourly else epoch.require("epoch_seconds"), epoch.get("time_zone_seconds", 0), hourly)


def dataset_arguments(
    values: Any,
    bases: list[str],
    parsers: Mapping[str, ParserLike],
    converters: Mapping[str, Converter],
    storage_options: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """The keyword arguments of `Dataset` that a config stands for. Relative paths start from one of `bases`."""
    config = _Section(values, "")
    epoch, listed = config.section("epoch", _EPOCH_KEYS), config.section("dataset").section("data_list")
    sections = {}
    for name, settings in listed._values.items():
        if settings is REPEATED:
            raise ProfnbError(f"{listed.path}.{name} is given twice. Give each source its own name")
        sections[str(name)] = _Section(settings, f"{listed.path}.{name}", _SOURCE_KEYS)
    if not sections:
        raise ProfnbError(f"{listed.path} names no source")
    if strays := [name for name in converters if name not in sections]:
        raise ProfnbError(f"converters= names {strays[0]!r}, but the sources are {', '.join(sections)}")
    for stray in set(parsers) - {*sections, *(section.class_name("parser") for section in sections.values())}:
        warn(f"parsers= names {stray!r}, which is neither a source ({', '.join(sections)}) nor a parser class in use.")
    roots = {name: _roots(section, bases) for name, section in sections.items()}
    base = _choose_base([root for each in roots.values() for root in each], bases)
    locator, schedule = _Locator(config, base, storage_options), _schedule(epoch)
    arguments = {
        "sources": {
            name: _source(name, section, roots[name], locator, parsers, converters.get(name))
            for name, section in sections.items()
        },
        "epoch_seconds": schedule.epoch_seconds,
        "time_zone_seconds": schedule.time_zone_seconds,
        "hourly": schedule.hourly,
    }
    with epoch.naming_keys():
        if (root := epoch.get("model_root")) is not None:
            arguments["model_root"] = locator.folder(text("model_root", root))
        if (file := epoch.get("progress_file")) is not None:
            arguments["progress_file"] = text("progress_file", file)
        if (interval := epoch.get("checkpoint_seconds")) is not None:
            arguments["checkpoint_seconds"] = whole("checkpoint_seconds", interval, 1, 2**40)
    return arguments
