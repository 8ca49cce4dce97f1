"""YAML as plain data. Scalars stay text, so `00` and `+08:00` mean what they say; errors quote nothing of the file."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import yaml

from profnb.errors import ProfnbError

MAX_BYTES = 4 << 20
MAX_DEPTH = 64
MAX_VALUES = 1_000_000  # with aliases spelt out

REPEATED = object()  # the value of a key that a mapping gives twice, differently
_WRONG_COLON = re.compile("(?m)^ *[\\w-]+(:\u00a0|:\u3000|：)".encode())
_PLAIN = "tag:yaml.org,2002:"
_SCALAR_TAGS = ("str", "int", "float", "bool", "timestamp")
_TAGS = {None, "!", *(_PLAIN + tag for tag in (*_SCALAR_TAGS, "null", "map", "seq"))}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict:
        entries = set()
        for key, value in node.value:
            if key.id == "scalar" and key.value != "<<":
                entries.add((key.value, value.value if value.id == "scalar" else id(value)))
        repeated = [key for key, count in Counter(key for key, _ in entries).items() if count > 1]
        return {**super().construct_mapping(node, deep), **dict.fromkeys(repeated, REPEATED)}


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag in (_PLAIN + "null", _PLAIN + "merge")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _tag in _SCALAR_TAGS:
    _Loader.add_constructor(_PLAIN + _tag, lambda _, node: node.value if isinstance(node, yaml.ScalarNode) else None)


def load(content: bytes) -> Any:
    if len(content) > MAX_BYTES:
        raise ProfnbError(f"it is larger than {MAX_BYTES >> 20} MiB, so it is no feed config")
    try:
        _check_shape(content)
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        problem = _explain(error, content)
    except (yaml.YAMLError, ValueError):
        problem = "it is not UTF-8 or UTF-16 text. Save it as UTF-8"
    raise ProfnbError(problem)  # outside the handler: YAML's own error quotes the line, which may hold a password


def _explain(error: yaml.MarkedYAMLError, content: bytes) -> str:
    problem = error.problem or error.context or ""
    if "'%'" in problem:
        problem = "a value that starts with % needs quotes, as in data_path_formater: '%Y%m%d/%H%M'"
    elif r"'\t'" in problem:
        problem = "YAML allows no tab here; use spaces"
    elif "'`'" in problem:
        problem = "remove the Markdown fence (```) around the config"
    elif odd := _WRONG_COLON.search(content):
        line = content.count(b"\n", 0, odd.start()) + 1
        return f"line {line}: a full-width colon or a no-break space follows the key; type ': ' instead"
    else:
        problem = "not valid YAML: " + re.sub(r"""(['"])(?!<).{2,}\1""", "...", problem)
    mark = error.problem_mark or error.context_mark
    return f"line {mark.line + 1}, column {mark.column + 1}: {problem}" if mark else problem


def _check_shape(content: bytes) -> None:
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    values = 0
    event: Any
    for event in yaml.parse(content, _Loader):
        line = f"line {event.start_mark.line + 1}"
        if getattr(event, "tag", None) not in _TAGS:
            raise ProfnbError(f"{line}: tags such as !!python/object are not loaded. Quote a value that starts with !")
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = values - before
        if len(open_nodes) > MAX_DEPTH or values > MAX_VALUES:
            raise ProfnbError(f"{line}: it nests deeper than {MAX_DEPTH} or expands to over {MAX_VALUES:,} values")
