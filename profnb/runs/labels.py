"""The paths that a pattern, glob, list or dict stands for, each with its name and labels."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from profnb.errors import ProfnbError

#: The label of runs that no field tells apart.
RUN = "run"
FIELD = re.compile(r"\{([^\W\d]\w*)\}")
WILDCARD = re.compile(r"\*\*/|\*|\?|\[[^/\]]+\]")
TOKEN = re.compile(f"{FIELD.pattern}|{WILDCARD.pattern}")
WHOLE = re.compile(r"-?[0-9]{1,18}")
DECIMAL = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


class Entry(NamedTuple):
    """A run that is yet to be opened."""

    name: str
    labels: dict[str, Any]
    path: Any  # whatever `profnb.open` takes


def is_pattern(path: str | os.PathLike[str]) -> bool:
    """Whether a path has fields or wildcards. A file or folder of that very name is no pattern."""
    text = os.path.expanduser(path)
    return bool(TOKEN.search(text)) and not os.path.exists(text)


def entries_of(paths: Any) -> list[Entry]:
    """Those of a pattern come in the order of their labels; those of a list or dict as given."""
    if isinstance(paths, Mapping):
        entries = [_of_key(key, path) for key, path in paths.items()]
    elif isinstance(paths, str | os.PathLike):
        entries = _of_pattern(os.path.expanduser(paths)) if is_pattern(paths) else _of_paths([paths])
    elif isinstance(paths, Iterable):
        entries = _of_paths([found for one in paths for found in _expanded(one)])
    else:
        entries = []
    if not entries:
        raise ProfnbError(
            f"paths={paths!r} names no runs. Give a pattern such as 'bench/{{impl}}_b{{batch}}', a glob, "
            "a list of paths, or a dict of labels to paths."
        )
    return entries


def _of_key(key: Any, path: Any) -> Entry:
    label = "/".join(map(str, key)) if isinstance(key, tuple) else key
    label = label.item() if hasattr(label, "item") else label
    return Entry(str(label), {RUN: label if isinstance(label, int | float) else str(label)}, path)


def _expanded(path: Any) -> list[Any]:
    if not isinstance(path, str | os.PathLike):
        raise ProfnbError(f"{path!r} in paths names no runs. Give a path, or a dict of labels to lists of paths.")
    return [entry.path for entry in entries_of(path)] if is_pattern(path) else [path]


def _of_paths(given: Sequence[Any]) -> list[Entry]:
    paths = list(dict.fromkeys(Path(os.path.abspath(os.path.expanduser(one))) for one in given if os.fspath(one)))
    return [Entry(name, {RUN: name}, path) for name, path in zip(_names(paths), paths, strict=True)]


def _names(paths: Sequence[Path]) -> list[str]:
    """The paths without the folders at both ends that all of them share."""
    if len(paths) < 2:
        return [path.name for path in paths]
    parts = [path.parts for path in paths]
    shared = min(len(Path(os.path.commonpath(paths)).parts), min(map(len, parts)) - 1)
    parts = [its[shared:] for its in parts]
    while all(len(its) > 1 and its[-1] == parts[0][-1] for its in parts):
        parts = [its[:-1] for its in parts]
    return ["/".join(its) for its in parts]


def _of_pattern(pattern: str) -> list[Entry]:
    pattern = Path(pattern).as_posix()
    found = glob.glob(FIELD.sub("?*", pattern), recursive=True)
    # A field may hold the text that follows it, as in flash_bwd_b8, so the reading with most numbers is taken.
    readings = [_fields(pattern, found, field) for field in ("[^/]+", "[^/]+?")]
    paths, labels = max(readings, key=lambda reading: sum(map(_are_numbers, reading[1].values())))
    if not paths:
        raise ProfnbError(f"{pattern} matches no file or folder. A {{field}} or * stands for a part of one name.")
    labels = {field: _typed(values) for field, values in labels.items()}
    entries = _of_paths(paths)
    if len(set(zip(*labels.values(), strict=True))) < len(entries):
        labels[RUN] = [entry.name for entry in entries]
    entries = [
        entry._replace(labels={field: values[place] for field, values in labels.items()})
        for place, entry in enumerate(entries)
    ]
    return sorted(entries, key=lambda entry: [natural_order(value) for value in entry.labels.values()])


def _fields(pattern: str, found: list[str], field_text: str) -> tuple[list[str], dict[str, list[Any]]]:
    """The paths that fit, and what each field is in them. A field that occurs twice has one value."""
    expression, fields, end = "", [], 0
    for token in TOKEN.finditer(pattern):
        expression += re.escape(pattern[end : token.start()])
        end = token.end()
        if token[1] in fields:
            expression += f"(?P={token[1]})"
        elif token[1]:
            fields.append(token[1])
            expression += f"(?P<{token[1]}>{field_text})"
        else:
            expression += {"**/": "(?:.*/)?", "*": "[^/]*"}.get(token[0], "[^/]")
    fitting = re.compile(expression + re.escape(pattern[end:]))
    matches = [match for path in dict.fromkeys(found) if (match := fitting.fullmatch(Path(path).as_posix()))]
    return [match[0] for match in matches], {field: [match[field] for match in matches] for field in fields}


def _are_numbers(texts: list[str]) -> bool:
    return all(WHOLE.fullmatch(text) or DECIMAL.fullmatch(text) for text in texts)


def _typed(texts: list[str]) -> list[Any]:
    """Numbers if all are, and none would be mistaken for another, as the versions 2.1 and 2.10 would."""
    if not _are_numbers(texts):
        return texts
    numbers = list(map(int if all(map(WHOLE.fullmatch, texts)) else float, texts))
    return numbers if len(set(numbers)) == len(set(texts)) else texts


def natural_order(label: Any) -> list[Any]:
    """A key that sorts b2 before b10."""
    if not isinstance(label, str):
        return ["", label]
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", label))]
